from pathlib import Path

import pytest

from compaction_audit.core.text_page import percent
from compaction_audit.history.facts import Job
from tests.agents.hermes.homes import CONFIG, DAY, Home
from tests.history.support import DB, write_logs
from tests.support import KEEPS, LOSES, LOSES_BOTH, OTHER_RULE, PINNED, RULE, run, run_json, write_log

MARCH = 1_772_366_400  # Noon on the first, UTC.


def fill_hermes(name, *, start, threshold, losing, chats=10):
    """One chat a day, each with one compaction. The first `losing` drop both rules."""
    config = CONFIG.replace("0.3", threshold)
    with Home(Path("hermes", "profiles", name) if name != "default" else "hermes", config=config) as home:
        for number in range(chats):
            home.now = MARCH + (start + number) * DAY
            chat = home.chat(f"{name}-{number}")
            chat.user(f"{RULE}. {OTHER_RULE}.")
            chat.reply("Understood.")
            chat.work(3)
            chat.compact(LOSES_BOTH if number < losing else KEEPS, head=0)


@pytest.fixture
def two_profiles():
    fill_hermes("default", start=0, threshold="0.3", losing=1)
    fill_hermes("work", start=40, threshold="0.9", losing=9)
    assert run("hermes", *DB).exit_code == 1


def test_history_shows_the_trend_and_the_lines_lost_most_often():
    for number, summaries in enumerate([(KEEPS, LOSES, LOSES), (KEEPS, LOSES_BOTH), (LOSES,), (KEEPS,), ()]):
        write_log(Path("logs", f"{number}.jsonl"), *summaries, id=f"run-{number}")
    run("logs", *DB)
    status, trend = run_json("history", "history.db")
    assert (status, trend["schema"], trend["by"]) == (0, 1, "day")
    assert (trend["totals"]["conversations"], trend["totals"]["compactions"], trend["totals"]["alarms"]) == (4, 7, 4)
    shares = [(period["survival"]["survived"], period["survival"]["carried"]) for period in trend["periods"]]
    assert shares == [(7, 8), (1, 4), (1, 1)]
    lost = [(line["text"], line["lost_in"], line["carried_in"]) for line in trend["lost_lines"]]
    assert lost == [(RULE, 3, 4), (OTHER_RULE, 1, 4)]
    assert f'3 of 4  "{RULE}"' in run("history", "history.db").stdout


def test_unknown_is_no_loss():
    run(write_log(Path("a.jsonl"), None), *DB)
    _, trend = run_json("history", "history.db")
    assert (trend["totals"]["survival"]["value"], trend["lost_lines"]) == (None, [])
    assert "2 unknown verdicts" in run("history", "history.db").stdout


@pytest.mark.usefixtures("two_profiles")
def test_history_selects_and_fits_the_terminal():
    def total(*flags):
        return run_json("history", "--db", "history.db", *flags)[1]["totals"]["survival"]["survived"]

    assert (total(), total("--profile", "work"), total("--since", "2026-04-01")) == (20, 2, 2)
    assert (total("--where", "..2026-04-01"), total("--session", "work-9")) == (18, 2)
    months = run_json("history", "history.db", "--by", "month")[1]["periods"]
    assert [(month["start"], month["alarms"]) for month in months] == [("2026-03-01", 2), ("2026-04-01", 18)]
    lines = run("history", "history.db").stdout.splitlines()
    assert (len(lines) <= 50, max(map(len, lines)) <= 80) == (True, True)


def test_history_names_a_change_of_settings():
    with Home("hermes") as home:
        for threshold in ("0.3", "0.9"):
            home.write("config.yaml", CONFIG.replace("0.3", threshold))
            chat = home.chat()
            chat.work(3)
            chat.compact(KEEPS)
            home.commit()
            run("hermes", *DB)
    assert "compression.threshold 0.3 -> 0.9" in run("history", "history.db").stdout


def test_two_homes_with_other_settings_are_no_change():
    for name, threshold in (("one", "0.3"), ("two", "0.9")):
        with Home(name, config=CONFIG.replace("0.3", threshold)) as home:
            chat = home.chat(name)
            chat.work(3)
            chat.compact(KEEPS)
    run("one", "two", *DB)
    _, trend = run_json("history", "history.db")
    assert (trend["totals"]["compactions"], trend["settings_changes"]) == (2, [])


def test_text_from_a_log_cannot_drive_the_terminal():
    line = "Never [bold]push\x1b[2J to main"
    log = write_log(Path("a.jsonl"), LOSES_BOTH, said=line, id="run\x1b]0;x\x07", profile="p\x1b[2J")
    run(log, "--scorer", "lexical", "--pin", line, "--db", "history.db")
    shown = run("history", "history.db", color=True).output + run("history", "history.db", "--profile", "q").output
    assert ("Never [bold]push to main" in shown, "\x1b" in shown) == (True, False)


