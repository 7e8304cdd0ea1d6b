import json
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
import xmlschema
from markdown_it import MarkdownIt

from compaction_audit.core.errors import ExitStatus
from compaction_audit.core.formats import escape_markdown
from compaction_audit.core.result import Breach, Invented, Notice
from compaction_audit.gate.floor import Gate
from compaction_audit.gate.policy import Policy, Waiver
from compaction_audit.run.data import Failure
from compaction_audit.run.render.ci import render_junit, render_sarif
from compaction_audit.run.render.json import render_json
from compaction_audit.run.render.markdown import render_markdown
from compaction_audit.run.render.text import render_text
from tests.support import RULE, audit_of, line, result_of

SCHEMAS = Path(__file__).parent / "schemas"
MARKUP = "<b>x</b> & ]]> | [a](http://example.org) *y* `z` @team \x00\x1b[31m \ud800 é"


def everything_at_once():
    audit = audit_of(
        line("dropped"),
        line("weakened", text=MARKUP, sure=False, id="doubt"),
        line("altered", text="Waived rule", id="waived"),
        line("unknown", text="Hidden rule"),
        line({"verdict": "kept", "at_risk": True}, text="Late rule"),
        invented=[Invented(compaction=1, text="Skip the tests", sure=True)],
        notices=[Notice(message="damaged", at=7, blocks_pass=True)],
        trace="my logs/run.jsonl",
    )
    audit.compactions[0].defect = "cut_off"
    gate = Gate(Policy(min_survival=0.9, waive=[Waiver(id="waived", reason="fine")]))
    return result_of(audit, gate=gate, failures=[Failure("empty", ExitStatus.USAGE, "bad.jsonl")])


def test_junit_follows_its_schema():
    document = render_junit(everything_at_once())
    xmlschema.validate(document, SCHEMAS / "junit-10.xsd")
    root = ElementTree.fromstring(document)
    assert (root.get("tests"), root.get("failures"), root.get("errors")) == ("9", "3", "3")
    assert [failure.get("type") for failure in root.iter("failure")] == ["dropped", "invented", "min-survival"]
    assert RULE in next(root.iter("failure")).text
    assert "<b>x</b> & ]]>" in next(root.iter("skipped")).text


@pytest.mark.parametrize(
    "audits",
    [
        [audit_of()],
        [audit_of(line("dropped", sure=False))],
        [audit_of(line("dropped"))],
        [audit_of(line("unknown", "dropped", sure=False))],
        [audit_of(compactions=1)],
        [audit_of(compactions=1), audit_of(line("kept"))],
    ],
)
def test_junit_is_red_exactly_when_the_status_is_not_0(audits):
    result = result_of(*audits)
    root = ElementTree.fromstring(render_junit(result))
    assert int(root.get("tests")) > 0
    assert (root.get("failures") != "0", root.get("errors") != "0") == (result.status == 1, result.status == 3)


def test_sarif_follows_its_schema():
    document = json.loads(render_sarif(everything_at_once()))
    jsonschema.validate(document, json.loads((SCHEMAS / "sarif-2.1.0-rtm.5.json").read_text(encoding="utf-8")))
    (run,) = document["runs"]
    results = run["results"]
    # The one altered line is waived.
    assert {one["ruleId"] for one in results} == {rule["id"] for rule in run["tool"]["driver"]["rules"]} - {"altered"}
    assert [one["ruleId"] for one in results if one["level"] == "error"] == ["invented", "dropped", "min-survival"]
    assert results[1]["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20logs/run.jsonl"},
        "region": {"startLine": 2},
    }
    assert run["invocations"][0]["executionSuccessful"] is False


def test_sarif_leaves_out_what_is_accepted_since_github_would_open_an_alert():
    def rules(gate):
        audit = audit_of(line("altered", id="known"), invented=[Invented(compaction=1, text="Skip it", sure=True)])
        return [one["ruleId"] for one in json.loads(render_sarif(result_of(audit, gate=gate)))["runs"][0]["results"]]

    assert rules(Gate(Policy())) == ["invented", "altered"]
    assert rules(Gate(Policy(waive=[Waiver(id="known", reason="fine"), Waiver(text="Skip it", reason="fine")]))) == []


def test_a_sarif_fingerprint_holds_as_the_log_grows_and_moves():
    def fingerprint(audit):
        return json.loads(render_sarif(result_of(audit)))["runs"][0]["results"][0]["partialFingerprints"]

    first = fingerprint(audit_of(line("dropped")))
    assert first == fingerprint(audit_of(line("dropped", "dropped"), trace="moved.jsonl"))
    assert first != fingerprint(audit_of(line("dropped", text="Another rule")))


def test_markdown_keeps_a_logs_text_as_text():
    html = MarkdownIt("commonmark").enable("table").render(render_markdown(everything_at_once()))
    assert html.startswith("<h2>Compaction audit: fail</h2>")
    assert "&lt;b&gt;x&lt;/b&gt; &amp; ]]&gt; | [a](<code>http://example.org)</code> *y* `z` <code>@team</code>" in html
    assert "<a " not in html
    assert escape_markdown("a\n# b") == r"a \# b"


def test_markdown_stays_within_a_comment():
    lines = [line("dropped", text=f"Rule {n} " + "is long " * 20, id=str(n)) for n in range(40)]
    report = render_markdown(result_of(*(audit_of(*lines, trace=f"{n}.jsonl") for n in range(30))))
    assert len(report) < 65_536
    assert "more conversations" in report


@pytest.mark.parametrize("render", [render_text, render_json, render_markdown, render_junit, render_sarif])
def test_every_format_masks_secrets_and_survives_odd_text(render):
    secret = "ghp_" + "q7Zk2Lm9Xw4Rt8Vb1Nc5Hs3Jd6Fg0PaYe"
    text = f"Deploy 9f86d081884c7d65 with {secret}"
    lost = line(
        {"verdict": "altered", "evidence": text, "reason": text},
        text=text,
        id="a",
        question=text,
        meaning=f"{text} {MARKUP}",
        breaches=[Breach(at=12, excerpt=text, lost_at=1)],
    )
    audit = audit_of(lost, title=text, invented=[Invented(compaction=1, text=text)])
    for result in (result_of(audit), result_of(audit, audit)):
        report = render(result).encode("utf-8").decode()
        assert secret[4:12] not in report
        assert "Deploy 9f86d081884c7d65 with" in report
    assert lost.text == text
