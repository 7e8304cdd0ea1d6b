import pytest

from compaction_audit.agents.logs import read_traces
from compaction_audit.core import limits
from compaction_audit.core.errors import InputError
from compaction_audit.core.trace import REPAIR_CLOSE, REPAIR_OPEN, ToolCall
from tests.agents.logs import CLOSING, OPENING, RULE, SAMPLES, context, neutral, read, said, text, write


def compaction(key="c1", summary="New.", **keys):
    return {"type": "compaction", "id": key, "summary": summary, **keys}


def test_the_documented_records(tmp_path):
    trace = read(tmp_path, SAMPLES["neutral"])
    assert (trace.format, trace.session, trace.window, trace.in_store) == ("neutral", "run-7", 200000, False)
    assert trace.messages[1].tool_calls == (ToolCall("shell", {"cmd": "ls"}),)
    assert context(trace) == [("summary", "Work goes on."), ("tail", "a.py"), ("attachment", "A plan.")]


def test_system_messages_stay_and_an_earlier_summary_only_if_named(tmp_path):
    records = [neutral("system", RULE), compaction("c1", "Old."), compaction("c2", kept=["c1"]), compaction("c3")]
    trace = read(tmp_path, records)
    assert context(trace, 2) == [("summary", "New."), ("older_summary", "Old."), ("system", RULE)]
    assert context(trace, 3) == [("summary", "New."), ("system", RULE)]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"summary": "Timed out.", "status": "failed"}, ("Timed out.", "failed")),
        ({"summary": None, "status": "failed"}, ("", "failed")),
        ({"summary": None}, (None, "opaque")),
        ({"summary": ""}, ("", "ok")),
        ({"summary": OPENING + "It." + CLOSING}, ("It.", "ok")),
    ],
)
def test_a_compaction_replaces_the_context_whatever_its_status(tmp_path, keys, expected):
    trace = read(tmp_path, [neutral("user", RULE), compaction(**keys)])
    assert (trace.compactions[0].summary, trace.compactions[0].status) == expected
    assert RULE not in [text for _, text in context(trace)]


def test_records_as_people_write_them(tmp_path):
    call = {"id": "t", "function": {"name": "shell", "arguments": '{"cmd": "ls"}'}}
    records = [
        {"Type": "Message", "ID": 1, "Role": "User", "Content": [text(RULE)], "time": "2026-03-01T11:00:00+01:00"},
        {"role": "assistant", "content": None, "prompt_tokens": "512", "tool_calls": [call], "answers": None},
        compaction(kept=["1"]),
    ]
    trace = read(tmp_path, records)
    first, second = trace.messages
    assert (first.text, first.time, second.prompt_tokens, trace.problems) == (RULE, 1772359200, 512, ())
    assert (second.tool_calls, trace.compactions[0].kept) == ((ToolCall("shell", {"cmd": "ls"}, "t"),), ("1",))


def test_a_reused_id_names_the_latest_message(tmp_path):
    trace = read(tmp_path, [neutral("user", RULE, "m1"), neutral("user", "Go.", "m1"), compaction(kept=["m1"])])
    assert context(trace)[1:] == [("tail", "Go.")]


@pytest.mark.parametrize(
    ("record", "cause", "blocks_pass"),
    [
        (neutral("sk-secret", RULE), "`role` is not one of system, user", True),
        (neutral("user", RULE, origin="sk-secret"), "`origin` is not one of", True),
        ({"type": "message", "role": "user", "text": RULE}, "no `content`", True),
        (compaction(kept="sk-secret"), "`kept` has the wrong type", True),
        ({"type": "compation", "summary": "sk-secret"}, "its type is not", True),
        ({"type": "metrics"}, "its type is not", False),
        (compaction(kept=["sk-secret"]), "no earlier record", False),
    ],
)
def test_a_wrong_record_is_named_and_not_quoted(tmp_path, record, cause, blocks_pass):
    (problem,) = read(tmp_path, [neutral("user", "Hello."), record]).problems
    assert (cause in problem.message, problem.at, problem.blocks_pass) == (True, 2, blocks_pass)
    assert "secret" not in problem.message


@pytest.mark.parametrize("later", [[], [neutral("user", RULE)], [{"type": "from-the-future"}]])
def test_a_newer_version_is_refused(tmp_path, later):
    with pytest.raises(InputError, match=r":1: error: .* version 2.* version 1\n.*upgrade"):
        read(tmp_path, [{"type": "session", "version": 2}, *later])


def test_each_session_line_opens_a_conversation(tmp_path):
    one, two = {"type": "session", "id": "one", "source": "cron"}, {"type": "session", "id": "two"}
    path = write(tmp_path, [one, neutral("user", "A"), one, neutral("user", "B"), two, neutral("user", "C")])
    assert [(trace.in_store, said(trace)) for trace in read_traces(path)] == [(True, ["A", "B"]), (True, ["C"])]
    assert [trace.session for trace in read_traces(path, session="tw")] == ["two"]
    assert [trace.session for trace in read_traces(path, source="CRON")] == ["one"]
    assert list(read_traces(path, profile="work")) == []


def test_a_repair_block_is_split_off_and_kept_with_its_message(tmp_path):
    trace = read(tmp_path, [neutral("user", f"Go. {REPAIR_OPEN}{RULE}{REPAIR_CLOSE}", "m"), compaction(kept=["m"])])
    assert (said(trace), context(trace)[1:]) == (["Go."], [("head", "Go."), ("reinjected", RULE)])


def test_tool_output_beyond_reach_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RECENT_OUTPUT_CHARS", 10)
    trace = read(tmp_path, [neutral("tool", "x" * 9, "a"), neutral("tool", "y" * 9, "b"), compaction(kept=["a", "b"])])
    assert context(trace)[1:] == [("head", "y" * 9)]
    assert "too far back" in trace.problems[0].message


@pytest.mark.parametrize(("content", "summaries"), [("Work goes on.", ["Work goes on."]), (None, [])])
def test_an_anthropic_compaction_block_is_a_compaction(tmp_path, content, summaries):
    response = neutral("assistant", [{"type": "compaction", "content": content}, text("Next.")])
    assert [one.summary for one in read(tmp_path, [neutral("user", RULE), response]).compactions] == summaries
