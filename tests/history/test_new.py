from pathlib import Path

from compaction_audit.cli.commands import audit as command
from compaction_audit.history.facts import Job
from tests.history.support import DB, LEXICAL, column, counts, write_logs
from tests.support import KEEPS, LOSES, LOSES_BOTH, OTHER_RULE, PINNED, RULE, run, run_json, write_log

NEW = (*DB, "--new")


def alarms(report):
    lines = [line for audit in report["audits"] for line in audit["lines"]]
    return [(line["text"], one["compaction"]) for line in lines for one in line["verdicts"] if one["alarm"]]


def test_a_loss_is_reported_once():
    assert run(write_logs("a", "loses"), *NEW).exit_code == 1
    again = run("logs", *NEW)
    assert again.exit_code == 0
    assert again.stdout == "PASS  no new compaction\n\nNot listed: 2 conversations with nothing new.\n"
    assert run("logs", *DB).exit_code == 1


def test_only_the_new_log_is_judged(assessed):
    run(write_logs("a", "loses"), *DB)
    status, report = run_json(write_logs("a", "loses", "b"), *NEW)
    assert (status, [audit["session"] for audit in report["audits"]], report["left_out"]) == (0, ["b"], 2)
    assert assessed == ["a", "loses", "b"]


def test_a_grown_log_fails_only_on_a_new_loss():
    log = Path("a.jsonl")
    assert alarms(run_json(write_log(log, LOSES), *NEW)[1]) == [(RULE, 1)]
    persisting = run(write_log(log, LOSES, LOSES + " More."), *NEW, "--all")
    assert persisting.exit_code == 0
    assert "reported by an earlier run" in persisting.stdout
    assert "--since" not in persisting.stdout
    status, report = run_json(write_log(log, LOSES, LOSES + " More.", LOSES_BOTH), *NEW)
    assert (status, alarms(report)) == (1, [(OTHER_RULE, 3)])
    assert column("select alarms from compactions order by compaction") == [1, 0, 1]


def test_a_moved_log_is_not_new():
    run(write_logs("loses"), *NEW)
    assert run(Path("logs").rename("archive"), *NEW).exit_code == 0


def test_a_compaction_that_was_stored_but_not_reported_is_still_new(monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(command, "emit", interrupted)
        assert run(write_logs("loses"), *NEW).exit_code == 130
    assert counts()["audits"] == 1
    assert [run("logs", *NEW).exit_code for _ in range(2)] == [1, 0]


def test_what_since_left_out_is_still_new():
    log = write_log(Path("a.jsonl"), LOSES, KEEPS)
    assert run(log, *NEW, "--since", "2026-03-02").exit_code == 0
    assert alarms(run_json(log, *NEW)[1]) == [(RULE, 1)]


def test_a_run_on_pinned_lines_and_a_full_one_do_not_disturb_each_other():
    log, pinned = write_log(Path("a.jsonl"), f"{RULE}."), (*PINNED, "--db", "history.db", "--new")
    assert [run(log, *flags).exit_code for flags in (pinned, NEW, pinned, NEW)] == [0, 1, 0, 0]


def test_another_signature_has_seen_nothing(monkeypatch):
    run(write_logs("loses"), *NEW)
    monkeypatch.setattr(Job, "signature", "refitted")
    assert run("logs", *NEW).exit_code == 1


def test_an_unreadable_log_fails_every_time():
    Path("bad.jsonl").write_text("no log")
    assert [run(write_logs("a"), "bad.jsonl", *NEW).exit_code for _ in range(2)] == [2, 2]


def test_new_needs_a_history():
    done = run(write_logs("a"), *LEXICAL, "--new")
    assert (done.exit_code, "add --db FILE" in done.stderr) == (2, True)
