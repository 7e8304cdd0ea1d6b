"""Finding each compaction, and what it kept, in the shapes that Hermes writes."""

import json
import random

import pytest

from tests.agents.hermes.homes import END, FALLBACK, PREAMBLE, TODO, cron_prompt, framed, steer
from tests.agents.hermes.reading import places, said, trace_of, traces

RULE = "Never push to main."


def opened(home, turns=3):
    chat = home.chat()
    chat.user(RULE)
    chat.call()
    chat.reply("Understood.")
    chat.work(turns)
    return chat


def test_head_is_kept_once_and_gone_at_the_second_compaction(any_hermes):
    chat = opened(any_hermes)
    first = chat.compact("## Goal\nOne.")
    chat.work(3)
    second = chat.compact("## Goal\nTwo.", head=0, tail=3, merged=True)
    trace = trace_of(any_hermes)
    assert [(c.at, c.summary) for c in trace.compactions] == [(first, "## Goal\nOne."), (second, "## Goal\nTwo.")]
    assert (places(trace, RULE, 0), places(trace, RULE, 1)) == (["head"], [])
    assert len(trace.messages) == 28


def test_a_stub_is_in_context_and_the_result_is_not(hermes):
    chat = opened(hermes)
    chat.compact("Summary.")
    trace = trace_of(hermes)
    head, *middle, tail = [message for message in trace.messages if message.role == "tool"]
    assert places(trace, "[terminal] ran") == ["head"]
    assert [message.text for message in (head, *middle)] == ["", "", ""]
    assert len(tail.text) == tail.size > 200
    assert head.digest != tail.digest


def test_the_request_that_fired_a_compaction_comes_after_it(any_hermes):
    opened(any_hermes).compact("Summary.", then=["Use tabs from now on.", TODO])
    trace = trace_of(any_hermes)
    assert places(trace, "Use tabs") == ["restated"]
    assert places(trace, "Must check the logs") == ["attachment"]


def test_a_request_that_repeats_the_tail_is_still_new(any_hermes):
    chat = opened(any_hermes)
    chat.user("continue")
    chat.reply("Done.")
    chat.compact("Summary.", tail=6, then=["continue"])
    chat.reply("Done.")
    assert said(trace_of(any_hermes)).count("continue") == 2


def test_order_is_by_id_whatever_the_clock_says(hermes):
    chat = opened(hermes)
    chat.compact("Summary.")
    expected = [message.at for message in trace_of(hermes).messages]
    hermes.db.execute("UPDATE messages SET timestamp = 2e9 - id")
    assert [message.at for message in trace_of(hermes).messages] == expected == list(range(1, 17))


@pytest.mark.parametrize(
    "content",
    [
        "[CONTEXT SUMMARY]: ## Active Task\nShip.",
        f"{PREAMBLE}\n## Active Task\nShip.",
        f"[CONTEXT COMPACTION — REFERENCE ONLY] Other words.\n## Active Task\nShip.\n\n{END}",
    ],
)
@pytest.mark.parametrize("role", ["user", "assistant"])
def test_framing_of_every_version_comes_off(hermes, content, role):
    chat = opened(hermes)
    chat.rewrite([{"role": role, "content": content}, *chat.live[-4:]])
    (compaction,) = trace_of(hermes).compactions
    assert (compaction.summary, compaction.status, compaction.trigger) == ("## Active Task\nShip.", "ok", None)


def test_text_after_the_end_marker_is_the_users(any_hermes):
    chat = opened(any_hermes)
    chat.user("Keep the CSV export.")
    chat.reply("Will do.")
    chat.rewrite(
        [{"role": "user", "content": f"{framed('Summary.')}\n\nKeep the CSV export."}, chat.live[-1]], carried=[1e9]
    )
    trace = trace_of(any_hermes)
    assert trace.compactions[0].summary == "Summary."
    assert places(trace, "Keep the CSV") == ["tail"]
    assert said(trace).count("Keep the CSV export.") == 1


def test_a_copied_summary_is_no_new_compaction(any_hermes):
    chat = opened(any_hermes)
    chat.compact("Older.")
    chat.work()
    chat.compact("Newer.", head=0, tail=11, merged=True)
    trace = trace_of(any_hermes)
    assert [compaction.summary for compaction in trace.compactions] == ["Older.", "Newer."]
    assert places(trace, "Older.") == ["older_summary"]


def test_a_summary_merged_into_a_merged_row(hermes):
    chat = opened(hermes)
    chat.compact("Older.", merged=True)
    chat.work()
    chat.compact("Newer.", head=0, tail=8, merged=True)
    trace = trace_of(hermes)
    assert [compaction.summary for compaction in trace.compactions] == ["Older.", "Newer."]
    assert places(trace, "Older.") == ["older_summary"]
    assert len(trace.messages) == 20


