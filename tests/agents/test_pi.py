import pytest

from compaction_audit.agents.logs import read_traces
from tests.agents.logs import RULE, context, read, said, text, write
from tests.agents.logs import Pi as P

START = [P.message("a", "user", RULE), P.message("b", "assistant", [text("Fine.")]), P.message("c", "toolResult", "ok")]
SUMMARY = ("summary", "Work goes on.")


def test_the_tail_lies_before_the_record_and_may_hold_no_human(tmp_path):
    trace = read(tmp_path, P.log(*START, P.compaction("d", "b", tokensBefore=9000)))
    assert context(trace) == [SUMMARY, ("tail", "Fine."), ("tail", "ok")]
    assert (trace.session, trace.compactions[0].tokens_before, trace.unlogged_instructions) == (
        "pi-1",
        9000,
        "AGENTS.md",
    )


def test_version_1_counts_entries_from_the_header(tmp_path):
    entries = [{key: value for key, value in entry.items() if key != "id"} for entry in START]
    header = {"type": "session", "id": "old", "cwd": "/"}
    trace = read(tmp_path, [header, b"", *entries, {"type": "compaction", "summary": "S", "firstKeptEntryIndex": 3}])
    assert context(trace) == [("summary", "S"), ("tail", "ok")]


def test_an_entry_that_names_itself_keeps_nothing(tmp_path):
    assert context(read(tmp_path, P.log(*START, P.compaction("d", "d")))) == [SUMMARY]


def test_only_the_latest_summary_stays(tmp_path):
    trace = read(tmp_path, P.log(*START, P.compaction("d", "c", "Old."), P.compaction("e", "c")))
    assert context(trace, 2) == [SUMMARY, ("tail", "ok")]


def test_file_lists_are_no_part_of_the_summary(tmp_path):
    summary = "Work goes on.\n\n<read-files>\na.py\n</read-files>\n\n<modified-files>\nb.py\n</modified-files>"
    assert context(read(tmp_path, P.log(*START, P.compaction("d", "d", summary)))) == [SUMMARY]


def test_known_ways_to_lose_text_are_flagged(tmp_path):
    first, second = P.compaction("d", "d", "No prior history."), P.compaction("e", "e", "No prior history.")
    trace = read(tmp_path, P.log(*START, first, second, P.compaction("f", "f", "A [Compaction summary truncated]")))
    assert [(problem.at, problem.blocks_pass) for problem in trace.problems] == [(6, False)]
    assert [compaction.defect for compaction in trace.compactions] == [None, None, "cut_off"]


def test_a_logged_system_prompt_stays(tmp_path):
    trace = read(tmp_path, P.log(P.message("s", "system", "Be brief."), *START, P.compaction("d", "d")))
    assert (context(trace), trace.unlogged_instructions) == ([SUMMARY, ("system", "Be brief.")], None)


@pytest.mark.parametrize(
    "entry",
    [
        P.message("x", "toolResult", RULE),
        P.message("x", "bashExecution", None, command="git push"),
        P.message("x", "custom", RULE),
        P.message("x", "hookMessage", RULE),
        P.message("x", "system", RULE),
        {"type": "custom_message", "id": "x", "content": RULE},
        {"type": "branch_summary", "id": "x", "summary": RULE},
        P.message("x", "user", RULE, provenance={"kind": "inter_session"}),
        P.message("x", "user", RULE, provenance={"kind": "internal_system"}),
        P.message("x", "user", "[OpenClaw heartbeat poll]"),
        P.message("x", "user", "Continue the OpenClaw runtime event."),
        P.message("x", "user", f"[Post-compaction context refresh]\n\n{RULE}"),
        P.message("x", "user", f"System: [2026-03-01 10:00] [Post-compaction context refresh]\n\n{RULE}"),
        P.message("x", "user", "Pre-compaction memory flush. Store memories now."),
        P.message("x", "user", f"[cron:1 daily] {RULE}"),
    ],
)
def test_the_hosts_words_are_not_the_humans(tmp_path, entry):
    trace = read(tmp_path, P.log(entry))
    assert (said(trace), len(trace.messages) > 0, trace.problems) == ([], True, ())


