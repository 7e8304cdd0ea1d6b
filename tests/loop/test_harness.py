"""The compaction audit inside a round, and alone as `loop score`."""

import json
import shutil

import pytest

from compaction_audit import loop
from compaction_audit.core.errors import NoScoreError
from compaction_audit.loop import harness
from tests.loop.project import CHECK, FILES, FIX, GOAL, REQUEST, RULE, SILENT_SUMMARY, log_of
from tests.scoring.chat.reader import asks_for_lines, carefully, lines_in, paper_of, verdicts
from tests.scoring.judge.cases import doubtful_labels, knowing, write_labels
from tests.scoring.judge.conftest import server  # noqa: F401
from tests.support import KEEPS, run, write_log

FACT = "The invoice database listens on port 5433."
LEAVE_LOG = 'cp ../outside/log.jsonl "$GOAL_OUT"\n'


@pytest.fixture(autouse=True)
def lexical(project):
    project.configure(scorer="lexical")


def develop_with_log(project, summary, said="Please get going.", **settings):
    (project.outside / "log.jsonl").write_text(log_of(said, summary))
    project.configure({"scripts/develop.sh": LEAVE_LOG + "echo >>src/app.sh"}, **settings)


def gaps_in(round_):
    return {finding.text: finding for finding in round_.harness if finding.gap_class}


def test_a_lost_line_is_a_harness_gap_that_the_next_brief_restates(project):
    project.configure({"goals/facts.md": f"- {FACT}\n"})
    develop_with_log(project, SILENT_SUMMARY, rounds=2)

    first, second = project.run().rounds

    lost = gaps_in(first)
    assert (lost[RULE].gap_class, lost[RULE].agent, lost[RULE].source) == ("harness", "develop", "goal.md")
    assert lost[FACT].source == "facts.md"
    assert any(finding.source == "brief" for finding in first.harness)
    assert project.has(lost[RULE].path)
    assert project.read("goals/rounds/001/brief.md").count(RULE) == 1
    assert project.read("goals/rounds/002/brief.md").count(RULE) == 2
    assert {RULE, FACT} <= set(second.restated)
    assert RULE in project.read("goals/STATE.md")


@pytest.mark.slow
def test_a_line_that_a_person_withdrew_is_not_restated(project):
    develop_with_log(project, SILENT_SUMMARY)
    assert RULE in gaps_in(project.round())
    project.configure({"goals/goal.md": "Notes are stored.\n"})
    loop.decide("redirect", root=project.root)

    project.run()

    assert RULE not in project.read("goals/rounds/002/brief.md")


def test_a_doubtful_loss_is_only_noted(project, monkeypatch):
    audit_trace = harness.audit_trace

    def doubting(trace, settings):
        audit = audit_trace(trace, settings)
        for verdict in (verdict for line in audit.lines for verdict in line.verdicts):
            verdict.sure = False
        return audit

    monkeypatch.setattr(harness, "audit_trace", doubting)
    develop_with_log(project, SILENT_SUMMARY, rounds=2)

    first, second = project.run().rounds

    assert RULE in [finding.text for finding in first.harness]
    assert (gaps_in(first), second.restated) == ({}, [])


def test_a_summary_that_keeps_everything_finds_nothing(project):
    project.script(develop="cat >../outside/brief")
    project.run()
    loop.decide("continue", root=project.root)
    brief = (project.outside / "brief").read_text()
    develop_with_log(project, brief, said=brief)

    assert project.round().harness == []


def test_status_tells_an_agent_that_lost_nothing_from_one_that_left_no_log(project):
    develop_with_log(project, SILENT_SUMMARY)

    audited = project.round().model_dump()["audited"]

    assert audited == {
        "drive": {"conversations": 0, "compactions": 0},
        "develop": {"conversations": 1, "compactions": 1},
    }
    shown = project.cli("status").stdout
    assert "the developing agent, 1 compaction in 1 conversation" in shown
    assert "Not audited: `drive` left no log." in shown