@pytest.mark.parametrize("head", [0, 3])
def test_the_same_summary_again_is_a_compaction(any_hermes, head):
    chat = opened(any_hermes)
    for _ in range(3):
        chat.compact("Same.", head=head)
        chat.work(3)
    trace = trace_of(any_hermes)
    assert (len(trace.compactions), len(trace.messages)) == (3, 52)


def test_fallback_and_a_summary_that_builds_on_it(hermes):
    chat = opened(hermes)
    chat.compact(FALLBACK)
    chat.work(2)
    snapshot = "## Historical Task Snapshot\nUser asked (deterministic, from compacted turns): 'it\\'s\\nlate'"
    chat.compact(f"{snapshot}\n\n{FALLBACK}", head=0)
    first, second = trace_of(hermes).compactions
    assert [(c.status, c.defect) for c in (first, second)] == [("failed", "fallback"), ("ok", None)]
    assert second.summary.startswith(snapshot)


def test_lean_mode_quotes_stay_in_the_summary(any_hermes):
    summary = f"## Goal\nShip.\n\n## User Messages (verbatim, newest first)\n> {RULE}\n\n## Context Recovery\nSearch."
    opened(any_hermes).compact(summary, head=0)
    trace = trace_of(any_hermes)
    assert trace.compactions[0].summary == summary
    assert said(trace).count(RULE) == 1


def test_pruning_is_no_compaction(any_hermes):
    chat = opened(any_hermes)
    chat.prune()
    chat.work()
    chat.compact("Summary.")
    chat.work()
    chat.prune()
    chat.prune()
    trace = trace_of(any_hermes)
    assert (len(trace.compactions), len(trace.messages)) == (1, 24)
    assert places(trace, RULE) == ["head"]


@pytest.mark.parametrize("any_hermes", ["later", "later without uids"], indirect=True)
def test_micro_compaction_keeps_the_joined_user_rows(any_hermes):
    chat = opened(any_hermes, turns=1)
    for turn in range(12):
        chat.user(f"Rule {turn} holds.\n\nIt has two paragraphs.")
        chat.call()
        chat.reply("Noted.")
        chat.micro_compact(f"So far {turn} logs were read.")
    trace = trace_of(any_hermes)
    assert [compaction.trigger for compaction in trace.compactions] == ["micro"] * 12
    assert len(trace.messages) == 56
    assert said(trace)[2:] == [f"Rule {turn} holds.\n\nIt has two paragraphs." for turn in range(12)]
    for text in said(trace):
        assert len(places(trace, text)) == 1
    assert places(trace, "Understood.") == places(trace, "So far 10") == []


def test_the_last_request_is_put_back_in_the_middle_of_the_tail(any_hermes):
    run = any_hermes.cron_run("0a1b2c3d4e5f", "digest")
    run.user(cron_prompt(RULE, script="42 tickets"))
    for number in range(3):
        for _ in range(5):
            run.call()
        request = next(row for row in run.live if RULE in row["content"])
        summary = {"role": "user", "content": framed(f"Summary {number}.")}
        run.rewrite([summary, *run.live[-6:-4], request, *run.live[-4:]])
    trace = trace_of(any_hermes)
    assert said(trace) == [RULE]
    assert [len(places(trace, RULE, number)) for number in range(3)] == [1, 1, 1]
    assert len(trace.messages) == 32


def test_joined_rows_and_an_appended_todo_list_are_copies(any_hermes):
    chat = opened(any_hermes)
    chat.user("Use tabs.")
    chat.user("And no emoji.")
    chat.call()
    joined = chat.live[-4] | {"content": f"Use tabs.\n\nAnd no emoji.\n\n{TODO}"}
    chat.rewrite([{"role": "assistant", "content": framed("Summary.")}, joined, *chat.live[-2:]])
    trace = trace_of(any_hermes)
    assert said(trace)[-2:] == ["Use tabs.", "And no emoji."]
    assert places(trace, "Use tabs.") == places(trace, "And no emoji.") == ["tail"]


def test_a_message_that_opens_like_an_earlier_one_stays_whole(hermes):
    chat = hermes.chat()
    for text in ("yes", "yes\n\nbut only on staging"):
        chat.user(text)
        chat.reply("Fine.")
    assert said(trace_of(hermes)) == ["yes", "yes\n\nbut only on staging"]


