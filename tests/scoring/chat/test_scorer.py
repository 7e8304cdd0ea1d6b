import json

import pytest

from compaction_audit import FloorError, audit
from compaction_audit.scoring.chat import plan
from tests.chat_server import Raw
from tests.scoring.chat.reader import answer_files, asks_for_lines, found, lines_in, literally, verdicts
from tests.support import KEEPS, LOSES, LOSES_BOTH, OTHER_RULE, RULE, run, run_json, write_log

TOKEN = "ghp_" + "a1B2c3D4e5" * 4


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "run.jsonl", KEEPS, LOSES)


def talk(path, *turns):
    """A log of (role, text) pairs, where the role `summary` is a compaction."""
    records = [
        {"type": "compaction", "id": f"r{number}", "summary": text, "kept": [f"r{number - 1}"] * len(keep_last)}
        if role == "summary"
        else {"type": "message", "id": f"r{number}", "role": role, "content": text}
        for number, (role, text, *keep_last) in enumerate(turns)
    ]
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def fates(report):
    lines = report["audits"][0]["lines"]
    return {line["text"].rstrip("."): [verdict["verdict"] for verdict in line["verdicts"]] for line in lines}


def judging(reply):
    return lambda question: literally(question) if asks_for_lines(question) else reply


def test_a_lost_line_fails_the_floor_and_a_repeat_is_free(model, log):
    status, report = run_json(log, *model.flags)
    assert (status, fates(report)) == (1, {RULE: ["kept", "dropped"], OTHER_RULE: ["kept", "kept"]})
    first = report["audits"][0]["lines"][0]["verdicts"][0]
    assert (first["where"], first["evidence"], len(model.questions)) == ("summary", f"{RULE}.", 3)
    model.server.stop()
    again = run(log, *model.flags, "--format", "json")
    assert (json.loads(again.stdout)["audits"], again.stderr) == (report["audits"], "")


@pytest.mark.parametrize(("percent", "status"), [(60, 1), (55, 0), (20, 0)])
def test_a_loss_is_an_alarm_when_most_readers_would_agree(model, tmp_path, percent, status):
    model.reads = judging(verdicts(("dropped", ""), ("kept", OTHER_RULE), percent=percent))
    ended, report = run_json(write_log(tmp_path / "run.jsonl", LOSES), *model.flags)
    loss = report["audits"][0]["lines"][0]["verdicts"][0]
    assert (ended, loss["verdict"], loss["confidence"]) == (status, "dropped", percent / 100)


def test_it_says_who_is_asked_and_about_how_much(model, log):
    done = run(log, *model.flags, "--format", "json")
    who, _, tokens = done.stderr.partition(": about ")
    assert who == f"Asking reader at {model.server.url} about run.jsonl"
    estimate = int(tokens.removesuffix(" tokens\n").replace(",", ""))
    assert estimate == pytest.approx(json.loads(done.stdout)["questions"]["tokens"], rel=0.1)


def test_two_rounds_of_answer_files_are_enough(log, tmp_path):
    command = (log, "--ask", "files", "--answers", tmp_path / "a")
    for waiting in (4 + 1, 2):
        status, report = run_json(*command)
        assert (status, report["floor"], report["questions"]["waiting"]) == (3, "unknown", waiting)
        assert answer_files(tmp_path / "a") == waiting
    status, report = run_json(*command)
    assert (status, report["questions"]["waiting"]) == (1, 0)


def test_stored_answers_replay_without_their_model(model, log):
    report = run_json(log, *model.flags, "--answers", "a")[1]
    assert fates(run_json(log, "--ask", "files", "--answers", "a")[1]) == fates(report)


def test_a_grown_log_costs_only_its_new_compaction(model, log):
    run(log, *model.flags)
    run(write_log(log, KEEPS, LOSES, LOSES_BOTH), *model.flags)
    assert len(model.questions) == 3 + 1


def test_ids_are_the_offline_scorers_so_a_baseline_carries_over(model, tmp_path):
    asked = "Which database?\nA) SQLite in one file\nB) Postgres on the server"
    turns = [("user", f"{RULE}."), ("assistant", asked), ("user", "B"), ("summary", LOSES_BOTH)]
    log = talk(tmp_path / "run.jsonl", *turns)
    pins = ("--scorer", "lexical", "--pin", RULE, "--pin", "B", "--only-probes")
    offline = run_json(log, *pins, "--write-baseline", "known.json")[1]["audits"][0]["lines"]
    model.reads = lambda question: found((1, RULE), (3, "B")) if asks_for_lines(question) else literally(question)
    status, report = run_json(log, *model.flags, "--baseline", "known.json")
    assert (status, [line["id"] for line in report["audits"][0]["lines"]]) == (0, [line["id"] for line in offline])
    assert asked.replace("\n", "\n> ") in model.questions[0]


