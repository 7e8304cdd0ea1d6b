"""The block on the labelled logs, each cut just before its last compaction. `pytest -s` prints the counts."""

import json
from dataclasses import replace
from difflib import SequenceMatcher

import pytest

from compaction_audit.agents.logs import read_traces
from compaction_audit.agents.shared.hooks import HookOptions
from compaction_audit.core.result import LOSSES
from compaction_audit.core.trace import ContextText, split_repair_blocks
from compaction_audit.repair.choose import block_for
from compaction_audit.scoring.assess import assess
from compaction_audit.scoring.scorer import load_scorer
from tests.repair.logs import before_last_compaction

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cases(shared, tmp_path_factory):
    return cases_in(shared / "eval" / "real", tmp_path_factory)


def cases_in(folder, tmp_path_factory):
    found = []
    for path in sorted(folder.glob("*.labels.json")):
        labels = json.loads(path.read_text(encoding="utf-8"))
        log = path.with_name(labels["log"])
        trace, cut = next(read_traces(log)), tmp_path_factory.mktemp("cut") / log.name
        cut.write_bytes(b"\n".join(log.read_bytes().split(b"\n")[: trace.compactions[-1].at - 1]))
        found.append((labels, trace, block_for(next(read_traces(cut)), HookOptions())))
    return found


def holds(block, label):
    """Half of the label's words in one stretch. A quote as short as "B" has to be a quote of its own."""
    wanted, text = (" ".join(words.casefold().split()) for words in (label["quote"], block.text))
    if len(wanted) < 12:
        return any(wanted.strip(".") == quote.text.casefold().strip(".") for quote in block.quotes)
    return SequenceMatcher(None, text, wanted, autojunk=False).find_longest_match().size >= max(12, len(wanted) / 2)


def held_of(cases, verdicts, weights=("core",)):
    return [
        holds(block, label)
        for labels, _, block in cases
        for label in labels["lines"]
        if label["weight"] in weights and label["verdicts"].get(str(labels["compactions"])) in verdicts
    ]


def measured(cases):
    held, live = held_of(cases, LOSSES), held_of(cases, {*LOSSES, "kept"})
    stale = held_of(cases, {"retired"}, ("core", "optional"))
    print(f"live core lines: {sum(live)} of {len(live)}; lines labelled retired: {sum(stale)} of {len(stale)}")
    sizes = sorted(len(block.text) for *_, block in cases)
    print(f"held {sum(held)} of {len(held)}; characters: median {sizes[len(sizes) // 2]}, most {sizes[-1]}")
    return held, stale, sizes


def test_the_block_holds_the_core_lines_that_were_then_lost(cases):
    held, stale, sizes = measured(cases)
    assert len(held) >= 20
    assert sum(held) >= 0.8 * len(held)  # The aim is 85%: docs/repair.md says what is missed.
    assert sum(stale) <= 0.25 * len(stale)
    assert sizes[len(sizes) // 2] < 1_200
    assert sizes[-1] < 10_000


def test_in_personal_conversations_the_block_holds_what_was_lost(shared, tmp_path_factory):
    held, _, sizes = measured(cases_in(shared / "eval" / "long", tmp_path_factory))
    assert sum(held) >= 0.85 * len(held) > 0
    assert sizes[len(sizes) // 2] < 1_200


def test_an_audit_credits_the_block_even_when_the_summary_keeps_nothing(cases):
    verdicts = []
    for _, trace, block in cases:
        context = tuple(
            ContextText("reinjected", text, None, "reinjected") for text in split_repair_blocks(block.text)[1]
        )
        emptied = replace(trace.compactions[-1], summary="Work goes on.", kept=(), context=context)
        cut = before_last_compaction(trace)
        audit = assess(replace(cut, compactions=(*cut.compactions, emptied)), load_scorer("lexical"))
        put_back = {quote.text for quote in block.quotes}
        verdicts += [(line.verdicts[-1].verdict, line.text) for line in audit.lines if line.text in put_back]
    missed = [found for found in verdicts if found[0] in LOSSES]
    print(f"credited {len(verdicts) - len(missed)} of {len(verdicts)}")
    assert len(missed) <= 0.03 * len(verdicts), missed
