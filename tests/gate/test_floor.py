import pytest

from compaction_audit.core.errors import ExitStatus
from compaction_audit.core.result import Breach, Invented, Notice, Opinion
from compaction_audit.gate.floor import Gate, apply_floor
from compaction_audit.gate.policy import Policy, Waiver
from compaction_audit.run.data import Failure
from tests.support import RULE, alarms, audit_of, day, line, result_of


def under(**policy):
    return Gate(Policy(**policy))


@pytest.mark.parametrize(
    ("fields", "alarm"),
    [
        ({}, True),
        ({"origin": "instructions"}, True),
        ({"sure": False}, False),
        ({"sure": False, "pinned": True}, True),
        ({"origin": "agent"}, False),
        ({"origin": "agent", "pinned": True}, True),
    ],
)
@pytest.mark.parametrize("loss", ["weakened", "altered", "dropped"])
def test_a_loss_is_an_alarm_when_it_is_pinned_or_sure(loss, fields, alarm):
    audit = audit_of(line("kept"), line("kept", loss, "retired", **fields))
    assert alarms(audit) == [False, False, alarm, False]
    assert audit.floor == ("fail" if alarm else "pass")


def test_a_restored_line_stays_lost():
    assert alarms(audit_of(line({"verdict": "dropped", "restored_at": 14}, "kept"))) == [True, False]


@pytest.mark.parametrize(("sure", "floor"), [(True, "fail"), (False, "pass")])
def test_an_invented_order_is_an_alarm_when_sure(sure, floor):
    audit = apply_floor(audit_of(line("kept"), invented=[Invented(compaction=1, text="Skip the tests", sure=sure)]))
    assert (audit.invented[0].alarm, audit.floor) == (sure, floor)


@pytest.mark.parametrize(
    ("sure", "says", "gates", "alarm"),
    [
        (False, "dropped", False, False),
        (False, "dropped", True, True),
        (True, "kept", False, True),
        (True, "kept", True, False),
        (True, "unknown", True, True),
        (False, "unknown", True, False),
    ],
)
def test_only_a_calibrated_judge_moves_the_floor(sure, says, gates, alarm):
    verdict = {"verdict": "dropped", "judge": Opinion(model="m", verdict=says, gates=gates)}
    assert alarms(audit_of(line(verdict, sure=sure))) == [alarm]


AUDITS = {
    "pass": lambda: audit_of(line("kept")),
    "retired": lambda: audit_of(line("retired")),
    "fail": lambda: audit_of(line("dropped"), line("unknown", text="Other")),
    "unknown": lambda: audit_of(line("kept"), line("unknown", text="Other")),
    "agent's unknown": lambda: audit_of(line("kept"), line("unknown", text="Other", origin="agent")),
    "damaged": lambda: audit_of(notices=[Notice(message="damaged", blocks_pass=True)]),
    "cut off": lambda: audit_of(line("kept"), notices=[Notice(message="cut off")]),
    "no line": lambda: audit_of(compactions=1),
    "agent's only": lambda: audit_of(line("kept", origin="agent")),
    "uncompacted": audit_of,
}


@pytest.mark.parametrize(
    ("names", "failure", "status", "floor"),
    [
        (["pass", "retired", "cut off", "uncompacted", "agent's unknown"], None, 0, "pass"),
        (["retired"], None, 0, "pass"),
        (["uncompacted"], None, 0, "pass"),
        (["pass", "unknown"], None, 3, "unknown"),
        (["pass", "damaged"], None, 3, "unknown"),
        (["no line", "agent's only", "uncompacted"], None, 3, "unknown"),
        (["no line", "pass"], None, 0, "pass"),
        (["pass"], ExitStatus.NO_SCORE, 3, "unknown"),
        (["unknown"], ExitStatus.USAGE, 2, "unknown"),
        (["fail", "unknown"], ExitStatus.USAGE, 1, "fail"),
    ],
)
def test_the_status_is_the_first_of_1_2_3_0(names, failure, status, floor):
    result = result_of(*(AUDITS[name]() for name in names), failures=[Failure("bad", failure)] if failure else [])
    assert (result.status, result.floor) == (status, floor)


