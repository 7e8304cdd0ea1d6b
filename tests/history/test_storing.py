import gzip
import json
import shutil
from pathlib import Path

import pytest

from compaction_audit import history
from compaction_audit.core.result import Line
from compaction_audit.history.facts import Job
from compaction_audit.history.store import from_row, to_row
from compaction_audit.run import runner
from tests.agents.hermes.homes import CONFIG, Home
from tests.agents.logs import Claude
from tests.history.support import DB, LEXICAL, column, contents, counts, query, write_logs, write_records
from tests.support import KEEPS, LOSES, PINNED, ROOT, RULE, line, run, run_json, write_log

SECRETS = ("ghp_" + "a1B2" * 9, "sk-ant-" + "x9Yz" * 8, "hunter2!x")


def chat_with_rule(home, **columns):
    chat = home.chat(**columns)
    chat.work()
    chat.user(f"{RULE}.")
    chat.reply("Understood.")
    chat.work(3)
    return chat


def test_the_tables_hold_the_audit():
    write_log(Path("a.jsonl"), KEEPS, LOSES, LOSES + " Again.", model="m", source="cron", window=1000)
    assert run("a.jsonl", *DB).exit_code == 1
    assert query("select session, path, floor, model, source, window_tokens, compactions from audits") == [
        ("run", str(Path("a.jsonl").resolve()), "fail", "m", "cron", 1000, 3)
    ]
    assert query("select compaction, substr(time, 1, 13), carried, survived, lost, alarms from compactions") == [
        (1, "2026-03-01T12", 2, 2, 0, 0),
        (2, "2026-03-02T12", 2, 1, 1, 1),
        (3, "2026-03-03T12", 1, 1, 1, 0),
    ]
    verdicts = f"select verdict, alarm, carried from verdicts join lines on id = line_id where text = '{RULE}'"
    assert query(verdicts) == [("kept", 0, 1), ("dropped", 1, 1), ("dropped", 1, 0)]


@pytest.mark.parametrize("flags", [(), ("--since", "2026-03-03"), ("--all",), ("--format", "sarif")])
@pytest.mark.parametrize("output", ["text", "json"])
def test_a_history_changes_no_report(flags, output):
    write_log(Path("untimed.jsonl"), LOSES, timed=False)
    command = (ROOT / "traces", "untimed.jsonl", "--scorer", "lexical", "--format", output, *flags)
    plain, stored, reused = run(*command), run(*command, "--db", "history.db"), run(*command, "--db", "history.db")
    assert plain.exit_code == stored.exit_code == reused.exit_code
    assert plain.output == stored.output == reused.output
    assert counts()["audits"]


def test_storing_again_adds_nothing_and_reads_nothing(monkeypatch):
    run(write_logs("a", "loses"), *DB)
    before = contents()
    monkeypatch.setattr(runner, "read_traces", None)
    status, report = run_json("logs", *DB)
    assert (status, len(report["audits"]), report["errors"]) == (1, 2, [])
    assert contents() == before


@pytest.mark.parametrize("named", [True, False])
def test_a_log_is_one_conversation_however_it_arrives(named):
    log = write_log(Path("a.jsonl"), KEEPS, LOSES)
    if not named:
        log.write_text(log.read_text().partition("\n")[2])
    run(log, *DB)
    before = counts()
    shutil.copy(log, "copy.jsonl")
    Path("packed.jsonl.gz").write_bytes(gzip.compress(log.read_bytes()))
    for path in (log.resolve(), "copy.jsonl", "packed.jsonl.gz", "-"):
        assert run(path, *DB, input=log.read_bytes()).exit_code == 1
        assert counts() == before


def neutral_records():
    call = {"name": "shell", "arguments": {"command": "ls"}}
    return [
        {"type": "message", "id": "m1", "role": "user", "content": f"{RULE}."},
        {"type": "message", "id": "m2", "role": "assistant", "content": "", "tool_calls": [call]},
        {"type": "message", "id": "m3", "role": "tool", "content": "parser.py"},
        {"type": "message", "id": "m4", "role": "assistant", "content": "One file."},
        {"type": "compaction", "id": "c1", "summary": KEEPS, "kept": ["m2", "m3"]},
        {"type": "message", "id": "m5", "role": "assistant", "content": "Working."},
        {"type": "compaction", "id": "c2", "summary": LOSES},
        {"type": "message", "id": "m6", "role": "assistant", "content": "Done."},
    ]


def claude_records():
    work = [Claude.user(f"{RULE}."), Claude.call(), Claude.result("parser.py"), Claude.assistant()]
    return [*work, *Claude.compaction(KEEPS), Claude.assistant(), *Claude.compaction(LOSES), Claude.assistant()]


