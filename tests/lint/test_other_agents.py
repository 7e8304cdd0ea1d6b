import json

import pytest

from compaction_audit.lint import lint
from compaction_audit.lint.run import rules_by_agent
from tests.lint.support import apply_diff, cli, failing, found, only, write

HOOK = {"hooks": {"SessionStart": [{"matcher": "compact", "hooks": [{"type": "command", "command": "true"}]}]}}
PERCENT, LEVEL = "CLAUDE_AUTOCOMPACT_PCT_OVERRIDE", "CLAUDE_CODE_AUTO_COMPACT_WINDOW"
AFTER_TURN = "model_post_turn_compact_threshold_percent"
LOCAL = 'model_provider = "ollama"\n'

CLAUDE_CODE = [
    ({"autoCompactEnabled": False}, "compaction-disabled", "warning"),
    ({"env": {"DISABLE_AUTO_COMPACT": "1"}}, "compaction-disabled", "warning"),
    ({"env": {"DISABLE_COMPACT": "true"}}, "compaction-disabled", "warning"),
    ({"autoCompactWindow": 50_000}, "threshold-out-of-range", "warning"),
    ({"env": {"A": "b", PERCENT: "150"}}, "threshold-out-of-range", "warning"),
    ({"autoCompactWindow": 300_000, "env": {LEVEL: "400000"}}, "threshold-ignored", "warning"),
    ({"autoCompactWindow": 300_000, "env": {"CLAUDE_CODE_DISABLE_1M_CONTEXT": "1"}}, "threshold-ignored", "info"),
    ({"env": {PERCENT: "95"}}, "threshold-ignored", "info"),
    ({"autoCompactWindow": 200_000, "env": {PERCENT: "20"}}, "no-room-to-work", "warning"),
    ({"env": {PERCENT: "20"}}, "no-room-to-work", "info"),
    ({"env": {LEVEL: "500k"}}, "wrong-type", "error"),
    ({"autoCompactEnabled": "false"}, "wrong-type", "error"),
    ({"autocompactwindow": 300_000}, "misspelt-key", "warning"),
    ({"model": "opus", PERCENT: "70"}, "misplaced-key", "warning"),
    ({"env": {"CLAUDE_CODE_MAX_OUTPUT_TOKENS": "64000"}}, "output-reserve", "info"),
    ({"modelSettings": {"m": {"autoCompactWindow": 50_000}}}, "threshold-out-of-range", "warning"),
    ({"modelSettings": {"m": {"autoCompactWindow": "300k"}}}, "wrong-type", "error"),
    ({"modelSettings": {"m": {"autoCompactWindow": "auto"}}, "env": {LEVEL: "400000"}}, "threshold-ignored", "warning"),
    ({"idleCompaction": "false"}, "wrong-type", "error"),
    ({"precomputeCompactionEnabled": "no"}, "wrong-type", "error"),
    ({"cleanupPeriodDays": 7}, "short-log-retention", "info"),
    ({"hooks": {"SessionStart": [{"matcher": "startup|resume", "hooks": [{}]}]}}, "no-reinjection-hook", "info"),
]

CODEX = [
    (
        "model_context_window = 200_000\nmodel_auto_compact_token_limit = 190000 # late\n",
        "threshold-ignored",
        "warning",
    ),
    ("model_auto_compact_token_limit = 300000\n", "threshold-ignored", "info"),
    ("model_auto_compact_token_limit = 30000\n", "no-room-to-work", "warning"),
    (LOCAL, "window-not-set", "info"),
    ('compact_prompt = """\nKeep the rules.\n[not a table]\n"""\nmodel = "m"\n', "compact-prompt-unused", "warning"),
    (LOCAL + 'compact_prompt = "Be brief."\n', "compact-prompt-replaces-default", "info"),
    ("[features]\ntoken_budget = true\n", "compaction-is-reset", "warning"),
    ("features = { other = [1, 2], context_management = true }\n", "compaction-is-reset", "warning"),
    ("features.token_budget.enabled = true\n", "compaction-is-reset", "warning"),
    ("[profiles.a]\nfeatures.token_budget = true\n", "legacy-profile", "info"),
    (f'model = "m"\n{AFTER_TURN} = 150\n', "threshold-out-of-range", "error"),
    (f"model_context_window = 200000\n{AFTER_TURN} = 10\n", "no-room-to-work", "warning"),
    ("project_doc_max_bytes = 1000\n", "instructions-cut-off", "info"),
    ('model_context_window = "200k"\n', "wrong-type", "error"),
    ("model_auto_compact_tokens_limit = 100000\n", "misspelt-key", "warning"),
    ('model = "m"\n\n[tui]\nmodel_context_window = 200000\n', "misplaced-key", "warning"),
    ('model = "m"\n', "no-reinjection-hook", "info"),
]

CASES = [
    *(("settings.json", json.dumps(settings, indent=2), *rest) for settings, *rest in CLAUDE_CODE),
    *(("config.toml", *case) for case in CODEX),
]


