import pytest

from compaction_audit.gate.dismissed import dismissed_file, load_dismissed
from tests.support import LOSES, PINNED, RULE, run, run_json, write_log


@pytest.fixture
def logs(tmp_path):
    return [write_log(tmp_path / f"{name}.jsonl", LOSES, id=name) for name in "ab"]


def accepted(logs, *flags):
    found = run_json(*logs, *flags)[1]
    assert found["unmatched"] == []
    return [line["verdicts"][0]["accepted"] for one in found["audits"] for line in one["lines"] if RULE in line["text"]]


def test_a_dismissal_holds_in_its_conversation_until_it_is_undone(logs):
    line_id = run_json(logs[0], *PINNED)[1]["audits"][0]["lines"][0]["id"]
    for _ in range(2):
        assert run("dismiss", line_id, "--session", "a", "--reason", 'it is "protected" 🔒').exit_code == 0
    assert len(load_dismissed()) == 1
    assert accepted(logs, *PINNED) == ['waived: it is "protected" 🔒', None]
    assert accepted(logs[1:], *PINNED) == [None]
    assert run("dismiss", line_id, "--undo").exit_code == 0
    assert accepted(logs, *PINNED) == [None, None]
    assert run("dismiss", line_id, "--undo").exit_code == 2


def test_without_a_session_it_holds_wherever_the_line_is_not_pinned(logs):
    run("dismiss", RULE)
    assert accepted(logs, "--scorer", "lexical") == ["waived: dismissed"] * 2
    assert accepted(logs, *PINNED) == [None, None]


def test_a_damaged_file_is_named_and_left_alone(logs):
    run("dismiss", RULE)
    dismissed_file().write_text("[[waive")
    for done in (run("dismiss", "Use tabs"), run(logs[0], *PINNED)):
        assert (done.exit_code, "dismissed.toml" in done.stderr) == (2, True)
    assert dismissed_file().read_text() == "[[waive"
    assert run("dismiss", " ").exit_code == 2
