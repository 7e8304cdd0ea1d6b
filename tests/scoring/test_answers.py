import pytest

from compaction_audit.core.trace import Message
from compaction_audit.scoring.answers import resolve

LETTERED = (
    "Where do sessions live?\n\nA) in a signed cookie\nB) in the Redis cluster\nC) in Postgres\n\nWhich do you prefer?"
)


def answer(text, asked, **fields):
    return resolve(text, Message("m", 1, "user", "user", text, **fields), asked)


@pytest.mark.parametrize(
    ("text", "asked", "choice"),
    [
        ("B", LETTERED, "in the Redis cluster"),
        ("let's go with option c", LETTERED, "in Postgres"),
        ("yes, the second", LETTERED, "in the Redis cluster"),
        ("a+c", LETTERED, "in a signed cookie; in Postgres"),
        ("the last one", LETTERED, "in Postgres"),
        ("2", "I can (1) patch the parser or (2) replace it with lxml.", "replace it with lxml"),
        ("de tweede", "Wil je de export per week of per maand?", "per maand"),
        ("1", "**Option 1: Polling**\nSimple.\n\n**Option 2: Push**\nFaster.", "Polling Simple."),
    ],
)
def test_a_pick_means_the_option(text, asked, choice):
    assert answer(text, asked).meaning == choice


@pytest.mark.parametrize("text", ["a better name would help", "tests first", "2 tests fail on my laptop", "Z"])
def test_other_words_pick_nothing(text):
    assert answer(text, LETTERED) is None


def test_yes_and_no_carry_their_question():
    asked = "The draft is ready. Shall I delete the old invoices as well?"
    assert answer("no", asked).meaning == "Shall I delete the old invoices as well? → no"
    assert answer("yes please", asked).question == "Shall I delete the old invoices as well?"


def test_a_numbered_answer_belongs_to_its_own_question():
    asked = "1. Should archived rows be exported?\n2. Should the file be gzipped?"
    assert answer("2. no", asked).meaning == "Should the file be gzipped? → no"


def test_a_form_answer_has_its_description():
    form = "Which store?\n- Files: one JSON file a user\n- SQLite: a single database"
    picked = answer("SQLite", "", answers=form, channel="picked")
    assert (picked.question, picked.meaning) == ("Which store?", "SQLite: a single database")