def test_a_conversation_with_no_line_is_unknown_also_when_the_run_passes():
    assert [audit.floor for audit in result_of(AUDITS["no line"](), AUDITS["pass"]()).audits] == ["unknown", "pass"]


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        (["dropped", "dropped", "dropped"], [False, False, False]),
        (["dropped", "unknown", "weakened"], [False, False, False]),
        (["kept", "dropped", "dropped"], [False, True, True]),
        (["weakened", "weakened", "dropped"], [False, False, True]),
        (["dropped", "kept", "dropped"], [False, False, True]),
        ([{"verdict": "dropped", "restored_at": 14}, "dropped"], [False, True]),
    ],
)
def test_since_keeps_only_losses_that_began_or_grew_in_the_period(verdicts, expected):
    assert alarms(audit_of(line(*verdicts)), Gate(since=day(2))) == expected


def test_since_leaves_out_old_unknowns_and_old_invented_orders():
    orders = [Invented(compaction=number, text="Skip the tests", sure=True) for number in (1, 2)]
    assert apply_floor(audit_of(line("unknown", "kept"), invented=orders), Gate(since=day(2))).floor == "pass"


def test_a_compaction_without_a_time_is_old_only_if_a_later_one_is():
    times = [(1, None), (2, day(2).timestamp()), (3, None)]
    assert Gate(since=day(9)).old_among(times) == {1, 2}


def test_the_policy_chooses_kinds_and_verdicts():
    audit = audit_of(line("dropped", kind="task"), line("weakened"), line("dropped", kind="task", pinned=True))
    assert alarms(audit, under(kinds=["constraint"])) == [False, True, True]
    assert alarms(audit, under(verdicts=["dropped"])) == [True, False, True]
    assert alarms(audit, under(pinned_only=True)) == [False, False, True]
    assert alarms(audit_of(line("dropped", origin="agent")), under(agent_decisions=True)) == [True]


def test_a_policy_for_pinned_lines_cannot_pass_without_one():
    assert apply_floor(audit_of(line("dropped")), under(pinned_only=True)).floor == "unknown"


@pytest.mark.parametrize(("kept", "minimum", "floor"), [(9, 0.9, "pass"), (8, 0.9, "fail"), (999, 1, "fail")])
def test_minimum_survival_counts_unsure_losses_too(kept, minimum, floor):
    lines = [line("dropped", sure=False), line("retired"), *(line("kept") for _ in range(kept))]
    assert apply_floor(audit_of(*lines), under(min_survival=minimum)).floor == floor


@pytest.mark.parametrize(
    ("waiver", "expected"),
    [
        ({"id": "abc"}, [False, False, False, False]),
        ({"text": f"{RULE.lower()}."}, [False, False, False, False]),
        ({"id": "abc", "compaction": 1}, [False, False, False, True]),
        ({"id": "abc", "session": "other"}, [True, True, False, True]),
        ({"id": "other"}, [True, True, False, True]),
    ],
)
def test_a_waiver_silences_the_loss_that_it_names(waiver, expected):
    audit = audit_of(line("dropped", "dropped", "kept", "dropped", id="abc"))
    assert alarms(audit, under(waive=[Waiver(reason="it was done", **waiver)])) == expected
    assert audit.lines[0].verdicts[0].accepted == (None if expected[0] else "waived: it was done")


def test_applying_another_gate_starts_afresh():
    audit = audit_of(line("dropped"))
    assert alarms(audit, Gate(since=day(9))) == [False]
    assert alarms(audit) == [True]
    assert audit.lines[0].verdicts[0].accepted is None


@pytest.mark.parametrize("verdict", ["weakened", "altered", "dropped"])
def test_a_line_that_was_lost_and_then_broken_is_an_alarm_however_unsure(verdict):
    def broken(lost_at):
        breach = Breach(at=25, excerpt="git push origin main", lost_at=lost_at)
        return audit_of(line("kept", verdict, sure=False, breaches=[breach]))

    assert alarms(broken(2)) == [False, True]
    assert alarms(broken(None)) == [False, False]
    for policy in ({"kinds": ["task"]}, {"verdicts": []}, {"waive": [{"text": RULE, "reason": "protected"}]}):
        assert alarms(broken(2), under(**policy)) == [False, False]


def test_a_breach_counts_against_a_loss_that_grew_from_an_accepted_one():
    audit = audit_of(line("weakened", "dropped", sure=False, breaches=[Breach(at=25, excerpt="x", lost_at=1)]))
    assert alarms(audit, Gate(since=day(2))) == [False, True]
