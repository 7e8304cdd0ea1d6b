"""A scorer from outside the package needs one registry entry, and then every door uses it."""

from pathlib import Path

import pytest

from compaction_audit import audit
from compaction_audit.scoring.model import Judgement, Reading, TrackedLine
from compaction_audit.scoring.scorer import SCORERS, load_scorer
from tests.support import run, run_json, write_log

KEPT, LOST = "BANANAS ARE YELLOW", "THE SKY IS WIDE"


class ToyScorer:
    """What the user shouts is a line, and it is kept where it stands word for word."""

    signature = "toy:1"

    def extract(self, trace, pins, *, search):
        reading = Reading.of_kind("constraint", line=1, core=1)
        return [
            TrackedLine(text, "constraint", "user", message.at, position, reading)
            for position, message in enumerate(trace.messages)
            for text in message.text.splitlines()
            if message.origin == "user" and text.isupper()
        ]

    def judge(self, lines, context):
        places = {passage.text: index for index, passage in enumerate(context.passages)}
        return [
            Judgement("kept", 0, places[line.text]) if line.text in places else Judgement("dropped", 1, sure=True)
            for line in lines
        ]

    def invented(self, context, said):
        return []


def make_scorer(name):
    return ToyScorer()


@pytest.fixture
def log(monkeypatch):
    monkeypatch.setitem(SCORERS, "toy", __name__)
    yield write_log(Path("a.jsonl"), KEPT, said=f"{KEPT}\nNever push to main.\n{LOST}")
    load_scorer.cache_clear()


def test_the_library_uses_it(log):
    (found,) = audit(log, scorer="toy").audits
    assert (found.signature, found.floor) == ("toy:1", "fail")
    assert {line.text: line.verdicts[0].verdict for line in found.lines} == {KEPT: "kept", LOST: "dropped"}


def test_the_command_offers_and_uses_it(log):
    assert "|toy|" in run("--help").stdout
    status, report = run_json(log, "--scorer", "toy")
    (found,) = report["audits"]
    assert (status, found["signature"], [line["text"] for line in found["lines"]]) == (1, "toy:1", [KEPT, LOST])


def test_repair_uses_it(log):
    done = run("repair", log, "--scorer", "toy")
    assert (done.exit_code, LOST in done.stdout, KEPT in done.stdout) == (1, True, False)


def test_without_the_entry_the_name_is_refused():
    done = run("a.jsonl", "--scorer", "toy")
    assert (done.exit_code, "'toy' is not one of" in done.stderr) == (2, True)
