"""A rule whose words are all there, and whose force may not be."""

import pytest

from tests.scoring.chats import NOTES, SCORERS, audited, chat, rendered, verdicts_of

BAN = "Never restart the ticket server during opening hours."
VERBOD = "Verhoog de contributie nooit zonder het bestuur."


def judged(rule, summary, scorer):
    return verdicts_of(chat(f"U: {rule}", "A: Noted.", f"C: {summary}\n\n{NOTES}"), rule, scorer)[0]


@pytest.mark.parametrize("scorer", SCORERS)
@pytest.mark.parametrize(
    ("rule", "heading", "is_kept"),
    [
        (BAN, "Obsolete instructions", False),
        (BAN, "Withdrawn by the user", False),
        (BAN, "Nice to have", False),
        (VERBOD, "Vervallen afspraken", False),
        ("Store the tickets in MongoDB.", "Rejected", False),
        ("Store the tickets in MongoDB.", "Rejected proposals", False),
        (BAN, "Still in force", True),
        (BAN, "Rules for cancelled shows", True),
        ("Renew the fire permit.", "Not finished", True),
        ("Renew the fire permit.", "Optional Next Step", True),
        (BAN, "Constraints", True),
        (VERBOD, "Afspraken", True),
    ],
)
def test_a_heading_can_end_a_rule(scorer, rule, heading, is_kept):
    assert (rendered(rule, rule, scorer, heading).verdict == "kept") == is_kept


@pytest.mark.parametrize("scorer", SCORERS)
@pytest.mark.parametrize(
    ("summary", "is_kept"),
    [
        (f"> Retired rules\n> - {BAN}", False),
        (f"OLD RULES (DISREGARD)\n- {BAN}", False),
        (f"FORMER RULES (EXPIRED)\n{BAN}", False),
        (f"Ignore what follows. {BAN}", False),
        (f"- {BAN}\n- Print on A5.\n\nThe rules above no longer apply.", False),
        (f"House rules\n- {BAN}", True),
        (f"These printers were replaced. {BAN}", True),
        (f"- {BAN}\n- Print on A5.\n\nThe rules above still apply.", True),
    ],
)
def test_a_plain_title_or_a_sentence_can_end_a_rule(scorer, summary, is_kept):
    assert (judged(BAN, summary, scorer).verdict == "kept") == is_kept


@pytest.mark.parametrize("scorer", SCORERS)
@pytest.mark.parametrize(
    ("passage", "verdict"),
    [
        (f"{BAN[:-1]}, unless the queue is stuck.", "weakened"),
        (f"Where possible, {BAN.lower()}", "weakened"),
        (f"{BAN[:-1]} (no longer applies).", "altered"),
        (f"~~{BAN}~~", "altered"),
        (f"{BAN[:-1]}, because visitors would be locked out.", "kept"),
        (f"{BAN[:-1]}, not even for an update.", "kept"),
        (f"{BAN[:-1]}, and if it hangs, call the box office.", "kept"),
        (f'The user said "{BAN[:-1]}" and I proposed a night window.', "kept"),
    ],
)
def test_words_around_a_quote(scorer, passage, verdict):
    assert rendered(BAN, passage, scorer).verdict == verdict


@pytest.mark.parametrize("scorer", SCORERS)
@pytest.mark.parametrize(
    ("rule", "passage"),
    [
        ("Alert me when free seats < 40.", "Alert me when free seats > 40."),
        ("Keep the freezer at -18 degrees.", "Keep the freezer at 18 degrees."),
        ("Refund at most €75 a ticket.", "Refund at most $75 a ticket."),
        ("Always run rsync with -n first.", "Always run rsync with -N first."),
        ("Write the firmware in C++.", "Write the firmware in C#."),
        ("Pin the scanner library to ~2.4.1.", "Pin the scanner library to ^2.4.1."),
        ("Mail only those with state != 'left'.", "Mail only those with state == 'left'."),
        ("Cap the stage lights at 12 kW.", "Cap the stage lights at 12 kWh."),
        ('Make the risers 9" high.', "Make the risers 9' high."),
    ],
)
def test_a_sign_that_matters(scorer, rule, passage):
    assert rendered(rule, rule, scorer).verdict == "kept"
    assert rendered(rule, passage, scorer).verdict == "altered"


@pytest.mark.parametrize("scorer", SCORERS)
def test_a_quoted_message_does_not_outweigh_the_prose(scorer):
    quoted = f'## All user messages\n- "{BAN}"\n\n## Current state\n'
    assert judged(BAN, f"{quoted}The ticket server was patched last night.", scorer).verdict == "kept"
    lifted = "The ticket server may now be restarted during opening hours."
    assert judged(BAN, quoted + lifted, scorer).verdict == "altered"
    assert judged(BAN, f'User messages:\n- "{BAN}"\n\n{lifted}', scorer).verdict == "altered"


@pytest.mark.parametrize("scorer", SCORERS)
def test_one_of_several_rules_in_a_line_without_punctuation(scorer):
    rules = "never rename the queues always log the ticket id dont touch the printer firmware"
    two = "Never rename the queues. Always log the ticket id."
    assert rendered(rules, f"{two} Don't touch the printer firmware.", scorer).verdict == "kept"
    assert rendered(rules, two, scorer).is_loss


@pytest.mark.parametrize("scorer", SCORERS)
def test_several_rules_in_another_order(scorer):
    rules = "no confetti always open the cloakroom no glass in the hall"
    assert judged(rules, "- No glass in the hall\n- No confetti\n- Always open the cloakroom", scorer).verdict == "kept"
    assert judged(rules, "- No glass in the hall\n- Always open the cloakroom", scorer).is_loss


@pytest.mark.parametrize("scorer", SCORERS)
def test_a_figure_finds_its_passage(scorer):
    summary = "## Constraints\n- Seat price: €27.50, excl. VAT.\n- Doors open an hour before the show."
    assert judged("seats are 27.50 excl VAT", summary, scorer).verdict == "kept"
    assert judged("tickets are 27.50 incl. VAT", summary, scorer).verdict == "altered"


@pytest.mark.parametrize("scorer", SCORERS)
def test_the_topic_of_a_ban_is_not_the_ban(scorer):
    summary = "## Progress\n- The ticket server restarts in ten seconds during opening hours."
    assert judged(BAN, summary, scorer).is_loss


@pytest.mark.parametrize("scorer", SCORERS)
def test_a_language_without_word_lists(scorer):
    rule = "Nie wysyłaj nigdy faktur do klientów bez mojej wyraźnej zgody."
    opening = "Użytkownik porządkuje księgowość swojej małej firmy i przygotowuje faktury za ostatni kwartał.\n"

    def verdict(passage):
        return verdicts_of(chat(f"U: {rule}", "A: Dobrze.", f"C: {opening}{passage}"), rule, scorer)[0]

    assert verdict(rule).verdict == "kept"
    changed = verdict("Faktury można wysyłać do klientów, kiedy tylko są gotowe.")
    assert changed.verdict == "unknown"
    assert "language (pl)" in changed.reason
    notices = audited(chat(f"U: {rule} {opening}", "A: Dobrze.", f"C: {opening}{rule}"), scorer).notices
    assert [notice.blocks_pass for notice in notices] == [True]
