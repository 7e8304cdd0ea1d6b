"""No command replaces a file that is not its own kind of output."""

from pathlib import Path

import pytest

from tests.agents.logs import Claude, jsonl
from tests.support import KEEPS, PINNED, RULE, run, write_log

CONVERT = ("convert", "run.jsonl", "--out", "out.jsonl")
REPORT = ("report", "run.jsonl", *PINNED, "--out", "out.html")
FIDELITY = ("fidelity", "run.jsonl", *PINNED, "--window", "200k", "--out", ".")
BASELINE = ("run.jsonl", *PINNED, "--write-baseline", "out.json")
AGENTS_LOG = jsonl([Claude.user(RULE)])


@pytest.fixture(autouse=True)
def log():
    return write_log(Path("run.jsonl"), KEEPS)


@pytest.mark.parametrize(
    ("command", "name", "content"),
    [
        (CONVERT, "out.jsonl", AGENTS_LOG),
        (CONVERT, "out.jsonl", b'{"type": "session", "version": 1, "id": "home-made"}\n'),
        (CONVERT, "out.jsonl", b"notes"),
        (REPORT, "out.html", b"<!doctype html><title>My site</title>"),
        (REPORT, "out.html", AGENTS_LOG),
        (FIDELITY, "budget.csv", b"month,rent\n"),
        (FIDELITY, "fidelity.json", b"{}"),
        (FIDELITY, "survival.png", b"\x89PNG"),
        (BASELINE, "out.json", AGENTS_LOG),
        (BASELINE, "out.json", b'{"schema": 1, "audits": []}'),
        (("run.jsonl", *PINNED, "--db", "out.db"), "out.db", AGENTS_LOG),
        (("review", "run.jsonl", *PINNED, "--labels", "out.jsonl"), "out.jsonl", AGENTS_LOG),
    ],
)
def test_another_kind_of_file_stays(command, name, content):
    Path(name).write_bytes(content)
    before = sorted(Path().iterdir())
    done = run(*command)
    assert (done.exit_code, name in done.stderr) == (2, True)
    assert (Path(name).read_bytes(), sorted(Path().iterdir())) == (content, before)


@pytest.mark.parametrize(
    "command", [CONVERT, BASELINE, *(pytest.param(one, marks=pytest.mark.slow) for one in (REPORT, FIDELITY))]
)
def test_its_own_output_is_replaced(command):
    assert [run(*command).exit_code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("content", [b"", b'{"type": "session", "version": 1, "id": "s", "format": "codex"}\n'])
def test_an_empty_file_and_a_copy_without_the_mark_are_replaced(content):
    Path("out.jsonl").write_bytes(content)
    assert run(*CONVERT).exit_code == 0
    assert RULE in Path("out.jsonl").read_text()
