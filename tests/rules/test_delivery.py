"""The hooks deliver the rules, and an audit judges each from where the agent was told it."""

import json

import pytest

from compaction_audit import add_rule, audit
from compaction_audit.agents.shared.hooks import HookOptions
from compaction_audit.gate.rule_files import user_file
from compaction_audit.repair import hook
from compaction_audit.repair.runs import last_run
from tests.repair.logs import OTHER_RULE, RULE, answer, context_in, rows, run

TEAM_RULE = "Ask before adding a dependency."


@pytest.fixture(autouse=True)
def rules(own_folders):
    add_rule(RULE)
    add_rule(TEAM_RULE, project=True)


def quoted(*texts):
    return [f'- "{text}"' for text in texts]


def verdicts(log, **options):
    lines = audit(log.path, scorer="lexical", **options).audits[0].lines
    return {line.text: [(one.compaction, one.verdict) for one in line.verdicts] for line in lines if line.pinned}


def test_the_rules_come_at_the_start_and_first_after_a_compaction(log):
    assert rows(context_in(answer(log.agent, log.event(source="startup")))) == quoted(RULE, TEAM_RULE)
    log.turn(OTHER_RULE).turn(RULE).compact()
    assert rows(log.block()) == quoted(RULE, TEAM_RULE, OTHER_RULE)
    assert rows(log.block(no_rules=True)) == quoted(OTHER_RULE, RULE)


def test_the_summariser_is_told_in_plain_text(claude):
    text = answer("claude-code", claude.turn(OTHER_RULE).event(hook_event_name="PreCompact", trigger="auto"))
    assert text.startswith("Keep each of these quotes word for word")
    assert rows(text) == quoted(RULE, TEAM_RULE, OTHER_RULE)


def test_a_resumed_conversation_gets_only_what_it_lacks(log):
    resume = log.event(source="resume")
    log.turn(OTHER_RULE).inject(log.block(resume))
    assert log.block(resume) == ""
    add_rule("Be brief.")
    assert rows(log.block(resume)) == quoted("Be brief.")
    log.compact()
    block = log.block(resume)
    assert rows(block) == quoted(RULE, "Be brief.", TEAM_RULE, OTHER_RULE)
    log.inject(block)
    assert log.block(resume) == ""


@pytest.mark.parametrize("event", [{}, {"hook_event_name": "PreCompact"}], ids=["after", "before"])
@pytest.mark.parametrize("fault", ["log", "worker"])
def test_the_rules_are_delivered_whatever_else_fails(claude, monkeypatch, event, fault):
    if fault == "log":
        output = answer("claude-code", claude.event(transcript_path="gone.jsonl", **event))
    else:
        monkeypatch.setattr(hook, "WORKER", ("/nowhere",))
        output = run("hook", "claude-code", input=json.dumps(claude.event(**event))).stdout
    assert rows(output if event else context_in(output)) == quoted(RULE, TEAM_RULE)
    assert last_run("claude-code", None)[1]


@pytest.mark.parametrize(
    ("text", "problem"), [(f"- text: {RULE}\n  gaurd: true\n", "`gaurd`"), ("- text: 'Never\n", "never closed")]
)
def test_a_broken_file_loses_no_rule_and_is_named(claude, text, problem):
    user_file().write_text(text)
    for _ in range(2):
        output = answer("claude-code", claude.turn("Hello.").event())
        assert rows(context_in(output)) == quoted(RULE, TEAM_RULE)
        assert problem in json.loads(output)["systemMessage"]
        assert problem in last_run("claude-code", None)[1]
    user_file().write_text(f"- {RULE}\n")
    answer("claude-code", claude.event(source="startup"))
    assert last_run("claude-code", None)[1] is None


def test_a_missing_probe_file_is_named_and_costs_nothing_else(claude):
    output = answer("claude-code", claude.turn(OTHER_RULE).event(), HookOptions(probes=["gone.yaml"]))
    assert rows(context_in(output)) == quoted(RULE, TEAM_RULE, OTHER_RULE)
    assert "gone.yaml: no such file" in json.loads(output)["systemMessage"]


def test_the_project_is_that_of_the_event(claude, home):
    assert rows(claude.turn("Hello.").block(claude.event(cwd=str(home)))) == quoted(RULE)


def test_a_rule_that_the_agent_never_got_is_not_judged_and_not_complained_of(log):
    log.turn(OTHER_RULE).compact(OTHER_RULE)
    done = run(log.path, "--scorer", "lexical")
    assert (done.exit_code, done.stderr, verdicts(log)) == (0, "", {})


def test_a_rule_is_judged_from_where_it_was_said_or_delivered(log):
    log.turn(RULE).compact()
    log.inject(log.block())
    log.reply("Going on.")
    log.compact()
    log.reply("Going on.")
    assert verdicts(log) == {RULE: [(1, "kept"), (2, "dropped")], TEAM_RULE: [(2, "dropped")]}
    assert verdicts(log, no_rules=True) == {}
    assert list(verdicts(log, pins=RULE)) == [RULE, TEAM_RULE]
    assert run(log.path, "--scorer", "lexical", "--only-probes").exit_code == 1


def test_a_rule_does_not_cover_for_a_pin_that_matches_nothing(claude, tmp_path):
    claude.turn(RULE).compact(RULE)
    (tmp_path / "probes.yaml").write_text("- {text: Post no reports, source: cron}\n")
    assert run(claude.path, "--scorer", "lexical", "--probes", "probes.yaml").exit_code == 3
