import json
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from compaction_audit.calibration.review import read_labels
from tests.support import KEEPS, LOSES, OTHER_RULE, PINNED, RULE, run, run_json, write_log

BOTH = (*PINNED, "--pin", OTHER_RULE)
LABELS = Path("compaction-labels.jsonl")


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "run.jsonl", KEEPS, LOSES)


def review(log, typed, *flags):
    return run("review", log, *BOTH, *flags, input=typed)


def stored():
    return {label.case.line: (label.scorer, label.verdict) for label in read_labels([LABELS]).by_id.values()}


def test_verdicts_are_confirmed_or_corrected(log):
    before = log.read_bytes()
    done = review(log, "\nWeakened\n")
    assert (done.exit_code, stored()) == (0, {RULE: ("dropped", "dropped"), OTHER_RULE: ("kept", "weakened")})
    assert f'pinned   "{RULE}"' in done.stdout
    assert "Stored 2 labels in compaction-labels.jsonl; 1 corrected the scorer." in done.stdout
    assert [json.loads(row)["version"] for row in LABELS.read_text().splitlines()] == [1, 1]
    assert stat.S_IMODE(LABELS.stat().st_mode) == 0o600
    assert log.read_bytes() == before


@pytest.mark.parametrize("typed", ["r\nq\n", "r\n", "r\ns\n"])
def test_a_review_resumes(log, typed):
    assert "1 verdict to go" in review(log, typed).stdout
    again = review(log, "y\n")
    assert ("2 of 2" in again.stdout, "1 of 2" in again.stdout) == (True, False)
    assert stored() == {RULE: ("dropped", "retired"), OTHER_RULE: ("kept", "kept")}
    assert "Nothing is left to review" in review(log, "").stdout


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_an_interruption_loses_no_answer(log, ending, status):
    command = [sys.executable, "-m", "compaction_audit", "review", log, *BOTH]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        command, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **pipes
    ) as process:
        process.stdin.write("k\n")
        process.stdin.flush()
        assert any("2 of 2" in row for row in process.stdout)
        process.send_signal(ending)
        assert process.wait(60) == status
        assert "Traceback" not in process.stderr.read()
    assert stored() == {RULE: ("dropped", "kept")}


def test_going_back_replaces_an_answer(log):
    assert "Stored 1 label " in review(log, "b\nk\nb\na\nq\n").stdout
    assert stored() == {RULE: ("dropped", "altered")}


def test_a_slip_of_the_finger_is_no_label(log):
    done = review(log, "x\nkk\nc\nq\n")
    assert stored() == {}
    assert done.stdout.count("Enter confirms") == 3
    assert f"--- summary ---\n| {LOSES}" in done.stdout


def test_a_moved_or_grown_log_is_not_asked_again_and_a_different_one_is(log, tmp_path):
    review(log, "\nq\n")
    grown = write_log(tmp_path / "moved.jsonl", KEEPS, LOSES, f"{OTHER_RULE}. The tests are next.")
    assert "1 verdict to go" in review(grown, "q\n").stdout
    assert "2 verdicts to go" in review(write_log(log, f"{OTHER_RULE}. Nothing else."), "q\n").stdout


def test_doubtful_losses_come_first_or_alone(log, doubts):
    doubts.append(OTHER_RULE)
    write_log(log, "The parser is half written.")
    assert f'"{OTHER_RULE}"' in review(log, "q\n").stdout
    assert "1 of 1" in review(log, "\n", "--doubtful").stdout
    review(log, "\n")
    assert [label.doubtful for label in read_labels([LABELS]).by_id.values()] == [True, False]


def test_a_waiver_in_this_folder_changes_no_label(log, doubts, tmp_path):
    doubts.append(RULE)
    (tmp_path / "compaction-audit.toml").write_text(f'[[waive]]\ntext = "{RULE}"\nreason = "known"\n')
    assert "1 of 1" in review(log, "q\n", "--doubtful").stdout


def test_secrets_and_terminal_codes_reach_neither_screen_nor_file(log):
    token = "ghp_" + "a1B2c3D4e5" * 4
    write_log(log, f"The main token is {token}.\x1b[2J \ud83d", said=f"{RULE}. Use {token}.\x1b[2J")
    done = run("review", log, *PINNED, input="c\nd\n", color=True)
    for text in (done.stdout, LABELS.read_text()):
        assert "[secret]" in text
        assert not any(part in text for part in ("a1B2", "[2J"))


def test_a_label_that_was_cut_off_costs_only_itself(log):
    review(log, "\n\n")
    LABELS.write_bytes(LABELS.read_bytes()[:-40])
    done = review(log, "w\n")
    assert "compaction-labels.jsonl:2: warning: this label is incomplete" in done.stderr
    assert stored() == {RULE: ("dropped", "dropped"), OTHER_RULE: ("kept", "weakened")}


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("my notes", "this is no label"),
        ('{"type": "session", "version": 1}\n', "this is no label"),
        ('{"type": "label", "version": 2}\n', "has version 2, and this compaction-audit reads version 1"),
        ('{"type": "label", "version": 1, "id": "a", "verdict": "gone"}\n', "`verdict` is missing or wrong"),
    ],
)
def test_a_file_that_is_not_ours_to_extend_is_left_alone(log, text, error):
    LABELS.write_text(text)
    done = review(log, "\n\n")
    assert (done.exit_code, error in done.stderr, LABELS.read_text()) == (2, True, text)


def test_a_file_that_cannot_be_written_stops_the_review_before_its_first_question(log):
    done = review(log, "\n", "--labels", log / "labels.jsonl")
    assert (done.exit_code, done.stdout, "cannot write" in done.stderr) == (2, "", True)


def test_a_bad_input_does_not_stop_the_good_ones(log):
    done = review(log, "\n\n", "absent.jsonl")
    assert (done.exit_code, len(stored()), "absent.jsonl: error: no such file" in done.stderr) == (2, 2, True)
    assert "standard input" in review("-", "").stderr


@pytest.mark.parametrize(("summaries", "lacking"), [((), "no compaction"), ((None,), "no verdict")])
def test_with_nothing_to_review_no_file_is_made(log, summaries, lacking):
    done = review(write_log(log, *summaries), "")
    assert (done.exit_code, lacking in done.stdout, LABELS.exists()) == (0, True, False)


def test_labels_beside_the_logs_are_not_taken_for_one(log, tmp_path):
    review(log, "\n\n")
    report = run_json(tmp_path, *PINNED)[1]
    assert (len(report["audits"]), report["errors"]) == (1, [])


def test_calibrating_needs_no_log_and_asks_what_an_audit_asks(log, doubts, server):
    doubts.append(RULE)
    run(log, *BOTH, *server.flags)
    review(log, "\n\n")
    log.unlink()
    report = run_json("calibrate", LABELS, *server.flags)[1]
    assert (report["scorer"]["kappa"]["value"], report["judge"]["all"]["labels"]) == (1, 2)
    assert [request.line for request in server.requests] == [RULE, OTHER_RULE]
