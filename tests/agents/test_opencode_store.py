"""OpenCode's database."""

import json
import sqlite3
from contextlib import closing

import pytest

from compaction_audit.agents.latest import find_latest
from compaction_audit.agents.logs import read_traces
from compaction_audit.core.errors import InputError
from tests.agents.logs import RULE, SAMPLES, context, read, said
from tests.agents.logs import OpenCode as O
from tests.support import run

SCHEMA = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE session (id PRIMARY KEY, parent_id, title, version, revert, permission, time_created);
    CREATE TABLE message (id PRIMARY KEY, session_id, time_created, data);
    CREATE TABLE part (id PRIMARY KEY, message_id, data);
    CREATE TABLE session_message (id PRIMARY KEY, session_id, type, seq, time_created, data);
"""
MESSAGES = SAMPLES["opencode"][0]["messages"]


@pytest.fixture
def path(home):
    folder = home / ".local" / "share" / "opencode"
    folder.mkdir(parents=True)
    return folder / "opencode.db"


@pytest.fixture
def writer(path):
    """The agent's own connection, which stays open."""
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.executescript(SCHEMA)
        yield connection


def add_session(writer, name, messages, parent=None):
    writer.execute("INSERT INTO session VALUES (?, ?, 'Parcels', '1.4.3', NULL, NULL, 1)", (name, parent))
    for time, message in enumerate(messages):
        info = dict(message["info"])
        key = info.pop("id")
        writer.execute("INSERT INTO message VALUES (?, ?, ?, ?)", (key, name, time, json.dumps(info)))
        for number, part in enumerate(message["parts"]):
            writer.execute("INSERT INTO part VALUES (?, ?, ?)", (f"{key}-{number}", key, json.dumps(part)))


def test_a_session_reads_as_its_export_does(tmp_path, path, writer):
    add_session(writer, "ses_1", MESSAGES)
    (trace,), export = read_traces(path), read(tmp_path, SAMPLES["opencode"])
    assert (said(trace), context(trace), trace.compactions) == (said(export), context(export), export.compactions)
    assert (trace.session, trace.title, trace.agent_version, trace.in_store) == ("ses_1", "Parcels", "1.4.3", True)


def test_sessions_are_selected_by_id_and_source(path, writer):
    add_session(writer, "ses_1", MESSAGES)
    add_session(writer, "ses_2", [O.message("z", "user", "Search the code.")], parent="ses_1")
    assert [trace.session for trace in read_traces(path)] == ["ses_1", "ses_2"]
    assert [trace.session for trace in read_traces(path, session="ses_2")] == ["ses_2"]
    assert [(trace.session, said(trace)) for trace in read_traces(path, source="subagent")] == [("ses_2", [])]


def test_reading_neither_waits_for_a_writer_nor_sees_its_open_transaction(path, writer):
    add_session(writer, "ses_1", MESSAGES)
    writer.execute("BEGIN IMMEDIATE")
    add_session(writer, "ses_2", [])
    assert [trace.session for trace in read_traces(path)] == ["ses_1"]
    writer.execute("COMMIT")


def test_reading_changes_no_file(path, writer):
    add_session(writer, "ses_1", MESSAGES)
    writer.close()
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    assert len(list(read_traces(path))) == 1
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


@pytest.mark.parametrize("data", ['{"type": "text", "te', "", None, "[]"])
def test_a_damaged_row_blocks_a_pass_and_leaves_the_rest(path, writer, data):
    add_session(writer, "ses_1", MESSAGES)
    writer.execute("UPDATE part SET data = ? WHERE id = 'c-0'", (data,))
    (trace,) = read_traces(path)
    assert [(problem.at, problem.blocks_pass, "row" in problem.message) for problem in trace.problems] == [
        (3, True, True)
    ]
    assert (said(trace), trace.compactions[0].summary) == ([RULE], "Work goes on.")


def test_the_second_layout_continues_the_first_without_repeating_it(path, writer):
    add_session(writer, "ses_1", [O.message("a", "user", RULE, time={"created": 10})])
    rows = [
        ("user", {"text": RULE, "time": {"created": 10}}),
        ("user", {"text": "Use tabs.", "time": {"created": 20}}),
        ("compaction", {"summary": "Work goes on.", "recent": "[User]: Use tabs."}),
    ]
    for seq, (kind, data) in enumerate(rows):
        writer.execute(
            "INSERT INTO session_message VALUES (?, 'ses_1', ?, ?, 0, ?)", (f"m{seq}", kind, seq, json.dumps(data))
        )
    (trace,) = read_traces(path)
    assert (said(trace), context(trace)[1:]) == ([RULE, "Use tabs."], [("tail", "[User]: Use tabs.")])


def test_unknown_tables_are_an_error_not_an_empty_pass(path, writer):
    writer.execute("DROP TABLE session")
    with pytest.raises(InputError, match="any known version of OpenCode"):
        list(read_traces(path))


def test_latest_finds_it_and_the_report_names_the_session_and_row(path, writer):
    add_session(writer, "ses_1", MESSAGES)
    assert (find_latest().path, find_latest().session) == (path, "ses_1")
    result = run("--latest", "--scorer", "lexical", "--pin", RULE)
    assert (result.exit_code, "session ses_1" in result.output, "row 1" in result.output) == (1, True, True)
