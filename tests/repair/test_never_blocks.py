"""Whatever goes wrong, a hook exits 0 and records why."""

import json
import os
import subprocess
import sys

import pytest

from compaction_audit.agents.shared.hooks import HookOptions
from compaction_audit.repair import choose, hook, runs
from tests.repair.logs import AGENTS, RULE, answer, context_in, last_entry, run

COMMAND = [sys.executable, "-P", "-m", "compaction_audit", "hook", "claude-code"]


def refusal(agent, *flags, stdin=""):
    done = run("hook", agent, *flags, input=stdin)
    assert (done.exit_code, done.stdout) == (0, "")
    entry = runs.log_path().read_text().splitlines()[-1]
    assert f"{agent}: no block: " in entry
    return entry


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("flags", [["--nonsense"], ["--timeout", "soon"], ["--scorer", "best"], ["--pin"], ["extra"]])
def test_a_wrong_flag(agent, flags):
    assert flags[0] in refusal(agent, *flags)


@pytest.mark.parametrize("stdin", [b"", b"not json", b"[1]", b'{"source": ', b"\xff\xfe\x00", b"[" * 100_000], ids=len)
def test_input_that_is_no_event(stdin):
    assert "no JSON object" in refusal("codex", stdin=stdin)


@pytest.mark.parametrize("change", [{"hook_event_name": "Stop"}, {"hook_event_name": "PostCompact"}])
def test_another_event_starts_no_worker(claude, monkeypatch, change):
    monkeypatch.setattr(hook, "WORKER", ("/nowhere",))
    assert "needs no answer" in refusal("claude-code", stdin=json.dumps(claude.event(**change)))


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        ({"transcript_path": None}, "no `transcript_path`"),
        ({"transcript_path": "gone.jsonl"}, "no such file"),
        ({"transcript_path": "-"}, "no such file"),
    ],
)
def test_a_missing_file(claude, event, reason):
    assert answer("claude-code", claude.turn(RULE).event(**event)) == ""
    assert reason in last_entry()
    assert reason in runs.last_run("claude-code", None)[1]


def test_any_scorer_has_a_default_deadline():
    assert [HookOptions(scorer=name).seconds for name in ("lexical", "semantic", "another")] == [15, 90, 90]


def test_a_fault_is_logged_without_its_text(claude, monkeypatch):
    monkeypatch.setattr(choose, "block_for", lambda *_: {}[RULE])
    assert answer("claude-code", claude.turn(RULE).event()) == ""
    assert "KeyError" in last_entry()
    assert RULE not in last_entry()


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        ("import re; re.match('(a+)+b', 'a' * 99)", "longer than 1 s"),
        ("import os; print('half'); os._exit(9)", "status 9"),
        ("print('noise')", "JSONDecodeError"),
    ],
)
def test_a_worker_that_hangs_or_dies(claude, monkeypatch, program, reason):
    monkeypatch.setattr(hook, "WORKER", (sys.executable, "-c", program))
    timeout = 1 if "longer" in reason else 60
    assert reason in refusal("claude-code", "--timeout", timeout, stdin=json.dumps(claude.event()))


@pytest.mark.parametrize("is_sent", [False, True])
def test_standard_input_that_never_closes(claude, tmp_path, is_sent):
    claude.turn("Schrijf de datum áltijd voluit.").turn(RULE)
    (tmp_path / "numpy.py").write_text("raise SystemExit('the project shadows a package')")
    flags = ["--timeout", "60" if is_sent else "0.3", "--pin", "één 😀"]
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    with subprocess.Popen(COMMAND + flags, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as process:
        process.stdin.write(json.dumps(claude.event()).encode() if is_sent else b"{")
        process.stdin.flush()
        assert process.wait(timeout=90) == 0
        output = process.stdout.read()
    if is_sent:
        assert json.loads(output)["hookSpecificOutput"]["hookEventName"] == "SessionStart"
        assert RULE in context_in(output)
        assert "één 😀" in context_in(output)
    else:
        assert output == b""
        assert "within 0.3 s" in runs.log_path().read_text()


def test_a_closed_pipe_and_a_cache_that_cannot_be_written(claude, tmp_path):
    (tmp_path / "file").write_text("")
    reader, writer = os.pipe()
    os.close(reader)
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "file")}
    event = json.dumps(claude.turn(RULE).event()).encode()
    done = subprocess.run(COMMAND, input=event, stdout=writer, stderr=subprocess.PIPE, env=env, timeout=90)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_the_worker_may_download_nothing(claude, monkeypatch):
    program = "import json, os; print(json.dumps({'answer': {'context': os.environ['HF_HUB_OFFLINE']}, 'note': ''}))"
    monkeypatch.setattr(hook, "WORKER", (sys.executable, "-c", program))
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    assert context_in(run("hook", "codex", input=json.dumps(claude.event())).stdout) == "1"


def test_by_default_no_model_library_is_imported(claude):
    program = (
        "import sys; from compaction_audit.repair import worker; worker.main();"
        "assert not {'torch', 'onnxruntime', 'huggingface_hub', 'tiktoken'} & set(sys.modules)"
    )
    job = {"agent": "claude-code", "event": claude.turn(RULE).event(), "options": HookOptions(timeout=90), "pins": []}
    done = subprocess.run([sys.executable, "-c", program], input=json.dumps(job), capture_output=True, text=True)
    assert (done.returncode, RULE in done.stdout) == (0, True)


def test_the_log_is_bounded_and_private():
    for number in range(400):
        runs.log("codex", f"{number} " + "x" * 5000)
    files = sorted(runs.log_path().parent.glob("hook.log*"))
    assert [file.stat().st_size <= runs.MOST_BYTES for file in files] == [True, True]
    assert "codex: 399 " in files[0].read_text()
    assert files[0].stat().st_mode & 0o077 == 0
