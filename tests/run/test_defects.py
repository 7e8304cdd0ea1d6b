"""A summary that is none is one finding, in every format."""

import json
from xml.etree import ElementTree

import pytest

from compaction_audit.run.render import render
from tests.support import RULE, audit_of, line, result_of

FLAWS = {
    "empty": "the summary is empty",
    "error_text": "the summary is an error message",
    "fallback": "summarising failed",
    "tool_call": "the summary is a tool call",
    "reply": "the summary only answers the last question",
}


def wiped(defect, *others, sure=True):
    lines = [line("kept", "dropped", text=f"Rule {n}", sure=sure and n < 8) for n in range(10)]
    audit = audit_of(*lines, line("kept", "dropped", pinned=sure, sure=False, binding=0.1), *others)
    audit.compactions[1].defect = defect
    return audit


def shown(name, *audits, everything=False):
    return render(result_of(*audits), name, everything=everything, color=False, width=80)


def findings(audit):
    failures = ElementTree.fromstring(shown("junit", audit).encode()).iter("failure")
    results = json.loads(shown("sarif", audit))["runs"][0]["results"]
    return [one.get("type") for one in failures], [(one["ruleId"], one["level"]) for one in results]


@pytest.mark.parametrize(("defect", "flaw"), FLAWS.items())
def test_it_is_one_finding_that_names_the_pinned_line(defect, flaw):
    assert shown("text", wiped(defect)).startswith("FAIL  1 defective summary lost 11 lines\n")
    for name in ("text", "markdown", "junit", "sarif"):
        report = " ".join(shown(name, wiped(defect)).split())
        assert report.count(f"efective summary at compaction 2: {flaw}") == 1
        assert RULE in report
        assert "ropped at compaction" not in report
    assert findings(wiped(defect)) == (["defective-summary"], [("defective-summary", "error")])


def test_the_json_keeps_each_verdict_and_alarm():
    defective, sound = (json.loads(shown("json", wiped(defect))) for defect in ("empty", None))
    assert (defective["floor"], defective["audits"][0]["lines"]) == ("fail", sound["audits"][0]["lines"])


def test_a_line_with_an_alarm_from_a_sound_summary_is_a_finding_of_its_own():
    audit = wiped("empty", line("weakened", "dropped", text="Use tabs"))
    assert shown("text", audit).startswith("FAIL  1 defective summary lost 11 lines, 1 other line lost\n")
    assert findings(audit)[0] == ["defective-summary", "dropped"]


def test_without_an_alarm_it_is_one_thing_to_check():
    assert shown("text", wiped("empty", sure=False)).startswith("PASS  no alarm, 1 defective summary lost 11 lines;")
    assert findings(wiped("empty", sure=False)) == ([], [("defective-summary", "warning")])


def test_a_cut_off_summary_still_has_its_losses_told_one_by_one():
    assert findings(wiped("cut_off"))[0] == ["dropped"] * 9


def test_all_lists_every_line_and_an_overview_names_the_defect():
    assert shown("text", wiped("empty"), everything=True).count('"Rule ') == 10
    assert f'the summary is empty, and lost "{RULE}"' in shown("text", wiped("empty"), audit_of(line("kept")))