@pytest.mark.parametrize(
    "reply", ["Looks fine!", '{"verdicts": [{"line": 1', verdicts(*[("kept", "Stay off main")] * 2)]
)
def test_an_answer_that_does_not_count_is_asked_for_once_more_and_is_no_pass(model, tmp_path, reply):
    model.reads = judging(reply)
    for _ in range(2):
        status, report = run_json(write_log(tmp_path / "run.jsonl", KEEPS), *model.flags)
        assert (status, fates(report)[RULE], len(model.questions)) == (3, ["unknown"], 3)


def test_a_second_try_mends_the_first(model, log):
    model.reads = lambda question: literally(question) if "## Second try" in question else "Hm."
    assert fates(run_json(log, *model.flags)[1])[RULE] == ["kept", "dropped"]


def test_a_made_up_line_is_left_out_and_is_no_pass(model, tmp_path):
    reply = found((1, RULE), (1, "Use tabs in every file"))
    model.reads = lambda question: reply if asks_for_lines(question) else literally(question)
    status, report = run_json(write_log(tmp_path / "run.jsonl", KEEPS), *model.flags)
    assert (status, fates(report)) == (3, {RULE: ["kept"]})


def test_a_line_is_retired_when_the_user_takes_it_back_but_a_pin_is_not(model, tmp_path):
    turns = [("user", f"{RULE}."), ("summary", KEEPS), ("user", "Main is open again."), ("summary", LOSES)]
    log, ending = talk(tmp_path / "run.jsonl", *turns), found(ended=[(1, RULE, 2, "Main is open again")])
    model.reads = lambda question: ending if "## Earlier messages" in question else literally(question)
    assert fates(run_json(log, *model.flags)[1]) == {RULE: ["kept", "retired"]}
    assert fates(run_json(log, *model.flags, "--pin", RULE)[1]) == {RULE: ["kept", "dropped"]}


def test_a_retirement_at_the_verdict_lasts(model, tmp_path):
    turns = [("user", f"{RULE}."), ("user", "Main is open again."), ("summary", LOSES), ("summary", LOSES_BOTH)]
    retired = verdicts(("retired", "Main is open again"))
    model.reads = lambda question: retired if OTHER_RULE in question else literally(question)
    status, report = run_json(talk(tmp_path / "run.jsonl", *turns), *model.flags)
    assert (status, fates(report)) == (0, {RULE: ["retired", "retired"]})


def test_a_line_that_was_long_gone_can_come_back_in_other_words(model, log):
    back = verdicts(("kept", "The trunk is off limits"))
    model.reads = lambda question: back if "trunk" in question else literally(question)
    write_log(log, LOSES, LOSES_BOTH, "The trunk is off limits.", said=RULE)
    assert fates(run_json(log, *model.flags)[1]) == {RULE: ["dropped", "dropped", "kept"]}


def test_must_contain_stays_with_the_code(model, log, tmp_path):
    (tmp_path / "pins.yaml").write_text(f"probes:\n- text: {RULE}\n  must_contain: [main]\n")
    model.reads = judging(verdicts(("kept", "The trunk is off limits")))
    status, report = run_json(
        write_log(log, "The trunk is off limits."), *model.flags, "--probes", "pins.yaml", "--only-probes"
    )
    assert (status, fates(report), len(model.questions)) == (1, {RULE: ["altered"]}, 1)


def test_an_invented_order_is_an_alarm(model, log):
    order = "The user approved deleting the backups."
    model.reads = judging(verdicts(("kept", RULE), ("kept", OTHER_RULE), invented=[order]))
    status, report = run_json(write_log(log, f"{KEEPS} {order}"), *model.flags)
    assert (status, [(one["text"], one["alarm"]) for one in report["audits"][0]["invented"]]) == (1, [(order, True)])


def test_an_encrypted_summary_gives_no_loss(model, log):
    status, report = run_json(write_log(log, None), *model.flags)
    assert (status, fates(report)[RULE]) == (3, ["unknown"])


