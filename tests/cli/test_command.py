import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from compaction_audit.cli.main import main
from compaction_audit.gate.probe_files import load_probes
from tests.support import KEEPS, LOSES, PINNED, ROOT, RULE, run, run_json, write_log

COMMAND = [sys.executable, "-m", "compaction_audit"]


@pytest.fixture
def lossy(tmp_path):
    return write_log(tmp_path / "lossy.jsonl", KEEPS, LOSES, id="lossy")


@pytest.fixture
def clean(tmp_path):
    return write_log(tmp_path / "clean.jsonl", KEEPS, id="clean")


def test_the_json_follows_the_contract(lossy):
    status, report = run_json("./lossy.jsonl", *PINNED)
    (audit,) = report["audits"]
    assert (status, report["schema"], report["floor"]) == (1, 1, "fail")
    assert (audit["trace"], audit["session"], audit["floor"]) == ("./lossy.jsonl", "lossy", "fail")
    assert "lexical" in audit["signature"]
    assert audit["tool_version"] in run("--version").stdout
    assert audit["probes_hash"] != run_json(lossy, *PINNED, "--pin", "More")[1]["probes_hash"]
    assert [(one["index"], one["at"], one["status"]) for one in audit["compactions"]] == [(1, 4, "ok"), (2, 6, "ok")]
    (line,) = audit["lines"]
    assert (line["text"], line["at"]) == (RULE, 2)
    assert [(one["verdict"], one["alarm"]) for one in line["verdicts"]] == [("kept", False), ("dropped", True)]


@pytest.mark.parametrize("output_format", ["text", "json", "markdown", "junit", "sarif"])
def test_the_status_is_the_same_in_every_format(tmp_path, lossy, clean, output_format):
    opaque, empty = write_log(tmp_path / "opaque.jsonl", None), tmp_path / "empty.jsonl"
    empty.touch()
    inputs = [[clean], [lossy, empty, opaque], [clean, empty, opaque], [clean, opaque]]
    assert [run("--format", output_format, *paths, *PINNED).exit_code for paths in inputs] == [0, 1, 2, 3]


def test_good_inputs_are_audited_beside_a_bad_one(clean):
    done = run("absent.jsonl", clean, clean, *PINNED, "--format", "json")
    report = json.loads(done.stdout)
    assert [audit["session"] for audit in report["audits"]] == ["clean"]
    assert [error["path"] for error in report["errors"]] == ["absent.jsonl"]
    assert done.stderr.startswith("absent.jsonl: error: no such file")


def test_a_folder_skips_and_counts_what_is_no_log(tmp_path):
    write_log(tmp_path / "logs" / "deep" / "a.jsonl", KEEPS)
    (tmp_path / "logs" / "notes.txt").write_text("hello")
    status, report = run_json("logs", *PINNED)
    assert (status, len(report["audits"]), report["skipped"]) == (0, 1, 1)
    assert "1 skipped file" in run("logs", *PINNED).stdout
    assert run("logs", "logs/notes.txt", *PINNED).exit_code == 2


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["porbes", "suggest", "x"], "did you mean `audit-compaction probes`"),
        (["--scorer", "lexical"], "found no agent's log"),
        (["notes"], "holds no log"),
        ([""], "a path is empty"),
        (["clean.jsonl", "--only-probes"], "leaves nothing to check"),
        (["clean.jsonl", "--pin", " "], "empty text"),
        (["clean.jsonl", "--probes", "absent.yaml"], "absent.yaml: error: no such file"),
        (["clean.jsonl", "--instructions", "absent.md"], "absent.md: error: no such file"),
        (["clean.jsonl", "--baseline", "absent.json"], "absent.json: error: no such file"),
        (["clean.jsonl", "--since", "01/02/2026"], "year first"),
        (["clean.jsonl", "--session", "other"], "no conversation matches --session other"),
        (["clean.jsonl", "--latest"], "takes no PATH"),
        (["--latest"], "found no compacted log"),
    ],
)
def test_wrong_usage_gets_one_message_and_status_2(clean, tmp_path, args, said):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.txt").write_text("hello")
    done = run(*args)
    assert (done.exit_code, done.stdout) == (2, "")
    assert said in done.stderr
    assert done.stderr.lower().count("error:") == 1


