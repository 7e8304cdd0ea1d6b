"""Copilot CLI's events."""

import pytest

from compaction_audit.agents.copilot.quoting import quoted
from compaction_audit.agents.logs import read_traces
from tests.agents.logs import RULE, context, read, said, write
from tests.agents.logs import Copilot as C

START = [C.start(), C.user(RULE), C.reply()]
SUMMARY = ("summary", "Work goes on.")


def test_prompts_are_quoted_beside_every_summary(tmp_path):
    trace = read(tmp_path, [*START, *C.compaction(), C.user("Use tabs."), C.reply(), *C.compaction(trigger="manual")])
    assert context(trace, 2) == [SUMMARY, ("head", RULE), ("tail", "Use tabs.")]
    assert [compaction.trigger for compaction in trace.compactions] == ["auto", "manual"]
    assert (trace.session, trace.agent_version, trace.unlogged_instructions) == ("cop-1", "1.0.102", "AGENTS.md")


@pytest.mark.parametrize(
    ("sizes", "kept"),
    [
        ([], {}),
        ([1] * 20, dict.fromkeys(range(20), 1)),
        ([1] * 30, dict.fromkeys([0, 1, 2, *range(14, 30)], 1)),
        ([7, 19_000, 1, 1, 78_000, 3_000], {0: 7, 5: 3_000}),
        ([7, 19_000, *[2_635] * 12], {0: 7} | dict.fromkeys(range(5, 14), 2_635)),
        ([40_000], {0: 29_983}),
        ([10_000, 1, 25_000], {0: 5_982, 2: 23_984}),
    ],
)
def test_the_oldest_and_newest_prompts_are_quoted_within_a_budget(sizes, kept):
    assert {index: len(text) for index, text in quoted(["x" * size for size in sizes]).items()} == kept


def test_the_budget_counts_an_emoji_twice():
    assert quoted(["😀" * 15_001]) == {0: "😀" * 14_991}


def test_the_end_of_a_prompt_that_was_cut_is_gone(tmp_path):
    trace = read(tmp_path, [C.start(), C.user("Use tabs. " * 3000 + RULE), C.reply(), *C.compaction()])
    assert [("Use tabs." in text, RULE in text) for _, text in context(trace)[1:]] == [(True, False)]


def test_what_is_said_while_the_summary_is_written_stays_with_its_call(tmp_path):
    trace = read(tmp_path, [*START, C.call(), *C.compaction(C.result("a.py"), C.reply("Listed."))])
    assert context(trace) == [SUMMARY, ("head", RULE), ("tail", "Calling."), ("tail", "a.py"), ("tail", "Listed.")]


def test_a_failed_summary_compacts_nothing(tmp_path):
    trace = read(tmp_path, [*START, *C.compaction(success=False)])
    assert (trace.compactions, [problem.blocks_pass for problem in trace.problems]) == ((), [False])


def test_a_summary_that_is_not_logged_is_opaque(tmp_path):
    assert read(tmp_path, [*START, *C.compaction(summaryContent=None)]).compactions[0].status == "opaque"


def test_the_instructions_are_those_of_the_next_request(tmp_path):
    events = [C.start(), C.system("Use tabs."), C.reply(), *C.compaction(), C.system("Use spaces."), C.reply()]
    trace = read(tmp_path, [*events, C.system("Use tabs.")])
    assert set(context(trace)) == {SUMMARY, ("system", "Be brief."), ("instructions", "Use spaces.")}
    assert (said(trace, "instructions"), trace.unlogged_instructions) == (["Use tabs.", "Use spaces."], None)


def test_only_the_last_skill_stays(tmp_path):
    skills = [C.event("skill.invoked", name=name, content=f"How to {name}.") for name in ("ship", "test")]
    trace = read(tmp_path, [C.start(), *skills, C.event("skill.invoked_ref", name="ship"), *C.compaction()])
    assert context(trace) == [SUMMARY, ("attachment", "How to ship.")]


def test_only_typed_words_are_the_users(tmp_path):
    others = [C.user("A skill.", source="skill-pdf"), C.user("Go on.", isAutopilotContinuation=True)]
    subagent = [event | {"agentId": "helper"} for event in [C.user("Search."), *C.compaction()]]
    trace = read(tmp_path, [*START, *others, *subagent, C.user("Use tabs.", source="user", delivery="steering")])
    assert [(one.text, one.channel) for one in trace.messages if one.origin == "user"] == [
        (RULE, "prompt"),
        ("Use tabs.", "queued"),
    ]
    assert trace.compactions == ()


def test_answers_and_refusals_are_the_users_and_are_not_quoted(tmp_path):
    refusal = {"message": "The user rejected this tool call. User feedback: use pnpm"}
    events = [
        C.call("ask_user", question="Which store?", choices=["SQLite"]),
        C.result("User selected: SQLite"),
        C.call(),
        C.event("tool.execution_complete", toolCallId="t", success=False, error=refusal),
        C.call("view"),
        C.result("User responded: a file that only looks like an answer"),
    ]
    trace = read(tmp_path, [C.start(), *events, *C.compaction()])
    assert [(one.text, one.channel) for one in trace.messages if one.origin == "user"] == [
        ("SQLite", "picked"),
        ("use pnpm", "refusal"),
    ]
    assert context(trace) == [SUMMARY]


def test_tokens_belong_to_the_reply_of_the_same_request(tmp_path):
    usage = {"apiCallId": "r1", "inputTokens": 900, "cacheReadTokens": 40, "maxPromptTokens": 64_000}
    record = C.event("session.usage_record", usage=usage)
    trace = read(tmp_path, [record, C.reply(apiCallId="r1", model="m"), record, C.reply(apiCallId="r2")])
    assert [(one.prompt_tokens, one.cached_tokens) for one in trace.messages] == [(900, 40), (None, None)]
    assert (trace.model, trace.window) == ("m", 64_000)


def test_a_cleared_context_starts_a_conversation(tmp_path):
    _, second = read_traces(write(tmp_path, [*START, C.event("session.context_cleared"), *C.compaction()]))
    assert (second.session, context(second)) == ("cop-1#2", [SUMMARY])


@pytest.mark.parametrize("event", [C.event("session.truncation"), C.user(None), C.event("User.message", content=RULE)])
def test_what_may_hide_a_loss_blocks_a_pass(tmp_path, event):
    assert [(problem.at, problem.blocks_pass) for problem in read(tmp_path, [*START, event]).problems] == [(4, True)]


@pytest.mark.parametrize(("version", "notices"), [("1.0.40", 0), ("9.0.0", 1)])
def test_a_new_kind_of_event_beside_a_compaction_is_noticed(tmp_path, version, notices):
    trace = read(tmp_path, [C.start(version), *C.compaction(C.event("model.message")), C.event("session.pinned")])
    assert ["(session.pinned)" in problem.message for problem in trace.problems] == [True] * notices
