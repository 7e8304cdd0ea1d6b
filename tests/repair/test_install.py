import json
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

from compaction_audit.core.files import cache_dir
from compaction_audit.repair.install import carry_out, find_targets, plan_setup
from tests.repair.logs import AGENTS, RULE, run

FILES = {"claude-code": ".claude/settings.json", "codex": ".codex/hooks.json", "hermes": ".hermes/config.yaml"}
EVENTS = {"claude-code": ("SubagentStart", "PreCompact", "PreToolUse"), "codex": ("PreToolUse",)}
THEIRS = {"matcher": "compact", "hooks": [{"type": "command", "command": "cat notes.md"}]}
FULL = {"env": {"KEY": "hunter-two"}, "hooks": {"Stop": [], "SessionStart": [THEIRS]}, "name": "Zoë"}
JSON_TEXTS = [
    None,
    "",
    "{}",
    '{"hooks": {}}\n',
    '{\n  "hooks": {\n    "SessionStart": []\n  }\n}\n',
    '{\n  "allow": ["a", "b"],\n  "key": "hunter-two"\n}\n',
    json.dumps(FULL),
    json.dumps(FULL, indent=4, ensure_ascii=False),
    "\ufeff" + json.dumps(FULL, indent="\t").replace("\n", "\r\n"),
]
YAML_TEXTS = [
    None,
    "# Nothing yet.\n",
    "model:\n  api_key: hunter-two  # mine",
    "plugins:\nmodel: {default: m}\n",
    "plugins: {}\n",
    "plugins:\n  enabled: []\n  other: 1\n",
    "plugins:\n  enabled: [pins]  # mine\n",
    "plugins:\n  enabled:\n  - pins  # mine\n\n# The model.\nmodel:\n  api_key: hunter-two\n",
    "plugins:\r\n    enabled:\r\n        - pins",
]


def settings(home, agent, text):
    path = home / FILES[agent]
    if text is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    return path


def read(path):
    return path.read_bytes().decode() if path.exists() else None


def hook(*args, **how):
    done = run("hook", *args, **how)
    assert done.exit_code == 0, done.output
    return done.output


def agent_files(home):
    return {path: path.read_bytes() for path in home.glob(".*/**/*") if path.is_file()}


@pytest.mark.parametrize("agent", AGENTS[:2])
@pytest.mark.parametrize("text", JSON_TEXTS, ids=range(len(JSON_TEXTS)))
def test_it_adds_one_entry_keeps_all_else_and_is_undone_byte_for_byte(home, agent, text):
    path = settings(home, agent, text)
    assert "hunter-two" not in hook("install", agent, "--yes")
    hook("install", agent, "--yes", "--pin", "Don't push", "--timeout", "5")

    before, after = json.loads((text or "{}").lstrip("\ufeff")), json.loads(path.read_bytes())
    ours = after["hooks"]["SessionStart"].pop()
    for event in EVENTS[agent]:
        assert after["hooks"].pop(event) == [ours]
    before.setdefault("hooks", {}).setdefault("SessionStart", [])
    assert after == before
    assert (list(ours), ours["hooks"][0]["timeout"]) == (["hooks"], 15)
    program, *flags = shlex.split(ours["hooks"][0]["command"].removesuffix(" || exit 1"))
    assert Path(program).is_absolute() and Path(program).is_file()
    assert flags[-6:] == ["hook", agent, "--pin", "Don't push", "--timeout", "5"]

    hook("uninstall", agent, "--yes")
    assert read(path) == text


@pytest.mark.parametrize("text", YAML_TEXTS, ids=range(len(YAML_TEXTS)))
@pytest.mark.parametrize("notes_are_lost", [False, True])
def test_hermes_gets_the_plugin_and_loses_it_again(home, text, notes_are_lost):
    path = settings(home, "hermes", text)
    assert "hunter-two" not in hook("install", "hermes", "--yes")
    before = yaml.safe_load(text or "") or {}
    plugins = {"enabled": []} | (before.get("plugins") or {})
    enabled = plugins | {"enabled": [*plugins["enabled"], "compaction-audit"]}
    assert yaml.safe_load(read(path)) == before | {"plugins": enabled}
    assert len(list((path.parent / "plugins" / "compaction-audit").iterdir())) == 3

    if notes_are_lost:
        shutil.rmtree(cache_dir())
    hook("uninstall", "hermes", "--yes")
    assert not (path.parent / "plugins").exists()
    if notes_are_lost:
        assert yaml.safe_load(read(path)) == before | {"plugins": plugins}
        assert read(path).count("#") == (text or "").count("#")
    else:
        assert read(path) == text


def test_a_disabled_plugin_is_enabled(home):
    path = settings(home, "hermes", "plugins:\n  disabled:\n  - compaction-audit\n  - pins\n")
    assert "remove from plugins.disabled" in hook("install", "hermes", "--yes")
    assert yaml.safe_load(read(path)) == {"plugins": {"enabled": ["compaction-audit"], "disabled": ["pins"]}}