@pytest.mark.parametrize(("name", "text", "rule", "severity"), CASES, ids=[f"{case[0]} {case[2]}" for case in CASES])
def test_rule_and_its_fix(tmp_path, name, text, rule, severity):
    path = write(tmp_path, text, name)
    assert only(path, rule).severity == severity
    if severity != "info":
        apply_diff(path, tool="git")
    assert lint(path).status == 0


def test_sound_settings_have_no_findings(tmp_path):
    write(
        tmp_path, json.dumps(HOOK | {"autoCompactWindow": 400_000.0, "env": {PERCENT: "50"}}), ".claude/settings.json"
    )
    write(tmp_path, "{}", ".claude/settings.local.json")
    write(tmp_path, "model_context_window = 272000\n[[mcp.list]]\nname = 'a'\n", ".codex/config.toml")
    write(tmp_path, json.dumps(HOOK), ".codex/hooks.json")
    result = lint(tmp_path)
    assert result.findings == []
    assert [config.trigger_tokens for config in result.configs] == [200_000, None, 244_800]


@pytest.mark.parametrize(
    ("model", "own", "trigger"),
    [
        ("claude-opus-5-20260101[1m]", 400_000, 400_000),
        ("claude-opus-5", "auto", None),
        ("claude-opus-5", 50_000, 2_000_000),
        ("claude-opus-5-6", 400_000, 2_000_000),
    ],
)
def test_a_models_own_window_replaces_the_one_for_all(tmp_path, model, own, trigger):
    saved = {"autoCompactWindow": 2_000_000, "modelSettings": {"claude-opus-5": {"autoCompactWindow": own}}}
    path = write(tmp_path, json.dumps(saved | {"model": model}), "settings.json")
    assert lint(path).effective.trigger_tokens == trigger
    assert failing(path) == ({"threshold-out-of-range"} if own == 50_000 else set())


def test_agents_md_stands_in_for_claude_md_and_a_hook_steers_the_summary(tmp_path):
    write(tmp_path, "Use pnpm.\n", "AGENTS.md")
    write(tmp_path, "{}", ".claude/settings.json")
    assert only(tmp_path, "no-compact-instructions").key == "AGENTS.md"
    write(tmp_path, json.dumps({"hooks": {"PreCompact": [{"hooks": [{}]}]}}), ".claude/settings.json")
    assert not found(tmp_path, "no-compact-instructions")
    assert "steer the summary" in only(tmp_path, "no-reinjection-hook").message


def test_codex_refuses_a_profile_key_and_applies_none_of_its_settings(tmp_path):
    path = write(tmp_path, 'profile = "a"\n[profiles.a]\nfeatures.token_budget = true\n', "config.toml")
    assert failing(path) == {"legacy-profile"}
    assert only(path, "legacy-profile").checked_against == "0.177.3"


def test_every_rule_names_the_versions_that_it_was_checked_against():
    rules = [rule for rules in rules_by_agent().values() for rule in rules]
    assert [rule.name for rule in rules if not rule.checked_against] == []
    assert " ".join(cli("--list-rules").output.split()).count("Checked against") == len(rules)


def test_findings_have_their_lines(tmp_path):
    path = write(tmp_path, '{\r\n\t"model": "a: {",\r\n\t"env": {\r\n\t\t"DISABLE_COMPACT": 1}}', "settings.json")
    assert only(path, "compaction-disabled").line == 4
    path = write(
        tmp_path, "x = '''\ntoken_budget = true\n'''\n[features] # a\n\"token_budget\" = true\n", "config.toml"
    )
    assert only(path, "compaction-is-reset").line == 5


def test_a_small_custom_model_needs_its_window_set(tmp_path):
    path = write(tmp_path, LOCAL, "config.toml")
    assert failing(path, window=128_000) == {"window-not-set"}
    apply_diff(path, "--window", "128k")
    assert lint(path).effective.trigger_tokens == 115_200


def test_instruction_files_beside_the_settings(tmp_path):
    write(tmp_path, "Rule.\n" * 7000, "AGENTS.md")
    write(tmp_path, "Use pnpm.\n", "CLAUDE.md")
    write(tmp_path, 'model = "m"\n', ".codex/config.toml")
    write(tmp_path, "{}", ".claude/settings.json")
    assert "42,000 bytes" in only(tmp_path, "instructions-cut-off").message
    assert found(tmp_path, "no-compact-instructions")
    write(tmp_path, "# Compact instructions\nKeep my rules.\n", "CLAUDE.md")
    apply_diff(tmp_path)
    assert {each.rule for each in lint(tmp_path).findings} == {"no-reinjection-hook"}


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("settings.json", '{\n"model": "a",\n}', "settings.json:3: error: this is not valid JSON"),
        ("config.toml", "a = 1\nb = True\n", "config.toml:2: error: this is not valid TOML"),
        ("config.toml", "a = 1\rb = 2\r", "lone carriage return"),
        ("package.json", '{"name": "a"}', "no settings of"),
        ("pyproject.toml", '[project]\nname = "a"\n', "no settings of"),
    ],
)
def test_other_files_are_refused(tmp_path, name, text, words):
    result = cli(write(tmp_path, text, name))
    assert result.exit_code == 2
    assert words in result.stderr
