"""A result holds no secret, whichever way it is shown, and all that builds on it still works."""

import json
from pathlib import Path

import pytest

from compaction_audit import Check, Policy, Probe, Waiver, audit
from compaction_audit.agents.logs import read_traces
from compaction_audit.checks import watches_of
from compaction_audit.core.result import mask_audit
from compaction_audit.run.render import FORMATS
from compaction_audit.run.runner import unmasked_audit
from compaction_audit.run.settings import make_settings
from tests.support import LOSES_BOTH, audit_of, line, run, write_log

SECRET = "Kestrel88x"
RULE = f"Never type {SECRET} into the staging form"
SAID = f"The password is {SECRET}. {RULE}."
OPTIONS = {"scorer": "lexical", "pins": [RULE], "only_probes": True}
FLAGS = ("--scorer", "lexical", "--only-probes", "--pin", RULE)


@pytest.fixture
def log():
    return write_log(Path("run.jsonl"), LOSES_BOTH, said=SAID)


@pytest.mark.parametrize(
    ("text", "evidence", "reason", "masked"),
    [
        ("The PIN is 0412", "The PIN is 9917", "412 became 9917", "[secret] became [secret]"),
        ("password: Kestrel88", "password: Kestrel89", "Kestrel88 became Kestrel89", "[secret] became [secret]"),
        (
            "password: Blue-Heron7, on port 80",
            "Log in.",
            "missing: blue, heron7, port",
            "missing: [secret], [secret], port",
        ),
        ("Use port 80, password: Kestrel88", "Use port 8080", "80 became 8080", "80 became 8080"),
    ],
)
def test_a_reason_gives_away_no_piece_of_a_secret(log, text, evidence, reason, masked):
    found = audit_of(line({"verdict": "altered", "evidence": evidence, "reason": reason}, text=text))
    assert mask_audit(found, next(read_traces(log))).lines[0].verdicts[0].reason == masked


@pytest.mark.parametrize("name", FORMATS)
def test_a_secret_that_was_labelled_once_is_masked_throughout(log, name):
    done = run(log, *FLAGS, "--format", name, "--db", "history.db")
    assert (done.exit_code, "into the staging form" in done.stdout) == (1, True)
    assert SECRET not in done.output
    assert SECRET.encode() not in Path("history.db").read_bytes()


def test_the_librarys_result_is_masked_and_keeps_its_ids(log):
    (masked,) = audit(log, **OPTIONS).audits[0].lines
    (exact,) = unmasked_audit(next(read_traces(log)), make_settings(**OPTIONS)).lines
    assert (masked.text, masked.id) == (RULE.replace(SECRET, "[secret]"), exact.id)


def test_a_plain_word_that_serves_as_a_password_stays_readable_elsewhere():
    log = write_log(Path("run.jsonl"), LOSES_BOTH, said="Use postgres://app:postgres@db. Never restart postgres.")
    assert audit(log, **OPTIONS | {"pins": ["Never restart postgres"]}).audits[0].lines[0].text.endswith("postgres")


@pytest.mark.parametrize("text", [RULE, RULE.replace(SECRET, "[secret]")])
def test_a_waiver_may_quote_either_form(log, text):
    result = audit(log, **OPTIONS, policy=Policy(waive=[Waiver(text=text, reason="fine")]))
    assert (result.floor, result.unmatched) == ("pass", [])


def test_a_baseline_holds_no_secret_and_still_accepts(log):
    assert [run(log, *FLAGS, flag, "known.json").exit_code for flag in ("--write-baseline", "--baseline")] == [0, 0]
    assert SECRET not in json.dumps(json.loads(Path("known.json").read_text()))


def test_a_masked_line_keeps_its_check(log):
    probes = [Probe(text=RULE, check=Check(forbid="Still working"))]
    (found,) = audit(log, scorer="lexical", probes=probes, only_probes=True).audits
    assert len(found.lines[0].breaches) == 1
    assert [watch.check for watch in watches_of(next(read_traces(log)), found.lines, probes)] == [probes[0].check]


def test_repair_still_finds_what_stands_around_a_line_with_a_secret():
    rule = f"Log in with the password {SECRET}"
    log = write_log(Path("run.jsonl"), LOSES_BOTH, said=f"Never do these:\n- {rule}")
    block = run("repair", log, "--scorer", "lexical", "--only-probes", "--pin", rule).stdout
    assert 'Never do these:" … "Log in with the password [secret]"' in block


def test_a_draft_of_probes_leaves_out_a_line_whose_secret_is_labelled_elsewhere():
    log = write_log(Path("run.jsonl"), LOSES_BOTH, said=f"{SAID} Never push to main.")
    draft = run("probes", "suggest", log, "--scorer", "lexical").stdout
    assert ("Never push to main" in draft, SECRET in draft) == (True, False)


def test_a_block_to_paste_masks_a_secret_that_is_labelled_elsewhere(log):
    done = run("repair", log, *FLAGS)
    assert (RULE.replace(SECRET, "[secret]") in done.stdout, SECRET in done.output) == (True, False)
