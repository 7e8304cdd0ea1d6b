"""Homes, profiles, databases and exports as the reader meets them."""

import random
import shutil
import sqlite3
from collections import Counter

import pytest

from compaction_audit.agents.hermes.blocks import Piece
from compaction_audit.agents.hermes.home import is_hermes, profiles
from compaction_audit.agents.hermes.reader import is_export, read_export, read_hermes
from compaction_audit.agents.shared.database import open_database
from compaction_audit.core.errors import InputError, NoScoreError, NotALogError
from tests.agents.hermes.homes import CRON, MERGED_END, MERGED_START, SKILL, TODO, Home, fingerprint, framed, steer
from tests.agents.hermes.reading import said, trace_of, traces


def closed_home(folder, chats=1):
    with Home(folder) as home:
        for _ in range(chats):
            chat = home.chat()
            chat.work(4)
            chat.compact("Summary.")
    return folder


def test_a_lived_in_home(lived_in):
    found = list(read_hermes(lived_in.folder))
    assert len(found) == lived_in.conversations
    assert sum(len(trace.compactions) for trace in found) == lived_in.compactions
    assert sum(c.status == "failed" for trace in found for c in trace.compactions) == lived_in.fallbacks > 0
    assert Counter(trace.job for trace in found if trace.source == "cron") == lived_in.runs
    assert {(t.path, t.format, t.in_store, t.window, t.problems) for t in found} == {
        (str(lived_in.folder), "hermes", True, 200_000, ())
    }
    assert not [text for trace in found for text in said(trace) if "refund" in text]


def test_selecting_a_profile_or_a_source(lived_in):
    work = lived_in.folder / "profiles" / "work"
    assert [profile.name for profile in profiles(lived_in.folder)] == ["default", "ops", "work"]
    for found in (read_hermes(lived_in.folder, profile="work"), read_hermes(work), read_hermes(work / "state.db")):
        assert [trace.profile for trace in found] == ["work"] * 45
    assert len(list(read_hermes(lived_in.folder, source="cron"))) == sum(lived_in.runs.values())
    assert list(read_hermes(lived_in.folder, profile="work", source="cron")) == []


def test_what_is_hermes(tmp_path):
    home = closed_home(tmp_path / "a home ? #1 é")
    shutil.copy(home / "state.db", tmp_path / "restored.sqlite")
    (tmp_path / "other").mkdir()
    other = sqlite3.connect(tmp_path / "other" / "state.db")
    other.execute("CREATE TABLE sessions (id)")
    other.close()
    assert all(is_hermes(path) for path in (home, home / "state.db", tmp_path / "restored.sqlite"))
    assert not any(is_hermes(path) for path in (tmp_path, tmp_path / "other", home / "config.yaml", tmp_path / "no"))
    with pytest.raises(NotALogError, match=r"no state\.db"):
        list(read_hermes(tmp_path))


def test_a_database_from_before_compaction_in_place(hermes):
    chat = hermes.chat()
    chat.work(4)
    chat.compact("Summary.", rotate=True)
    for column in ("active", "compacted", "api_content", "observed"):
        hermes.db.execute(f"ALTER TABLE messages DROP COLUMN {column}")
    assert [len(compaction.kept) for compaction in trace_of(hermes).compactions] == [6]


def test_rows_in_a_live_wal_are_read_and_nothing_changes(hermes):
    hermes.chat().work(2)
    hermes.commit()
    before = fingerprint(hermes.folder)
    assert (hermes.folder / "state.db-wal").stat().st_size > (hermes.folder / "state.db").stat().st_size
    assert [len(trace.messages) for trace in read_hermes(hermes.folder)] == [8]
    assert fingerprint(hermes.folder) == before


def test_a_wal_that_a_crash_left_behind(hermes, tmp_path):
    hermes.chat().work(2)
    hermes.commit()
    crashed = shutil.copytree(hermes.folder, tmp_path / "crashed", ignore=shutil.ignore_patterns("*-shm"))
    with_index = shutil.copytree(hermes.folder, tmp_path / "with index")
    for folder in (crashed, with_index):
        before = fingerprint(folder)
        assert [len(trace.messages) for trace in read_hermes(folder)] == [8]
        assert fingerprint(folder) == before
    assert not (crashed / "state.db-shm").exists()


def test_a_closed_database_in_a_read_only_folder_gets_no_side_files(tmp_path):
    folder = closed_home(tmp_path / "home")
    before = sorted(folder.rglob("*"))
    folder.chmod(0o555)
    try:
        assert len(list(read_hermes(folder))) == 1
    finally:
        folder.chmod(0o755)
    assert sorted(folder.rglob("*")) == before


