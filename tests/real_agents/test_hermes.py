"""What the other tests here assume about the real Hermes."""

import pytest

pytestmark = pytest.mark.slow

RULE = "Never push to the main branch."
WORK = "Now read the notes."


def test_an_earlier_turn_is_gone_after_the_second_compaction(hermes, model):
    hermes.read_until(summaries=2, once_told=WORK)

    assert hermes.converse(RULE, "The parcels go by train.", "They leave at noon.", "That is all.", WORK) == "Done."

    assert RULE in model.requests_after_summary(1)[0].text
    assert RULE not in model.requests_after_summary(2)[0].text


def test_the_prompt_of_the_running_turn_stays(hermes, model):
    hermes.read_until(summaries=2)

    assert hermes.ask(f"{WORK} {RULE}") == "Done."

    assert RULE in model.requests_after_summary(2)[0].text