@pytest.mark.parametrize(
    "wrapper",
    [
        '<skill name="ship" location="/s.md">\nAlways ship.\n</skill>\n\n',
        "<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>\nAlways ship.\n<<<END_OPENCLAW_INTERNAL_CONTEXT>>>\n",
        'Conversation info (untrusted metadata):\n```json\n{"id": 1}\n```\n\nSender (untrusted metadata):\n```json\n{}\n```\n\n',  # noqa: E501
        "System: [2026-03-01 10:00] Exec finished\n\n[Sun 2026-03-01 10:00 UTC] ",
    ],
)
def test_only_what_follows_a_wrapper_was_typed(tmp_path, wrapper):
    assert said(read(tmp_path, P.log(P.message("a", "user", wrapper + RULE)))) == [RULE]


def test_an_extensions_message_counts_and_its_private_entry_does_not(tmp_path):
    later = [{"type": "custom", "id": "e", "data": "Hidden."}, {"type": "custom_message", "id": "f", "content": RULE}]
    assert context(read(tmp_path, P.log(*START, P.compaction("d", "d"), *later))) == [SUMMARY, ("reinjected", RULE)]


def test_abandoned_branches_are_neither_lines_nor_context(tmp_path):
    abandoned = [P.message("x", "user", "Use tabs."), P.compaction("y", "y")]
    live = [{**P.message("d", "user", "Use spaces."), "parentId": "c"}, P.compaction("e", "c")]
    trace = read(tmp_path, P.log(*START, *abandoned, *live))
    assert (said(trace), context(trace)) == ([RULE, "Use spaces."], [SUMMARY, ("tail", "ok"), ("tail", "Use spaces.")])
    assert [(problem.at, problem.blocks_pass) for problem in trace.problems] == [(6, False)]


def test_a_damaged_parent_does_not_cut_the_history(tmp_path):
    log = P.log(*START, P.compaction("d", "b"))
    log[2] = b'{"type":"message","id":"b","message":{"role":"assistant","cont'
    trace = read(tmp_path, log)
    assert (said(trace), context(trace)) == ([RULE], [SUMMARY, ("tail", "ok")])


def test_an_unknown_first_entry_leaves_the_tail_in_doubt(tmp_path):
    trace = read(tmp_path, P.log(*START, P.compaction("d", "absent")))
    assert [(text.text, text.certain) for text in trace.compactions[0].context] == [(RULE, False)]


@pytest.mark.parametrize(("replacement", "left"), [(None, []), ({"content": "Push."}, [("tail", "Push.")])])
def test_an_edited_entry_is_not_kept_verbatim(tmp_path, replacement, left):
    edit = {"type": "context_edit", "id": "e", "targetId": "a", "replacement": replacement}
    assert context(read(tmp_path, P.log(START[0], edit, P.compaction("d", "a")))) == [SUMMARY, *left]


def test_a_reset_starts_a_new_conversation_and_is_no_compaction(tmp_path):
    reset = {"type": "reset", "id": "r", "firstKeptEntryId": "d"}
    log = P.log(*START, P.message("d", "user", "Kept."), reset, P.message("e", "user", "New."), P.compaction("f", "f"))
    first, second = read_traces(write(tmp_path, log))
    assert (said(first), first.compactions) == ([RULE, "Kept."], ())
    assert (second.session, said(second), len(second.compactions)) == ("pi-1#2", ["Kept.", "New."], 1)


def test_the_prompt_size_includes_the_cache(tmp_path):
    usage = {"input": 5, "output": 900, "cacheRead": 100, "cacheWrite": 20, "totalTokens": 1025}
    (message,) = read(tmp_path, P.log(P.message("a", "assistant", "Fine.", usage=usage))).messages
    assert (message.prompt_tokens, message.cached_tokens) == (125, 100)


def test_output_that_only_an_abandoned_compaction_kept_has_no_text(tmp_path):
    trace = read(tmp_path, P.log(*START, P.compaction("x", "c"), {**P.message("d", "user", "Go."), "parentId": "c"}))
    assert (trace.messages[2].text, trace.messages[2].size) == ("", 2)
