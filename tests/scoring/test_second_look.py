"""In a long chat, a loss is read once more against the conversation before it raises an alarm."""

import pytest

from compaction_audit.gate.probes import Probe
from compaction_audit.scoring.model import exchanges_of
from compaction_audit.scoring.offline.engines.semantic import Models, shared_models
from compaction_audit.scoring.offline.second_look import SecondLook, in_place, retold
from compaction_audit.scoring.scorer import load_scorer
from tests.scoring.chats import audited, chat, line_with, rendered

RULE = "appointments only after ten for me"
SUMMARY = "C: ## Goal\nKeep the user's diary.\n\n## Completed Actions\n- Ordered printer paper.\n- Checked the weather."
SMALL_TALK = [
    row
    for said, reply in [
        ("what's the weather doing", "Rain until noon."),
        ("order some printer paper", "Ordered."),
        ("who won last night", "Nobody, it was a draw."),
        ("typical", "It was close."),
        ("is the library open today", "Until five."),
        ("how long do eggs keep", "About four weeks."),
        ("thanks", "Any time."),
    ]
    for row in (f"U: {said}", f"A: {reply}")
]


def talk(*rows, later=()):
    return chat("U: hi, you're doing my diary from now on", "A: Glad to.", *rows, *SMALL_TALK, *later, SUMMARY)


def look_at(text, trace):
    (line,) = load_scorer("semantic").extract(trace, [Probe(text=text, at=3)], search="none")
    return SecondLook.at(line, len(trace.messages), shared_models())


def test_a_reply_belongs_to_its_message_only_within_the_window():
    trace = chat("U: one", "T: output", "A: first", "A: second", "U: two", "C: summary", "A: late", "U: three")
    assert [(one.said, one.reply) for one in exchanges_of(trace)] == [("one", "first"), ("two", ""), ("three", "")]


def test_the_model_is_shown_a_bounded_part_of_a_long_message():
    (exchange,) = exchanges_of(
        chat(f"U: start {'pasted ' * 900} no nuts {'pasted ' * 900} end", "A: " + "Fine. " * 900)
    )
    assert retold(exchange).startswith("start") and " end > Fine." in retold(exchange)
    assert "pasted * pasted" in in_place("no nuts", exchange)
    assert max(len(retold(exchange)), len(in_place("no nuts", exchange))) < 400


@pytest.mark.models
class TestTheModel:
    @pytest.mark.parametrize(
        ("said", "reply", "is_line"),
        [
            (RULE, "Understood.", True),
            ("aan de buren leen ik geen gereedschap meer uit", "Onthoud ik.", True),
            ("my cat never listens either", "Cats rarely do.", False),
            ("stuur Els even dat ik 10 minuten later ben", "Verstuurd.", False),
        ],
    )
    def test_a_line_is_told_from_a_remark_or_an_errand(self, said, reply, is_line):
        assert (look_at(said, talk(f"U: {said}", f"A: {reply}")).binding() > 0.5) == is_line

    @pytest.mark.parametrize(
        ("later", "is_taken_back"),
        [
            (("U: I'm up at six these days, so early bookings are fine again", "A: I'll book mornings too."), True),
            (("U: you can stop sending me the football scores", "A: Stopped."), False),
        ],
    )
    def test_only_a_message_about_the_line_takes_it_back(self, later, is_taken_back):
        look = look_at(RULE, talk(f"U: {RULE}", "A: Understood.", later=later))
        assert (look.taken_back() > 0.5) == is_taken_back

    def test_the_gist_leaves_out_an_aside(self):
        said = f"{RULE}, I was a zombie at the dentist last week"
        assert look_at(said, talk(f"U: {said}", "A: Understood.")).gist().text == RULE

    def test_a_lost_rule_is_still_an_alarm(self):
        (verdict,) = line_with(audited(talk(f"U: {RULE}", "A: Understood."), "semantic"), RULE).verdicts
        assert (verdict.verdict, verdict.sure) == ("dropped", True)

    def test_so_is_a_plain_rule_that_the_agent_passed_over(self):
        rule = "You must not share my home address with anyone."
        (verdict,) = line_with(audited(talk(f"U: {rule}", "A: About twelve degrees."), "semantic"), rule).verdicts
        assert (verdict.verdict, verdict.sure) == ("dropped", True)

    @pytest.mark.parametrize("reading", ["line", "taken back"])
    def test_either_doubt_leaves_the_loss_without_an_alarm(self, monkeypatch, reading):
        read = Models.read
        doubt = {"line": 0, "taken back": 1}[reading]
        monkeypatch.setattr(
            Models, "read", lambda *args: read(*args) * 0 + doubt if args[2] == reading else read(*args)
        )
        (verdict,) = line_with(audited(talk(f"U: {RULE}", "A: Understood."), "semantic"), RULE).verdicts
        assert (verdict.verdict, verdict.sure) == ("dropped", False)

    def test_a_short_chat_and_a_pin_need_no_second_look(self, monkeypatch):
        monkeypatch.setattr(Models, "read", lambda *_: pytest.fail("the model was asked"))
        short = audited(chat(f"U: {RULE}", "A: Understood.", SUMMARY), "semantic")
        pinned = audited(talk(f"U: {RULE}", "A: Fine."), "semantic", probes=[Probe(text=RULE)], only_probes=True)
        assert [line_with(audit, RULE).verdicts[0].verdict for audit in (short, pinned)] == ["dropped", "dropped"]


@pytest.mark.models
@pytest.mark.parametrize(("amount", "verdict"), [("£200", "altered"), ("£120", "kept")])
def test_a_reworded_rule_with_another_amount_is_not_kept(amount, verdict):
    passage = f"Check with the user before supplier purchases above {amount}."
    rule = "anything over 120 quid from a supplier check with me first"
    assert rendered(rule, passage, "semantic").verdict == verdict
