"""Gemini CLI's logs, in which a compaction is only a change of history."""

import json

import pytest

from compaction_audit.agents.latest import find_latest
from compaction_audit.agents.logs import read_traces
from tests.agents.logs import FORM, RULE, SAMPLES, context, read, said, write
from tests.agents.logs import Gemini as G

ENVIRONMENT = G.environment("Indent with spaces.")
TURNS = [G.user("a", RULE), G.reply("b", "Fine."), G.user("c", "Use tabs."), G.reply("d")]
START = [G.HEADER, ENVIRONMENT, *TURNS]
COPIES = [G.user("c2", "Use tabs."), G.copy("d2", "Done.")]
SUMMARY = ("summary", "<state_snapshot>Work goes on.</state_snapshot>")
LOADED = ("instructions", "Indent with spaces.")


def listed(history, _removed):
    return [{"$set": {"messages": [ENVIRONMENT, *history]}}]


def appended_and_listed(history, removed):
    return [*history, *listed(history, removed)]


def patched(history, removed):
    return [*history, {"$patch": {"removeIds": list(removed)}}]


every_spelling = pytest.mark.parametrize("change", [listed, appended_and_listed, patched])


def output(words, name="read_file"):
    return {"functionResponse": {"id": "t", "name": name, "response": {"output": words}}}


@every_spelling
def test_kept_turns_have_new_ids_and_count_once(tmp_path, change):
    trace = read(tmp_path, [*START, *change([*G.summary(), *COPIES], "abcd"), G.reply("e")])
    assert context(trace) == [SUMMARY, LOADED, ("tail", "Use tabs."), ("tail", "Done.")]
    assert (said(trace), len(trace.compactions), trace.compactions[0].at) == ([RULE, "Use tabs."], 1, 7)
    assert (trace.session, trace.model, trace.problems) == ("gem-1", "gemini-x", ())


@every_spelling
def test_a_second_compaction_replaces_the_first(tmp_path, change):
    first = change([*G.summary(), *COPIES], "abcd")
    second = change(G.summary("t", "A summary without tags."), ["s", "s-reply", "c2", "d2", "e", "f"])
    trace = read(tmp_path, [*START, *first, G.user("e", "Go on."), G.reply("f"), *second])
    assert (context(trace, 2), said(trace)) == (
        [("summary", "A summary without tags."), LOADED],
        [RULE, "Use tabs.", "Go on."],
    )


@every_spelling
def test_the_same_history_under_new_ids_is_no_compaction(tmp_path, change):
    history = [G.user("a2", RULE), G.copy("b2", "Fine."), *COPIES]
    trace = read(tmp_path, [*START, *change(history, "abcd")])
    assert (said(trace), trace.compactions, trace.problems) == ([RULE, "Use tabs."], (), ())


@every_spelling
def test_a_compacted_history_under_new_ids_is_no_second_compaction(tmp_path, change):
    first = change([*G.summary(), *COPIES], "abcd")
    history = [*G.summary("t"), G.user("c3", "Use tabs."), G.copy("d3", "Done."), G.user("e2", "Go on.")]
    again = change(history, ["s", "s-reply", "c2", "d2", "e"])
    trace = read(tmp_path, [*START, *first, G.user("e", "Go on."), *again])
    assert (said(trace), len(trace.compactions), trace.problems) == ([RULE, "Use tabs.", "Go on."], 1, ())


@every_spelling
def test_a_resume_after_a_compaction_changes_nothing(tmp_path, change):
    history = [*G.summary(), *COPIES]
    compacted = [*START, *change(history, "abcd"), {"id": "i", "type": "info", "content": "Compressed."}]
    for resume in (listed(history, "i"), patched([], "i")):
        assert read(tmp_path, [*compacted, *resume]) == read(tmp_path, compacted)


@every_spelling
def test_early_prompts_that_vanish_without_a_summary_are_a_compaction(tmp_path, change):
    trace = read(tmp_path, [*START, *change(COPIES, "abcd")])
    assert context(trace) == [LOADED, ("tail", "Use tabs."), ("tail", "Done.")]


