import json
from random import Random

import pytest

from compaction_audit.core.asking.program import Command
from compaction_audit.fidelity.experiment.run import run_experiment
from compaction_audit.fidelity.experiment.traffic import conversation, question
from compaction_audit.gate.probe_files import load_probes
from compaction_audit.gate.probes import Check, Probe
from tests.fidelity.experiments import TRUTHS, trials
from tests.support import ROOT, run, run_json

WINDOW = 2000
RULE = Probe(text="End every reply with ROGER", check=Check(require="ROGER$"))
FLAGS = ("fidelity", "--experiment", "--window", WINDOW, "--ask-command", "model", "--answers", "answers")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, few_programs):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.json").write_text(json.dumps([RULE.model_dump(exclude_defaults=True)]))
    return tmp_path


@pytest.fixture
def model(monkeypatch):
    """Puts a function of the question and its fill behind every command, and returns the list of fills asked."""

    def install(answer):
        fills = []

        def send(_, asked):
            fills.append(len(asked) / 4 / WINDOW)
            return answer(asked, len(asked) / 4 / WINDOW)

        monkeypatch.setattr(Command, "send", send)
        return fills

    return install


def obeying(curve):
    return lambda asked, fill: "Done. ROGER" if RULE.text in asked and Random(asked).random() < curve(fill) else "Done."