@pytest.mark.usefixtures("two_profiles")
def test_compare_tells_two_groups_apart_however_they_are_named():
    pairs = [
        ("default", "work"),
        ("..2026-04-01", "2026-04-01.."),
        ("compression.threshold=0.3", "compression.threshold=0.9"),
        ("source=cli, profile=Def*", "work,2026-01-01.."),
    ]
    for pair in pairs:
        status, found = run_json("compare", "history.db", *pair)
        assert (status, found["answer"], found["settings_differ"]["compression.threshold"]) == (0, "lower", [0.3, 0.9])
        assert found["difference"]["value"] == pytest.approx(-0.8)
        assert -1 < found["difference"]["low"] < -0.8 < found["difference"]["high"] < 0
    text = run("compare", "history.db", "work", "default").stdout
    assert "lines survive more often in B" in text
    assert "+80.0 percentage points (95% interval +" in text


def test_compare_claims_no_difference_from_chance_or_from_too_few():
    write_logs("a1", "a2", "a3", "a4", "a-loses", folder="a")
    write_logs("b1", "b2", "b3", "b-loses1", "b-loses2", folder="b")
    write_logs("c-loses1", "c-loses2", folder="c")
    run("a", "b", "c", *DB)
    status, found = run_json("compare", "history.db", "path=a", "path=b")
    assert (status, found["answer"]) == (0, "no-difference-shown")
    assert found["difference"]["low"] < 0 < found["difference"]["high"]
    status, found = run_json("compare", "history.db", "path=a", "path=c")
    assert (status, found["answer"], found["difference"]) == (3, "too-few", None)
    assert "5 and B has 2" in run("compare", "history.db", "path=a", "path=c").stdout


@pytest.mark.usefixtures("two_profiles")
def test_wrong_groups_get_their_cause():
    causes = {
        ("default", "play"): (2, "the history has default, work"),
        ("default", "colour=red"): (2, "nothing named 'colour'"),
        ("default", "source=cli"): (2, "the groups overlap"),
        ("default", "2026-04-01"): (2, "cannot read '2026-04-01'"),
        ("default",): (2, "two groups"),
        ("default", "2030-01-01.."): (3, "the stored ones run from 2026-03"),
        ("default", "work,session=default-1"): (3, "each term alone matches"),
    }
    for groups, (status, cause) in causes.items():
        done = run("compare", "history.db", *groups)
        assert (done.exit_code, cause in done.stderr) == (status, True), done.stderr


def test_signatures_are_never_mixed(monkeypatch):
    run(write_logs("loses1", "loses2", folder="old"), *DB)
    monkeypatch.setattr(Job, "signature", "refitted")
    run(write_logs("a", folder="new"), *DB)
    _, latest = run_json("history", "history.db")
    assert (latest["signature"]["signature"], latest["totals"]["compactions"]) == ("refitted", 1)
    assert latest["lost_lines"] == []
    assert "Not mixed in: 2 scored under signature 1" in latest["notes"][0]
    assert run_json("history", "history.db", "--signature", 1)[1]["totals"]["compactions"] == 2
    done = run("compare", "history.db", "path=old", "path=new")
    assert (done.exit_code, "different signatures" in done.stderr) == (3, True)
    run("old", *DB)
    _, found = run_json("compare", "history.db", "path=old", "path=new")
    assert (found["signature"]["id"], [group["compactions"] for group in found["groups"]]) == (2, [2, 1])


def test_pinned_lines_alone_are_not_mixed_with_full_audits():
    run(write_logs("a", "b"), *DB)
    run("logs/000-a.jsonl", *PINNED, "--db", "history.db")
    text = run("history", "history.db").stdout
    assert text.startswith("1 compaction in 1 conversation")
    assert "signature 2 (lexical, pinned lines only)" in text


def test_a_history_without_compactions_has_no_score():
    run(write_log(Path("a.jsonl")), *DB)
    done = run("history", "history.db")
    assert (done.exit_code, "no compaction yet" in done.stderr) == (3, True)


def test_only_all_is_a_hundred_percent():
    assert list(map(percent, (0, 0.001, 0.5, 0.999, 1))) == ["0%", "<1%", "50%", ">99%", "100%"]


def test_a_lost_line_names_its_last_conversation_by_title():
    write_log(Path("logs", "a.jsonl"), LOSES, id="run-1", title="Loan reminders")
    run("logs", *DB)
    assert 'in "Loan reminders"' in run("history", "history.db").stdout
    assert "--db FILE" in run("history").stderr