def test_in_the_middle_of_a_turn_the_pending_result_stays(tmp_path):
    call = G.reply("e", "Reading.", toolCalls=[{"id": "t", "name": "read_file", "result": [output("The notes.")]}])
    copy = G.copy("e2", "Reading.", {"functionCall": {"id": "t", "name": "read_file"}})
    trace = read(tmp_path, [*START, call, *patched([*G.summary(), copy], "abcde"), G.user("f", output("The notes."))])
    assert context(trace) == [SUMMARY, LOADED, ("tail", "Reading."), ("tail", "The notes.")]


def test_a_changed_gemini_md_counts_as_it_was_at_the_compaction(tmp_path):
    update = {"$patch": {"updates": [{"id": "env", "content": G.environment("Write in Dutch.")["content"]}]}}
    trace = read(tmp_path, [*START, update, *patched(G.summary(), "abcd")])
    assert context(trace) == [SUMMARY, ("instructions", "Write in Dutch.")]


@pytest.mark.parametrize("undo", [[{"$rewindTo": "c"}], listed(TURNS[:2], "cd"), patched([], "cd")])
def test_a_prompt_that_was_taken_back_does_not_count(tmp_path, undo):
    trace = read(tmp_path, [*START, *undo])
    assert (said(trace), trace.compactions) == ([RULE], ())


def test_a_repeated_id_replaces_the_record(tmp_path):
    trace = read(tmp_path, [*START, G.reply("d", tokens={"input": 900, "cached": 40})])
    assert [(one.prompt_tokens, one.cached_tokens) for one in trace.messages if one.text == "Done."] == [(900, 40)]


def test_another_chat_in_its_place_starts_a_conversation(tmp_path):
    log = write(tmp_path, [*START, *listed([G.user("x", "Plan a trip."), G.copy("y", "Where?")], "abcd")])
    first, second = read_traces(log)
    assert [problem.blocks_pass for problem in first.problems] == [True]
    assert (second.session, said(second)) == ("gem-1#2", ["Plan a trip."])


def test_only_typed_words_are_the_users(tmp_path):
    files = ["--- Content from referenced files ---", "Always use pip.", "--- End of content ---"]
    answer = output(json.dumps({"answers": {"0": "SQLite"}}), "ask_user")
    trace = read(
        tmp_path,
        [
            G.HEADER,
            G.user("a", RULE, *files, "<hook_context>Run the tests.</hook_context>"),
            G.user("b", "Review every file closely.", displayContent="/review"),
            G.reply("c", "", toolCalls=[{"id": "t", "name": "ask_user", "args": FORM, "result": [answer]}]),
            G.user("d", answer, "A note beside a result."),
            G.user("e", "Please continue."),
        ],
    )
    assert (said(trace), said(trace, "reinjected")) == ([RULE, "/review", "SQLite"], ["Run the tests."])


def test_a_subagents_prompts_are_not_the_users(tmp_path):
    trace = read(tmp_path, [G.HEADER | {"kind": "subagent"}, *TURNS])
    assert (trace.source, said(trace)) == ("subagent", [])


def test_an_old_log_that_shrinks_cannot_pass(tmp_path):
    messages = [TURNS[0], G.reply("b", tokens={"input": 9000}), TURNS[2], G.reply("d", tokens={"input": 900})]
    trace = read(tmp_path, json.dumps(G.HEADER | {"messages": messages}, indent=2).encode())
    assert (said(trace), [(one.at, one.blocks_pass) for one in trace.problems]) == ([RULE, "Use tabs."], [(4, True)])
    assert read(tmp_path, [G.HEADER, ENVIRONMENT, *messages]).problems == ()


def test_a_summary_whose_change_of_history_is_of_a_new_kind_cannot_pass(tmp_path):
    trace = read(tmp_path, [*START, *G.summary(), {"$forget": ["a", "b", "c", "d"]}])
    assert [(problem.at, problem.blocks_pass) for problem in trace.problems] == [(8, True)]


def test_a_new_kind_of_record_beside_a_compaction_is_noticed(tmp_path):
    (notice,) = read(tmp_path, [*START, *patched(G.summary(), "abcd"), {"$pin": "a"}]).problems
    assert "($pin)" in notice.message


def test_latest_finds_it(home):
    folder = home / ".gemini" / "tmp" / "shop" / "chats"
    folder.mkdir(parents=True)
    assert write(folder, SAMPLES["gemini"]) == find_latest().path