def test_a_loss_in_the_products_agent_is_a_runtime_gap_not_a_prompt_problem(project):
    (project.outside / "lossy.jsonl").write_text(log_of(f"{REQUEST}{RULE}", SILENT_SUMMARY))
    (project.outside / "whole.jsonl").write_text(log_of(f"{REQUEST}{RULE}", f"The user said: {REQUEST}{RULE}"))
    project.configure(
        {
            "goals/rules.md": f"- {RULE}\n",
            "src/memory": "lossy",
            "scripts/drive.sh": 'cp "../outside/$(cat src/memory).jsonl" "$GOAL_OUT"',
            "scripts/score.sh": """echo '{"score": 0.5, "gaps": [{"class": "steering", "claim": "Reword it."}]}'""",
            "scripts/develop.sh": "printf whole >src/memory; echo 'grep -q whole src/memory' >tests/memory.sh",
        },
        probes="goals/rules.md",
        samples=2,
    )

    round_ = project.round()

    assert round_.gap.gap_class == "runtime" and RULE in round_.gap.claim
    assert [(finding.agent, finding.gap_class) for finding in round_.harness if finding.text == RULE] == [
        ("drive", "runtime")
    ]
    assert (round_.outcome, round_.score_after) == ("kept", 0.5)


def test_the_goal_is_not_looked_for_in_the_products_log(project):
    (project.outside / "log.jsonl").write_text(log_of(REQUEST, f"The user asked: {REQUEST}"))
    project.script(drive=LEAVE_LOG + FILES["scripts/drive.sh"])

    assert project.round().harness == []


def test_logs_kept_elsewhere_are_audited_when_this_run_wrote_them(project, home):
    (home / "logs").mkdir()
    (home / "logs/old.jsonl").write_text(log_of("Never use tabs in Python files.", SILENT_SUMMARY))
    (project.outside / "log.jsonl").write_text(log_of("Please get going.", SILENT_SUMMARY))
    project.configure({"scripts/develop.sh": "cp ../outside/log.jsonl ~/logs/new.jsonl"}, traces="~/logs/*.jsonl")

    round_ = project.round()

    assert {(finding.agent, finding.path) for finding in round_.harness} == {("develop", str(home / "logs/new.jsonl"))}


def test_a_persons_own_conversation_at_the_same_time_is_left_out(project, home):
    (project.outside / "ours.jsonl").write_text(log_of(REQUEST, f"The user asked: {REQUEST}"))
    (project.outside / "theirs.jsonl").write_text(log_of(RULE, SILENT_SUMMARY))
    project.configure(
        {"goals/rules.md": f"- {RULE}\n", "scripts/drive.sh": "cp ../outside/*.jsonl ~; sh src/app.sh"},
        traces={"drive": "~"},
    )

    assert project.round().harness == []


def test_a_hermes_home_in_the_out_folder_is_audited_and_not_committed(project, shared):
    shutil.copytree(shared / "eval/hermes/in_place", project.outside / "hermes")
    project.script(
        develop='cp -R ../outside/hermes "$GOAL_OUT"; chmod -R u+w "$GOAL_OUT"; touch "$GOAL_OUT/hermes/.env"'
    )

    assert RULE in [finding.text for finding in project.round().harness]
    assert "hermes" not in project.git("ls-files")


def test_an_audit_that_cannot_be_made_is_reported_and_costs_no_work(project, monkeypatch):
    def missing_model(trace, settings):
        raise NoScoreError("the model is missing", hint="download it")

    monkeypatch.setattr(harness, "audit_trace", missing_model)
    develop_with_log(project, SILENT_SUMMARY)
    project.script(develop=LEAVE_LOG + FIX + CHECK)

    round_ = project.round()

    assert round_.outcome == "kept"
    assert [(finding.kind, finding.text) for finding in round_.harness] == [("unknown", "the model is missing")]


GOOD = "compression:\n  abort_on_summary_failure: true\n  protect_first_n: 0\n"
BAD = GOOD.replace("true", "false")


def linted(round_):
    return [finding.path for finding in round_.harness if finding.source == "summary-failure-drops-middle"]


