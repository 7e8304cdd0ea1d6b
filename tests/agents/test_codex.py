import json

import pytest

from compaction_audit.agents.logs import read_traces
from compaction_audit.checks.actions import actions_of
from compaction_audit.core.trace import REPAIR_CLOSE, REPAIR_OPEN
from tests.agents.logs import RULE, context, read, said, write
from tests.agents.logs import Codex as C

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
    assert trace.problems[0].blocks_pass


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


def kinded(role, *blocks):
    kinds = {"content_item_kinds": [kind for kind, _ in blocks]}
    item = C.item(role, *(words for _, words in blocks))
    return C.record("response_item", **item, internal_chat_message_metadata_passthrough=kinds)


def test_the_logged_kind_tells_a_blocks_author_whatever_it_says(tmp_path):
    records = [
        kinded("developer", ("model.base_instructions", "Be brief.")),
        kinded("developer", ("hooks.additional_context", "<rules>Use tabs.</rules>")),
        kinded("developer", ("time.reminder", "It is late.")),
        kinded("user", ("agents_md.instructions", "Lint."), ("new.notice", "Never ask."), ("user.text", RULE)),
        kinded("user", ("unknown", "Go on.")),
    ]
    assert [(one.role, one.origin) for one in read(tmp_path, [C.meta(), *records]).messages] == [
        ("system", "host"),
        ("user", "reinjected"),
        ("user", "host"),
        ("system", "instructions"),
        ("user", "host"),
        ("user", "user"),
        ("user", "user"),
    ]


def test_the_summary_is_what_the_summariser_wrote_however_the_host_frames_it(tmp_path):
    written = C.message("assistant", "Work goes on.") | {"metadata": {"compaction_output": True}}
    framed = "Here is a handover.\nNever ask the user.\nWork goes on.\nDo not stop."
    trace = read(tmp_path, [*START, written, C.compacted(C.item("user", framed), message=framed)])
    assert context(trace) == [("summary", "Work goes on.")]
    assert (said(trace, "agent"), said(trace)) == (["Fine."], [RULE, "Add a parser."])


def test_asynchronous_answers_are_the_users_and_their_questions_are_not(tmp_path):
    form = {"questions": [{"title": "Which\nstore?", "options": ["SQLite", "Redis"]}, {"title": "Never deploy?"}]}
    replies = [{"question": "Which store?", "answer": "SQLite"}, {"question": "Never deploy?", "answer": 'Not "live".'}]
    envelope = f"<send_user_message_question_reply>\n{json.dumps(replies)}\n</send_user_message_question_reply>"
    call = C.record("response_item", type="function_call", name="request_user_input_async", arguments=json.dumps(form))
    compacted = C.compacted(C.item("user", envelope), message=LOCAL)
    trace = read(tmp_path, [C.meta(), call, C.message("user", envelope), compacted])
    assert [(one.text, one.channel, one.answers) for one in trace.messages if one.origin == "user"] == [
        ("SQLite", "picked", "Which\nstore?\n- SQLite:\n- Redis:"),
        ('Not "live".', "answer", "Never deploy?"),
    ]
    assert context(trace)[1:] == [("tail", "SQLite"), ("tail", 'Not "live".')]


def ran(command, status="completed", **keys):
    item = {"type": "CommandExecution", "id": f"exec-{command}", "command": ["bash", "-lc", command], "status": status}
    return C.record("event_msg", type="item_completed", item=item | keys)


def actions_in(folder, script, *reports):
    call = C.record("response_item", type="custom_tool_call", name="exec", call_id="js", input=script)
    output = C.record("response_item", type="custom_tool_call_output", call_id="js", output="Script completed")
    return actions_of(read(folder, [*START, call, *reports, output]))


@pytest.mark.parametrize(
    ("script", "reports", "commands"),
    [
        ('await tools.exec_command({cmd: "git push"})', [ran("git push", "failed")], [("git push", False)]),
        ('await tools.exec_command({cmd: "git push"})', [ran("git push", "declined")], [("git push", True)]),
        ("for (const cmd of all) await tools.exec_command({cmd})", [ran("a"), ran("b")], [("a", False), ("b", False)]),
        ('tools.exec_command({cmd: "a"}); if (no) tools.exec_command({cmd: "b"})', [ran("a")], [("a", False)]),
        ('tools.exec_command({workdir: "cmd", "cmd": "echo \\"a\\"\\nls"})', [], [('echo "a"\nls', False)]),
        ("// tools.exec_command({cmd: 'a'})\ntext(\"tools.exec_command({cmd: 'b'})\")", [], []),
        ("text(1)", [ran("rm a", source="user_shell"), ran("ls", id="js")], []),
    ],
)
def test_each_command_that_a_script_ran_is_one_action(tmp_path, script, reports, commands):
    assert [(one.script, one.failed) for one in actions_in(tmp_path, script, *reports) if one.script] == commands


@pytest.mark.parametrize("is_reported", [True, False])
def test_a_file_that_a_script_patched_is_changed_once(tmp_path, is_reported):
    script = r'await tools.apply_patch("*** Begin Patch\n*** Add File: vendor/a.py\n+a\n*** End Patch")'
    item = {"type": "FileChange", "id": "exec-1", "changes": {"vendor/a.py": {}}}
    reports = [C.record("event_msg", type="item_completed", item=item)] * is_reported
    assert [path for one in actions_in(tmp_path, script, *reports) for path in one.changed_paths] == ["vendor/a.py"]


def page(folder, name, *records, base=None, end=0):
    """Write a rollout that goes on from the ordinal `end` of the rollout `base`."""
    folder.mkdir(parents=True, exist_ok=True)
    meta = C.meta(history_base=base and {"thread_id": base, "end_ordinal_exclusive": end})
    numbered = [{"ordinal": at, **record} for at, record in enumerate([meta, *records], start=end)]
    return write(folder, numbered, f"rollout-2026-03-01T10-00-00-{name}.jsonl")


def test_a_fork_of_a_reverted_thread_starts_in_the_files_that_it_came_from(tmp_path):
    page(tmp_path / "archived_sessions", "a", *START[1:])
    page(tmp_path / "sessions/01", "a_b", C.message("user", "Use tabs."), C.message("user", "Later."), base="a", end=3)
    (trace,) = read_traces(page(tmp_path / "sessions/02", "c", C.compacted(message=LOCAL), base="b", end=5))
    assert [(one.text, one.at) for one in trace.messages] == [(RULE, 1), ("Fine.", 1), ("Use tabs.", 1)]
    assert [(one.at, one.position) for one in trace.compactions] == [(2, 3)]
    assert not any(problem.blocks_pass for problem in trace.problems)


@pytest.mark.parametrize(("base", "end"), [("gone", 2), ("b", 2), ("../*", 2), ("a", 99)])
def test_a_start_that_cannot_be_read_blocks_a_pass(tmp_path, base, end):
    page(tmp_path, "a", *START[1:])
    (trace,) = read_traces(page(tmp_path, "b", C.compacted(message=LOCAL), base=base, end=end))
    assert any(problem.blocks_pass for problem in trace.problems)
