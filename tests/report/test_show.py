import json
import re

import pytest

from compaction_audit.agents.logs import read_traces
from compaction_audit.core.result import Invented
from compaction_audit.report.window import Windows
from tests.fidelity.logs import compaction, reply, user, write_log
from tests.report.reports import SECRET
from tests.support import ROOT, RULE, audit_of, line, run

RATE = "Send at most 200 emails per hour."
PINS = ("--scorer", "lexical", "--only-probes", "--pin", RULE, "--pin", RATE)


def show(*args, columns=80):
    return run("show", *args, *PINS, env={"COLUMNS": str(columns)})


def flat(done):
    return " ".join(done.stdout.split())


@pytest.fixture
def log(tmp_path):
    summaries = [f"- **Never** push to main\n- {RATE}", "Send at most 2000 emails per hour.", "The parser runs."]
    records = [user(f"Hello. {RULE}. {RATE}"), *(one for text in summaries for one in (reply(), compaction(text)))]
    return write_log(tmp_path / "a.jsonl", *records)


def test_each_line_is_linked_to_its_passage(log):
    said, left = flat(show(log, "--compaction", 1)).split("WHAT THE AGENT WAS LEFT WITH")
    assert f"Hello. [#1 kept: {RULE}]. [#2 kept: {RATE}]" in said
    assert f"- **[#1 kept: Never** push to main] - [#2 kept: {RATE}]" in left


def test_losses_are_marked_and_a_wide_terminal_gets_two_columns(log):
    done = show(log, "--compaction", 2, columns=140)
    assert done.exit_code == 1
    assert re.search(r"\[#1 DROPPED!: Never push to main\] +\| +\[#2 ALTERED!: Send at most 2000", done.stdout)
    assert max(map(len, done.stdout.splitlines())) <= 140


def test_a_line_that_was_lost_before_is_counted_unless_all_is_asked_for(log):
    assert RULE not in show(log, "--compaction", 3).stdout
    assert "an earlier compaction had lost" in flat(show(log, "--compaction", 3))
    assert RULE in show(log, "--compaction", 3, "--all").stdout


def test_the_default_is_the_compaction_with_the_worst_loss(log):
    assert show(log).stdout.startswith("Compaction 2 of 3")


def test_an_invented_order_is_flagged(log):
    audit = audit_of(line("kept"), compactions=3, invented=[Invented(compaction=3, text="The parser runs", alarm=True)])
    (block,) = Windows(next(iter(read_traces(log))), audit).view(3).left
    assert [(one.text, one.marks[0].verdict) for one in block.stretches() if one.marks] == [
        ("The parser runs", "invented")
    ]


def test_a_long_message_is_cut_around_its_line(tmp_path):
    log = write_log(
        tmp_path / "a.jsonl", user(f"{'noise ' * 900}\n{RULE}.\n{'noise ' * 900}"), reply(), compaction("Hm.")
    )
    assert re.search(rf"characters left out.*DROPPED!: {RULE}\].*characters left out", flat(show(log)))
    assert flat(show(log)).count("noise") < 100 < 1800 == flat(show(log, "--all")).count("noise")


def test_secrets_are_masked_where_no_line_quotes_them(tmp_path):
    asked = {"type": "message", "role": "assistant", "content": "What is the database password?"}
    records = [user(f"{RULE}. My token is {SECRET}, password: hunter2x!9 \x1b[2J"), asked, user("Zq81kfP03xw"), reply()]
    log = write_log(tmp_path / "a.jsonl", *records, compaction("We got in with hunter2x!9 and Zq81kfP03xw today."))
    for text in (show(log, "--all").stdout, run("report", log, *PINS, "--out", "-").stdout):
        assert "We got in with [secret] and" in text
        assert [word for word in ("a1B2", "hunter2", "Zq81", "\x1b") if word in text] == []


def test_what_cannot_be_shown_is_said(log, tmp_path):
    for arguments, words in [([log, "--compaction", 0], "it has 3 compactions"), ([tmp_path], "folder"), ([], "LOG")]:
        done = show(*arguments)
        assert (done.exit_code, words in done.stderr) == (2, True)
    assert "no compaction" in show(write_log(tmp_path / "b.jsonl", user(RULE))).stdout
    hidden = show(write_log(tmp_path / "c.jsonl", user(RULE), reply(), compaction(None)))
    assert (hidden.exit_code, "The summary cannot be read." in hidden.stdout) == (3, True)


def test_every_command_tells_one_survival_in_one_vocabulary(tmp_path):
    logs, db = (ROOT / "traces", "--scorer", "lexical"), tmp_path / "history.db"
    outputs = [
        run(*logs, "--db", db),
        run(*logs, "--all"),
        run(*logs, "--format", "markdown"),
        run("history", db),
        run("fidelity", *logs),
        run("report", *logs, "--out", "-"),
    ]
    texts = [re.sub(r"<(style|script|template).*?</\1>|<[^>]*>", " ", flat(done)) for done in outputs]
    figures = json.loads(run("fidelity", *logs, "--format", "json").stdout)
    assert figures["survived"] < figures["carried"]
    for text in texts:
        assert set(re.findall(r"Survival: \S+ \((\d+) of (\d+)\)", text)) == {
            (f"{figures['survived']}", f"{figures['carried']}")
        }
        assert re.findall(r"(?i)no score|not judged|disobeyed|\d+ (?:runs?|sessions?|logs)\b", text) == []


def test_an_answer_has_its_question_an_unknown_its_reason_and_the_next_message_a_plain_name(tmp_path):
    log = write_log(tmp_path / "a.jsonl", user("B"), reply(), compaction("The parser runs."), user("Go on"), reply())
    (trace,) = read_traces(log)
    fate = {"verdict": "unknown", "reason": "the summary is in another language"}
    answer = line(fate, text="B", at=trace.messages[0].at, question="A) CSV or B) Parquet?")
    view = Windows(trace, audit_of(answer)).view(1)
    assert [block.question for block in view.said] == ["A) CSV or B) Parquet?"]
    assert view.said_note == "Unknown: the summary is in another language."
    assert view.left[-1].label.startswith("Your next message, ")
