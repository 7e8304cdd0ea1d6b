import asyncio
import itertools

import pytest

pytest.importorskip("langchain")

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from compaction_audit import FloorError, audit_messages
from compaction_audit.adapters.langchain_middleware import CompactionRecorder
from tests.support import KEEPS, LOSES, OTHER_RULE, RULE, example_in

PINNED = {"pins": [RULE], "only_probes": True, "scorer": "lexical"}


def fake(*replies):
    return GenericFakeChatModel(messages=itertools.chain(replies, itertools.repeat(replies[-1])))


def summarising(*summaries, keep=1):
    return SummarizationMiddleware(fake(*summaries), trigger=("messages", 4), keep=("messages", keep))


def talk(*middleware, turns=5, is_async=False, **more):
    recorder, messages = CompactionRecorder(), []
    agent = create_agent(fake("Working."), middleware=[*middleware, recorder], **more)
    for turn in range(turns):
        state = {"messages": [*messages, HumanMessage(f"Go on with step {turn}." if turn else f"{RULE}.")]}
        messages = (asyncio.run(agent.ainvoke(state)) if is_async else agent.invoke(state))["messages"]
    return recorder


def verdicts(result):
    return [(one.verdict, one.where) for one in result.audits[0].lines[0].verdicts]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_rule_is_followed_through_each_summary(is_async):
    result = talk(summarising(KEEPS, LOSES), turns=4, is_async=is_async).audit(**PINNED)
    assert verdicts(result) == [("kept", "summary"), ("dropped", None)]
    with pytest.raises(FloorError, match=RULE):
        result.assert_floor()


def test_the_system_prompt_counts():
    result = talk(summarising("Nothing has happened yet."), turns=3, system_prompt=f"{RULE}.").audit(**PINNED)
    assert verdicts(result) == [("kept", "system")]


def test_an_agent_that_never_summarises_has_no_compaction():
    assert talk().audit(**PINNED).audits[0].compactions == []


@pytest.mark.parametrize(("summary", "floor"), [(KEEPS, "pass"), (LOSES, "fail")])
def test_the_lists_around_the_middleware_are_audited_as_they_are(summary, floor):
    before = [
        HumanMessage(f"{RULE}."),
        AIMessage("", tool_calls=[{"name": "shell", "args": {"command": "git status"}, "id": "1"}]),
        ToolMessage("clean", tool_call_id="1"),
        HumanMessage([{"type": "text", "text": "Go on."}]),
    ]
    after = summarising(summary).before_model({"messages": before}, None)["messages"]
    assert audit_messages(before, after, **PINNED).floor == floor


def test_an_earlier_summary_is_not_the_users_words():
    first = summarising(f"{OTHER_RULE}.").before_model({"messages": [AIMessage("Hello.") for _ in range(4)]}, None)
    before = [SystemMessage("Be brief."), *first["messages"][1:], HumanMessage(f"{RULE}.")]
    lines = audit_messages(before, [before[0], HumanMessage(KEEPS)], scorer="lexical").audits[0].lines
    assert [line.text.rstrip(".") for line in lines] == [RULE]


def test_the_example_in_the_manual_runs(capsys):
    exec(example_in("rehearsal.md", "CompactionRecorder"), {"model": fake("Working.")})
    assert "FAIL" in capsys.readouterr().out
