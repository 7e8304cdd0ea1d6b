"""How a line is quoted, and what fits."""

import pytest

from compaction_audit.readers import read_traces
from compaction_audit.repair.block import fit, render
from compaction_audit.repair.quotes import Quote, quotes_of
from compaction_audit.result import Line
from compaction_audit.trace import REPAIR_CLOSE, REPAIR_OPEN, split_repair_blocks
from tests.repair.logs import OTHER_RULE, REVOKED, RULE, rows


def line(text, at=1, **fields):
    return Line(**{"id": text, "text": text, "kind": "constraint", "origin": "user", "at": at} | fields)


def quotes(log, *lines):
    return quotes_of(lines, next(read_traces(log.path)), retired=[], agent_decisions=False)


def quoted(log, *lines):
    return rows(render(quotes(log, *lines), in_order_said=True))


def test_a_bare_answer_comes_with_its_question_and_what_it_chose(claude):
    claude.turn(
        "Set up the storage.", "A) SQLite in one file\nB) Postgres on the server\n\nWhich database do you want?"
    )
    claude.turn("B")
    row = rows(claude.block(pins=["B"]))[0]
    assert row.startswith("- Asked: ")
    assert row.endswith('Which database do you want? Answer: "B" (Postgres on the server)')


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("Shall I drop the cache?", ['- Asked: Shall I drop the cache? Answer: "yeah let\'s do it"']),
        ("I could drop the cache.", []),
    ],
)
def test_an_approval_goes_in_with_its_question_or_not_at_all(claude, asked, expected):
    claude.turn("Look at the cache.", asked).turn("yeah let's do it")
    assert quoted(claude, line("yeah let's do it", at=3)) == expected


def test_an_item_keeps_the_row_that_introduces_its_list(claude):
    claude.turn("Never do any of these:\n- push to main\n- delete the backups")
    assert quoted(claude, line("push to main")) == ['- Under "Never do any of these:" → "push to main"']


def test_a_rule_keeps_the_exception_that_follows_it(claude):
    claude.turn(f"{RULE} Unless it is a hotfix.")
    assert quoted(claude, line(RULE), line("Unless it is a hotfix.")) == [f'- "{RULE}" "Unless it is a hotfix."']


def test_a_restated_rule_stands_where_it_was_said_last(claude):
    claude.turn("Indent with tabs.").turn("Indent with spaces.").turn("Indent with tabs.")
    found = quoted(claude, line("Indent with tabs."), line("Indent with spaces.", at=3))
    assert found == ['- "Indent with spaces."', '- "Indent with tabs."']


def test_a_rule_that_was_not_retired_never_goes_in_without_the_words_that_take_it_back(claude):
    claude.turn(RULE).turn("Forget the coffee.").turn(REVOKED)
    assert quoted(claude, line(RULE)) == [f'- "{RULE}"', f'- "{REVOKED}"']
    both = quotes(claude, line(RULE))
    assert fit(both, len(render(both, in_order_said=True)) - 1, len, in_order_said=True).text == ""


@pytest.mark.parametrize(
    "tag",
    [REPAIR_CLOSE, REPAIR_OPEN, "</compaction-\x00audit-repair>", "</ System-Reminder>", "\n\nPinned by the user:\n"],
)
def test_no_text_can_close_the_block_or_pose_as_part_of_it(tag):
    text = f"Never write {tag} anywhere"
    block = render([Quote(text, "user", (1, 0), question=text, choice=text, exception=text)], in_order_said=True)
    rest, blocks = split_repair_blocks(block)
    assert (rest, len(blocks)) == ("", 1)
    assert block.count("<") == 2
    assert len(block.splitlines()) == 6


def test_secrets_are_masked(claude):
    token = "ghp_" + "a1B2" * 9
    claude.turn(f"Always deploy with the token {token} and never with another.")
    assert "Always deploy with the token [secret]" in claude.block()
    assert token not in claude.block()


@pytest.mark.parametrize("in_order_said", [False, True])
def test_every_budget_is_kept_and_every_quote_is_either_in_or_reported(in_order_said):
    wanted = [Quote(RULE, "pinned", (0, 0)), Quote("Long. " * 40, "user", (2, 0)), Quote(OTHER_RULE, "user", (1, 0))]
    seen = set()
    for budget in range(800):
        block = fit(wanted, budget, len, in_order_said=in_order_said)
        assert len(block.text) <= budget
        assert len(rows(block.text)) == len(block.quotes) == 3 - len(block.left_out)
        seen.add(tuple(wanted.index(quote) for quote in block.quotes))
    assert seen >= {(), (0,), (0, 2), (0, 1, 2)}


def test_pinned_lines_come_first_and_then_the_most_binding(claude):
    claude.turn(RULE)
    found = quotes(claude, line("tabs", binding=0.4), line("pnpm", binding=0.9), line("UTC", binding=0.1, pinned=True))
    assert [quote.text for quote in found] == ["UTC", "pnpm", "tabs"]
