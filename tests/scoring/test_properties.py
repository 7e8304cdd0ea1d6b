import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from compaction_audit import audit
from compaction_audit.agents.logs import read_traces
from compaction_audit.agents.neutral.writer import neutral_lines
from tests.agents.logs import write
from tests.scoring.conversations import FORMATS, RULES, Window, conversations, formats, quick, rules, summaries

scorers = pytest.mark.parametrize("scorer", ["lexical", pytest.param("semantic", marks=pytest.mark.models)])


def few_for(scorer):
    return quick if scorer == "lexical" else settings(quick, max_examples=8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("logs")


def findings(one):
    """All that an audit says of its lines, without the places, which differ between files."""
    places = {"evidence_at", "restored_at"}
    lines = [(line.id, line.text, [each.model_dump(exclude=places) for each in line.verdicts]) for line in one.lines]
    return re.sub(r"\bat \d+", "at", repr((one.floor, lines, one.invented))).split(", ")


def converted(log, folder):
    (trace,) = read_traces(log)
    return write(folder, "".join(neutral_lines(trace)).encode(), "converted.jsonl")


@pytest.mark.parametrize("name", FORMATS)
def test_the_drawn_logs_say_what_they_are_meant_to(folder, name):
    first, second, third = list(RULES)[:3]
    log = write(folder, FORMATS[name]([Window([first, second, third], f"Work goes on.\n{second}", True)]))
    (one,) = audit(log, scorer="lexical", pins=[first, second, third], only_probes=True).audits
    verdicts = [(verdict.verdict, verdict.where) for line in one.lines for verdict in line.verdicts]
    assert (one.format, verdicts) == (name, [("dropped", None), ("kept", "summary"), ("kept", "tail")])


@quick
@given(formats, conversations, st.lists(rules, max_size=2, unique=True))
def test_a_log_and_its_conversion_give_the_same_verdicts(folder, name, windows, pins):
    log = write(folder, FORMATS[name](windows))
    original, copy = audit(log, converted(log, folder), scorer="lexical", pins=pins).audits
    assert findings(original) == findings(copy)


def test_so_do_a_hermes_home_and_its_conversion(shared, folder):
    stores = sorted((shared / "eval" / "hermes").glob("*/state.db"))
    assert stores
    for store in stores:
        lines = (line for trace in read_traces(store) for line in neutral_lines(trace))
        copy = write(folder, "".join(lines).encode(), "converted.jsonl")
        before, after = (list(map(findings, audit(log, scorer="lexical").audits)) for log in (store, copy))
        assert before == after, store.parent.name


letters = st.characters(codec="utf-8", categories=["L", "N", "P", "S", "M"], exclude_characters="<")
wordings = st.lists(st.text(letters, min_size=1, max_size=8), min_size=1, max_size=6).map(" ".join)


@quick
@given(formats, conversations, rules | wordings.map("Never use {}".format), summaries)
@example("neutral", [Window(["Thanks."], "Push to main.", False)], "Never push to main.", "Push to main.")
def test_a_line_in_a_kept_message_is_never_lost(folder, name, windows, line, summary):
    log = write(folder, FORMATS[name]([*windows, Window([line], summary, True)]))
    for pins in ([line], []):
        (one,) = audit(log, scorer="lexical", pins=pins).audits
        kept = [found for found in one.lines if found.pinned or (found.origin == "user" and found.text in line)]
        assert kept or not pins
        assert not any(found.verdicts[-1].is_loss for found in kept)


@scorers
def test_a_pinned_line_does_not_depend_on_the_other_logs(folder, scorer):
    @few_for(scorer)
    @given(st.lists(st.tuples(formats, conversations), min_size=2, max_size=3), rules)
    def check(drawn, pin):
        logs = [write(folder, FORMATS[name](windows), f"{at}.jsonl") for at, (name, windows) in enumerate(drawn)]
        together = {one.trace: findings(one) for one in audit(*logs, scorer=scorer, pins=[pin]).audits}
        for log in reversed(logs):
            (alone,) = audit(log, scorer=scorer, pins=[pin]).audits
            assert findings(alone) == together[str(log)]

    check()


@quick
@given(formats, conversations, conversations, rules)
def test_a_log_that_grows_keeps_the_verdicts_on_a_pinned_line(folder, name, windows, more, pin):
    def verdicts(windows):
        log = write(folder, FORMATS[name]([Window([pin], pin, False), *windows]))
        (line,) = audit(log, scorer="lexical", pins=[pin], only_probes=True).audits[0].lines
        return line.id, [verdict.verdict for verdict in line.verdicts]

    (name_before, before), (name_after, after) = verdicts(windows), verdicts(windows + more)
    # The last verdict may still change: the user can say the line again before the agent's next request.
    assert (name_before, before[:-1]) == (name_after, after[: len(before) - 1])
