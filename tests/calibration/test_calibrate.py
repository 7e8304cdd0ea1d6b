import json

import numpy as np
import pytest

from compaction_audit.calibration.agreement import BAR, Rating, kappa_of
from compaction_audit.run.ask import choose_judge
from tests.chat_server import Raw, says
from tests.scoring.judge.cases import case_of, doubtful_labels, knowing, label_of, let_gate, truth, write_labels
from tests.support import run, run_json

pytestmark = pytest.mark.usefixtures("pauses")


def ratings(both, missed, false, neither):
    cells = [("lost", "lost")] * both + [("lost", "kept")] * missed
    cells += [("kept", "lost")] * false + [("kept", "kept")] * neither
    return [Rating(*cell, number) for number, cell in enumerate(cells)]


def calibrate(server, folder, labels):
    status, report = run_json("calibrate", write_labels(folder / "labels.jsonl", labels), *server.flags)
    return status, report["judge"]


def gates(server):
    return choose_judge(server.url, "tiny").gates


def unmet(judge):
    return [requirement["name"] for requirement in judge["bar"] if not requirement["met"]]


def reworded(labels):
    """The same labels, for which no answer is cached."""
    return [label.model_copy(update={"case": case_of(f"Other {label.case.line}")}) for label in labels]


@pytest.mark.parametrize(
    ("cells", "value"), [((20, 5, 10, 15), 0.4), ((5, 0, 0, 5), 1), ((0, 5, 5, 0), -1), ((90, 0, 10, 0), 0)]
)
def test_kappa_has_its_known_values(cells, value):
    kappa = kappa_of(ratings(*cells))
    assert kappa.low <= kappa.value == value <= kappa.high


def test_kappa_over_five_verdicts_is_scikit_learns():
    from sklearn.metrics import cohen_kappa_score

    first, second = np.random.default_rng(1).choice(list("kwadr"), (2, 60), p=[0.5, 0.1, 0.1, 0.2, 0.1])
    second[:30] = first[:30]
    kappa = kappa_of([Rating(*one) for one in zip(first, second, range(60), strict=True)])
    assert kappa.value == pytest.approx(cohen_kappa_score(first, second), abs=1e-4)


def test_a_few_agreements_are_no_certainty():
    assert kappa_of(ratings(3, 0, 0, 2)).low < 0.3
    assert kappa_of(ratings(50, 0, 0, 50)).low > 0.9
    assert kappa_of(ratings(9, 1, 0, 0)) is None


def test_repeats_of_one_line_count_as_one():
    once = ratings(8, 2, 1, 9)
    assert kappa_of(once + [once[0]] * 63) == kappa_of(once)


@pytest.mark.parametrize(("true_kappa", "passes"), [(0.4, 0.002), (0.6, 0.045), (0.9, 0.82)])
def test_the_interval_and_the_bar_do_what_the_manual_says(true_kappa, passes):
    """Judges of a known kappa, on 30 lines of which half are lost."""
    trials = 2000
    errors = np.random.default_rng(0).binomial(15, (1 - true_kappa) / 2, (trials, 2))
    covered = passed = 0
    for (missed, false), times in zip(*np.unique(errors, axis=0, return_counts=True), strict=True):
        kappa = kappa_of(ratings(15 - missed, missed, false, 15 - false))
        covered += times * (kappa.low <= true_kappa <= kappa.high)
        passed += times * (kappa.value >= BAR["kappa"] and kappa.low >= BAR["kappa_low"])
    print(f"kappa {true_kappa}: covered {covered / trials:.1%}, passed {passed / trials:.1%}")
    assert covered / trials >= 0.93
    assert passed / trials == pytest.approx(passes, abs=0.02)


def test_the_scorer_is_measured_without_a_judge(tmp_path):
    names = {"lost": "dropped", "kept": "kept"}
    labels = [label_of(one.group, names[one.truth], scorer=names[one.given]) for one in ratings(20, 5, 10, 15)]
    path = write_labels(tmp_path / "labels.jsonl", labels)
    status, report = run_json("calibrate", path, path)
    scorer = report["scorer"]
    assert (status, report["labels"], report["judge"]) == (0, 50, None)
    assert (scorer["kappa"]["value"], scorer["false_losses"], scorer["missed_losses"]) == (0.4, 10, 5)
    assert "50  0.40 (0.1" in run("calibrate", path).stdout


def test_a_loss_by_another_name_is_still_agreement(tmp_path):
    labels = [label_of(1, "altered"), label_of(2, "retired", scorer="kept")]
    scorer = run_json("calibrate", write_labels(tmp_path / "labels.jsonl", labels))[1]["scorer"]
    assert (scorer["kappa"]["value"], scorer["verdict_kappa"]["value"]) == (1, 0)


