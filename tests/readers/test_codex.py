import json

import pytest

from compaction_audit.trace import REPAIR_CLOSE, REPAIR_OPEN
from tests.readers.logs import RULE, context, read, said
from tests.readers.logs import Codex as C

AGENTS = "# AGENTS.md instructions for /project\n\nRun the tests."
LOCAL = "Another language model started to solve this problem. Use its summary:\nWork goes on."
START = [C.meta(), C.message("user", RULE), C.message("assistant", "Fine."), C.message("user", "Add a parser.")]


@pytest.mark.parametrize("kind", ["compaction", "compaction_summary", "context_compaction", None])
def test_a_remote_summary_is_opaque_even_when_stripped(tmp_path, kind):
    history = [C.item("assistant", "Fine."), C.item("user", "Add a parser."), *([{"type": kind}] if kind else [])]
    trace = read(tmp_path, [*START, C.compacted(*history), C.record("event_msg", type="context_compacted")])
    (compaction,) = trace.compactions
    assert (compaction.status, compaction.summary) == ("opaque", None)
    assert context(trace) == [("tail", "Fine."), ("tail", "Add a parser.")]


def test_a_local_summary_is_read_without_its_opening(tmp_path):
    trace = read(tmp_path, [*START, C.compacted(C.item("user", "Add a parser."), C.item("user", LOCAL), message=LOCAL)])
    assert trace.compactions[0].status == "ok"
    assert context(trace) == [("summary", "Work goes on."), ("tail", "Add a parser.")]


def test_a_legacy_record_keeps_the_newest_20000_tokens(tmp_path):
    long = f"Start. {'x' * 50_000} Middle. {'x' * 50_000} End."
    records = [*START[:2], C.message("user", long), START[3], C.record("compacted", message=LOCAL)]
    _, (_, newest), (_, cut) = context(read(tmp_path, records))
    assert (newest, cut[:6], cut[-4:], "Middle" in cut) == ("Add a parser.", "Start.", "End.", False)


def test_a_reset_keeps_nothing_and_can_be_judged(tmp_path):
    trace = read(tmp_path, [*START, C.compacted(C.item("user", AGENTS))])
    assert (trace.compactions[0].status, trace.compactions[0].defect) == ("ok", "empty")
    assert context(trace) == [("instructions", AGENTS)]


def test_a_truncated_message_stays_in_part(tmp_path):
    trace = read(tmp_path, [*START, C.compacted(C.item("user", "Never…3 tokens truncated…main."))])
    assert (context(trace), said(trace)) == ([("tail", "Never…3 tokens truncated…main.")], [RULE, "Add a parser."])


def test_agents_md_is_rebuilt_even_when_the_record_lacks_it(tmp_path):
    rebuilt = [C.message("developer", "<permissions instructions>Ask first."), C.message("user", AGENTS)]
    trace = read(tmp_path, [C.meta(), *rebuilt, *START[1:], C.compacted({"type": "compaction"}), *rebuilt])
    assert context(trace) == [("system", "<permissions instructions>Ask first."), ("instructions", AGENTS)]
    assert [(message.role, message.at) for message in trace.messages if message.text == AGENTS] == [("system", 3)]
    assert trace.unlogged_instructions is None


@pytest.mark.parametrize(
    "block",
    [
        AGENTS,
        "<environment_context>a</environment_context>",
        "<skill>a</skill>",
        "<turn_aborted>a</turn_aborted>",
        "<user_shell_command>a</user_shell_command>",
        "<user_action>a</user_action>",
        "<subagent_notification>a</subagent_notification>",
        '<codex_internal_context source="goal">a</codex_internal_context>',
        "<goal_context>a</goal_context>",
        "<external_editor>a</external_editor>",
        "<image name=[Image #1]>",
        "</image>",
        '<hook_prompt hook_run_id="1">a</hook_prompt>',
        "Warning: apply_patch was requested via shell.",
        LOCAL,
    ],
)
def test_each_block_is_tested_for_the_hosts_words(tmp_path, block):
    assert said(read(tmp_path, [C.meta(), C.message("user", block, "Warning: stay off main")])) == [
        "Warning: stay off main"
    ]


