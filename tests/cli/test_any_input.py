"""No bytes raise anything but our own error. Logs have their turn in tests/agents/."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.hermes import write_store
from compaction_audit import AuditError
from compaction_audit.agents.logs import read_traces
from compaction_audit.cli.main import main
from compaction_audit.run.settings import make_settings
from tests.scoring.conversations import quick

ROOT = Path(__file__).resolve().parents[2]
many = settings(quick, max_examples=150)

CONFIGS = {
    "config.yaml": b"model:\n  context_length: 200000\ncompression:\n  enabled: true\n  threshold: 0.5\n"
    b"  protect_last_n: 20\n  model_thresholds: {a: 0.6}\nauxiliary:\n  compression:\n    model: small\n",
    "settings.json": b'{"autoCompactEnabled": true, "env": {"CLAUDE_AUTOCOMPACT_PCT_OVERRIDE": "50"},\n'
    b' "hooks": {"PreCompact": [{"matcher": "auto", "hooks": [{"type": "command", "command": "true"}]}]}}\n',
    "config.toml": b'model = "gpt-5"\nmodel_context_window = 200000\nmodel_auto_compact_token_limit = 150000\n'
    b'[profiles.a]\ncompact_prompt = "Be short."\n',
}
SLIPS = [bytes([mark]) for mark in b"\0\t\n\r \"'#&*,-.:=[\\]{}|\xff"]
SLIPS += [b"", b"- ", b"null", b"[]", b"{}", b"1e999", b".nan", b"9" * 30, b"!!binary ", b"2026-13-01", b"<<: ", b"? "]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("inputs")


def damaged(data, content):
    content = bytearray(content)
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(content)))
        content[start : start + data.draw(st.integers(0, 8))] = data.draw(st.sampled_from(SLIPS))
    return content


@many
@given(st.data(), st.sampled_from(["example.yaml", "example.json", "example.md"]))
def test_a_damaged_probe_file(folder, data, name):
    (folder / name).write_bytes(damaged(data, (ROOT / "probes" / name).read_bytes()))
    try:
        assert make_settings(probes=[folder / name]).probes
    except AuditError as error:
        assert name in str(error)


@many
@given(st.data(), st.sampled_from(list(CONFIGS)), st.sampled_from(["--format=text", "--format=sarif", "--diff"]))
def test_a_damaged_config(folder, data, name, flag):
    (folder / name).write_bytes(damaged(data, CONFIGS[name]))
    done = CliRunner().invoke(main, ["lint", str(folder / name), flag], catch_exceptions=False)
    assert done.exit_code in (0, 1, 2) and "Traceback" not in done.stderr, done.stderr


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write_store(tmp_path_factory.mktemp("home") / "state.db", 2)


def read_or_refuse(path):
    with suppress(AuditError):
        for trace in read_traces(path):
            assert len({message.id for message in trace.messages}) == len(trace.messages)


@many
@given(st.data())
def test_a_damaged_hermes_store(folder, store, data):
    content = bytearray(store.read_bytes())
    for _ in range(data.draw(st.integers(1, 4))):
        # A page's header is at its start, and its rows are at its end.
        page, offset = data.draw(st.integers(1, len(content) // 4096)), data.draw(st.integers(-600, 40))
        content[(page * 4096 + offset) % len(content)] = data.draw(st.integers(0, 255))
    (folder / "state.db").write_bytes(content[: data.draw(st.none() | st.integers(0, len(content)))])
    read_or_refuse(folder / "state.db")


def test_a_hermes_store_whose_schema_is_no_text(folder, store):
    (folder / "state.db").write_bytes(store.read_bytes().replace(b"CREATE TABLE sessions", b"CREATE TABL\x80 sessions"))
    with pytest.raises(AuditError, match="the database is damaged"):
        list(read_traces(folder / "state.db"))


@pytest.mark.parametrize("value", [-1, 1e308, "", "[[", "[1]", '{"a": []}', b"\xff\0"], ids=repr)
def test_any_value_in_any_column_of_a_hermes_store(folder, store, value):
    path = folder / "state.db"
    with closing(sqlite3.connect(store)) as database:
        query = "select t.name, c.name from sqlite_master t, pragma_table_info(t.name) c where t.sql like '% KEY%'"
        columns = [(table, column) for table, column in database.execute(query) if column != "id"]
    assert len(columns) > 15
    for table, column in columns:
        path.write_bytes(store.read_bytes())
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(f"update {table} set {column} = ? where rowid % 2", [value])
        read_or_refuse(path)
