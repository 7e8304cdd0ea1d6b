"""The standing rules and the lent hook, with a script in the agent's place. tests/real_agents has the real programs."""

import json
import os

import pytest

from tests.loop.project import CHECK, FIX, SILENT_SUMMARY, log_of

MINE, OURS = "Always write dates in ISO format.", "Never edit the vendor folder."
GOAL = "# Goal\nNotes are\nstored.\n\n## Exclusions\n\n- A mobile app\n  of any kind\n\nDo not ever:\n\n1. Sell notes\n"
EVENT = {"hook_event_name": "SessionStart", "source": "compact", "transcript_path": "../outside/log.jsonl"}


@pytest.fixture
def ruled(project, home):
    (home / ".config/compaction-audit").mkdir(parents=True)
    (home / ".config/compaction-audit/rules.yaml").write_text(f"rules:\n  - text: {MINE}\n")
    project.configure({"compaction-rules.yaml": f"rules:\n  - text: {OURS}\n"}, scorer="lexical")
    return project


def as_claude(project, monkeypatch, script):
    (project.outside / "claude").write_text(f"#!/bin/sh\n{script}\n")
    (project.outside / "claude").chmod(0o755)
    monkeypatch.setenv("PATH", str(project.outside), prepend=":")


def test_the_brief_has_the_rules_the_audit_follows_them_and_they_are_frozen(ruled):
    (ruled.outside / "log.jsonl").write_text(log_of(OURS, SILENT_SUMMARY))
    ruled.configure({"scripts/develop.sh": "cp ../outside/log.jsonl $GOAL_OUT; rm compaction-rules.yaml"}, free="**")

    round_ = ruled.round()

    assert f"## Standing rules\n\n- {MINE}\n- {OURS}\n" in ruled.read("goals/rounds/001/brief.md")
    assert {MINE, OURS} <= {finding.text for finding in round_.harness if finding.gap_class == "harness"}
    assert round_.stopped == "frozen" and ruled.has("compaction-rules.yaml")


@pytest.mark.slow
def test_the_hook_is_lent_to_the_developing_agent_alone(ruled, monkeypatch, home):
    (ruled.outside / "log.jsonl").write_text(log_of("Go on.", SILENT_SUMMARY))
    hook = f"""echo '{json.dumps(EVENT)}' | "${{1#*=}}/../hook" >../outside/block"""
    as_claude(ruled, monkeypatch, f'echo "$PATH" >../outside/path; {hook}\n{FIX}{CHECK}')
    scripts = {"scripts/develop.sh": "claude -p", "scripts/drive.sh": 'echo "$PATH" >../outside/drive; sh src/app.sh'}
    ruled.configure({**scripts, "goals/goal.md": GOAL})

    round_ = ruled.round()

    assert (round_.outcome, round_.hooked, round_.notes) == ("kept", ["claude-code"], [])
    block = json.loads((ruled.outside / "block").read_text())["hookSpecificOutput"]["additionalContext"]
    passages = (
        "Goal: Notes are stored.",
        "Exclusions: A mobile app of any kind",
        "Exclusions: Do not ever: Sell notes",
    )
    for line in (MINE, OURS, *passages):
        assert f'"{line}"' in block
    assert {(ruled.outside / name).read_text().strip() for name in ("path", "drive")} == {os.environ["PATH"]}
    assert [path.name for path in home.iterdir()] == [".config"]


@pytest.mark.parametrize(("develop", "note"), [("claude -p", "did not run"), ("../outside/claude -p", "by name")])
def test_a_hook_that_did_not_run_is_noted(project, monkeypatch, develop, note):
    as_claude(project, monkeypatch, "true")
    project.configure(develop=develop)

    round_ = project.round()

    assert round_.hooked == [] and note in round_.notes[0]
