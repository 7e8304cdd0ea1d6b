"""Folders of small logs, and looking into a history."""

import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from tests.support import KEEPS, LOSES, OTHER_RULE, RULE, write_log

RIG = str(Path(__file__).with_name("rig.py"))
LEXICAL = ("--scorer", "lexical", "--pin", RULE, "--pin", OTHER_RULE)
DB = (*LEXICAL, "--db", "history.db")
TABLES = ("audits", "compactions", "lines", "verdicts", "invented")
PATIENCE = 300


def write_logs(*sessions, folder="logs"):
    """In this order. A session whose id holds "loses" drops the rule."""
    for number, session in enumerate(sessions):
        write_log(Path(folder, f"{number:03}-{session}.jsonl"), LOSES if "loses" in session else KEEPS, id=session)
    return folder


def write_records(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")


def query(sql, db="history.db"):
    with closing(sqlite3.connect(db, timeout=PATIENCE)) as connection, connection:
        return connection.execute(sql).fetchall()


def column(sql, db="history.db"):
    return [value for (value,) in query(sql, db)]


def counts(db="history.db"):
    return {table: column(f"select count(*) from {table}", db)[0] for table in TABLES}


def contents(db="history.db"):
    """What a history says, without row ids and times of storing. Fails unless it is whole."""
    assert query("pragma integrity_check", db) == [("ok",)]
    assert query("pragma foreign_key_check", db) == []
    verdicts = """
        select session, floor, compactions, c.compaction, survived, alarms, line, verdict, alarm, evidence
        from audits a left join compactions c on c.audit_id = a.id left join lines l on l.audit_id = a.id
        left join verdicts v on v.line_id = l.id and v.compaction = c.compaction order by 1, 4, 7"""
    return counts(db), query(verdicts, db)


def journal():
    """(process id, event), as `rig.py` wrote them."""
    lines = Path("journal").read_text().splitlines() if Path("journal").exists() else []
    return [(int(pid), event) for pid, event in map(str.split, lines)]


def events():
    return [event for _, event in journal()]


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def finish(process):
    out, err = process.communicate(timeout=PATIENCE)
    return process.returncode, out, err