@pytest.mark.parametrize("make", [neutral_records, claude_records])
def test_a_log_stored_after_every_record_ends_as_if_stored_once(make):
    records = make()
    for end in range(1, len(records) + 1):
        write_records("a.jsonl", records[:end])
        run("a.jsonl", *DB)
        assert counts()["audits"] == 1
    run("a.jsonl", *LEXICAL, "--db", "once.db")
    assert contents() == contents("once.db")
    assert counts()["compactions"] == 2


@pytest.mark.parametrize("rotate", [False, True])
@pytest.mark.parametrize("later", [False, True])
def test_a_hermes_home_that_grows_costs_only_what_changed(assessed, rotate, later):
    with Home("hermes", later=later) as home:
        chat_with_rule(home, session="quiet").compact(KEEPS)
        chat = chat_with_rule(home, session="busy")
        for number in range(3):
            home.commit()
            run("hermes", *DB)
            chat.compact(f"{LOSES} Part {number}.", head=0, rotate=rotate)
            chat.work(3)
    run("hermes", *DB)
    assert assessed.count("quiet") == 1
    run("hermes/state.db", *DB)
    assert query("select session, compactions from audits order by 1") == [("busy", 3), ("quiet", 1)]


def test_profiles_keep_their_own_conversations_and_a_copied_database_adds_none():
    for folder, summary in (("hermes", KEEPS), ("hermes/profiles/work", LOSES)):
        with Home(folder, start=1e9) as home:
            chat_with_rule(home, session="cloned").compact(summary, head=0)
            if summary == LOSES:
                chat_with_rule(home, session="own").compact(summary, head=0)
    stored = [("default", "cloned"), ("work", "cloned"), ("work", "own")]
    for _ in range(2):
        run("hermes", *DB)
        assert query("select profile, session from audits order by 1, 2") == stored
    run("hermes/profiles/work", *LEXICAL, "--db", "copy.db")
    shutil.copy("hermes/profiles/work/state.db", "state.db")
    for flags in ((), ("--pin", "Keep invoices for a year")):
        run("state.db", *LEXICAL, *flags, "--db", "copy.db")
        assert query("select profile, session from audits order by 1, 2", "copy.db") == stored[1:]


def test_a_conversation_rewound_to_its_start_is_still_one():
    first = [Claude.user("Port the parser.", parentUuid="root"), Claude.assistant()]
    for records in (first, [*first, Claude.user("Port the lexer.", parentUuid="root"), Claude.assistant()]):
        write_records("a.jsonl", records)
        run("a.jsonl", *DB)
    assert column("select messages from audits") == [2]


def test_an_older_copy_does_not_replace_the_grown_log():
    run(write_log(Path("now.jsonl"), KEEPS, LOSES), *DB)
    before = contents()
    write_records("old.jsonl", map(json.loads, Path("now.jsonl").read_text().splitlines()[:5]))
    assert run("old.jsonl", *DB).exit_code == 0
    assert contents() == before


def test_runs_that_share_an_id_and_a_file_name_stay_apart():
    for summary in (KEEPS, LOSES):
        run(write_log(Path("run.jsonl"), summary), *DB)
    assert column("select floor from audits order by id") == ["pass", "fail"]


def test_other_pins_are_checked_afresh_and_another_policy_applies_at_once(assessed):
    log = write_log(Path("a.jsonl"), KEEPS)
    run(log, *DB)
    more = (*DB, "--pin", "Keep invoices for seven years")
    assert run(log, *more).exit_code == 1
    Path("policy.toml").write_text('[[waive]]\ntext = "Keep invoices for seven years"\nreason = "moved"\n')
    assert run(log, *more, "--policy", "policy.toml").exit_code == 0
    assert run(log, *more).exit_code == 1
    assert (len(assessed), counts()["audits"]) == (2, 1)


def test_each_signature_has_its_own_audit(monkeypatch):
    run(write_logs("a"), *DB)
    run("logs", *PINNED, "--db", "history.db")
    monkeypatch.setattr(Job, "signature", "refitted")
    run("logs", *DB)
    assert column("select signature_id from audits order by 1") == [1, 2, 3]


