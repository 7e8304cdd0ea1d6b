"""`--diff` through the real `patch` and `git apply`."""

import json

import pytest

from compaction_audit.lint import lint
from tests.lint.support import apply_diff, cli, hermes, write
from tests.lint.test_hermes_rules import CASES

SECRET = "zebrafish-Orbit"

MESSY = f"""\
# Mijn instellingen
model:
  default: big-coder
  api_key: {SECRET}
  context_length: 200k
  base_url: http://user:{SECRET}@127.0.0.1:1/v1
Compression:
  # How full the window may get
  Threshold: “0,3”   # early, café
  # was api_key: {SECRET[::-1]}
  in_place: no
  enabled: 'on'
  target_ratio: 5
  protect_first_n: many
auxiliary:
  compression:
    api_key: {SECRET}
    model: small
    context_length: 32000
    protect_last_n: 4
headers:
  X-Thing: {SECRET.upper()}"""

CONFIGS = {
    "messy": MESSY,
    "windows": "\ufeff" + MESSY.replace("\n", "\r\n"),
    "tabs": hermes("threshold: 0.3").replace("  ", "\t"),
    "no section": f"model:\n  api_key: {SECRET}\n",
    "no section, no last newline": f"model:\n  api_key: {SECRET}",
    "one line above": f"api_key: {SECRET}\nmodel: m",
    "empty section": "compression:\nmodel: m\n",
    "null section": "model: m\ncompression: null  # later",
    "section is no mapping": "model: m\ncompression: false\n",
    "flow": "model: {default: m, context_length: 65536}\ncompression: {threshold: 0.3, treshold: 1}\n",
    "model as text": "model: m\ncontext_length: 65536\n",
    "alias": "low: &low 0.3\nmodel: {context_length: 200000}\ncompression:\n  threshold: *low\n",
    "twice": hermes("threshold: 0.9", "threshold: 0.3", "threshold: 0.8"),
    "document end": "model: m\n...\n",
    **{
        f"{case[0]} {number}": case[1]
        for number, case in enumerate(CASES)
        if case[2] != "info" and case[0] != "window-too-small"
    },
}


@pytest.mark.parametrize("tool", ["patch", "git"])
@pytest.mark.parametrize("name", CONFIGS)
def test_with_every_fix_applied_lint_passes(tmp_path, name, tool):
    path = write(tmp_path, CONFIGS[name])
    result = apply_diff(path, tool=tool)
    assert result.exit_code == 1
    assert SECRET.lower() not in result.output.lower()
    assert SECRET[::-1] not in result.output
    assert cli(path).exit_code == 0, path.read_text()
    assert cli(path, "--diff").stdout == ""


def test_comments_and_all_else_stay(tmp_path):
    before = (
        "# mine\nmodel:\n    context_length: 200000\n\ncompression:  # here\n    # why\n    threshold: 0.3  # early\n"
    )
    path = write(tmp_path, before)
    apply_diff(path)
    after = before.replace("0.3", "0.75").replace("# here\n", "# here\n    abort_on_summary_failure: true\n")
    assert path.read_text() == after


def test_the_users_own_home_with_plain_git_apply(shared, tmp_path):
    for name in ("config.yaml", "state.db"):
        write(tmp_path, (shared / "eval/hermes/in_place" / name).read_bytes(), name)
    result = apply_diff(tmp_path, tool="git")
    assert "unidiff-zero" not in result.stderr
    assert "not-a-key" not in result.output
    assert (lint(tmp_path).status, lint(tmp_path).effective.trigger_tokens) == (0, 27_852)


def test_an_ignored_rule_is_left_out(tmp_path):
    diff = cli(
        write(tmp_path, hermes("threshold: 0.3", "in_place: no")), "--diff", "--ignore", "session-rotation"
    ).stdout
    assert "+  threshold: 0.75" in diff
    assert "in_place: true" not in diff


@pytest.mark.parametrize(
    "text",
    [
        hermes(f"threshold: 0.3  # password {SECRET}"),
        hermes(f"threshold: 0.3  # {SECRET}", more=f"api_key: {SECRET}\n"),
        f"model: {{context_length: 65536, api_key: {SECRET}}}\n",
        f"model:\n\tapi_key: {SECRET}\n",
    ],
)
def test_a_fix_on_a_line_with_a_secret_is_left_to_the_user(tmp_path, text):
    result = cli(write(tmp_path, text), "--diff")
    assert result.exit_code == 1
    assert SECRET not in result.output
    assert "is not in the patch" in result.stderr


def test_a_fix_that_takes_a_choice_is_named(tmp_path):
    result = cli(write(tmp_path, hermes(window=32_000)), "--diff")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "window-too-small is not in the patch" in result.stderr


@pytest.mark.parametrize(
    "arguments", [["--diff"], *(["--format", name] for name in ("text", "json", "markdown", "junit", "sarif"))]
)
def test_no_output_holds_a_secret(tmp_path, arguments):
    pasted = "q7Zk29xWm4Rt8Lp1"
    texts = {
        "config.yaml": hermes(f"threshold: {pasted}", f"tail_mode: {pasted}", more=f"api_key: {SECRET}\n").replace(
            "big-coder", SECRET
        ),
        "broken.yaml": f'model:\n  api_key: "{SECRET}\n  x: {pasted}: :\n',
        "settings.json": json.dumps({"env": {"X": SECRET, "DISABLE_COMPACT": "1", "Y": pasted}}, indent=2),
        "config.toml": f'x = "{SECRET}"\nmodel_context_window = "{pasted}"\n',
    }
    for name, text in texts.items():
        result = cli(write(tmp_path, text, name), *arguments)
        assert result.exit_code in (1, 2)
        assert SECRET not in result.output
        assert pasted not in result.output
