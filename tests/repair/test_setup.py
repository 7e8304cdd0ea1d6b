"""`setup`: which agents it finds, what it upgrades, what a team can commit, and its self-test."""

import json
import os
import subprocess

import pytest

from compaction_audit import setup
from compaction_audit.agents.registry import agents_with_hooks, load_agent
from compaction_audit.repair import install
from compaction_audit.repair.install import hooks_here
from compaction_audit.repair.runs import last_run
from compaction_audit.repair.self_test import self_test
from tests.repair.logs import RULE, run
from tests.repair.test_install import THEIRS, agent_files

each_agent = pytest.mark.parametrize("name", [agent.name for agent in agents_with_hooks()])


@pytest.fixture
def untested(monkeypatch):
    """Skip the self-test, which starts several processes."""
    monkeypatch.setattr(install, "self_test", lambda *_: None)


def statuses():
    return {(status.agent, status.profile): status for status in (target.status() for target in hooks_here())}


def commands_in(path):
    events = json.loads(path.read_text())["hooks"]
    return {event: [one["command"] for group in groups for one in group["hooks"]] for event, groups in events.items()}


def test_it_sets_up_the_agents_that_it_finds_and_every_profile(home, untested, few_programs):
    assert "found no agent" in run("setup", "--yes").stderr
    (home / ".claude").mkdir()
    (home / ".hermes/profiles/work").mkdir(parents=True)
    (few_programs / "codex").touch(mode=0o755)
    assert "Nothing was changed" in run("setup", "--dry-run").stdout
    assert "Nothing was changed" in run("setup", input="n\n").stdout
    assert agent_files(home) == {}

    done = run("setup", input="y\n")

    assert (done.exit_code, done.stdout.count(" ok: ")) == (0, 4)
    found = statuses()
    assert list(found) == [("claude-code", None), ("codex", None), ("hermes", "default"), ("hermes", "work")]
    assert {(one.installed, one.problem, one.last_run) for one in found.values()} == {(True, None, None)}


@each_agent
def test_it_is_safe_to_run_twice_and_can_be_undone(name, home, untested):
    assert run("setup", name, "--yes", "--pin", RULE).exit_code == 0
    installed = agent_files(home)
    assert "installed already" in run("setup", name).stdout
    assert agent_files(home) == installed != {}
    assert run("setup", name, "--undo", "--yes").exit_code == 0
    assert agent_files(home) == {}


def test_a_hook_of_the_last_release_is_upgraded_in_its_place_and_keeps_its_flags(home, tmp_path, untested):
    old = {"type": "command", "command": "/gone/bin/audit-compaction hook claude-code --pin 'Be brief'", "timeout": 25}
    paths = (home / ".claude/settings.json", tmp_path / ".claude/settings.local.json")
    for path in paths:
        path.parent.mkdir()
        path.write_text(json.dumps({"hooks": {"SessionStart": [{"matcher": "compact", "hooks": [old]}, THEIRS]}}))
    assert "does not exist: /gone/bin/audit-compaction" in statuses()["claude-code", None].problem

    assert run("setup", "--yes").exit_code == 0

    for path in paths:
        commands = commands_in(path)
        [ours] = commands["PreToolUse"]
        assert commands["SessionStart"] == [ours, "cat notes.md"]
        assert ("/gone" in ours, "--pin 'Be brief'" in ours) == (False, True)
    assert [target.status().problem for target in hooks_here()] == [None, None]


def test_an_older_hermes_plugin_is_named_and_upgraded(home, untested):
    setup("hermes")
    (home / ".hermes/plugins/compaction-audit/__init__.py").write_text("def register(ctx): ...\n")
    status = statuses()["hermes", "default"]
    assert ("earlier release" in status.problem, status.fix) == (True, "audit-compaction setup hermes")
    setup()
    assert statuses()["hermes", "default"].problem is None


def test_a_probe_file_that_has_gone_is_named_before_any_run(tmp_path, untested):
    (tmp_path / "probes.md").write_text(f"- {RULE}\n")
    run("setup", "codex", "--yes", "--probes", "probes.md")
    (tmp_path / "probes.md").unlink()
    status = statuses()["codex", None]
    assert status.problem == f"its probe file does not exist: {tmp_path / 'probes.md'}"
    run(*status.fix.split()[1:], "--yes")
    assert statuses()["codex", None].problem is None


def test_an_agent_that_cannot_be_changed_does_not_stop_the_others(home, untested):
    for folder in (".claude", ".codex"):
        (home / folder).mkdir()
    (home / ".claude/settings.json").write_text("{")
    done = run("setup", "--yes")
    assert (done.exit_code, "not valid JSON" in done.stderr, "Installed for Codex." in done.stdout) == (2, True, True)


def test_a_teams_hooks_hold_no_path_and_are_harmless_without_our_program(tmp_path, monkeypatch, untested, few_programs):
    (tmp_path / ".git").mkdir()
    (tmp_path / "src").mkdir()
    (tmp_path / "probes.md").write_text(f"- {RULE}\n")
    monkeypatch.chdir(tmp_path / "src")
    names = [agent.name for agent in agents_with_hooks() if not agent.has_profiles]
    assert run("setup", *names, "--project", "--yes", "--probes", "../probes.md").exit_code == 0

    files = agent_files(tmp_path)
    assert len(files) == len(names)
    for text in files.values():
        assert (b"probes.md" in text, os.fsencode(tmp_path) in text, b"/bin/" in text) == (True, False, False)
    [command] = commands_in(tmp_path / ".claude/settings.json")["PreToolUse"]
    done = subprocess.run(command, shell=True, input=b"{}", capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert "--project is for" in run("setup", "hermes", "--project").stderr


def test_a_command_that_fails_gives_a_status_that_blocks_no_agent(home, tmp_path, monkeypatch, untested):
    monkeypatch.setattr(install, "_own_command", lambda: [str(tmp_path / "audit-compaction")])
    setup("gemini")
    [command] = commands_in(home / ".gemini/settings.json")["BeforeTool"]
    assert subprocess.run(command, shell=True, capture_output=True).returncode == 1


def test_the_self_test_runs_the_installed_command_and_leaves_no_trace():
    [step] = setup("claude-code")
    assert (step.error, step.fault, last_run("claude-code", None)) == (None, None, (None, None))


def test_the_self_test_can_fail(home, tmp_path, monkeypatch):
    mute = tmp_path / "audit-compaction"
    mute.write_text("#!/bin/sh\n")
    mute.chmod(0o755)
    monkeypatch.setattr(install, "_own_command", lambda: [str(mute)])
    done = run("setup", "codex", "--yes")
    assert (done.exit_code, "FAILED: the rule was not put back" in done.stdout) == (1, True)
    assert "is not on PATH" in self_test(load_agent("codex").hook(), ["no-such-program"])
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").write_text('{"disableAllHooks": true}')
    assert "`disableAllHooks` is on" in run("setup", "claude-code", "--yes").stdout