def test_the_typed_part_follows_the_editors_context(tmp_path):
    prompt = f"\n# Files mentioned by the user:\n\n## a.py\n\n## My request for Codex:\n{RULE}\n"
    assert said(read(tmp_path, [C.meta(), C.message("user", prompt)])) == [RULE]


def test_a_prompt_counts_once_however_often_it_is_logged(tmp_path):
    shown = [
        C.record("event_msg", type="user_message", message=RULE),
        C.record("event_msg", type="item_completed", item={"type": "UserMessage", "content": RULE}),
        C.record("world_state"),
    ]
    trace = read(tmp_path, [*START[:2], *shown, C.compacted(C.item("user", RULE)), C.compacted(C.item("user", RULE))])
    assert (said(trace), trace.problems) == ([RULE], ())
    assert trace.compactions[0].kept == trace.compactions[1].kept == (trace.messages[0].id,)


def test_of_two_equal_prompts_the_newer_is_kept(tmp_path):
    trace = read(tmp_path, [*START, C.message("user", RULE), C.compacted(C.item("user", RULE))])
    assert trace.compactions[0].kept == (trace.messages[-1].id,)


def test_a_subagent_stays_one_after_its_parents_header(tmp_path):
    header = C.meta(id="child", source={"subagent": {}}, forked_from_id="thread-1")
    trace = read(tmp_path, [header, *START, C.compacted(C.item("user", RULE))])
    assert (trace.session, trace.source, said(trace), trace.compactions[0].status) == (
        "child",
        "subagent",
        [],
        "opaque",
    )


def test_a_thread_that_began_elsewhere_says_so_and_keeps_what_it_shows(tmp_path):
    trace = read(tmp_path, [C.meta(history_base={"thread_id": "a"}), C.compacted(C.item("user", RULE))])
    assert (said(trace), context(trace)) == ([RULE], [("head", RULE)])
    assert "another file" in trace.problems[0].message


@pytest.mark.parametrize(("turns", "left"), [(0, [RULE, "Add a parser."]), (1, [RULE]), (9, [])])
def test_rolled_back_turns_are_gone(tmp_path, turns, left):
    undo = C.record("event_msg", type="thread_rolled_back", num_turns=turns)
    assert said(read(tmp_path, [*START, C.message("user", "<turn_aborted>"), undo])) == left


def test_tokens_are_the_last_requests_and_count_once(tmp_path):
    reply = C.message("assistant", "Fine.")
    empty = C.record("event_msg", type="token_count", info=None)
    records = [C.meta(), empty, reply, C.tokens(100, 100), reply, C.tokens(100, 100), C.tokens(300, 400)]
    trace = read(tmp_path, [*records, C.compacted(), C.tokens(0, 400), reply, C.tokens(50, 450)])
    assert [(m.prompt_tokens, m.cached_tokens) for m in trace.messages] == [(100, 50), (300, 150), (50, 25)]
    assert (trace.window, trace.compactions[0].tokens_before) == (258400, 300)


def test_a_hooks_output_is_reinjected_and_does_not_stay(tmp_path):
    hook = C.message("developer", f"{REPAIR_OPEN}{RULE}{REPAIR_CLOSE}")
    trace = read(tmp_path, [*START, C.compacted(), hook, C.message("assistant", "Fine."), C.compacted()])
    assert (context(trace, 1), context(trace, 2)) == ([("reinjected", RULE)], [])


def test_calls_and_answers_to_a_form(tmp_path):
    form = {"questions": [{"id": "q", "question": "Which?", "options": [{"label": "A", "description": "First"}]}]}
    answers = {"answers": {"q": {"answers": ["A", "user_note: only today"]}}}
    items = [
        {"type": "custom_tool_call", "name": "apply_patch", "input": "*** Begin", "call_id": "1"},
        {"type": "function_call", "name": "request_user_input", "arguments": json.dumps(form), "call_id": "2"},
        {"type": "function_call_output", "output": json.dumps(answers), "call_id": "2"},
    ]
    trace = read(tmp_path, [C.meta(), *(C.record("response_item", **item) for item in items)])
    assert trace.messages[0].tool_calls[0].arguments == {"input": "*** Begin"}
    assert [(m.text, m.channel, m.answers) for m in trace.messages[3:]] == [
        ("A", "picked", "Which?\n- A: First"),
        ("only today", "answer", "Which?\n- A: First"),
    ]
