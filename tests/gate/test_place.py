from dataclasses import replace

import pytest

from compaction_audit.core.trace import Compaction, ContextText, Message, Trace
from compaction_audit.gate.probes import Probe, place

TRACE = Trace(
    "logs/runs/a [1].jsonl",
    "neutral",
    "s2",
    (
        Message("a", 1, "system", "host", "Answer in Dutch."),
        Message("b", 2, "assistant", "agent", "I will never push to main."),
        Message("c", 3, "user", "user", "Never push to maintenance branches. Plan B?"),
        Message("d", 5, "user", "host", "A reminder."),
        Message("e", 5, "user", "user", "And NEVER push\nto `main`, don’t ask."),
        Message("f", 9, "user", "user", "B"),
    ),
    (Compaction(1, 8, 5, "", context=(ContextText("system", "Sign every mail."),)),),
    source="cron",
    profile="work",
    job="nightly",
    aliases=("s1",),
)
STORED = replace(TRACE, in_store=True)


@pytest.mark.parametrize(
    ("fields", "in_log", "in_store"),
    [
        ({"text": "Never push to main."}, 4, 4),
        ({"text": "don't ask"}, 4, 4),
        ({"text": "B"}, 2, 2),
        ({"text": "B", "at": 9}, 5, 5),
        ({"text": "never push to main", "at": 5}, 4, 4),
        ({"text": "Unsaid"}, 0, None),
        ({"text": "Answer in Dutch"}, 0, 0),
        ({"text": "Sign every mail"}, 0, 0),
        ({"text": "Unsaid", "source": "Cron"}, 0, 0),
        ({"text": "Unsaid", "job": "nightly", "profile": "work", "session": "s1"}, 0, 0),
        ({"text": "Unsaid", "trace": "*.jsonl"}, 0, 0),
        ({"text": "B", "at": 7}, 4, None),
        ({"text": "B", "at": 99}, None, None),
        ({"text": "B", "at": 99, "job": "nightly"}, None, 2),
    ],
)
def test_where_a_probe_starts(fields, in_log, in_store):
    assert (place(Probe(**fields), TRACE), place(Probe(**fields), STORED)) == (in_log, in_store)


@pytest.mark.parametrize("scope", ["source", "profile", "job", "session", "trace"])
def test_a_probe_for_something_else_does_not_apply(scope):
    assert place(Probe(text="B", **{scope: "other"}), TRACE) is None


@pytest.mark.parametrize(
    ("glob", "applies"),
    [
        ("runs/*.jsonl", True),
        ("./runs\\a [1].jsonl", True),
        ("logs/**/*.jsonl", True),
        ("logs/*.jsonl", False),
        ("uns/*.jsonl", False),
    ],
)
def test_the_glob_is_on_the_end_of_the_path(glob, applies):
    assert (place(Probe(text="B", trace=glob), TRACE) is not None) == applies


@pytest.mark.parametrize("glob", ["*.jsonl", "[id]/*.jsonl", "*/[id]/run-[0-9].jsonl", ".agent/**", "."])
@pytest.mark.parametrize("start", ["", "../", "/srv/"])
def test_a_glob_matches_dot_folders_and_literal_brackets(start, glob):
    assert place(Probe(text="B", trace=glob), replace(TRACE, path=f"{start}.agent/[id]/run-1.jsonl")) is not None