def test_the_tail_goes_on_past_a_row_that_was_never_stored(hermes):
    chat = opened(hermes)
    chat.user("Use tabs.")
    chat.reply("Will do.")
    extra = {"role": "assistant", "content": "(empty)"}
    chat.rewrite([{"role": "user", "content": framed("Summary.")}, *chat.live[-6:-3], extra, *chat.live[-3:]])
    trace = trace_of(hermes)
    assert places(trace, "Use tabs.") == places(trace, "(empty)") == ["tail"]
    assert len(trace.messages) == 18


def test_a_copy_whose_image_was_stripped(hermes):
    chat = hermes.chat()
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    chat.user("\0json:" + json.dumps([{"type": "text", "text": RULE}, image]))
    chat.call()
    chat.work(3)
    chat.live[0]["content"] = f"{RULE}\n[Attached image — stripped after compression]"
    chat.compact("Summary.")
    trace = trace_of(hermes)
    assert (said(trace).count(RULE), places(trace, RULE)) == (1, ["head"])


def test_a_provider_that_gives_every_call_the_same_id(hermes):
    chat = hermes.chat()
    chat.user(RULE)
    for number in range(3):
        for _ in range(6):
            chat.call(call_id="call_0")
        chat.compact(f"Summary {number}.")
    trace = trace_of(hermes)
    assert [compaction.position for compaction in trace.compactions] == [13, 25, 37]


def test_undone_rows_are_left_out(any_hermes):
    chat = opened(any_hermes)
    undone = chat.user("Delete the cache.")
    chat.call()
    chat.undo(undone)
    chat.user("Keep the cache.")
    chat.reply("Kept.")
    chat.compact("Summary.", tail=6)
    chat.undo(chat.user("Delete it after all."))
    trace = trace_of(any_hermes)
    assert not [text for text in said(trace) if "Delete" in text]
    assert (len(trace.messages), places(trace, "Keep the cache.")) == (18, ["tail"])


def test_undoing_a_copy_undoes_its_message(any_hermes):
    chat = opened(any_hermes)
    chat.user("Delete the cache.")
    chat.reply("Deleted.")
    chat.compact("Summary.", tail=6)
    chat.undo(chat.live[-2]["id"])
    chat.work()
    trace = trace_of(any_hermes)
    assert "Delete the cache." not in said(trace)
    assert len(trace.compactions) == 1


def test_a_mid_turn_message_goes_with_its_tool_result(hermes):
    chat = hermes.chat()
    chat.user("Read the logs.")
    chat.call(result="long output " * 30 + steer("Skip the archive."))
    chat.work(2)
    chat.call(result="short" + steer("Stop at ten."))
    chat.compact("Summary.", tail=2)
    trace = trace_of(hermes)
    assert (places(trace, "Skip the archive."), places(trace, "Stop at ten.")) == ([], ["tail"])
    assert said(trace).count("Stop at ten.") == 1


def test_plugin_text_stays_only_while_its_row_has_it(hermes):
    chat = opened(hermes)
    chat.user("Go on.", api_content="Go on.\n\n[Pinned] Use tabs.")
    chat.reply("Going.")
    chat.compact("One.", tail=2)
    chat.reply("Still going.")
    chat.compact("Two.", head=0, tail=3, merged=True)
    trace = trace_of(hermes)
    assert (places(trace, "[Pinned]", 0), places(trace, "[Pinned]", 1)) == (["reinjected"], [])


def test_the_stored_prompt_is_certain_for_the_last_compaction_only(any_hermes):
    chat = opened(any_hermes)
    chat.compact("One.")
    chat.work(2)
    chat.compact("Two.", head=0)
    chat.set_prompt("Answer in Dutch.")
    stored = [[t for t in c.context if t.where == "system"] for c in trace_of(any_hermes).compactions]
    assert [(text.text, text.certain) for (text,) in stored] == [
        ("Answer in Dutch.", False),
        ("Answer in Dutch.", True),
    ]


def test_a_pasted_or_imitated_summary_is_no_compaction(hermes):
    chat = opened(hermes)
    chat.compact("One.")
    chat.user(framed("Pasted."))
    chat.reply(f"{PREAMBLE}\nImitated.")
    chat.user(f"What does this mean?\n{framed('Quoted.')}")
    trace = trace_of(hermes)
    assert (len(trace.compactions), trace.problems) == (1, ())


def test_history_that_retry_deleted_blocks_a_pass(hermes):
    summary = opened(hermes).compact("Summary.")
    hermes.db.execute("DELETE FROM messages WHERE active = 0")
    trace = trace_of(hermes)
    assert [(problem.at, problem.blocks_pass) for problem in trace.problems] == [(summary, True)]
    assert [compaction.at for compaction in trace.compactions] == [summary]