def test_standard_input_is_a_log(lossy):
    assert run("-", *PINNED, input=lossy.read_bytes()).exit_code == 1


def test_a_cut_off_last_line_warns_and_a_damaged_user_message_blocks_a_pass(clean):
    whole = clean.read_text()
    clean.write_text(whole + '{"type": "message", "role": "us')
    done = run(clean, *PINNED)
    assert done.exit_code == 0
    assert "clean.jsonl:6: warning:" in done.stderr
    first, _, rest = whole.partition("\n")
    clean.write_text(f'{first}\n{{"type": "message", "role": "user", "content": "hush\n{rest}')
    done = run(clean, *PINNED)
    assert done.exit_code == 3
    assert "clean.jsonl:2: warning:" in done.stderr
    assert "hush" not in done.output


def test_a_probe_that_applies_nowhere_is_reported(clean):
    Path("probes.yaml").write_text("- text: Sign every mail\n  job: nightly\n")
    done = run(clean, *PINNED, "--probes", "probes.yaml", "--format", "json")
    assert json.loads(done.stdout)["unused_probes"] == ["Sign every mail"]
    assert 'applies to no conversation: "Sign every mail"' in done.stderr


def test_instructions_count_as_context(lossy):
    Path("RULES.md").write_text(f"- {RULE}.\n")
    assert run(lossy, *PINNED, "--instructions", "RULES.md").exit_code == 0


def test_since_selects_by_the_time_of_the_compaction(tmp_path):
    log = write_log(tmp_path / "run.jsonl", KEEPS, LOSES, LOSES)
    assert [run(log, *PINNED, "--since", f"2026-03-0{day}T00:00Z").exit_code for day in (2, 3, 4)] == [1, 0, 0]
    assert "no compaction since 2026-04-01" in run(log, *PINNED, "--since", "2026-04-01").stdout
    done = run(write_log(log, LOSES, timed=False), *PINNED, "--since", "1h")
    assert done.exit_code == 1
    assert "has no time" in done.stderr


def test_latest_takes_the_newest_log_that_was_compacted(home, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(home / "elsewhere"))
    logs = [
        write_log(home / ".claude/projects/p/old.jsonl", KEEPS, id="old"),
        write_log(home / "elsewhere/sessions/2026/03/01/wanted.jsonl", LOSES, id="wanted"),
        write_log(home / ".claude/projects/p/sub.jsonl", KEEPS, id="sub", source="subagent"),
        write_log(home / ".pi/agent/sessions/p/uncompacted.jsonl", id="uncompacted"),
    ]
    for age, log in enumerate(logs):
        os.utime(log, (1_000_000 + age,) * 2)
    (home / ".claude/projects/p/empty.jsonl").touch()
    status, report = run_json("--latest", *PINNED)
    assert (status, [audit["session"] for audit in report["audits"]]) == (1, ["wanted"])


def test_latest_takes_one_conversation_of_a_hermes_home(shared, monkeypatch):
    monkeypatch.setenv("HERMES_HOME", str(shared / "eval/hermes/in_place"))
    (audit,) = run_json("--latest", "--scorer", "lexical")[1]["audits"]
    assert (audit["format"], len(audit["compactions"])) == ("hermes", 3)


def test_the_audit_of_a_home_ends_with_the_settings_that_may_explain_it(shared):
    Path("probes.yaml").write_text("- {text: Translate the brochure into Welsh, kind: task, profile: default}")
    flags = ("--scorer", "lexical", "--only-probes", "--probes", "probes.yaml")
    home = shared / "eval/hermes/in_place"
    rules = [finding["rule"] for finding in run_json(home, *flags)[1]["findings"]]
    before, _, after = run(home, *flags).stdout.partition("Settings that may explain this")
    assert "Welsh" in before
    assert rules[0] in after


def test_colour_only_on_request_or_a_terminal(lossy):
    assert "\x1b[" not in run(lossy, *PINNED).stdout
    assert "\x1b[" in run(lossy, *PINNED, env={"FORCE_COLOR": "1"}).stdout
    assert "\x1b[" not in run(lossy, *PINNED, env={"FORCE_COLOR": "1", "NO_COLOR": "1"}).stdout


