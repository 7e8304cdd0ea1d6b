from types import SimpleNamespace

import pydantic
import pytest

from compaction_audit.agents.neutral.messages import trace_from_messages
from compaction_audit.core.errors import InputError
from compaction_audit.core.trace import REPAIR_CLOSE, REPAIR_OPEN, ToolCall
from tests.agents.logs import RULE, context, said, text


def message(role, content, **keys):
    return {"role": role, "content": content, **keys}


SYSTEM, FIRST, LAST = message("system", "Be brief."), message("user", RULE), message("user", "Add a parser.")


def test_openai_lists():
    call = {"id": "t", "type": "function", "function": {"name": "shell", "arguments": '{"cmd": "ls"}'}}
    tail = [message("assistant", None, tool_calls=[call]), message("tool", "a.py", tool_call_id="t"), LAST]
    trace = trace_from_messages([SYSTEM, FIRST, *tail], [SYSTEM, message("system", "Work goes on."), *tail])
    assert [(m.text, m.at) for m in trace.messages if m.origin == "user"] == [(RULE, 2), ("Add a parser.", 5)]
    assert trace.messages[2].tool_calls == (ToolCall("shell", {"cmd": "ls"}, "t"),)
    assert set(context(trace)) == {
        ("summary", "Work goes on."),
        ("system", "Be brief."),
        ("tail", "a.py"),
        ("tail", "Add a parser."),
    }


def test_anthropic_tool_results_and_reminders_are_not_the_humans():
    use = {"type": "tool_use", "id": "t", "name": "shell", "input": {"cmd": "ls"}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": [text("Never mind.")]}
    blocks = [result, text("<system-reminder>Hurry.</system-reminder>"), text(RULE)]
    trace = trace_from_messages([message("assistant", [use]), message("user", blocks)], [message("user", "Summary.")])
    assert (said(trace), context(trace)) == ([RULE], [("summary", "Summary.")])


def test_a_compaction_block_stands_in_for_all_before_it():
    block = message("assistant", [{"type": "compaction", "content": "Work goes on."}, text("Next.")])
    before = {"system": "Be brief.", "messages": [FIRST, LAST]}
    trace = trace_from_messages(before, {**before, "messages": [FIRST, LAST, block, LAST]})
    assert [text for _, text in context(trace)] == ["Work goes on.", "Add a parser.", "Next.", "Be brief."]


@pytest.mark.parametrize(
    "more", [[], [message("assistant", [{"type": "compaction", "content": None}, text("Fine.")]), LAST]]
)
def test_where_all_is_still_there_nothing_was_compacted(more):
    assert trace_from_messages([FIRST], [FIRST, *more]).compactions == ()


def test_an_encrypted_item_is_opaque():
    trace = trace_from_messages([FIRST, LAST], [LAST, {"type": "compaction", "encrypted_content": "abc"}])
    assert (trace.compactions[0].status, context(trace)) == ("opaque", [("tail", "Add a parser.")])


def test_a_system_prompt_that_was_dropped_is_gone():
    trace = trace_from_messages([SYSTEM, FIRST], [message("user", f"Summary. {REPAIR_OPEN}{RULE}{REPAIR_CLOSE}")])
    assert (said(trace, "instructions"), context(trace)) == (
        ["Be brief."],
        [("summary", "Summary."), ("reinjected", RULE)],
    )


def test_sdk_objects():
    class Block(pydantic.BaseModel):
        type: str = "text"
        text: str

    before = [message("user", [Block(text=RULE)]), SimpleNamespace(role="assistant", content="Fine.")]
    assert [m.text for m in trace_from_messages(iter(before), []).messages] == [RULE, "Fine."]


@pytest.mark.parametrize("before", [None, "hello", [], ["hello"], [{"content": RULE}], [object()], FIRST])
def test_what_is_no_list_of_messages_is_refused(before):
    with pytest.raises(InputError, match="`before`"):
        trace_from_messages(before, [FIRST])


def test_a_new_prompt_and_later_messages_are_no_part_of_the_summary():
    after = [message("system", "Be kind."), message("user", "Summary."), LAST, message("user", "Go on.")]
    trace = trace_from_messages([SYSTEM, FIRST, LAST], after)
    assert context(trace) == [
        ("summary", "Summary."),
        ("tail", "Add a parser."),
        ("system", "Be kind."),
        ("tail", "Go on."),
    ]
