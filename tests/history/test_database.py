import os
import re
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from compaction_audit.history import database
from compaction_audit.history.database import MIGRATIONS, open_history
from tests.agents.hermes.homes import Home, fingerprint
from tests.history.support import DB, LEXICAL, column, contents, query, write_logs
from tests.support import ROOT, run

COMMANDS = [("logs", *DB), ("history", "history.db"), ("compare", "history.db", "a", "b")]


def add_a_column(db):
    db.table("audits").add_column("later", str)


def fail_halfway(db):
    db.table("half").insert({"id": 1})
    raise RuntimeError


@pytest.mark.parametrize("before", ["nothing", "an empty file", "an empty database"])
def test_a_history_is_made_from_nothing(before):
    if before == "an empty file":
        Path("history.db").touch(0o644)
    if before == "an empty database":
        query("vacuum")
    assert run(write_logs("a"), *DB).exit_code == 0
    assert column("pragma user_version") == [len(MIGRATIONS)]
    assert column("select session from audits") == ["a"]
    assert os.name != "posix" or stat.S_IMODE(Path("history.db").stat().st_mode) == 0o600


def test_an_older_history_is_brought_up_to_date_once(monkeypatch):
    run(write_logs("a", "loses"), *DB)
    before = contents()
    monkeypatch.setattr(database, "MIGRATIONS", [*MIGRATIONS, add_a_column])
    assert [run("history", "history.db").exit_code for _ in range(2)] == [0, 0]
    assert column("pragma user_version") == [len(MIGRATIONS) + 1]
    assert column("select later from audits") == [None, None]
    assert contents() == before


def test_a_migration_that_fails_leaves_nothing_behind(monkeypatch):
    run(write_logs("a"), *DB)
    before = query("select * from sqlite_master")
    monkeypatch.setattr(database, "MIGRATIONS", [*MIGRATIONS, add_a_column, fail_halfway])
    with pytest.raises(RuntimeError), open_history("history.db"):
        pass
    assert query("select * from sqlite_master") == before
    assert column("pragma user_version") == [len(MIGRATIONS)]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_newer_history_is_refused_and_left_alone(command):
    run(write_logs("a"), *DB)
    query("pragma user_version = 99")
    before = Path("history.db").read_bytes()
    done = run(*command)
    assert done.exit_code == 2
    assert f"schema version 99, and this compaction-audit reads up to {len(MIGRATIONS)}" in done.stderr
    assert Path("history.db").read_bytes() == before


@pytest.mark.parametrize("file", ["other/state.db", "other/config.yaml"])
def test_another_programs_file_is_never_written_to(file):
    with Home("other") as home:
        home.chat().work()
    before = fingerprint("other")
    done = run(write_logs("a"), *LEXICAL, "--db", file)
    assert (done.exit_code, "no history of compaction-audit" in done.stderr) == (2, True)
    assert fingerprint("other") == before


@pytest.mark.parametrize(("file", "cause"), [("logs", "no file"), ("-", "has to be a file"), ("", "has to be a file")])
def test_a_history_has_to_be_a_file(file, cause):
    done = run(write_logs("a"), *LEXICAL, "--db", file)
    assert (done.exit_code, cause in done.stderr) == (2, True)


def test_reading_makes_no_history():
    done = run("history", "history.db")
    assert (done.exit_code, "there is no history here" in done.stderr) == (2, True)
    assert not Path("history.db").exists()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_damaged_history_is_named_as_the_cause(command):
    run(write_logs("a"), *DB)
    Path("history.db").write_bytes(Path("history.db").read_bytes()[:6000])
    done = run(*command)
    assert (done.exit_code, "history.db: error: the history is damaged" in done.stderr) == (2, True)


def test_a_locked_history_is_named_as_the_cause(monkeypatch):
    run(write_logs("a"), *DB)
    monkeypatch.setattr(database, "BUSY_SECONDS", 0.05)
    with closing(sqlite3.connect("history.db")) as other:
        other.execute("begin exclusive")
        done = run("logs", *DB)
    assert (done.exit_code, "the history is locked" in done.stderr) == (2, True)


def test_a_history_may_lie_among_the_logs_under_any_name():
    flags = (*LEXICAL, "--db", "logs/né w?/a #1%20.db")
    first, second = run(write_logs("a", "b"), *flags), run("logs", *flags)
    assert (first.exit_code, first.output) == (0, second.output)
    assert column("select count(*) from audits", flags[-1]) == [2]


def test_every_table_and_column_is_documented():
    run(write_logs("a"), *DB)
    page = (ROOT / "docs" / "history.md").read_text(encoding="utf-8")
    rows = dict(re.findall(r"^\| `(\w+)`[^|]*\|(.*)$", page.partition("## Tables")[2], re.MULTILINE))
    for table in column("select name from sqlite_master where type = 'table'"):
        if table.startswith("_"):
            assert f"`{table}`" in page
            continue
        assert set(re.findall(r"`(\w+)`", rows[table])) == set(column(f"select name from pragma_table_info('{table}')"))


def test_the_documented_queries_run():
    run(write_logs("a", "loses"), *DB)
    page = (ROOT / "docs" / "history.md").read_text(encoding="utf-8")
    results = [query(sql) for sql in re.findall(r"```sql\n(.*?)```", page, re.DOTALL)]
    assert results
    assert all(results)