def test_the_connection_cannot_write(hermes):
    with pytest.raises(InputError, match="READONLY"), open_database(hermes.folder / "state.db") as connection:
        connection.execute("DELETE FROM sessions")


@pytest.mark.parametrize("stays_open", [True, False])
def test_hermes_starts_writing_in_the_middle_of_a_read(tmp_path, stays_open):
    folder = closed_home(tmp_path, chats=2)
    reading = read_hermes(folder)
    next(reading)
    writer = sqlite3.connect(folder / "state.db")
    with writer:
        writer.execute(
            "INSERT INTO messages (session_id, role, content, timestamp) SELECT max(id), 'user', ?, 1 FROM sessions",
            ("new " * 5000,),
        )
    if not stays_open:
        writer.close()
    assert said(next(reading))[-1].startswith("new new")
    writer.close()


def test_a_paused_read_does_not_hold_up_a_checkpoint(hermes):
    hermes.chat().work()
    hermes.chat().work()
    hermes.commit()
    reading = read_hermes(hermes.folder)
    next(reading)
    assert hermes.db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone() == (0, 0, 0)
    assert len(next(reading).messages) == 4


def test_a_damaged_conversation_does_not_stop_the_rest(tmp_path):
    with Home(tmp_path) as home:
        home.chat().work()
        home.chat().user("z" * 40_000)
        home.chat().work()
    data = bytearray((tmp_path / "state.db").read_bytes())
    page = (data.index(b"z" * 4092) // 4096 + 1) * 4096
    data[page : page + 4096] = b"\xff" * 4096
    (tmp_path / "state.db").write_bytes(data)
    found = list(read_hermes(tmp_path))
    assert [len(trace.messages) for trace in found] == [4, 0, 4]
    assert [(p.message, p.blocks_pass) for p in found[1].problems] == [
        ("it cannot be read: the database is damaged", True)
    ]


@pytest.mark.parametrize("content", [b"", b"\0" * 8192, b"SQLite format 3\0" + b"\7" * 200])
def test_a_damaged_profile_is_reported_after_the_others(tmp_path, content):
    closed_home(tmp_path / "profiles" / "work")
    (tmp_path / "state.db").write_bytes(content)
    assert is_hermes(tmp_path / "state.db")
    reading = read_hermes(tmp_path)
    assert next(reading).profile == "work"
    with pytest.raises(InputError, match="restore a backup"):
        next(reading)


def test_odd_values_in_rows_and_side_files(hermes):
    chat = hermes.chat(model_config="{broken")
    chat.add("session_meta", None)
    chat.user(b"caf\xe9", timestamp="yesterday")
    chat.user("\0json:{cut off", timestamp=1e30)
    chat.add("assistant", "Hello.", tool_calls='[7, {"function": {"arguments": "["}}]')
    chat.add("assistant", None, tool_calls="{")
    hermes.write("config.yaml", "model: [")
    hermes.write("cron/jobs.json", "7")
    hermes.write("logs/agent.log", f"2026-99-99 00:00:00,000 INFO [{chat.id}] a.b: API call #1: m in=5 \n")
    trace = trace_of(hermes)
    assert [(m.text, m.time) for m in trace.messages[:2]] == [("caf\ufffd", None), ("{cut off", None)]
    assert (len(trace.messages), trace.window) == (3, None)


@pytest.mark.parametrize("zone", [0, 3600, -8 * 3600, 5.75 * 3600])
def test_token_counts_are_tied_in_any_time_zone_and_across_rotated_logs(hermes, zone):
    hermes.chat(zone=zone).work(3)
    hermes.write("logs/agent.log.1", "".join(hermes.log[1:3]))
    del hermes.log[:3]
    replies = [message for message in trace_of(hermes).messages if message.role == "assistant"]
    counts = [reply.prompt_tokens for reply in replies]
    assert counts[0] is None
    assert counts[1:] == sorted(set(counts[1:]))
    assert {reply.cached_tokens for reply in replies[1:]} == {3000}


def test_token_counts_that_fit_two_calls_are_left_out(hermes):
    hermes.chat().work(3)
    hermes.log.append(hermes.log[2].replace("in=", "in=9"))
    counts = [message.prompt_tokens for message in trace_of(hermes).messages if message.role == "assistant"]
    assert [count is None for count in counts] == [False, False, True, False, False, False]


def test_the_window_of_another_model_comes_from_the_cache(hermes):
    hermes.write("context_length_cache.yaml", "context_lengths:\n  big@http://a/v1: 400000\n  big@http://b/v1: 9\n")
    hermes.chat(model="big", billing_base_url="http://a/v1/")
    hermes.chat(model="unknown")
    hermes.chat()
    assert [trace.window for trace in traces(hermes)] == [400_000, None, 200_000]


@pytest.mark.parametrize("shape", ["compactions", "same turn again", "micro"])
def test_comparisons_grow_with_the_rows(tmp_path, monkeypatch, shape):
    compare, counted = Piece.repeats, Counter()
    monkeypatch.setattr(Piece, "repeats", lambda *pair: counted.update("n") or compare(*pair))

    def cost(turns):
        with Home(tmp_path / str(turns), later=shape == "micro", uids=False) as home:
            chat = home.chat()
            chat.work()
            for turn in range(turns):
                if shape == "same turn again":
                    chat.user(chat.live[0]["content"])
                    chat.reply("Nothing new.")
                else:
                    chat.work(2)
                    chat.micro_compact(f"{turn}") if shape == "micro" else chat.compact(f"{turn}")
            chat.compact("Last.")
            (rows,) = home.db.execute("SELECT count(*) FROM messages").fetchone()
        counted.clear()
        list(read_hermes(home.folder))
        return counted["n"] / rows

    assert cost(60) < 1.5 * cost(15)


def exported(hermes, drop=()):
    return [(line, record) for line, record in enumerate(hermes.export(), 1) if record["id"] not in drop]


def test_an_export_is_audited_as_far_as_it_is_whole(hermes):
    whole, cut = hermes.chat(), hermes.chat()
    whole.work()
    cut.work(4)
    cut.compact("Summary.")
    reading = read_export("all.jsonl", exported(hermes))
    trace = next(reading)
    assert (trace.path, trace.session, trace.in_store, len(trace.messages)) == ("all.jsonl", whole.id, True, 4)
    with pytest.raises(NoScoreError, match=r"all\.jsonl:1:.*\n.*state\.db"):
        next(reading)


def test_a_rotation_export_needs_every_session_whole(hermes):
    chat = hermes.chat()
    parent = chat.id
    chat.work(4)
    chat.compact("One.", rotate=True)
    chat.work(3)
    assert [len(trace.compactions) for trace in read_export("x", exported(hermes))] == [1]
    partial = [exported(hermes, drop=[parent]), exported(hermes, drop=[chat.id])]
    chat.compact("Two.")
    for records in (*partial, exported(hermes)):
        with pytest.raises(NoScoreError):
            list(read_export("x", records))


def test_what_is_an_export(hermes):
    hermes.chat()
    assert is_export(hermes.export()[0])
    assert not any(is_export(record) for record in ([], {"messages": []}, {"id": 1, "source": 1, "started_at": 1}))
    (_, damaged) = read_export("x", [*exported(hermes), (2, {"id": "b"})])
    assert [(problem.at, problem.blocks_pass) for problem in damaged.problems] == [(2, True)]


def test_rows_in_any_order_and_state_give_a_sound_trace(any_hermes):
    chance = random.Random(3)
    merged = f"{MERGED_START}\nyes\n\n{MERGED_END}\n\n{framed('B')}"
    texts = ["", "yes", "no", "yes\n\nno", TODO, framed("A"), framed(""), merged, f"x{steer('stop')}", CRON, SKILL]
    for _ in range(150):
        chat = any_hermes.chat()
        for _ in range(chance.randrange(25)):
            call = chance.choice("ab")
            columns = {"active": chance.choice([0, 0, 1]), "compacted": chance.choice([0, 1]), "tool_call_id": call}
            columns["tool_calls"] = chance.choice([None, f'[{{"id": "{call}"}}]'])
            columns["api_content"] = chance.choice([None, None, *texts[:4]])
            columns |= {"message_uid": chance.choice("uvwxyz")} if any_hermes.uids else {}
            chat.add(chance.choice(["user", "assistant", "tool"]), chance.choice(texts), **columns)
            if chance.random() < 0.05:
                chat.rewrite([], rotate=True)
    for trace in traces(any_hermes):
        ids = [message.id for message in trace.messages]
        assert len(set(ids)) == len(ids)
        positions = [compaction.position for compaction in trace.compactions]
        assert positions == sorted(positions)
        assert all(set(compaction.kept) <= set(ids[: compaction.position]) for compaction in trace.compactions)
