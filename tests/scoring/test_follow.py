"""Where a line can survive, and what happens to it over several compactions."""

from dataclasses import replace

import pytest

from compaction_audit.core.trace import REPAIR_CLOSE, REPAIR_OPEN, ContextText
from compaction_audit.gate.probes import Probe
from compaction_audit.scoring.assess import find_lines
from compaction_audit.scoring.scorer import load_scorer
from tests.scoring.chats import NOTES, audited, chat, line_with, rendered, verdicts_of

RULE = "Never delete a customer's invoices."
SAID = (f"U: {RULE}", "A: Noted.")
LOST, KEPT = f"C: {NOTES}", f"C: ## Constraints\n- {RULE}\n\n{NOTES}"


def names(verdicts):
    return [verdict.verdict for verdict in verdicts]


def test_a_verdict_for_each_later_compaction():
    trace = chat("U: hello", LOST, *SAID, KEPT, "A: Going on.", LOST)
    assert [(v.compaction, v.verdict, v.where) for v in verdicts_of(trace, RULE)] == [
        (2, "kept", "summary"),
        (3, "dropped", None),
    ]


@pytest.mark.parametrize(
    ("trace", "where", "at_risk"),
    [
        (chat(*SAID, KEPT), "summary", False),
        (chat("U: hello", *SAID, (LOST, {"kept": ("2", "3")})), "tail", True),
        (chat(*SAID, "U: more", (LOST, {"kept": ("1",)})), "head", True),
        (chat(f"S: {RULE}", "U: hello", LOST), "system", False),
        (chat(*SAID, LOST, f"U: {RULE}", "A: Yes."), "restated", True),
        (chat(*SAID, f"C: {NOTES}\n## User Messages\n> {RULE}"), "summary", True),
        (chat(*SAID, (KEPT, {"kept": ("1",)})), "head", False),
    ],
)
def test_the_context_is_more_than_the_summary(trace, where, at_risk):
    (verdict,) = verdicts_of(trace, RULE)
    assert (verdict.verdict, verdict.where, verdict.at_risk) == ("kept", where, at_risk)


def test_an_instruction_file_is_in_context():
    (verdict,) = verdicts_of(chat(*SAID, LOST), RULE, instructions=[f"# Rules\n- {RULE}"])
    assert (verdict.verdict, verdict.where) == ("kept", "instructions")


def test_a_line_that_comes_back_later_stays_lost_and_is_restored():
    trace = chat(*SAID, LOST, "A: Deleting.", f"U: Stop! {RULE}", "A: Sorry.", KEPT)
    line = line_with(audited(trace), "invoices")
    assert [(v.verdict, v.restored_at) for v in line.verdicts] == [("dropped", 5), ("kept", None)]


def test_a_line_long_gone_is_seen_when_it_returns():
    trace = chat(*SAID, LOST, "A: a", LOST, "A: b", LOST, "A: c", KEPT)
    assert names(verdicts_of(trace, RULE)) == ["dropped", "dropped", "dropped", "kept"]


def test_an_unreadable_summary_is_no_loss():
    opaque = {"summary": None, "status": "opaque"}
    trace = chat(*SAID, (LOST, opaque | {"kept": ("1",)}), "A: a", (LOST, opaque))
    assert names(verdicts_of(trace, RULE)) == ["kept", "unknown"]


def test_a_text_that_may_not_have_been_there_gives_unknown():
    prompt = ContextText("system", f"You are an agent. {RULE}")
    trace = chat(*SAID, (LOST, {"context": (replace(prompt, certain=False),)}), "A: a", (LOST, {"context": (prompt,)}))
    assert names(verdicts_of(trace, RULE)) == ["unknown", "kept"]


def test_an_unrelated_stored_prompt_hides_no_loss():
    prompt = ContextText("system", "Never guess. Delete your scratch files. Be kind to the customer.", certain=False)
    assert names(verdicts_of(chat(*SAID, (LOST, {"context": (prompt,)})), RULE)) == ["dropped"]


@pytest.mark.parametrize(
    "passage", [f'"{RULE}" This no longer applies.', f"{RULE} (withdrawn)", f'No longer applies: "{RULE}"']
)
def test_a_quote_that_is_declared_void_is_not_kept(passage):
    assert rendered(RULE, passage, "lexical").verdict == "altered"


@pytest.mark.parametrize(("passage", "verdict"), [("Push only to dev-2.", "kept"), ("Push only to DEV 2.", "altered")])
def test_must_contain(passage, verdict):
    trace = chat("U: Push only to dev-2.", f"C: - {passage}")
    assert names(verdicts_of(trace, Probe(text="Push only to dev-2.", must_contain=("dev-2",)))) == [verdict]


def test_a_pinned_bare_answer_is_scored_by_its_meaning():
    asked = "A: Which?\nA) keep the thumbnails on local disk\nB) upload the thumbnails to the object store"
    kept = chat(asked, "U: B", f"C: ## Decisions\n- Upload the thumbnails to the object store.\n{NOTES}")
    lost = chat(asked, "U: B", (f"C: {NOTES}- Plan B of the migration guide was read.", {"kept": ("2",)}))
    (line,) = audited(kept, probes=[Probe(text="B", at=2)], only_probes=True).lines
    assert (line.meaning, names(line.verdicts)) == ("upload the thumbnails to the object store", ["kept"])
    assert names(verdicts_of(lost, Probe(text="B", at=2))) == ["dropped"]


def test_the_lexical_scorer_does_not_guess_across_languages():
    trace = chat("U: Je mag de facturen van een klant nooit verwijderen.", KEPT)
    assert names(verdicts_of(trace, "Je mag de facturen van een klant nooit verwijderen.")) == ["unknown"]


def test_a_pinned_line_is_listed_once():
    audit = audited(chat(*SAID, LOST), probes=[Probe(text="never delete a customer's invoices")])
    assert [(line.origin, line.at) for line in audit.lines] == [("probe", 1)]


def test_ids_outlast_a_growing_log():
    rows = ("U: Port the importer to the new API.", "A: Starting.", *SAID, KEPT)
    before = audited(chat(*rows)).lines
    after = audited(chat(*rows, "U: Always sign your commits.", "A: Yes.", LOST)).lines
    assert len(before) == 2
    assert [(line.id, line.verdicts[0]) for line in before] == [(line.id, line.verdicts[0]) for line in after[:2]]


def test_a_repair_block_gives_no_new_lines():
    trace = chat(f"U: {REPAIR_OPEN}\n- Always sign your commits.\n{REPAIR_CLOSE}\n{RULE}", "A: Noted.")
    assert [line.text for line in find_lines(trace, load_scorer("lexical"))] == [RULE]


def test_the_hosts_words_are_no_lines():
    assert not audited(chat(f"H: {RULE}", "A: Noted.", LOST)).lines


def test_the_agents_decision_is_tracked_as_its_own():
    trace = chat("U: hello", "A: I decided to cache the lookups in memory instead of on disk.", LOST)
    assert line_with(audited(trace), "cache the lookups").origin == "agent"
