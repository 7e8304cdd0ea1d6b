"""The installed agents' logs, and a run without a path."""

import json
import os
import time

import pytest

from compaction_audit import audit
from compaction_audit.agents.installed import installed_logs
from compaction_audit.core.errors import InputError
from tests.agents.logs import RULE, SAMPLES, Copilot, Gemini, jsonl
from tests.support import run, run_json

PLACES = {
    "claude-code": ".claude/projects/shop/a.jsonl",
    "codex": ".codex/sessions/2026/03/01/rollout-a.jsonl",
    "gemini": ".gemini/tmp/shop/chats/session-a.jsonl",
    "copilot": ".copilot/session-state/a/events.jsonl",
    "pi": ".pi/agent/sessions/shop/a.jsonl",
}
LEXICAL = ("--scorer", "lexical")
DAY = 24 * 3600


def put(home, place, content, days_old=0):
    path = home / place
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else jsonl(content))
    os.utime(path, (time.time() - days_old * DAY,) * 2)
    return path


def test_every_agents_logs_are_listed_newest_first_and_no_other_file(home):
    paths = [put(home, place, SAMPLES[name], days) for days, (name, place) in enumerate(PLACES.items())]
    put(home, ".gemini/tmp/shop/logs.json", json.dumps([{"sessionId": "a", "type": "user", "message": RULE}]).encode())
    put(home, ".claude/projects/shop/a/tool-results/b.txt", b'{"role": "user", ')
    assert [(log.agent.name, log.path) for log in installed_logs()] == list(zip(PLACES, paths, strict=True))


def test_without_a_path_every_agent_is_audited(home):
    for name, place in PLACES.items():
        put(home, place, SAMPLES[name])
    status, report = run_json(*LEXICAL, "--pin", RULE)
    assert (status, sorted(one["format"] for one in report["audits"])) == (1, sorted(PLACES))


def test_an_agent_that_has_no_log_yet_is_no_error(home):
    put(home, PLACES["gemini"], [Gemini.HEADER, Gemini.user("a", RULE)])
    put(home, PLACES["codex"], b"")
    (home / ".claude" / "projects").mkdir(parents=True)
    status, report = run_json(*LEXICAL)
    assert (status, len(report["audits"]), report["skipped"]) == (0, 1, 1)


def test_since_opens_no_file_that_is_older(home):
    put(home, PLACES["claude-code"], SAMPLES["claude-code"] + [b"\0damage"], days_old=8)
    status, report = run_json(*LEXICAL, "--since", "7d")
    assert (status, report["audits"], report["left_out"]) == (0, [], 1)
    put(home, PLACES["pi"], SAMPLES["pi"], days_old=6)
    assert [one["format"] for one in run_json(*LEXICAL, "--since", "7d")[1]["audits"]] == ["pi"]


def test_a_filter_that_matches_nothing_is_an_error_however_old_the_logs(home):
    put(home, PLACES["pi"], SAMPLES["pi"], days_old=8)
    assert "no conversation matches" in run(*LEXICAL, "--since", "7d", "--source", "corn").stderr


def test_finding_nothing_is_an_error_that_says_where_it_looked(home):
    result = run(*LEXICAL, "--since", "7d")
    assert (result.exit_code, str(home / ".gemini" / "tmp") in result.stderr) == (2, True)


def test_the_library_takes_no_empty_list_for_every_agent(home):
    put(home, PLACES["pi"], SAMPLES["pi"])
    with pytest.raises(InputError, match="no log is named"):
        audit(*[], scorer="lexical")


@pytest.mark.parametrize(
    ("variable", "place"),
    [
        ("COPILOT_HOME", "session-state/a/events.jsonl"),
        ("GEMINI_CLI_HOME", ".gemini/tmp/shop/chats/parent/a.jsonl"),
        ("OPENCLAW_HOME", ".openclaw-work/agents/main/agent/openclaw-agent.sqlite"),
        ("OPENCLAW_STATE_DIR", "agents/main/sessions/a.jsonl.reset.2026-03-01.zst"),
        ("PI_CODING_AGENT_DIR", "sessions/shop/a.jsonl"),
        ("PI_CODING_AGENT_SESSION_DIR", "a.jsonl"),
        ("XDG_DATA_HOME", "opencode/opencode-dev.db"),
    ],
)
def test_each_agents_own_variable_moves_the_search(tmp_path, monkeypatch, variable, place):
    monkeypatch.setenv(variable, str(tmp_path))
    path = put(tmp_path, place, b"")
    assert [log.path for log in installed_logs()] == [path]


def test_logs_of_the_same_name_are_listed_by_their_session(home):
    for name in ("first-session", "other-session"):
        start = Copilot.event("session.start", sessionId=name)
        put(home, f".copilot/session-state/{name}/events.jsonl", [start, *SAMPLES["copilot"][1:]])
    report = run(*LEXICAL).stdout
    assert "first-session, 2026-03-01, and 1 more" in report, report
