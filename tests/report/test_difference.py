import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from compaction_audit.core.text_page import clean
from compaction_audit.report.evidence import difference
from tests.report.reports import SECRET


def marks(pieces):
    return [piece.text for piece in pieces if piece.differs]


@pytest.mark.parametrize(
    ("said", "left", "gone", "new"),
    [
        ("Send at most 200 emails", "Send at most 2000 emails.", ["200"], ["2000"]),
        ("Don't touch `billing/`", "- **don’t** touch billing/", [], []),
        ("Never push to main", "Never push to main unless it is urgent", [], ["unless it is urgent"]),
        ("Keep latency <= 1.5 s", "Keep latency >= 1.5 s", ["<="], [">="]),
        ("Keep it under 1.5 s", "Keep it under 5.1 s", ["1.5"], ["5.1"]),
        ("Set the offset to -5", "Set the offset to 5", ["-5"], ["5"]),
        ("Use the internal API", "Use the international API", ["internal"], ["international"]),
        ("We use pnpm and not npm", "We use npm and not pnpm", ["pnpm", "npm"], ["npm", "pnpm"]),
        ("不要推送到主分支", "可以推送到主分支", ["不要"], ["可以"]),
        (
            "Config changes must get a review from Priya",
            "Prefer that Priya reviews each config change",
            ["must get a", "from"],
            ["Prefer that", "each"],
        ),
    ],
)
def test_what_differs_is_marked(said, left, gone, new):
    found = difference(said, left)
    assert (marks(found.said), marks(found.left)) == (gone, new)


def test_a_translation_has_nothing_to_mark():
    found = difference("Verwijder nooit iets uit de ledendatabase", "Never delete from the members database")
    assert (found.is_unrelated, marks(found.said), marks(found.left)) == (True, [], [])


def test_a_secret_is_masked_before_it_is_cut():
    found = difference(f"Log in with {SECRET} and password: hunter2!x", "Log in with password: hunter3!y")
    assert not any("ghp_" in piece.text or "hunter" in piece.text for piece in [*found.said, *found.left])


@settings(deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(*[st.lists(st.sampled_from("abB éİ<=-.'1\n\x1b中")).map("".join)] * 2)
def test_no_character_is_lost(said, left):
    found = difference(said, left)
    assert ["".join(piece.text for piece in side) for side in (found.said, found.left)] == [clean(said), clean(left)]