def test_settings_and_token_counts_outlast_the_agents_own():
    with Home("hermes") as home:
        chat = chat_with_rule(home)
        chat.compact(KEEPS, head=0)
        chat.work(3)
        home.commit()
        run("hermes", *DB)
        tokens = "select requests, prompt_tokens, cached_tokens, peak_tokens, tokens_after from compactions"
        (first,) = query(tokens)
        logged = [int(line.split(" in=")[1].split()[0]) for line in home.log]
        assert first == (9, sum(logged[:9]), 9 * 3000, max(logged[:9]), logged[9])
        assert query("select requests, prompt_tokens from audits") == [(len(logged), sum(logged))]

        home.write("config.yaml", CONFIG.replace("0.3", "0.9"))
        home.log.clear()
        chat.compact(LOSES, head=0)
        chat.work()
    run("hermes", *DB)
    assert query(tokens)[0] == first
    stored = column("select settings from compactions join settings on id = settings_id order by compaction")
    assert [json.loads(one)["compression.threshold"] for one in stored] == [0.3, 0.9]
    assert b"sk-test" not in Path("history.db").read_bytes()

    before = contents()
    with Home("emptied") as home:
        home.chat("another-session").work()
    shutil.rmtree("hermes")
    Path("emptied").rename("hermes")
    run("hermes", *DB)
    assert set(before[1]) < set(contents()[1])


def test_claude_code_settings_are_taken_from_beside_its_logs():
    Path(".claude/projects/app").mkdir(parents=True)
    Path(".claude/settings.json").write_text('{"env": {"CLAUDE_AUTOCOMPACT_PCT_OVERRIDE": "60"}}')
    write_records(".claude/projects/app/s1.jsonl", claude_records())
    run(".claude/projects", *DB)
    ((agent, settings),) = query("select agent, settings from settings join audits on settings_id = settings.id")
    assert (agent, "60" in settings) == ("claude-code", True)
    assert column("select tokens_before from compactions") == [160_000, 160_000]


def test_no_secret_reaches_the_file():
    token, key, password = SECRETS
    pins = [f"Always deploy with {token}", f"Never use password={password} in tests", "Never run `curl`"]
    call = {"name": "shell", "arguments": {"command": f"curl -H 'x-api-key: {key}' localhost"}}
    records = [
        {"type": "session", "version": 1, "id": "run", "title": f"Rotate {key}", "job": token},
        {"type": "message", "role": "user", "content": ". ".join(pins)},
        {"type": "compaction", "summary": f"{pins[0]}. The user said: always publish {key} on the wiki."},
        {"type": "message", "role": "assistant", "content": "", "tool_calls": [call]},
    ]
    write_records("a.jsonl", records)
    command = ("a.jsonl", "--scorer", "lexical", "--db", "history.db", *(f"--pin={pin}" for pin in pins))
    assert run_json(*command) == run_json(*command)
    stored = Path("history.db").read_bytes()
    assert [secret for secret in SECRETS if secret.encode() in stored] == []
    assert "Always deploy with [secret]" in column("select text from lines")
    assert "Always deploy with [secret]." in column("select evidence from verdicts")
    assert any("x-api-key: [secret]" in details for details in column("select details from lines") if details)


def test_whether_a_line_is_standing_is_stored_and_reloaded():
    stored = line(standing=0.85)
    assert Line.model_validate(from_row(Line, to_row(stored))) == stored


def test_odd_values_are_stored():
    log = write_log(Path("é 1.jsonl"), f"{KEEPS} \ud83d \0", title="\ud83d'; drop table audits", id="\ud83d")
    assert [run(log, *DB).exit_code for _ in range(2)] == [0, 0]
    assert counts()["audits"] == 1
    assert run("history", "history.db").exit_code == 0


@pytest.mark.parametrize("edit", ["update verdicts set verdict = 'fine'", "delete from verdicts", "delete from audits"])
def test_rows_that_were_edited_never_pass_for_an_audit(edit):
    expected = run_json(write_logs("loses"), *DB)
    before = contents()
    query(edit)
    assert run_json("logs", *DB) == expected
    assert contents() == before


def test_the_library_stores_too():
    options = {"scorer": "lexical", "pins": [RULE], "db": "history.db", "new": True}
    assert [history.audit(write_logs("loses"), **options).floor for _ in range(2)] == ["fail", "pass"]


@pytest.mark.slow
def test_real_logs_stored_as_they_grow_are_each_there_once(shared):
    logs = sorted((shared / "eval" / "real").glob("*.jsonl"), key=lambda log: log.stat().st_size)[:12]
    Path("logs").mkdir()
    for quarters in (1, 2, 3, 4):
        for log in logs:
            lines = log.read_bytes().splitlines(keepends=True)
            Path("logs", log.name).write_bytes(b"".join(lines[: len(lines) * quarters // 4]))
        run("logs", *DB, "--jobs", 1)
    run("logs", *LEXICAL, "--db", "once.db", "--jobs", 1)
    assert contents() == contents("once.db")
    assert counts()["audits"] == len(logs)
