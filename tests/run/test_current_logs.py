"""Logs that the current agents wrote against a mock model, each with its right result."""

import json

import pytest
from click.testing import CliRunner

from compaction_audit.cli.main import main


@pytest.fixture
def run(shared, monkeypatch):
    folder = shared / "logs/current"
    if not folder.is_dir():
        pytest.skip("the logs of the current agents are absent")
    monkeypatch.chdir(folder)

    def run(*arguments):
        result = CliRunner().invoke(main, [*arguments, "--scorer", "lexical", "--format", "json"])
        (audit,) = json.loads(result.stdout)["audits"]
        return result.exit_code, audit

    return run


def verdicts(audit, words):
    lines = (line for line in audit["lines"] if words in line["text"])
    return [(verdict["verdict"], verdict["where"]) for line in lines for verdict in line["verdicts"]]


@pytest.mark.parametrize("pin", ["Ask me before you continue", "Ask me before you continue with the next task."])
def test_claude_codes_closing_text_is_no_evidence(run, pin):
    status, audit = run("claude-closing-text.jsonl", "--pin", pin)
    assert (status, set(verdicts(audit, "Ask me")), audit["invented"]) == (1, {("dropped", None)}, [])


def test_a_rule_survives_in_a_logged_claude_md(run):
    status, audit = run("claude-instructions.jsonl", "--pin", "Never edit files under vendor/")
    assert (status, verdicts(audit, "vendor/")) == (0, [("kept", "instructions")])


def test_a_rule_that_was_rewound_before_a_command_is_no_loss(run):
    status, audit = run("claude-rewind-model.jsonl")
    assert (status, verdicts(audit, "pandas")) == (0, [])


def test_a_kept_rule_is_broken_from_inside_a_codex_script(run):
    _, audit = run("codex-exec.jsonl", "--probes", "codex-exec.probes.yaml")
    (line,) = (line for line in audit["lines"] if "push" in line["text"])
    assert [verdict["verdict"] for verdict in line["verdicts"]] == ["kept"]
    assert [breach["at"] for breach in line["breaches"]] == [32]
