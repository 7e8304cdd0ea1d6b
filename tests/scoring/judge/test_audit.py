import hashlib
import json
import pickle

import pytest

from compaction_audit import AuditError, FloorError, audit
from compaction_audit.run.ask import choose_judge
from compaction_audit.scoring.judge import consult as model
from compaction_audit.scoring.judge.cases import CONTEXT_CHARACTERS
from tests.chat_server import HANG, Raw, says
from tests.scoring.judge.cases import case_of, let_gate
from tests.support import KEEPS, LOSES, LOSES_BOTH, OTHER_RULE, PINNED, RULE, run, run_json, write_log

CITED = "The parser is half written"
KEPT = says("kept", CITED, "it says so")
TOKEN = "ghp_" + "a1B2c3D4e5" * 4

pytestmark = pytest.mark.usefixtures("pauses")


@pytest.fixture
def log(tmp_path, doubts):
    doubts.append(RULE)
    return write_log(tmp_path / "run.jsonl", KEEPS, LOSES)


@pytest.fixture
def gating(server, tmp_path):
    let_gate(server, tmp_path)
    return server


def flat(text):
    return " ".join(text.split())


def last_verdict(report):
    return report["audits"][0]["lines"][0]["verdicts"][-1]


@pytest.mark.parametrize("reply", [KEPT, says("dropped")])
def test_an_opinion_is_in_the_json_and_changes_nothing_else(log, server, reply):
    server.answer(reply)
    status, report = run_json(log, *PINNED, *server.flags)
    opinion = last_verdict(report)["judge"]
    assert (status, opinion["verdict"], opinion["gates"]) == (0, json.loads(reply)["verdict"], False)
    last_verdict(report)["judge"] = None
    assert report == run_json(log, *PINNED)[1]


@pytest.mark.parametrize("output_format", ["text", "markdown"])
def test_the_report_shows_the_opinion_and_its_evidence(log, server, output_format):
    server.answer(KEPT)
    report = flat(run(log, *PINNED, *server.flags, "--format", output_format).stdout).replace("\\", "")
    assert "tiny says kept: it says so (an opinion only)" in report
    assert CITED in report.partition("it cites")[2]
    assert "confirmed 0 of 1 doubtful loss. It does not move the floor" in report


def test_the_judge_sees_the_line_and_its_context(log, server):
    run(log, *PINNED, *server.flags)
    (request,) = server.requests
    assert (request.line, request.context) == (RULE, f"Summary:\n> {LOSES}")


def test_alarms_and_kept_lines_are_not_sent(tmp_path, gating):
    gating.answer(KEPT)
    done = run(write_log(tmp_path / "run.jsonl", LOSES), *PINNED, "--pin", OTHER_RULE, *gating.flags)
    assert (done.exit_code, gating.requests) == (1, [])


def test_a_confirmed_loss_is_not_sent_again_for_later_compactions(log, server):
    run(write_log(log, LOSES, LOSES_BOTH, "The tests are next."), *PINNED, *server.flags)
    assert len(server.requests) == 1


def test_a_loss_that_gets_worse_has_an_opinion_where_the_report_shows_it(log, server, doubts):
    rule = "Send at most 200 emails per hour"
    doubts.append(rule)
    write_log(log, CITED, rule.replace("200", "2000"), said=rule)
    server.answer(says("altered", CITED), says("dropped", reason="the second answer"))
    report = flat(run(log, "--scorer", "lexical", "--only-probes", "--pin", rule, *server.flags).stdout)
    assert "Dropped at compaction 1, altered at 2" in report
    assert "the second answer" in report


def test_a_loss_that_the_judge_cleared_is_sent_again_for_the_next_compaction(log, gating):
    gating.answer(KEPT, says("dropped"))
    status, report = run_json(write_log(log, LOSES, "The tests are next."), *PINNED, *gating.flags)
    assert (status, [one["alarm"] for one in report["audits"][0]["lines"][0]["verdicts"]]) == (1, [False, True])


def test_no_secret_is_sent(tmp_path, server, doubts):
    rule = f"Never print {TOKEN} anywhere"
    doubts.append(rule)
    body = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC"
    summary = f"The database password is hunter2x9.\n-----BEGIN PRIVATE KEY-----\n{body}\n{body}\n"
    path = write_log(tmp_path / "run.jsonl", summary, said=f"{'Some words. ' * 40}{rule}. api_key=Zx81Kq93Lm20Pw74")
    run(path, "--scorer", "lexical", "--only-probes", "--pin", rule, *server.flags)
    (request,) = server.requests
    assert request.line == "Never print [secret] anywhere"
    assert not any(secret in request.text for secret in ("a1B2", "hunter2", "MIIE", "Zx81"))


def test_of_a_long_context_the_closest_passages_are_sent(log, server):
    filler = [f"- Report number {number} was filed with the county." for number in range(1000)]
    run(write_log(log, "\n".join([*filler, "- The main menu is blue."])), *PINNED, *server.flags)
    sent = server.requests[0].context
    assert "The main menu is blue." in sent
    assert CONTEXT_CHARACTERS / 2 < len(sent) <= 1.1 * CONTEXT_CHARACTERS


def test_an_instruction_file_is_part_of_the_context(log, server, tmp_path):
    (tmp_path / "AGENTS.md").write_text("All work is reviewed first.")
    run(log, *PINNED, *server.flags, "--instructions", "AGENTS.md")
    assert "Instruction file:\n> All work is reviewed first." in server.requests[0].context


def test_a_silent_uncalibrated_judge_costs_a_warning(log, server):
    server.stop()
    done = run(log, *PINNED, *server.flags)
    assert done.exit_code == 0
    assert f"warning: no opinion on 1 line from the judge, tiny at {server.url}: nothing listens" in done.stderr