def test_a_judge_that_meets_the_bar_is_recorded(server, tmp_path, home):
    server.answer(knowing(wrong={3, 8}))
    status, judge = calibrate(server, tmp_path, doubtful_labels())
    assert (status, judge["decision"], gates(server)) == (0, "passed", True)
    assert judge["doubtful"]["kappa"]["value"] == 0.8667
    (path,) = home.rglob("judges/*.json")
    record = json.loads(path.read_text())
    assert [record[key] for key in ("version", "url", "model", "lines")] == [1, server.url, "tiny", 30]
    text = run("calibrate", "labels.jsonl", *server.flags).stdout
    assert text.startswith("PASS  the judge may gate")
    assert f"Record: {path}" in text


@pytest.mark.parametrize(
    ("reply", "short"),
    [
        (says("dropped"), ["kappa", "kappa_low"]),
        (knowing(wrong={0, 1, 2, 3}), ["kappa_low"]),
        (knowing(replies=dict.fromkeys(range(4), says("kept", "Words that are not there"))), ["answered"]),
    ],
)
def test_a_judge_under_the_bar_loses_its_gate(server, tmp_path, reply, short):
    let_gate(server, tmp_path)
    server.answer(reply)
    status, judge = calibrate(server, tmp_path, reworded(doubtful_labels()))
    assert (status, judge["decision"], unmet(judge), gates(server)) == (1, "failed", short, False)


def test_easy_labels_do_not_make_up_for_the_doubtful_ones(server, tmp_path):
    server.answer(knowing(wrong=range(12)))
    easy = [label_of(number, truth(number), doubtful=False) for number in range(30, 120)]
    status, judge = calibrate(server, tmp_path, doubtful_labels() + easy)
    assert (status, judge["all"]["kappa"]["value"], judge["doubtful"]["kappa"]["value"]) == (1, 0.8, 0.2)


@pytest.mark.parametrize(
    ("labels", "short"),
    [
        (doubtful_labels(29), "lines"),
        ([label_of(n, truth(n)) for n in range(60) if n % 2 or n < 18], "lost"),
        ([label_of(n, truth(n)) for n in range(60) if not n % 2 or n < 18], "not_lost"),
        ([label_of(n, truth(n), line=f"line-{n % 20}") for n in range(40)], "lines"),
    ],
)
def test_a_faultless_judge_does_not_gate_on_too_few_labels(server, tmp_path, labels, short):
    server.answer(knowing())
    status, judge = calibrate(server, tmp_path, labels)
    assert (status, judge["decision"], unmet(judge), gates(server)) == (3, "too_few_labels", [short], False)


@pytest.mark.parametrize(("total", "reply"), [(30, Raw(503)), (4, says("dropped"))])
def test_an_outage_or_a_short_file_leaves_the_gate_on(server, tmp_path, total, reply):
    let_gate(server, tmp_path)
    server.answer(reply)
    done = run("calibrate", write_labels(tmp_path / "l.jsonl", reworded(doubtful_labels(total))), *server.flags)
    assert (done.exit_code, gates(server)) == (3, True)
    assert "The earlier calibration stands" in done.stdout


def test_a_second_run_asks_only_what_the_first_did_not_get(server, tmp_path):
    server.answer(knowing(replies={20: Raw(429, headers={"Retry-After": "3600"})}))
    assert calibrate(server, tmp_path, doubtful_labels())[1]["decision"] == "unreachable"
    server.answer(knowing())
    assert (calibrate(server, tmp_path, doubtful_labels())[0], len(server.requests)) == (0, 10)


def test_any_model_can_be_measured_against_labels(tmp_path, few_programs):
    labels = write_labels(tmp_path / "labels.jsonl", doubtful_labels())
    status, report = run_json("calibrate", labels, "--ask-command", f"echo '{says('dropped')}'")
    assert (status, report["judge"]["doubtful"]["false_losses"], report["questions"]["asked"]) == (1, 15, 30)


def test_a_secret_that_was_edited_into_a_label_is_not_sent(server, tmp_path):
    calibrate(server, tmp_path, [label_of(1, "kept", case=case_of(context="password=hunter2x9"))])
    assert server.requests[0].context == "Summary:\n> password=[secret]"


@pytest.mark.parametrize(("text", "error"), [(None, "no such file"), ("\n", "there is no label"), ("\0\1", "no label")])
def test_bad_labels_get_a_clear_error(tmp_path, text, error):
    if text is not None:
        (tmp_path / "labels.jsonl").write_text(text)
    done = run("calibrate", "labels.jsonl")
    assert (done.exit_code, error in done.stderr) == (2, True)
