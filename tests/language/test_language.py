import tomllib

import pytest

from compaction_audit.language import analyse, flatten, terms_of
from compaction_audit.language.lexicon import FILES


def test_every_language_has_the_same_lists():
    tables = [tomllib.loads(file.read_text(encoding="utf-8")) for file in FILES]
    assert len({(tuple(table["cues"]), tuple(table["headings"])) for table in tables}) == 1


@pytest.mark.parametrize(
    ("text", "language"),
    [("never push to main", "en"), ("je mag niet naar main pushen", "nl"), ("postgres", "any")],
)
def test_language(text, language):
    assert analyse(text).lexicon.name == language


def test_want_is_a_reason_only_in_dutch():
    assert analyse("geen tabs want dat breekt de linter").has("reason")
    assert not analyse("I want the tabs gone").has("reason")


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("at most 1,500 rows", [1500]),
        ("hooguit 1.500 rijen", [1500]),
        ("2,5 procent", [2.5]),
        ("two hundred rows", [200]),
        ("twenty-five of them", [25]),
        ("het zijn er vijfentwintig", [25]),
        ("niet meer dan driehonderd", [300]),
        ("under 5k", [5000]),
        ("by 8pm", [20]),
        ("voor 20:30", [20.5]),
        ("3. the third item", []),
    ],
)
def test_numbers(text, numbers):
    assert list(analyse(text).numbers.stated) == numbers


def test_a_time_on_the_other_clock_is_the_same():
    assert not analyse("not after 21:00").numbers.lacking(analyse("niet na negen uur 's avonds").numbers)


def test_layout_does_not_matter():
    assert flatten("Don’t  touch **café/**") == flatten("don't touch\ncafe/")
    assert flatten("cat") not in flatten("concatenate")


def test_terms_meet_across_forms():
    assert terms_of("hashing the emails") == terms_of("hashed email")
    assert terms_of("op zondag") == terms_of("on Sunday")
    assert terms_of("retryCount") == terms_of("retry_count")
