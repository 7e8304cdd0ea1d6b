"""`checkup` without a path."""

import json

import pytest

from compaction_audit import add_rule, audit, check_up
from compaction_audit.gate.rule_files import user_file
from compaction_audit.scoring.offline.scorer import OfflineScorer
from tests.agents.hermes.homes import Home
from tests.checkup.commands import flowing, run, run_json
from tests.checkup.test_checkup import SOUND, use
from tests.repair.conftest import own_folders  # noqa: F401
from tests.repair.logs import OTHER_RULE, RULE, ClaudeCode, Codex, answer


@pytest.fixture
def claude(home):
    (home / ".claude/projects/app").mkdir(parents=True)
    return ClaudeCode(home / ".claude/projects/app").turn(RULE).turn(OTHER_RULE)


@pytest.fixture
def hooked(claude):
    run("hook", "install", "claude-code", "--yes")
    return claude


@pytest.fixture
def never_sure(monkeypatch):
    """Every loss of a line that is not pinned is a doubt."""
    judge = OfflineScorer.judge

    def doubting(self, lines, context):
        judgements = judge(self, lines, context)
        for judgement in judgements:
            judgement.sure = False
        return judgements

    monkeypatch.setattr(OfflineScorer, "judge", doubting)


def listed(*flags):
    status, document = run_json("checkup", *flags)
    return status, [one["text"] for one in document["alarms"]], [one["text"] for one in document["doubts"]]


def test_one_screen_covers_every_agent(claude, home):
    claude.compact(OTHER_RULE)
    (home / ".codex/sessions").mkdir(parents=True)
    Codex(home / ".codex/sessions").turn(RULE).compact("The parser is half written, and it reads dates.")
    with Home(home / ".hermes", later=True, config=SOUND.replace("failure: true", "failure: false")) as hermes:
        use(hermes, ())
    run("hook", "install", "codex", "--yes")
    add_rule(RULE)

    done = run("checkup")

    text = flowing(done.stdout)
    assert done.exit_code == 1
    assert "Claude Code not installed; your rules do not reach it" in text
    assert "Codex installed, never ran (trust it under /hooks)" in text
    assert f'"{RULE}" dropped in 2 conversations' in text
    assert "Hermes, compression.abort_on_summary_failure" in text
    assert done.stdout.endswith("\n  audit-compaction setup\n")
    assert len(done.stdout.splitlines()) <= 32
    assert max(map(len, done.stdout.splitlines())) <= 80


def test_a_hook_shows_its_last_run_and_its_problem(hooked, home):
    def hook():
        status, document = run_json("checkup")
        [found] = document["hooks"]
        return status, found["agent"], found["installed"], bool(found["last_run"]), found["problem"]

    assert hook() == (0, "claude-code", True, False, None)
    answer("claude-code", hooked.event())
    assert hook() == (0, "claude-code", True, True, None)
    run("hook", "claude-code", "--nonsense")
    assert (hook()[0], "--nonsense" in hook()[-1]) == (1, True)
    path = home / ".claude/settings.json"
    program = json.loads(path.read_text())["hooks"]["PreToolUse"][0]["hooks"][0]["command"].partition(" hook")[0]
    path.write_text(path.read_text().replace(program, "/gone/audit-compaction"))
    assert hook()[-1] == "its program does not exist: /gone/audit-compaction"
    assert run("checkup", "--quiet").stdout.endswith("audit-compaction setup claude-code\n")


def test_quiet_prints_nothing_only_when_all_is_well(hooked):
    hooked.compact(f"{RULE} {OTHER_RULE}")
    done = run("checkup", "--quiet")
    assert (done.exit_code, done.output) == (0, "")
    hooked.reply("Going on.")
    hooked.compact(OTHER_RULE)
    assert RULE in run("checkup", "--quiet").stdout


def test_with_new_an_alarm_is_told_once(hooked):
    add_rule(RULE)
    hooked.compact(OTHER_RULE)
    assert listed("--new") == (1, [RULE], [])
    assert (listed("--new"), run("checkup", "--new", "--quiet").output) == ((0, [], []), "")
    assert listed() == (1, [RULE], [])
    hooked.turn(RULE).compact(OTHER_RULE)
    assert listed("--new") == (1, [RULE], [])


@pytest.mark.parametrize("settling", [("rules", "add"), ("dismiss",)], ids=lambda words: words[0])
def test_with_new_a_doubt_stays_until_it_is_settled(hooked, never_sure, settling):
    hooked.compact(OTHER_RULE)
    assert [listed("--new") for _ in range(2)] == [(0, [], [RULE])] * 2
    [line] = check_up(scorer="lexical").lost
    assert line.id in run("checkup", "--new", "--quiet").stdout
    assert run(*settling, line.id).exit_code == 0
    assert listed("--new") == (0, [], [])


def test_a_doubt_is_settled_by_a_rule_that_took_the_opening_of_its_list(hooked, never_sure):
    item = "No environment variables in the sandbox."
    hooked.turn(f"What not to do:\n- {item}\n- No README.").compact(f"{RULE} {OTHER_RULE} No README.")
    [line] = [line for line in check_up(scorer="lexical").lost if line.text == item]
    assert item in listed("--new")[2]
    assert add_rule(line.id).id != line.id
    assert item not in listed("--new")[2]
    assert run("rules", "remove", line.id).exit_code == 0
    assert item in listed("--new")[2]


def test_a_broken_rules_file_stops_no_other_part(hooked):
    hooked.compact(OTHER_RULE)
    user_file().parent.mkdir(parents=True)
    user_file().write_text("rules: [")
    done = run("checkup")
    assert (done.exit_code in (1, 2), "not valid YAML" in done.stderr, RULE in done.stdout) == (True, True, True)
    assert "Hooks: a rules file is broken" in done.stdout
    assert done.stdout.endswith("audit-compaction rules list\n")


def test_no_agent_is_an_error_and_an_agent_without_logs_is_none(home):
    assert run("checkup").exit_code == 2
    (home / ".codex").mkdir()
    assert run_json("checkup")[0] == 0


def test_a_path_covers_its_own_agent_and_the_library_expands_the_home(claude, home):
    claude.compact(OTHER_RULE)
    (home / ".codex").mkdir()
    found = check_up("~/.claude/projects", scorer="lexical", pins=RULE)
    assert [hook.agent for hook in found.hooks] == ["claude-code"]
    [lost] = audit("~/.claude/projects", scorer="lexical", pins=RULE).lost
    assert (lost.text, lost.verdict, lost.compaction, lost.alarm, found.lost) == (RULE, "dropped", 1, True, [lost])
