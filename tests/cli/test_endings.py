"""A closed pipe, Ctrl-C or a full disk leaves no traceback and no half-written file, whatever the command."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from compaction_audit.cli.main import main

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="uses /dev/full and limits")]

ROOT = Path(__file__).resolve().parents[2]
COMMAND = (sys.executable, "-m", "compaction_audit")
LOG = "example.jsonl --scorer lexical"

PRINTING = [
    "--help",
    f"{LOG} --format json",
    "convert example.jsonl",
    f"fidelity {LOG}",
    "lint config.yaml --diff",
    f"repair {LOG}",
    f"report {LOG} --out -",
]
WRITING = [
    f"{LOG} --write-baseline out/file",
    "convert example.jsonl --out out/file",
    f"fidelity {LOG} --out out",
    f"report {LOG} --out out/file.html",
]


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    shutil.copy(ROOT / "traces" / "example.jsonl", tmp_path)
    (tmp_path / "config.yaml").write_text("model:\n  context_length: 200000\ncompression:\n  threshold: 50\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)  # It would hide what goes wrong in the last flush.


def run(arguments, **how):
    return subprocess.run([*COMMAND, *arguments.split()], stderr=subprocess.PIPE, text=True, timeout=300, **how)


def has_no_traceback(done):
    return "Traceback" not in done.stderr and "Exception ignored" not in done.stderr


def old_output(arguments):
    """A command replaces only its own kind of output. The last line break tells the old files from new ones."""
    Path("out").mkdir()
    CliRunner().invoke(main, arguments.split())
    assert written()
    for name, content in written().items():
        Path("out", name).write_bytes(content + b"\n")
    return written()


def written():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


def fill_the_disk():
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))


@pytest.mark.parametrize("arguments", PRINTING)
def test_a_closed_pipe(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    done = run(arguments, stdout=writer)
    os.close(writer)
    undisturbed = CliRunner().invoke(main, arguments.split())
    assert undisturbed.stdout
    assert done.returncode in (undisturbed.exit_code, 128 + signal.SIGPIPE)
    assert undisturbed.stderr.startswith(done.stderr)


@pytest.mark.parametrize("arguments", PRINTING)
def test_a_full_disk_behind_standard_output(arguments):
    with Path("/dev/full").open("wb") as full:
        done = run(arguments, stdout=full)
    assert done.returncode == 2 and "No space left" in done.stderr and has_no_traceback(done), done.stderr


@pytest.mark.parametrize("arguments", WRITING)
def test_a_full_disk_leaves_the_old_file(arguments):
    before = old_output(arguments)
    done = run(arguments, stdout=subprocess.DEVNULL, preexec_fn=fill_the_disk)
    assert done.returncode == 2 and "cannot write" in done.stderr and has_no_traceback(done), done.stderr
    assert written() == before


@pytest.mark.parametrize("arguments", WRITING)
def test_ctrl_c_while_writing_leaves_the_old_file(arguments, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    before = old_output(arguments)
    monkeypatch.setattr(os, "fsync", interrupt)
    done = CliRunner().invoke(main, arguments.split())
    assert (done.exit_code, done.stderr.split()[-1]) == (130, "interrupted")
    assert written() == before


def test_a_full_disk_behind_the_history_leaves_it_usable():
    done = run(f"{LOG} --db history.db", stdout=subprocess.DEVNULL, preexec_fn=fill_the_disk)
    assert done.returncode == 2 and "history.db" in done.stderr and has_no_traceback(done), done.stderr
    assert CliRunner().invoke(main, f"{LOG} --db history.db".split()).exit_code == 1


def test_a_probe_whose_pattern_never_ends_is_refused_under_a_cap():
    def cap():
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    with Path("example.jsonl").open("a") as log:
        log.write(f'{{"type": "message", "role": "assistant", "content": "{"a" * 80}!"}}\n')
    for pattern, cause in {"^(a|aa)+$": "more than 1 s", "(((a{1000}){1000}){1000})": "repeat"}.items():
        Path("probes.yaml").write_text(f"- text: Never push to main\n  check: {{forbid: '{pattern}'}}\n")
        env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # Each of its threads reserves memory.
        done = run(f"{LOG} --probes probes.yaml", stdout=subprocess.DEVNULL, preexec_fn=cap, env=env)
        assert done.returncode == 2 and cause in done.stderr and has_no_traceback(done), done.stderr