@pytest.mark.parametrize("before", [{"name": "x"}, {"hooks": {"Stop": []}}, FULL])
def test_undo_keeps_what_was_changed_in_between(home, before):
    path = settings(home, "claude-code", json.dumps(before, indent=2))
    hook("install", "claude-code", "--yes")
    path.write_text(json.dumps(json.loads(read(path)) | {"model": "new"}, indent=2))
    hook("uninstall", "claude-code", "--yes")
    assert read(path) == json.dumps(before | {"model": "new"}, indent=2)


def test_an_entry_written_by_hand_is_removed_and_its_neighbour_stays(home):
    ours = {"type": "command", "command": "audit-compaction hook codex"}
    path = settings(
        home, "codex", json.dumps({"hooks": {"SessionStart": [THEIRS | {"hooks": [ours, *THEIRS["hooks"]]}]}})
    )
    hook("uninstall", "codex", "--yes")
    assert json.loads(read(path)) == {"hooks": {"SessionStart": [THEIRS]}}


@pytest.mark.parametrize("agent", AGENTS)
def test_nothing_changes_without_a_yes_and_nothing_twice(home, agent):
    assert "Nothing was changed" in hook("install", agent, input="n\n")
    assert f"hook {agent}" in hook("install", agent, "--dry-run", "--yes")
    unanswered = run("hook", "install", agent, input="")
    assert (unanswered.exit_code, "--yes" in unanswered.stderr) == (2, True)
    assert "not installed" in hook("uninstall", agent)
    assert agent_files(home) == {}

    hook("install", agent, input="y\n")
    installed = agent_files(home)
    assert "installed already" in hook("install", agent)
    hook("uninstall", agent, input="n\n")
    assert agent_files(home) == installed != {}


@pytest.mark.parametrize(
    ("agent", "text", "flags", "message"),
    [
        ("claude-code", '{"a": 1,}', [], "not valid JSON"),
        ("claude-code", '{"hooks": []}', [], "`hooks` has to be an object"),
        ("codex", '{"hooks": {"SessionStart": {}}}', [], "has to be a list"),
        ("codex", "{}", ["--probes", "gone.yaml"], "no such file"),
        ("codex", "{}", ["--only-probes"], "nothing to check"),
        ("codex", "{}", ["--profile", "work"], "is for Hermes"),
        ("hermes", "plugins: [\n", [], "not valid YAML"),
        ("hermes", "plugins:\n  enabled: pins\n", [], "has to be a list"),
        ("hermes", "plugins:\n  enabled: &a\n  - pins\nother: *a\n", [], "without touching other settings"),
        ("hermes", "", ["--profile", "work"], "no profile named"),
    ],
)
def test_what_cannot_be_done_safely_is_refused(home, agent, text, flags, message):
    path = settings(home, agent, text)
    done = run("hook", "install", agent, "--yes", *flags)
    assert done.exit_code == 2
    assert message in done.stderr
    assert agent_files(home) == {path: text.encode()}


def test_a_file_that_changed_after_it_was_shown_is_left_alone(home):
    path = settings(home, "codex", "{}")
    steps = plan_setup(find_targets(["codex"]))
    path.write_text('{"a": 1}')
    carry_out(steps)
    assert "changed in the meantime" in str(steps[0].error)
    assert read(path) == '{"a": 1}'


def test_a_link_stays_a_link_and_a_probe_file_is_named_in_full(home, tmp_path):
    (tmp_path / "probes.md").write_text(f"- {RULE}\n")
    (tmp_path / "dotfiles.json").write_text("{}")
    (home / ".claude").mkdir()
    (home / FILES["claude-code"]).symlink_to(tmp_path / "dotfiles.json")
    hook("install", "claude-code", "--yes", "--probes", "probes.md")
    assert str(tmp_path / "probes.md") in read(tmp_path / "dotfiles.json")


def test_it_finds_each_agents_own_place(home, tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "c"))
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "x"))
    for name in ("work", "play"):
        (home / ".hermes" / "profiles" / name).mkdir(parents=True)
    (home / ".hermes" / "active_profile").write_text("work\n")
    for args, path in (
        (["claude-code"], tmp_path / "c" / "settings.json"),
        (["codex"], tmp_path / "x" / "hooks.json"),
        (["claude-code", "--project"], tmp_path / ".claude" / "settings.local.json"),
        (["codex", "--project"], tmp_path / ".codex" / "hooks.json"),
        (["hermes"], home / ".hermes/profiles/work/config.yaml"),
        (["hermes", "--profile", "play"], home / ".hermes/profiles/play/config.yaml"),
        (["hermes", "--profile", "default"], home / ".hermes/config.yaml"),
    ):
        assert not path.exists()
        hook("install", *args, "--yes")
        assert path.exists()
