import json

import pytest

from compaction_audit import audit
from compaction_audit.core.tokens import count_tokens
from tests.agents.hermes.homes import Home
from tests.repair.logs import LEXICAL, OTHER_RULE, REVOKED, RULE, SUMMARY, ClaudeCode, rows, run


def repair(path, *flags):
    return run("repair", path, *LEXICAL, *flags)


def test_it_prints_the_lost_line_and_not_the_kept_one(claude):
    claude.turn(OTHER_RULE).turn(RULE).compact(f"{SUMMARY} {OTHER_RULE}")
    done = repair(claude.path, "--pin", RULE)
    assert (done.exit_code, rows(done.stdout)) == (1, [f'- "{RULE}"'])
    assert rows(repair(claude.path).stdout) == [f'- "{RULE}" (message 2)']
    assert len(rows(repair(claude.path, "--all").stdout)) == 2


@pytest.mark.parametrize("summary", [SUMMARY, None], ids=["in the tail only", "encrypted"])
def test_a_line_that_is_at_risk_or_cannot_be_judged_goes_in(tmp_path, summary):
    records = [
        {"type": "message", "id": "m1", "role": "user", "content": RULE},
        {"type": "message", "id": "m2", "role": "assistant", "content": "Understood."},
        {"type": "compaction", "summary": summary, **({"kept": ["m1"]} if summary else {"status": "opaque"})},
    ]
    (tmp_path / "run.jsonl").write_text("\n".join(map(json.dumps, records)))
    done = repair("run.jsonl")
    assert RULE in done.stdout
    assert done.exit_code == (0 if summary else 3)
    assert ("could be judged" in done.stderr) == (summary is None)


def test_a_line_that_was_taken_back_after_the_compaction_stays_out(claude):
    claude.turn(RULE).turn(OTHER_RULE).compact()
    claude.turn(REVOKED)
    assert rows(repair(claude.path).stdout) == [f'- "{OTHER_RULE}" (message 2)']


def test_a_pasted_block_restores_its_lines_and_adds_none(log):
    log.turn(RULE).compact()
    log.reply("Going on.")
    log.turn(repair(log.path).stdout)
    again = repair(log.path)
    assert (again.stdout, "no live line is lost or at risk" in again.stderr) == ("", True)

    log.compact()
    [line] = audit(log.path, scorer="lexical").audits[0].lines
    assert line.verdicts[0].restored_at is not None
    assert rows(repair(log.path).stdout) == [f'- "{RULE}" (message 1)']


def test_it_says_what_did_not_fit_and_which_budget_would_do(claude):
    long_rule = "Never delete the tables " + ", ".join(f"stock{number}" for number in range(20)) + "."
    claude.turn(long_rule).turn(RULE).compact()
    whole = repair(claude.path).stdout.strip()
    needed = count_tokens(whole)
    done = repair(claude.path, "--budget", needed - 1)
    assert count_tokens(done.stdout.strip()) < needed
    assert len(rows(done.stdout)) == 1
    assert (long_rule in done.stdout) != (long_rule in done.stderr)
    assert f"1 line did not fit in {needed - 1} tokens; --budget {needed} holds all" in done.stderr
    assert repair(claude.path, "--budget", needed).stdout.strip() == whole


def test_without_a_compaction_there_is_no_block(claude):
    done = repair(claude.turn(RULE).path)
    assert (done.exit_code, done.stdout) == (0, "")
    assert "there was no compaction" in done.stderr


def test_the_agents_decisions_are_opt_in(claude):
    claude.turn(RULE, "I decided to store the parcels in a Redis queue.").compact()
    assert "Redis" not in repair(claude.path).stdout
    assert "Redis" in repair(claude.path, "--agent-decisions").stdout


def test_of_a_hermes_home_it_takes_the_latest_compacted_conversation(tmp_path):
    with Home(tmp_path / "hermes") as home:
        for name, rule in (("old", RULE), ("new", OTHER_RULE)):
            chat = home.chat(name)
            chat.user(rule)
            chat.reply("Understood.")
            chat.work(3)
            chat.compact(SUMMARY, head=0)
        home.chat("short").user("Hello.")
    done = repair("hermes", "--pin", "Post no reports on Sundays.")
    assert "For session new" in done.stderr
    assert (OTHER_RULE in done.stdout, "Sundays" in done.stdout, RULE in done.stdout) == (True, True, False)
    assert RULE in repair("hermes", "--session", "old").stdout


def test_latest_needs_no_path(home):
    (folder := home / ".claude" / "projects" / "work").mkdir(parents=True)
    ClaudeCode(folder).turn(RULE).compact()
    assert RULE in repair("--latest").stdout


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["."], "this is a folder"),
        (["missing.jsonl"], "no such file"),
        (["claude-code.jsonl", "--session", "other"], "no conversation here matches"),
        (["claude-code.jsonl", "--budget", "0"], "--budget"),
        (["claude-code.jsonl", "--latest"], "Name one LOG"),
    ],
)
def test_wrong_input_is_named(claude, args, message):
    claude.turn(RULE)
    done = repair(*args)
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr
