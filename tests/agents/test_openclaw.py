"""OpenClaw's database."""

import json
import sqlite3
from contextlib import closing

import pytest
import zstandard

from compaction_audit.agents.logs import read_traces
from compaction_audit.core.errors import InputError
from tests.agents.logs import RULE, SAMPLES, Pi, context, jsonl, read, said, write
from tests.support import run_json

SCHEMA = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE schema_meta (app_version);
    INSERT INTO schema_meta VALUES ('2026.9.6');
    CREATE TABLE session_windows (session_id, session_key, reason, created_at);
    CREATE TABLE transcript_events (session_id, seq, event_json, event_zstd);
    CREATE TABLE session_transcript_cold_archives (session_id, archive_name, archive_blob);
"""
START = [Pi.message("a", "user", RULE), Pi.message("b", "assistant", "Fine.")]


@pytest.fixture
def path(home):
    folder = home / ".openclaw" / "agents" / "main" / "agent"
    folder.mkdir(parents=True)
    return folder / "openclaw-agent.sqlite"


@pytest.fixture
def writer(path):
    """The agent's own connection, which stays open."""
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.executescript(SCHEMA)
        yield connection


def add_session(writer, entries, name="one", key="agent:main:main", reason=None):
    """Every other entry is packed."""
    writer.execute("INSERT INTO session_windows VALUES (?, ?, ?, 1)", (name, key, reason))
    for seq, text in enumerate(map(json.dumps, entries)):
        payload = (None, zstandard.compress(text.encode())) if seq % 2 else (text, None)
        writer.execute("INSERT INTO transcript_events VALUES (?, ?, ?, ?)", (name, seq, *payload))


def test_a_session_reads_as_its_file_does_while_the_agent_writes(tmp_path, path, writer):
    add_session(writer, SAMPLES["pi"])
    writer.execute("BEGIN IMMEDIATE")
    add_session(writer, SAMPLES["pi"], "unfinished")
    (trace,), file = read_traces(path), read(tmp_path, SAMPLES["pi"])
    assert (said(trace), context(trace), trace.problems) == (said(file), context(file), ())
    assert (trace.format, trace.session, trace.agent_version, trace.in_store) == ("openclaw", "one", "2026.9.6", True)


@pytest.mark.parametrize(
    ("key", "source", "job", "words"),
    [
        ("agent:main:main", "cli", None, [RULE]),
        ("agent:main:cron:digest:run:7", "cron", "digest", [RULE]),
        ("agent:main:subagent:7", "subagent", None, []),
    ],
)
def test_the_key_gives_the_source(path, writer, key, source, job, words):
    add_session(writer, Pi.log(*START), key=key)
    assert [(one.job, said(one)) for one in read_traces(path, source=source)] == [(job, words)]
    assert not list(read_traces(path, source="telegram"))


def test_a_conversation_after_a_reset_can_be_picked_and_is_the_latest(path, writer):
    later = [{"type": "reset", "id": "c"}, Pi.message("d", "user", "Use tabs."), Pi.compaction("e", "e")]
    add_session(writer, Pi.log(*START, *later))
    assert [said(trace) for trace in read_traces(path, session="one#2")] == [["Use tabs."]]
    status, report = run_json("--latest", "--scorer", "lexical", "--pin", "Use tabs.")
    assert (status, [audit["session"] for audit in report["audits"]]) == (1, ["one#2"])


UNDONE, NEXT = Pi.message("c", "user", "Push to main."), Pi.message("e", "user", "Use tabs.")


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ([UNDONE, {"type": "leaf", "id": "d", "targetId": "b"}], [RULE]),
        ([UNDONE, {"type": "leaf", "id": "d", "targetId": "b"}, NEXT], [RULE, "Use tabs."]),
        (
            [UNDONE, {"type": "leaf", "id": "d", "targetId": "b", "appendParentId": "c"}, NEXT | {"parentId": "c"}],
            [RULE, "Use tabs."],
        ),
        ([UNDONE | {"appendMode": "side"}], [RULE]),
        ([UNDONE | {"appendMode": "side"}, NEXT], [RULE, "Use tabs."]),
    ],
)
def test_only_the_active_branch_counts(path, writer, entries, words):
    add_session(writer, Pi.log(*START, *entries))
    assert [said(trace) for trace in read_traces(path)] == [words]


@pytest.mark.parametrize(("kind", "where"), [("openclaw.runtime-context", "attachment"), ("rules", "reinjected")])
def test_its_own_custom_messages_are_the_hosts(path, writer, kind, where):
    note = {"type": "custom_message", "id": "d", "customType": kind, "content": "Go on."}
    add_session(writer, Pi.log(*START, Pi.compaction("c", "c"), note))
    assert [context(trace)[1:] for trace in read_traces(path)] == [[(where, "Go on.")]]


@pytest.mark.parametrize("blob", [b"no zstd", zstandard.compress(b'{"type": "message"}')[:-4], None])
def test_a_damaged_row_blocks_a_pass(path, writer, blob):
    add_session(writer, SAMPLES["pi"])
    writer.execute("UPDATE transcript_events SET event_zstd = ? WHERE seq = 1", (blob,))
    (trace,) = read_traces(path)
    assert ([(one.at, one.blocks_pass) for one in trace.problems], len(trace.compactions)) == ([(1, True)], 1)


def test_a_compaction_into_another_session_blocks_a_pass(path, writer):
    add_session(writer, Pi.log(*START), reason="compaction")
    assert [[problem.blocks_pass for problem in trace.problems] for trace in read_traces(path)] == [[True]]


@pytest.mark.parametrize("storage", ["file", "database", "missing", "cut off"])
def test_cold_storage_is_read_or_blocks_a_pass(path, writer, storage):
    rows = ({"seq": seq, "event_json": json.dumps(entry)} for seq, entry in enumerate(Pi.log(*START)))
    archive = zstandard.compress(jsonl([{"kind": "header"}, *({"kind": "event", "row": row} for row in rows)]))
    blob = {"database": archive, "cut off": archive[:-9]}.get(storage)
    writer.execute("INSERT INTO session_transcript_cold_archives VALUES ('one', 'a.jsonl.zst', ?)", (blob,))
    if storage == "file":
        (folder := path.parents[1] / "sessions" / "cold").mkdir(parents=True)
        (folder / "a.jsonl.zst").write_bytes(archive)
    (trace,) = read_traces(path)
    expected = ([RULE], []) if storage in ("file", "database") else ([], [True])
    assert (said(trace), [problem.blocks_pass for problem in trace.problems]) == expected


def test_a_database_from_before_sessions_moved_into_it_is_skipped(path, writer):
    writer.executescript("DROP TABLE transcript_events; DROP TABLE session_transcript_cold_archives")
    (folder := path.parents[1] / "sessions").mkdir()
    write(folder, Pi.log(*START))
    status, report = run_json("--scorer", "lexical")
    assert (status, len(report["audits"]), report["skipped"]) == (0, 1, 1)


def test_sessions_in_unknown_tables_are_an_error(path, writer):
    writer.execute("ALTER TABLE transcript_events RENAME TO transcript_entries")
    with pytest.raises(InputError, match="any known version of OpenClaw"):
        list(read_traces(path))