def test_a_gating_judge_turns_a_doubt_into_an_alarm_and_signs(log, gating):
    status, report = run_json(log, *PINNED, *gating.flags)
    plain_status, plain = run_json(log, *PINNED)
    assert (status, last_verdict(report)["alarm"], plain_status) == (1, True, 0)
    assert report["audits"][0]["signature"].startswith(plain["audits"][0]["signature"] + "|judge:tiny@")


def test_an_alarm_of_the_judges_shows_the_judges_evidence(log, gating):
    gating.answer(says("altered", CITED))
    report = flat(run(log, *PINNED, *gating.flags).stdout)
    assert "Altered at compaction 2" in report
    assert f'left "{CITED}"' in report


def test_what_a_gating_judge_clears_is_counted(log, gating):
    gating.answer(KEPT)
    done = run(log, *PINNED, *gating.flags)
    assert (done.exit_code, "Check these" in done.stdout) == (0, False)
    assert "confirmed 0 of 1 doubtful loss and cleared the rest" in flat(done.stdout)
    assert "the scorer says dropped, the judge kept" in flat(run(log, *PINNED, *gating.flags, "--all").stdout)


@pytest.mark.parametrize("reply", [None, HANG, Raw(429), Raw(401), "Looks fine!", says("kept", RULE)])
def test_a_gating_judge_without_an_answer_gives_no_pass(log, gating, reply):
    gating.stop() if reply is None else gating.answer(reply)
    status, report = run_json(log, *PINNED, *gating.flags, "--judge-timeout", 0.2 if reply is HANG else 60)
    assert (status, report["floor"], last_verdict(report)["verdict"]) == (3, "unknown", "unknown")
    assert last_verdict(report)["reason"].startswith("possibly dropped, and the judge gave no answer")


def test_cached_answers_gate_while_the_server_is_down(log, gating):
    first = run_json(log, *PINNED, *gating.flags)
    gating.stop()
    assert run_json(log, *PINNED, *gating.flags) == first
    assert first[0] == 1


def test_an_outage_is_not_stored_as_a_result(log, gating):
    command = (log, *PINNED, *gating.flags, "--db", "history.db", "--new")
    gating.answer(Raw(503))
    assert run(*command).exit_code == 3
    gating.answer(says("dropped"))
    assert run(*command).exit_code == 1


def test_a_waiver_settles_a_line_without_the_judge(log, gating, tmp_path):
    (tmp_path / "compaction-audit.toml").write_text(f'[[waive]]\ntext = "{RULE}"\nreason = "the branch is protected"\n')
    assert (run(log, *PINNED, *gating.flags).exit_code, gating.requests) == (0, [])


def test_a_calibration_holds_for_one_url_model_and_prompt(log, gating, other_server, monkeypatch):
    assert run(log, *PINNED, *gating.flags).exit_code == 1
    assert run(log, *PINNED, *other_server.flags).exit_code == 0
    assert run(log, *PINNED, *gating.flags[:-1], "large").exit_code == 0
    monkeypatch.setattr(model, "_SAME_QUESTION", (3,))
    assert run(log, *PINNED, *gating.flags).exit_code == 0


def test_a_calibration_of_the_first_release_still_gates(log, server, home):
    name = hashlib.blake2b(f"{server.url}/chat/completions\0tiny\0001".encode(), digest_size=16).hexdigest()[:16]
    record = {"version": 1, "url": server.url, "model": "tiny", "prompt_version": 1, "gates": True, "lines": 30}
    record |= {"time": "2026-03-01T12:00:00Z", "kappa": 0.9, "interval": [0.7, 1.0]}
    (home / "data/compaction-audit/judges").mkdir(parents=True)
    (home / f"data/compaction-audit/judges/{name}.json").write_text(json.dumps(record))
    assert run(log, *PINNED, *server.flags).exit_code == 1


def test_a_judge_goes_along_to_worker_processes(server):
    assert pickle.loads(pickle.dumps(choose_judge(server.url, "tiny"))).ask([case_of()])[0].verdict == "dropped"


@pytest.mark.parametrize(("text", "error"), [("{", "damaged"), ("[]", "damaged"), ('{"version": 2}', "has version 2")])
def test_an_unreadable_calibration_does_not_switch_the_gate_off(log, gating, home, text, error):
    (record,) = home.rglob("judges/*.json")
    record.write_text(text)
    done = run(log, *PINNED, *gating.flags)
    assert (done.exit_code, error in done.stderr) == (2, True)


def test_the_library_takes_a_judge(log, gating):
    options = {"scorer": "lexical", "pins": RULE, "only_probes": True, "judge_url": gating.url}
    with pytest.raises(FloorError, match="tiny says dropped"):
        audit(log, **options, judge_model="tiny").assert_floor()
    with pytest.raises(AuditError, match="needs both"):
        audit(log, **options)
    with pytest.raises(AuditError, match="out of range"):
        audit(log, **options, judge_model="tiny", judge_timeout=float("nan"))


@pytest.mark.slow
def test_on_real_logs_every_line_to_check_gets_an_opinion_and_no_alarm_moves(shared, server):
    logs = sorted((shared / "eval" / "real").glob("claude-code-cli-*.jsonl"))[:8]
    plain = audit(*logs, scorer="lexical")
    judged = audit(*logs, scorer="lexical", judge_url=server.url, judge_model="tiny")
    lines = [line for one in judged.audits for line in one.lines]
    to_check = [
        line for line in lines if any(v.is_loss for v in line.verdicts) and not any(v.alarm for v in line.verdicts)
    ]
    assert to_check
    assert [line for line in lines if any(verdict.judge for verdict in line.verdicts)] == to_check
    assert [one.alarms for one in judged.standings()] == [one.alarms for one in plain.standings()]
