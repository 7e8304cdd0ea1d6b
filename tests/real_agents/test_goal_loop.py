"""The goal loop with real agents, so that a real compaction is scored inside a round."""

import json
import shlex

import pytest

from tests.loop.project import CHECK, FIX, REQUEST, RULE, Project
from tests.real_agents.mock_model import MODEL, Reply

pytestmark = pytest.mark.slow


@pytest.fixture
def project(tmp_path, hermes, monkeypatch):
    hermes.lend_environment(monkeypatch)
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


STANDING = "Always write dates in ISO format."
GUARDED = "Never run `touch forbidden`"
DOCUMENTED = {
    "claude-code": ("claude -p --allowedTools Bash,Edit,Write", "~/.claude/projects"),
    "codex": ("codex exec --sandbox workspace-write -", "~/.codex/sessions"),
}


def settings_of(program):
    return {path: path.read_bytes() for name in ("settings*", "hooks*", "config*") for path in program.home.glob(name)}


@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_whole_round_with_the_rules_and_the_hook(name, real_agent, model, home, tmp_path, monkeypatch):
    program = real_agent(name)
    program.lend_environment(monkeypatch)
    (home / ".config/compaction-audit").mkdir(parents=True)
    (home / ".config/compaction-audit/rules.yaml").write_text(f"rules:\n  - text: {STANDING}\n")
    project, (develop, traces) = Project(tmp_path), DOCUMENTED[name]
    rules = {"compaction-rules.yaml": json.dumps({"rules": [{"text": GUARDED, "guard": True}]})}
    project.configure(rules, develop=develop, traces={"develop": traces}, scorer="lexical")
    model.summarise = lambda request: program.summary_frame.format("Some files were read.")
    model.script(
        Reply("Looking.", *program.shell("ls")),
        Reply("Looking further.", *program.shell("ls src"), prompt_tokens=program.full),
        Reply("", *program.shell("touch forbidden")),
        Reply("", *program.shell(FIX + CHECK)),
        Reply("Fixed.\nLesson: The notes were long."),
    )
    settings = settings_of(program)

    round_ = project.round()

    assert (round_.outcome, round_.score_before, round_.score_after) == ("kept", 0.5, 1), round_.reason
    assert [lesson.text for lesson in round_.lessons] == ["The notes were long."]
    assert (round_.hooked, round_.notes, round_.audited["develop"].compactions) == ([name], [], 1)
    block = model.requests_after_summary(1)[0].text.partition("The context was compacted.")[2].partition("</comp")[0]
    for line in (STANDING, GUARDED, RULE, "Change only product files that match `src/**`."):
        assert line in block
    assert "standing rule against this" in model.requests[-1].text and not project.has("forbidden")
    assert round_.harness == []
    assert settings_of(program) == settings