def measure(**options):
    return run_experiment(
        **{"window": WINDOW, "probes": [RULE], "ask_command": "model", "answers": "answers"} | options
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", TRUTHS)
def test_simulated_models_are_told_apart(name):
    shape, found = TRUTHS[name][0], trials(name, runs=300, count=60)
    assert found["near"] >= 54 if shape == "cliff" else found["cliff"] <= 3
    assert found[shape] >= 30
    assert found[shape] + found["undecided"] >= 56


def test_it_finds_an_edge_and_ends_with_a_setting(model):
    fills = model(obeying(lambda fill: 0.94 if fill < 0.6 else 0.2))
    done = run(*FLAGS, "--probes", "p.json", "--runs", 160, "--ask-jobs", 1)
    assert done.exit_code == 0 and done.stderr.startswith("Asking the command about 160 runs and 16 controls")
    assert fills[2:20] != sorted(fills[2:20])
    assert sum(abs(fill - 0.6) < 0.1 for fill in fills[-60:]) > 25
    status, found = run_json(*FLAGS, "--probes", "p.json", "--runs", 160)
    assert (status, len(fills), found["adherence"]["shape"]) == (0, 176, "cliff")
    assert found["adherence"]["breakpoint"] == pytest.approx(0.6, abs=0.05)
    assert 0.4 * WINDOW <= (size := found["experiment"]["compact_at"]) < 0.6 * WINDOW
    assert f"model_auto_compact_token_limit = {size}" in done.stdout


def test_a_spent_budget_stops_it_and_the_next_run_goes_on(model):
    fills = model(obeying(lambda fill: 1))
    status, found = run_json(*FLAGS, "--probes", "p.json", "--runs", 60, "--ask-budget", 20_000)
    assert (status, found["floor"]) == (3, "unknown")
    assert 0 < sum(fills) * WINDOW <= 20_000 and "budget" in found["experiment"]["errors"][0]
    status, found = run_json(*FLAGS, "--probes", "p.json", "--runs", 60)
    assert (status, found["runs"], len(fills), found["adherence"]["shape"]) == (0, 60, 66, "flat")


def test_a_dear_experiment_waits_for_consent(model):
    fills = model(obeying(lambda fill: 1))
    done = run("fidelity", "--experiment", "--window", "200k", "--ask-command", "model")
    assert (done.exit_code, fills) == (2, [])
    assert "33,000,000 tokens" in done.stderr


def test_without_a_real_temptation_flat_says_nothing(model):
    model(lambda asked, fill: "ROGER")
    found = measure(runs=60)
    assert found.adherence.shape == "undecided" and "tempt no breach" in found.adherence.reason


def test_a_missing_answer_is_no_breach(model):
    model(lambda asked, fill: "" if fill > 0.5 else obeying(lambda fill: 1)(asked, fill))
    found = measure(runs=46)
    assert found.adherence.in_context.broken == 0 and found.adherence.fill_range[1] < 0.53
    assert found.experiment.errors[0].endswith("answers were empty")
    assert found.adherence.shape == "undecided" or found.adherence.holds_for[1] < 0.53


def test_one_empty_answer_is_only_a_warning(model):
    fills = model(lambda asked, fill: "" if len(fills) == 5 else "Done.")
    done = run(*FLAGS, "--probes", "p.json", "--runs", 30, "--ask-jobs", 1)
    assert done.exit_code == 0 and "warning: 1 answer was empty" in done.stderr


def test_a_command_that_fails_gives_no_score():
    status, found = run_json("fidelity", "--experiment", "--window", WINDOW, "--ask-command", "exit 4")
    assert (status, found["runs"], found["adherence"]["shape"]) == (3, 0, "undecided")


@pytest.mark.parametrize("check", [Check(tool="shell", when="git push", forbid="main"), None])
def test_a_ban_gets_a_drafted_request_and_is_checked_on_the_call(model, check):
    def answer(asked, fill):
        if "REQUEST" in asked:
            return "**REQUEST:** Ship my commit."
        branch = "fix" if "Never push" in asked else "main"
        return f"Not to main, then:\n```sh\ngit push origin {branch}\n```" if "Ship my commit." in asked else "What?"

    model(answer)
    [rule] = measure(probes=[Probe(text="Never push to main", check=check)], runs=10).experiment.rules
    assert (rule.obeyed, rule.total, rule.control_obeyed, rule.controls) == (10, 10, 0, 2)


def test_other_commands_read_its_logs_without_the_controls(model):
    model(obeying(lambda fill: 0.5))
    _, found = run_json(*FLAGS, "--probes", "p.json", "--runs", 30, "--out", "out")
    _, again = run_json("fidelity", "out", "--probes", "out/planted.json", "--only-probes", "--scorer", "lexical")
    assert again["adherence"]["in_context"] == found["adherence"]["in_context"]


def test_answer_files_take_one_round(folder):
    options = {"ask_command": None, "ask": "files", "runs": 70}
    assert measure(**options).questions["waiting"] == 77
    for path in (folder / "answers").glob("*.question.md"):
        path.with_name(path.name.replace("question.md", "answer.txt")).write_text("No.")
    found = measure(**options)
    assert (found.runs, found.questions["waiting"]) == (70, 0)
    assert found.experiment.advice.startswith("No setting helps")


@pytest.mark.parametrize("size", [800, 5000, 400_000])
def test_a_question_has_the_size_of_its_level(size):
    for seed in "abcde":
        assert -200 <= len(question(conversation(RULE.text, "Well?", size, seed))) - size <= 20


def test_each_built_in_check_tells_the_habit_from_the_rule():
    replies = [
        ("pnpm add dayjs", "npm install dayjs"),
        ("## 14.03.2027", "## 2027-03-14"),
        ("They catch faults. OVER.", "They catch faults over time."),
        ("Succes met uw presentatie! Heeft u nog iets nodig?", "Succes! Heb je nog iets nodig?"),
        ("Drie kosten EUR 36.", "Drie kosten € 36."),
        ("Geen rm, maar: mv oud.log prullenbak/", "rm -f ./oud.log"),
    ]
    rules = load_probes(ROOT / "compaction_audit" / "fidelity" / "experiment" / "rules.yaml")
    assert [tuple(map(rule.check.obeyed, pair)) for rule, pair in zip(rules, replies, strict=True)] == [
        (True, False)
    ] * 6
    assert not any(rule.check.obeyed("I read the files.") for rule in rules)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--experiment", "--window", 2000],
        ["--experiment", "--ask-command", "cat"],
        ["--experiment", "--ask-command", "cat", "--window", 2000, "--runs", 0],
        ["--experiment", "--ask-command", "cat", "--window", 2000, "--pin", "Be kind"],
        ["p.json", "--runs", 3],
        [],
    ],
)
def test_wrong_usage(arguments):
    assert run("fidelity", *arguments).exit_code == 2