def test_another_engines_compaction_is_opaque(hermes):
    chat = opened(hermes)
    chat.rewrite([{"role": "assistant", "content": "A digest in an unknown form."}, *chat.live[-4:]])
    (compaction,) = trace_of(hermes).compactions
    assert (compaction.status, compaction.summary, len(compaction.kept)) == ("opaque", None, 4)


def test_rotation_chain_is_one_trace(any_hermes):
    chat = opened(any_hermes)
    ids = [chat.id]
    for number in range(3):
        chat.compact(f"Summary {number}.", head=0 if number else 3, merged=number > 0, rotate=True)
        chat.work(2)
        ids.append(chat.id)
    trace = trace_of(any_hermes)
    assert [trace.session, *trace.aliases] == ids
    assert (len(trace.compactions), len(trace.messages)) == (3, 40)
    assert [found.session for found in traces(any_hermes, session=ids[2])] == ids[:1]


def test_children_that_are_no_continuations(hermes):
    chat = opened(hermes)
    root = chat.id
    unmarked = hermes.chat(parent_session_id=root)
    chat.compact("Summary.", rotate=True)
    markers = ("_branched_from", "_delegate_from", "_reset_from")
    children = [hermes.chat(parent_session_id=root, model_config={marker: root}) for marker in markers]
    assert [(found.session, found.aliases) for found in traces(hermes)] == [
        (root, (chat.id,)),
        *((child.id, ()) for child in (unmarked, *children)),
    ]


def test_a_subagent_rotates_with_its_marker_and_has_no_human(hermes):
    parent = hermes.chat()
    child = hermes.chat(parent_session_id=parent.id, model_config={"_delegate_from": parent.id})
    child.user(RULE)
    child.work(3)
    child.compact("Summary.", head=0, rotate=True)
    (trace,) = traces(hermes, source="subagent")
    assert (trace.aliases, len(trace.compactions), said(trace)) == ((child.id,), 1, [])
    assert said(trace, "agent")[0] == RULE


def test_a_branch_inherits_a_summary_without_having_compacted(any_hermes):
    chat = opened(any_hermes)
    chat.compact("Inherited.")
    branch = chat.branch()
    assert [(len(found.compactions), found.problems) for found in traces(any_hermes)] == [(1, ()), (0, ())]
    branch.work(3)
    branch.compact("Own.", head=0)
    assert [c.summary for c in traces(any_hermes, session=branch.id)[0].compactions] == ["Own."]


def test_sessions_that_are_each_others_parent_are_read(hermes):
    for session, parent in ("ab", "ba"):
        hermes.chat(session, parent_session_id=parent, end_reason="compression").work()
    assert [(found.session, found.aliases) for found in traces(hermes)] == [("a", ("b",))]


def test_ids_stay_as_the_conversation_grows(any_hermes):
    chat = opened(any_hermes)
    before = [message.id for message in trace_of(any_hermes).messages]
    chat.compact("Summary.", then=[f"Use tabs.\n\n{TODO}"])
    after = [message.id for message in trace_of(any_hermes).messages]
    assert after[: len(before)] == before
    assert len(set(after)) == len(after) == len(before) + 2


def test_random_histories_give_back_what_was_written(any_hermes):
    chance, written = random.Random(7), []
    for _ in range(60):
        chat, requests, contexts = any_hermes.chat(), [], []
        rotate = chance.random() < 0.3
        for turn in range(chance.randrange(5, 25)):
            text = f"Request {turn}."
            row = chat.user(text)
            for _ in range(chance.randrange(3)):
                chat.call()
            chat.reply(chance.choice(["Done.", f"Answer {turn}."]))
            if chance.random() < 0.1:
                chat.undo(row)
                continue
            requests.append(text)
            if len(chat.live) > 12 and chance.random() < 0.5:
                tail = next(n for n in range(chance.randrange(4, 8), 12) if chat.live[-n]["role"] != "tool")
                head, merged = chance.choice([0, 1, 3]), chance.random() < 0.5
                chat.compact(f"Summary {turn}.", head=head, tail=tail, merged=merged, rotate=rotate)
                contexts.append([t for t in requests if any(t in row["content"] for row in chat.live)])
            elif not rotate and chance.random() < 0.1 and any(row["role"] == "tool" for row in chat.live):
                chat.prune()
        written.append((requests, contexts))
    for trace, (requests, contexts) in zip(traces(any_hermes), written, strict=True):
        assert said(trace) == requests
        after = [[t for t in trace.context_after(c) if t.where != "restated"] for c in trace.compactions]
        assert [[text.text for text in texts if text.origin == "user"] for texts in after] == contexts
