import json

import pytest

from compaction_audit.core.errors import InputError
from tests.agents.logs import ACCENTED, FORM, RULE, SAMPLES, context, read, said, text
from tests.agents.logs import OpenCode as O

START = [O.message("a", "user", RULE, summary={"diffs": []}), O.message("b", "assistant", "Fine.")]
SUMMARY = ("summary", "Work goes on.")


def exported(tmp_path, *messages, **info):
    return read(tmp_path, json.dumps(O.export(*messages, **info), indent=2).encode())


def tool(name, **state):
    return {"type": "tool", "tool": name, "callID": "t", "state": state}


def test_without_a_tail_only_the_summary_stays(tmp_path):
    trace = exported(tmp_path, *START, *O.compaction())
    assert (context(trace), said(trace), trace.compactions[0].trigger) == ([SUMMARY], [RULE], "auto")
    assert (trace.session, trace.agent_version, trace.unlogged_instructions) == ("ses_1", "1.4.3", "AGENTS.md")


def test_the_tail_runs_up_to_the_marker_without_pruned_output(tmp_path):
    tools = O.message(
        "c", "assistant", tool("read", output="Pruned.", time={"compacted": 5}), tool("ls", output="a.py")
    )
    trace = exported(tmp_path, *START, tools, *O.compaction(tail_start_id="b"))
    assert context(trace) == [SUMMARY, ("tail", "Fine."), ("tail", "a.py")]


@pytest.mark.parametrize("info", [{"finish": None}, {"error": {"name": "APIError"}}])
def test_an_unfinished_summary_compacts_nothing(tmp_path, info):
    trace = exported(tmp_path, *START, *O.compaction(info=info))
    assert (trace.compactions, [problem.blocks_pass for problem in trace.problems]) == ((), [False])


def test_synthetic_and_ignored_parts_were_not_typed(tmp_path):
    parts = [{**text("The file."), "synthetic": True}, text(RULE), {**text("A notice."), "ignored": True}]
    trace = exported(tmp_path, O.message("a", "user", *parts))
    assert (said(trace), said(trace, "host")) == ([RULE], ["The file."])


def test_a_child_sessions_prompts_come_from_its_parent(tmp_path):
    trace = exported(tmp_path, *START, parentID="ses_0")
    assert (trace.source, said(trace)) == ("subagent", [])


@pytest.mark.parametrize(("overflow", "times"), [(True, 1), (False, 2)])
def test_the_prompt_that_overflowed_counts_once_and_stays(tmp_path, overflow, times):
    trace = exported(tmp_path, START[0], *O.compaction(overflow=overflow), O.message("copy", "user", RULE))
    assert (said(trace), [text for _, text in context(trace)[1:]]) == ([RULE] * times, [RULE])


def test_a_pending_undo_takes_back_what_follows(tmp_path):
    trace = exported(tmp_path, *START, O.message("c", "user", "Use tabs."), *O.compaction(), revert={"messageID": "c"})
    assert (said(trace), trace.compactions) == ([RULE], ())


def test_tokens_answers_and_refusals(tmp_path):
    refusal = "The user rejected permission to use this specific tool call with the following feedback: use pnpm"
    parts = [
        tool("question", input=FORM, metadata={"answers": [["SQLite"]]}),
        tool("sh", status="error", error=refusal),
    ]
    tokens = {"input": 5, "output": 900, "cache": {"read": 100, "write": 20}}
    trace = exported(tmp_path, O.message("a", "assistant", *parts, tokens=tokens))
    assert (trace.messages[0].prompt_tokens, trace.messages[0].cached_tokens) == (125, 100)
    assert [(m.text, m.channel, m.answers) for m in trace.messages if m.origin == "user"] == [
        ("SQLite", "picked", "Which store?\n- SQLite: One file"),
        ("use pnpm", "refusal", None),
    ]


def test_the_second_layout_keeps_a_flattened_tail(tmp_path):
    trace = exported(
        tmp_path,
        {"id": "a", "type": "user", "text": RULE},
        {"id": "b", "type": "compaction", "status": "failed", "summary": ""},
        {"id": "c", "type": "compaction", "reason": "manual", "summary": "Work goes on.", "recent": "[User]: Go."},
    )
    assert (said(trace), context(trace), len(trace.compactions)) == ([RULE], [SUMMARY, ("tail", "[User]: Go.")], 1)


def test_a_providers_own_compaction_is_opaque(tmp_path):
    native = {"id": "c", "type": "compaction", "summary": "", "providerContext": {"messages": [{"text": "Go."}]}}
    trace = exported(tmp_path, {"id": "a", "type": "user", "text": RULE}, {"type": "user", "text": "Go."}, native)
    assert (trace.compactions[0].status, context(trace)) == ("opaque", [("tail", "Go.")])


@pytest.mark.parametrize("ascii_only", [True, False])
def test_a_place_is_the_line_of_the_text(tmp_path, ascii_only):
    export = "Exporting session: ses_1\n" + json.dumps(SAMPLES["opencode"][0], indent=1, ensure_ascii=ascii_only)
    trace = read(tmp_path, export.encode())
    lines = [export.split("\n")[message.at - 1] for message in trace.messages if message.origin == "user"]
    assert [json.loads(f"{{{line}}}")["text"] for line in lines] == [RULE, ACCENTED]


def test_in_a_one_line_export_a_place_is_the_messages_number(tmp_path):
    trace = read(tmp_path, SAMPLES["opencode"])
    assert ([message.at for message in trace.messages], trace.compactions[0].at) == ([1, 2, 2, 3], 4)


def test_an_export_that_is_cut_off_is_refused(tmp_path):
    with pytest.raises(InputError, match=r":\d+: error: the JSON is cut off"):
        read(tmp_path, json.dumps(SAMPLES["opencode"][0], indent=1).encode()[:-200])


RUN = {"permission": [{"permission": "question", "pattern": "*", "action": "deny"}]}


@pytest.mark.parametrize(
    ("info", "logged", "typed"),
    [
        (RUN, f'"{RULE}"', RULE),
        (RUN, '"Say \\"no\\" to main." now "and then"', 'Say "no" to main. now and then'),
        (RUN, 'Obey: "never push to main"', "Obey: never push to main"),
        (RUN, f'"{RULE}"\nA piped "file of text".', f'{RULE}\nA piped "file of text".'),
        (RUN, '"main"', '"main"'),
        ({}, f'"{RULE}"', RULE),
        ({}, '"Push to main" is "bad advice"', '"Push to main" is "bad advice"'),
    ],
)
def test_the_quotes_that_run_adds_are_removed(tmp_path, info, logged, typed):
    assert said(exported(tmp_path, O.message("a", "user", logged), **info)) == [typed]


def test_the_order_to_go_on_is_no_context_in_any_wording(tmp_path):
    order = O.message("c", "user", {**text("Carry on, and ask me if unsure."), "synthetic": True})
    assert context(exported(tmp_path, *START, *O.compaction(), order)) == [SUMMARY]


@pytest.mark.parametrize(("version", "notices"), [("1.4.3", 0), ("99.0.0", 1)])
def test_a_new_kind_of_part_beside_a_compaction_is_noticed(tmp_path, version, notices):
    trace = exported(tmp_path, *START, *O.compaction(), O.message("c", "user", {"type": "memo"}), version=version)
    assert ["(memo)" in problem.message for problem in trace.problems] == [True] * notices
