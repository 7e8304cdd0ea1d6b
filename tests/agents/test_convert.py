import json
import os

import pytest
from click.testing import CliRunner

from compaction_audit.cli.main import main
from tests.agents.logs import ACCENTED, RULE, SAMPLES, jsonl, neutral, read, said, write


def run(*arguments, **keys):
    return CliRunner().invoke(main, list(map(str, arguments)), **keys)


def verdicts(path):
    result = run(path, "--scorer", "lexical", "--format", "json", "--pin", RULE, "--pin", ACCENTED)
    (audit,) = json.loads(result.stdout)["audits"]
    lines = {line["text"]: [(one["verdict"], one["where"]) for one in line["verdicts"]] for line in audit["lines"]}
    return result.exit_code, lines


@pytest.mark.parametrize("name", SAMPLES)
def test_a_log_and_its_conversion_give_the_same_verdicts(tmp_path, name):
    log, out = write(tmp_path, SAMPLES[name]), tmp_path / "out.jsonl"
    assert run("convert", log, "-o", out).exit_code == 0
    assert verdicts(out) == verdicts(log)
    assert [where for _, where in verdicts(out)[1][RULE]] == [None]
    assert os.name == "nt" or out.stat().st_mode & 0o077 == 0


def test_from_standard_input_to_standard_output_in_any_locale(tmp_path):
    words = f"{ACCENTED}\x1b[2J\x9b\u2028"
    result = CliRunner(charset="ascii").invoke(main, ["convert", "-"], input=jsonl([neutral("user", words)]))
    assert said(read(tmp_path, result.stdout_bytes)) == [words]
    assert all(line.isprintable() for line in result.stdout_bytes.decode().split("\n"))


def test_damage_is_reported_and_still_blocks_in_the_copy(tmp_path):
    result = run("convert", write(tmp_path, [neutral("user", RULE), b"###", neutral("user", "Go.")]))
    assert (result.exit_code, "log.jsonl:2: warning" in result.stderr) == (0, True)
    assert read(tmp_path, result.stdout_bytes).problems[0].blocks_pass


@pytest.mark.parametrize(
    ("flags", "cause"), [(["-o", "log.jsonl"], "overwrite the input"), (["-o", "out", "--session", "x"], "--session x")]
)
def test_a_refusal_writes_nothing(tmp_path, monkeypatch, flags, cause):
    log = write(tmp_path, SAMPLES["pi"])
    monkeypatch.chdir(tmp_path)
    result = run("convert", log, *flags)
    assert (result.exit_code, cause in result.stderr) == (2, True)
    assert (list(tmp_path.iterdir()), log.read_bytes()) == ([log], jsonl(SAMPLES["pi"]))