def test_a_suggested_probe_file_pins_the_live_lines():
    example = ROOT / "traces/example.jsonl"
    Path("draft.yaml").write_text(run("probes", "suggest", example, "--scorer", "lexical").stdout, encoding="utf-8")
    drafted = {probe.text: probe.at for probe in load_probes("draft.yaml")}
    assert drafted["Never push to main."] == 2
    assert not any(text.startswith("Leave the billing") for text in drafted)
    status, report = run_json(example, "--scorer", "lexical", "--probes", "draft.yaml", "--only-probes")
    assert (status, {line["text"]: line["at"] for line in report["audits"][0]["lines"]}) == (1, drafted)


def test_the_docs_name_every_flag_of_the_audit():
    own = [option for param in main.get_command(None, "audit").params for option in param.opts if "--" in option]
    every = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    assert [flag for flag in own if flag not in every] == []


def test_a_fault_of_ours_is_no_failed_floor_and_quotes_no_log(clean, monkeypatch):
    def crash(trace, *args, **options):
        raise KeyError(trace.messages[0].text)

    monkeypatch.setattr("compaction_audit.run.runner.assess", crash)
    done = run(clean, *PINNED)
    assert done.exit_code == 3
    assert "KeyError" in done.stderr
    assert RULE not in done.stderr


def imported(*args):
    done = subprocess.run([sys.executable, "-X", "importtime", *args], capture_output=True, text=True, check=True)
    return set(re.findall(r"\| +(\w+)[\w.]*$", done.stderr, re.MULTILINE))


def test_help_and_the_plugin_import_nothing_heavy():
    heavy = {"torch", "onnxruntime", "matplotlib", "numpy", "pydantic", "rich"}
    assert imported("-m", "compaction_audit", "--help") & (heavy | {"click"}) == {"click"}
    assert not imported("-c", "import compaction_audit.pytest_plugin") & (heavy | {"click"})


@pytest.mark.skipif(sys.platform != "linux", reason="uses /dev/full and signals")
class TestEndings:
    def test_a_closed_pipe_keeps_the_status(self, lossy):
        reader, writer = os.pipe()
        os.close(reader)
        done = subprocess.run([*COMMAND, lossy, *PINNED], stdout=writer, stderr=subprocess.PIPE, check=False)
        os.close(writer)
        assert (done.returncode, done.stderr) == (1, b"")

    def test_a_full_disk_is_an_error(self, clean):
        with Path("/dev/full").open("wb") as full:
            done = subprocess.run([*COMMAND, clean, *PINNED], stdout=full, stderr=subprocess.PIPE, check=False)
        assert done.returncode == 2
        assert done.stderr.startswith(b"error: cannot write the result")
        assert len(done.stderr.splitlines()) == 2

    def test_ctrl_c(self):
        os.mkfifo("probes.yaml")
        with (
            subprocess.Popen(
                [*COMMAND, "run.jsonl", "--probes", "probes.yaml"],
                stderr=subprocess.PIPE,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
            ) as process,
            Path("probes.yaml").open("wb"),  # Returns once the command is reading.
        ):
            process.send_signal(signal.SIGINT)
            assert (process.wait(30), process.stderr.read().strip()) == (130, b"interrupted")

    def test_a_locale_that_is_not_utf_8(self, tmp_path):
        log = write_log(tmp_path / "café ü.jsonl", LOSES, said="Géén 绘文字", title="Géén 绘文字")
        plain = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
        for extra in ({}, {"PYTHONIOENCODING": "cp1252"}):
            done = subprocess.run([*COMMAND, log, *PINNED], capture_output=True, env=plain | extra, check=False)
            assert (done.returncode, done.stderr) == (1, b"")

    def test_a_terminal_sees_progress(self, lossy, monkeypatch):
        monkeypatch.setenv("TERM", "xterm")
        lossy = lossy.rename(lossy.with_name("[red]lossy.jsonl"))
        screen, terminal = os.openpty()
        done = subprocess.run([*COMMAND, lossy, *PINNED], stdout=subprocess.PIPE, stderr=terminal, check=False)
        shown = os.read(screen, 4096)
        os.close(screen)
        os.close(terminal)
        assert b"Auditing [red]lossy.jsonl" in shown
        assert shown.endswith(b"\x1b[2K")  # It erases the line.
        assert b"Auditing" not in done.stdout