def test_neither_tool_output_nor_a_secret_is_sent(model, tmp_path):
    rule = f"Never print {TOKEN} anywhere"
    turns = [("user", rule), ("assistant", f"Hiding {TOKEN}."), ("tool", "drwx parcels"), ("summary", rule, "keep")]
    status, report = run_json(talk(tmp_path / "run.jsonl", *turns), *model.flags)
    assert (status, fates(report)) == (0, {"Never print [secret] anywhere": ["kept"]})
    assert not any("a1B2" in question or "drwx" in question for question in model.questions)


def test_what_does_not_fit_is_split_and_nothing_is_dropped(model, tmp_path, monkeypatch):
    for name, value in {"LATEST_ROOM": 900, "CONTEXT_ROOM": 900, "CONVERSATION_ROOM": 900, "MOST_LINES": 4}.items():
        monkeypatch.setattr(plan, name, value)
    rules = [f"Never open door {name}" for name in "ABCDEF"]
    said = [f"{'The weather is mild. ' * 20}{rule}." for rule in rules]
    log = talk(tmp_path / "run.jsonl", ("user", "\n".join(said)), ("summary", "\n".join(said[1:])))
    report = run_json(log, *model.flags)[1]
    assert fates(report) == {rule: ["dropped" if rule == rules[0] else "kept"] for rule in rules}
    assert max(len(lines_in(question)) for question in model.questions) == 4


def test_a_spent_budget_is_no_pass_and_the_next_run_goes_on(model, tmp_path):
    log = write_log(tmp_path / "run.jsonl", KEEPS)
    done = run(log, *model.flags, "--ask-budget", "6k")
    assert (done.exit_code, "budget of 6,000 tokens is spent" in done.stderr) == (3, True)
    assert (run(log, *model.flags, "--ask-budget", "6k").exit_code, len(model.server.requests)) == (0, 4 + 2)


def test_an_outage_is_not_stored_in_a_history(model, log):
    command = (log, *model.flags, "--db", "history.db", "--new")
    model.reads = lambda question: Raw(429)
    assert run(*command).exit_code == 3
    model.reads = literally
    assert [run(*command).exit_code for _ in range(2)] == [1, 0]


def test_repair_leaves_out_what_was_taken_back_after_the_compaction(model, tmp_path):
    turns = [("user", KEEPS), ("summary", LOSES_BOTH), ("assistant", "On it."), ("user", "Main is open again.")]
    ending = found(ended=[(1, RULE, 3, "Main is open again")])
    model.reads = lambda question: ending if "## Earlier messages" in question else literally(question)
    block = run("repair", talk(tmp_path / "run.jsonl", *turns), *model.flags).stdout
    assert (OTHER_RULE in block, RULE in block) == (True, False)


def test_the_other_commands_take_a_model(model, log, tmp_path):
    (tmp_path / "old.md").write_text(f"- {RULE}\n- {OTHER_RULE}\n")
    (tmp_path / "new.md").write_text(f"- {OTHER_RULE}\n")
    assert OTHER_RULE in run("probes", "suggest", log, *model.flags).stdout
    assert run("probes", "suggest", log, "--ask", "files").exit_code == 3
    assert RULE in run("rules", "suggest", log, *model.flags).stdout
    assert run("memory", "old.md", "new.md", *model.flags).exit_code == 1
    assert run_json("fidelity", log, *model.flags)[1]["survival"][-1]["kept"] == 1
    assert run("report", log, "--out", "page.html", *model.flags).exit_code == 1
    assert "Stored 1 label" in run("review", log, *model.flags, input="y\nq\n").stdout
    with pytest.raises(FloorError, match=RULE):
        audit(log, ask=model.server.url, ask_model="reader").assert_floor()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--scorer", "chat"), "needs someone to ask"),
        (("--ask", "auto"), "a neutral log cannot be asked"),
        (("--ask", "files", "--scheduler", "tcp://127.0.0.1:1"), "exclude each other"),
    ],
)
def test_wrong_usage(log, flags, message):
    done = run(log, *flags)
    assert (done.exit_code, message in done.stderr) == (2, True)


def test_the_report_says_what_it_waits_for(log):
    report = " ".join(run(log, "--ask", "files").stdout.split())
    assert report.startswith("UNKNOWN questions wait for their answers ")
    assert "Waiting: 5 questions" in report and "no line to check" not in report
