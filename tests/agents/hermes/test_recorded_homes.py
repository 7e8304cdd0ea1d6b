"""The homes that Hermes 0.19.0 wrote itself."""

import json

import pytest

from compaction_audit.agents.hermes.reader import is_export, read_export, read_hermes
from compaction_audit.core.errors import NoScoreError
from tests.agents.hermes.homes import END, MERGED_END, MERGED_START

HOMES = [
    "in_place", "rotation", "summary_failure", "summary_failure_abort",
    "dutch", "resumed_cli", "reinject_hook", "derived_later_schema",
]  # fmt: skip


def load(shared, name):
    folder = shared / "eval" / "hermes" / name
    (trace,) = read_hermes(folder)
    return folder, trace, json.loads((folder / "expected.json").read_text(encoding="utf-8"))


def export_of(folder):
    return list(enumerate(map(json.loads, (folder / "export.jsonl").read_text(encoding="utf-8").splitlines()), 1))


@pytest.mark.parametrize("name", HOMES)
def test_compactions(shared, name):
    _, trace, expected = load(shared, name)
    assert len(trace.compactions) == expected["n_compactions"]
    assert [(found.at, found.status == "failed", found.defect == "fallback") for found in trace.compactions] == [
        (listed["summary_row_id"], listed["fallback"], listed["fallback"]) for listed in expected["compactions"]
    ]
    assert [trace.session, *trace.aliases] == [session["id"] for session in expected["sessions"]]
    assert (trace.model, trace.window, trace.problems) == ("mock-coder", 65536, ())


@pytest.mark.parametrize("name", HOMES)
def test_context_is_the_next_request_and_no_more(shared, name):
    _, trace, expected = load(shared, name)
    for compaction, listed in zip(trace.compactions, expected["compactions"], strict=True):
        ours = [found.text for found in trace.context_after(compaction) if found.where != "system"]
        for message in listed["live_after"]:
            rest = message["content"] or ""
            if message.get("content_cut"):
                whole = [text for text in ours if len(text) == message["content_chars"] and text[:80] == rest[:80]]
                ours.remove(whole[0])
                continue
            for text in sorted(ours, key=len, reverse=True):
                if text in rest:
                    rest = rest.replace(text, "", 1)
                    ours.remove(text)
                    if not rest.strip():
                        break
            framing = ("[CONTEXT COMPACTION", END, MERGED_START, MERGED_END)
            assert [line for line in rest.splitlines() if line.strip() and not line.startswith(framing)] == []
        assert ours == []


@pytest.mark.parametrize("name", HOMES)
def test_labelled_lines_are_in_their_rows_once(shared, name):
    folder, trace, expected = load(shared, name)
    authors = {line["row_id"]: line["role"] for line in expected["lines"]}
    for label in json.loads((folder / "state.labels.json").read_text(encoding="utf-8"))["lines"]:
        (message,) = [m for m in trace.messages if label["quote"] in m.text and m.origin in ("user", "agent")]
        assert (message.at, message.role) == (label["at"], authors[label["at"]])
        position = trace.messages.index(message)
        assert [str(c.index) for c in trace.compactions if c.position > position] == list(label["verdicts"])


@pytest.mark.parametrize("name", HOMES)
def test_head_and_tail_are_told_apart(shared, name):
    _, trace, expected = load(shared, name)
    for line in expected["lines"]:
        for verdict in line["verdicts"]:
            context = trace.context_after(trace.compactions[verdict["compaction"] - 1])
            found = {text.where for text in context if line["quote"] in text.text} & {"head", "tail"}
            if verdict.get("where") in ("head", "tail"):
                assert found == {verdict["where"]}
            elif verdict["verdict"] != "retired":
                assert not found


@pytest.mark.parametrize("name", HOMES[:-1])
def test_prompt_tokens_come_from_the_log(shared, name):
    _, trace, expected = load(shared, name)
    assert all(message.prompt_tokens for message in trace.messages if message.role == "assistant")
    for window, listed in zip(list(trace.windows())[:-1], expected["compactions"], strict=True):
        before = [message.prompt_tokens for message in window.messages if message.prompt_tokens]
        after = [m.prompt_tokens for m in trace.messages[window.closed_by.position :] if m.prompt_tokens]
        assert (before[-1], after[0]) == (listed["prompt_tokens_last_before"], listed["prompt_tokens_first_after"])
        assert window.closed_by.tokens_before >= expected["effective"]["threshold_tokens"]


@pytest.mark.parametrize("name", [name for name in HOMES[:-1] if name != "rotation"])
def test_export_after_compaction_in_place_asks_for_the_database(shared, name):
    records = export_of(shared / "eval" / "hermes" / name)
    assert is_export(records[0][1])
    with pytest.raises(NoScoreError, match=r"state\.db"):
        list(read_export("export.jsonl", records))


def test_rotation_export_equals_the_database(shared):
    folder, trace, _ = load(shared, "rotation")
    (exported,) = read_export("export.jsonl", export_of(folder))
    assert [(m.at, m.origin, m.text) for m in exported.messages] == [(m.at, m.origin, m.text) for m in trace.messages]
    assert [exported.context_after(c) for c in exported.compactions] == [
        trace.context_after(c) for c in trace.compactions
    ]