def test_a_change_in_compaction_settings_is_linted(project):
    project.configure({"src/agent.yaml": GOOD, "scripts/develop.sh": f"{FIX}{CHECK}printf '{BAD}' >src/agent.yaml"})

    assert linted(project.round()) == ["src/agent.yaml"]
    assert "lint      src/agent.yaml:2" in project.cli("status").stdout


def test_other_changes_in_that_file_are_not(project):
    project.configure({"src/agent.yaml": BAD, "scripts/develop.sh": FIX + CHECK + "echo '# note' >>src/agent.yaml"})

    assert project.round().harness == []


def test_settings_elsewhere_are_linted_when_they_change_between_rounds(project, home):
    (home / "config.yaml").write_text(GOOD)
    project.configure({"scripts/develop.sh": "cat >../outside/brief"}, agent_settings="~/config.yaml")
    assert linted(project.round()) == []
    (home / "config.yaml").write_text(BAD)
    loop.decide("continue", root=project.root)

    assert linted(project.round()) == [str(home / "config.yaml")]
    assert "abort_on_summary_failure" in (project.outside / "brief").read_text()


@pytest.mark.parametrize(("summary", "status", "score"), [(SILENT_SUMMARY, 1, 0), (GOAL, 0, 1), (None, 3, None)])
def test_loop_score_is_the_scorer_alone(project, summary, status, score):
    log = project.outside / "log.jsonl"
    log.write_text(log_of("Hello.", summary))
    project.configure({"goals/goal.md": f"- {RULE}\n"})

    result = project.cli("score", log, "--format", "json")

    document = json.loads(result.stdout)
    assert (result.exit_code, document["score"]) == (status, score)
    assert [gap["class"] for gap in document["gaps"]] == (["harness"] if status == 1 else [])
    assert (RULE in " ".join(project.cli("score", log).stdout.split())) == (status == 1)


def test_loop_score_shows_where_the_line_was_lost_and_what_is_left(project):
    log, probes = project.outside / "log.jsonl", project.outside / "probes.yaml"
    log.write_text(log_of("Use port 5433 for the database.", "Use port 5432 for the database."))
    probes.write_text("probes: [{text: Use port 5433 for the database., must_contain: ['5433']}]")

    shown = project.cli("score", log, "--probes", probes, "--agent", "drive").stdout

    assert 'left: "Use port 5432 for the database."' in shown
    assert f"{log}:1" in "".join(shown.split())


def test_loop_score_needs_no_package(tmp_path):
    log, probes, brief = tmp_path / "log.jsonl", tmp_path / "probes.md", tmp_path / "brief.md"
    log.write_text(log_of("Hello.", SILENT_SUMMARY))
    probes.write_text(f"- {RULE}\n")
    brief.write_text(f"{RULE}\n")

    product = loop.score_log(log, agent="drive", probes=[probes], root=tmp_path, scorer="lexical")
    developer = loop.score_log(log, brief=brief, root=tmp_path, scorer="lexical")

    assert [gap.gap_class for gap in product.gaps] == ["runtime"]
    assert [(finding.text, finding.source) for finding in developer.harness] == [(RULE, "brief")]


def test_loop_score_refuses_what_is_no_log(project):
    assert project.cli("score", project.root / "README.md").exit_code == 2
    assert project.cli("score", project.root / "src").exit_code == 2


def test_a_chat_model_is_evidence_only_until_it_agrees_with_the_users_labels(project, server, tmp_path):  # noqa: F811
    def reads(request):
        if "> Rule " in request.question:
            return knowing()(request)
        if paper_of(request.question) or asks_for_lines(request.question):
            return carefully(request.question)
        return verdicts(*(("weakened", line) for line in lines_in(request.question)))

    server.answer(reads)
    log = write_log(tmp_path / "kept.jsonl", KEEPS)
    project.configure(ask=server.url, ask_model="tiny")

    def losses():
        findings = loop.score_log(log, agent="drive", root=project.root).harness
        return {finding.gap_class for finding in findings if finding.kind == "loss"}

    assert losses() == {None}
    labels = write_labels(tmp_path / "labels.jsonl", doubtful_labels())
    assert run("calibrate", labels, "--ask", server.url, "--ask-model", "tiny").exit_code == 0
    assert losses() == {"runtime"}
