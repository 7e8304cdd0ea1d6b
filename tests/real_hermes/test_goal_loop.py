"""The goal loop with the real Hermes as either agent, so that a real compaction is scored inside a round."""

import json
import shlex

import pytest

from tests.loop.project import CHECK, FIX, REQUEST, RULE, Project
from tests.real_hermes.mock_model import MODEL, Reply

pytestmark = pytest.mark.slow


@pytest.fixture
def project(tmp_path, hermes, monkeypatch):
    for name, value in hermes.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", str(hermes.executable.parent), prepend=":")
    return Project(tmp_path)


def test_what_hermes_loses_as_the_product_is_a_runtime_gap(project, hermes, model):
    hermes.read_until(summaries=2, once_told=REQUEST.strip())
    earlier_turns = [RULE, "The parcels go by train.", "They leave at noon.", "That is all."]
    project.configure(
        {"goals/rules.md": f"- {RULE}\n", "scripts/develop.sh": ""},
        drive=shlex.join([*map(str, hermes.converse_command), *earlier_turns]) + ' "$(cat)"',
        traces={"drive": "$HERMES_HOME"},
        probes="goals/rules.md",
        scorer="lexical",
    )

    round_ = project.round()

    assert RULE not in model.requests[-1].text
    (loss,) = [finding for finding in round_.harness if finding.text == RULE]
    assert (loss.gap_class, loss.verdict, loss.compaction) == ("runtime", "dropped", 2)
    assert round_.gap.gap_class == "runtime"
    assert round_.before.provenance.model == MODEL
    evidence = json.loads(project.read("goals/rounds/001/before-1/evidence.json"))
    assert evidence["answer"] == "Done.\n"
    assert {call["name"] for call in evidence["tool_calls"]} == {"read_file"}
    assert not any("Notes are stored" in request.text for request in model.requests)


def test_hermes_closes_a_gap_with_the_documented_settings(project, hermes, model):
    hermes.ask("An earlier conversation. Never use tabs in Python files.")
    fix = Reply(tool="terminal", arguments={"command": FIX + CHECK})
    hermes.read_until(summaries=1, then=[fix, Reply("Fixed.\nLesson: The notes were long.")])
    project.configure(
        develop='hermes -t file,terminal -z "$(cat)"', traces={"develop": "$HERMES_HOME"}, scorer="lexical"
    )

    round_ = project.round()

    assert (round_.outcome, round_.score_before, round_.score_after) == ("kept", 0.5, 1)
    assert [lesson.text for lesson in round_.lessons] == ["The notes were long."]
    # Hermes keeps the prompt of the running turn, so the brief survives its compaction.
    assert RULE in model.requests_after_summary(1)[0].text
    assert round_.harness == []
