import copy
import gzip
from dataclasses import replace
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compaction_audit.agents.logs import read_traces
from compaction_audit.agents.neutral.messages import trace_from_messages
from compaction_audit.core import trace as model
from compaction_audit.core.errors import AuditError
from tests.agents.conversion import converted, placeless
from tests.agents.logs import SAMPLES, jsonl, write

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)

ODD_VALUES = [None, True, -1, 0, 10**30, 1e308, "", "a", "user", "9999-12-31T23:59:59-23:00", [], [None], [[]], {}]
ODD_VALUES += [{"type": []}, [{"type": "text", "text": 1}]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("logs")


def check(folder, content):
    """Either our own error, or sound traces that convert without change."""
    try:
        traces = list(read_traces(write(folder, content)))
    except AuditError:
        return
    for trace in traces:
        assert len({message.id for message in trace.messages}) == len(trace.messages)
        assert placeless(converted(folder, trace)) == placeless(trace)


def slots(value):
    """Every (container, key) in a JSON value."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [slot for key in keys for slot in [(value, key), *slots(value[key])]]


@quick
@given(st.sampled_from([b"", b"{", b"[{", b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xff\xfe"]), st.binary(max_size=200))
def test_any_bytes(folder, start, rest):
    check(folder, start + rest)


@quick
@given(st.data(), st.sampled_from(list(SAMPLES)), st.booleans())
def test_damaged_bytes_in_a_sound_log(folder, data, name, is_packed):
    content = bytearray(gzip.compress(jsonl(SAMPLES[name]), mtime=0) if is_packed else jsonl(SAMPLES[name]))
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(content)))
        content[start : start + data.draw(st.integers(0, 200))] = data.draw(st.binary(max_size=4))
    check(folder, bytes(content))


@quick
@given(st.data(), st.sampled_from(list(SAMPLES)))
def test_records_out_of_order_repeated_and_changed(folder, data, name):
    records = copy.deepcopy(data.draw(st.lists(st.sampled_from(SAMPLES[name]), min_size=1, max_size=12)))
    for _ in range(data.draw(st.integers(0, 3))):
        places = slots(records)
        container, key = places[data.draw(st.integers(0, len(places) - 1))]
        container[key] = copy.deepcopy(data.draw(st.sampled_from(ODD_VALUES)))
    check(folder, records)


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLES)
def test_every_value_of_another_type(folder, name):
    records = copy.deepcopy(SAMPLES[name])
    for container, key in slots(records):
        sound = container[key]
        for container[key] in (None, 10**30, "a", [[]], {"type": []}):
            check(folder, records)
        container[key] = sound


@quick
@given(st.data())
def test_odd_message_lists(data):
    call = {"id": "t", "function": {"name": "a", "arguments": "{}"}}
    blocks = [{"type": kind, "content": "a", "text": "b"} for kind in ("text", "compaction", "tool_result", "tool_use")]
    messages = [{"role": "user", "content": blocks, "tool_calls": [call]}, {"type": "function_call", "call_id": "t"}]
    container, key = data.draw(st.sampled_from(slots(messages)))
    container[key] = data.draw(st.sampled_from(ODD_VALUES))
    try:
        assert trace_from_messages(messages, messages[1:]).format == "messages"
    except AuditError as error:
        assert "`before`" in str(error)


def one_of(literal):
    return st.sampled_from(get_args(literal))


words = st.text(max_size=8)
names = st.text(min_size=1, max_size=4)
counts = st.none() | st.integers(1, 10**7)
times = st.none() | st.floats(0, 4e9)
arguments = st.dictionaries(words, words | st.integers(-5, 5) | st.lists(words | st.none(), max_size=2), max_size=2)
messages = st.builds(
    model.Message,
    id=names,
    at=st.just(1),
    role=one_of(model.Role),
    origin=one_of(model.Origin),
    text=words,
    channel=one_of(model.Channel),
    answers=st.none() | words,
    time=times,
    prompt_tokens=counts,
    cached_tokens=counts,
    tool_calls=st.lists(st.builds(model.ToolCall, words, arguments, st.none() | names), max_size=2).map(tuple),
    tool_call_id=st.none() | names,
    size=st.integers(0, 99),
    digest=st.none() | names,
    is_error=st.booleans(),
)
texts = st.builds(model.ContextText, one_of(model.Where), words, st.none(), one_of(model.Origin), st.booleans())


@st.composite
def traces(draw):
    drawn = draw(st.lists(messages, max_size=5, unique_by=lambda message: message.id))
    compactions = []
    for index, position in enumerate(sorted(draw(st.lists(st.integers(0, len(drawn)), max_size=3))), start=1):
        status = draw(one_of(model.Status))
        compactions.append(
            model.Compaction(
                index=index,
                at=1,
                position=position,
                summary=None if status == "opaque" else draw(words),
                status=status,
                defect=draw(st.none() | one_of(model.Defect)),
                kept=tuple(message.id for message in drawn[:position] if draw(st.booleans())),
                context=tuple(draw(st.lists(texts, max_size=2))),
                time=draw(times),
                trigger=draw(st.none() | names),
                tokens_before=draw(counts),
            )
        )
    kept = {name for compaction in compactions for name in compaction.kept}
    drawn = [replace(one, text="") if one.role == "tool" and one.id not in kept else one for one in drawn]
    about = ("title", "profile", "source", "job", "model", "agent_version", "unlogged_instructions")
    return model.Trace(
        path="log",
        format=draw(names),
        session=draw(names),
        messages=tuple(drawn),
        compactions=tuple(compactions),
        window=draw(counts),
        aliases=tuple(draw(st.lists(names, max_size=2))),
        in_store=draw(st.booleans()),
        problems=tuple(draw(st.lists(st.builds(model.Problem, words, counts, st.booleans()), max_size=2))),
        **{key: draw(st.none() | words) for key in about},
    )


@quick
@given(traces())
def test_the_neutral_log_carries_every_field(folder, trace):
    assert placeless(converted(folder, trace)) == placeless(trace)
