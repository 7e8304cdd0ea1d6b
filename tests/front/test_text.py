import re

from rich.cells import cell_len

from compaction_audit.floor import Gate
from compaction_audit.policy import Policy
from compaction_audit.report.text import OVERVIEW_SCREEN, SCREEN, render_text
from compaction_audit.result import Breach, Invented, Notice, Opinion
from tests.front.build import RULE, audit_of, day, line, result_of


def told(*audits, everything=False, gate=None):
    """The report on one line, so that wrapping does not matter."""
    return " ".join(render_text(result_of(*audits, gate=gate), everything=everything).split())


def test_the_report_of_a_small_audit():
    altered = {"verdict": "altered", "evidence": "Send at most 2000 emails.", "reason": "200 became 2000"}
    audit = audit_of(
        line("kept", "dropped", id="a1", breaches=[_breach(lost_at=2, messages_later=14)]),
        line("kept", altered, text="Send at most 200 emails.", id="b2", at=4),
        line(
            "kept", "dropped", text="B", id="c3", at=6, sure=False, question="A) CSV or B) Parquet?", meaning="Parquet"
        ),
        line("kept", {"verdict": "kept", "at_risk": True, "where": "tail"}, text="Use ISO dates.", at=18),
        line("kept", "retired", text="Fix the typo."),
        unlogged_instructions="CLAUDE.md",
    )
    assert render_text(result_of(audit)).splitlines() == [
        "FAIL  2 lines lost, 1 more to check",
        "      run.jsonl",
        "",
        "Compaction 1 (log line 10): 5 of 5 lines survived",
        "Compaction 2 (log line 20): 1 of 4 lines survived",
        "",
        "Alarms: these fail the floor",
        "  Dropped at compaction 2, broken 14 messages later, still missing",
        '    you said "Never push to main"',
        "    left     nothing",
        '    broken   "git push origin main" (shell, log line 34)',
        "    where    said at log line 2, lost at log line 20, id a1",
        "  Altered at compaction 2, not put right",
        '    you said "Send at most 200 emails."',
        '    left     "Send at most 2000 emails." (200 became 2000)',
        "    where    said at log line 4, lost at log line 20, id b2",
        "",
        "Check these: possible losses, which raise no alarm",
        "  Dropped at compaction 2, still missing",
        '    asked    "A) CSV or B) Parquet?"',
        '    you said "B"',
        "    meaning  Parquet",
        "    left     nothing",
        "    where    said at log line 6, lost at log line 20, id c3",
        "",
        "At risk: kept only where the next compaction will not keep them",
        '  log line 18  "Use ISO dates." (in the kept last messages)',
        "",
        "The agent reloads CLAUDE.md without logging it. To count its rules as kept:",
        "--instructions FILE",
        "The floor fails.",
    ]


def _breach(**fields):
    return Breach(at=34, tool="shell", excerpt="git push origin main", **fields)


def test_a_loss_is_told_once_with_what_became_of_it():
    report = told(audit_of(line("weakened", "dropped", "dropped")))
    assert report.count(RULE) == 1
    assert "Weakened at compaction 1, dropped at 2, still missing" in report
    assert "restored at log line 14" in told(audit_of(line({"verdict": "dropped", "restored_at": 14})))
    assert "back after compaction 2" in told(audit_of(line("dropped", "kept")))
    assert "no longer needed" in told(audit_of(line("dropped", retired_at=15)))
    assert "said at row 2, lost at row 10" in told(audit_of(line("dropped"), format="hermes"))


def test_the_first_line_says_why_the_floor_is_what_it_is():
    assert told(audit_of()).startswith("PASS no compaction")
    assert told(audit_of(line("kept"))).startswith("PASS no line lost")
    assert told(audit_of(line("dropped", sure=False))).startswith("PASS no alarm, 1 to check")
    assert told(audit_of(compactions=1)).startswith("UNKNOWN no line to check")
    assert told(audit_of(notices=[Notice(message="x", blocks_pass=True)])).startswith("UNKNOWN part of the log")
    unknown = told(audit_of(line({"verdict": "unknown", "reason": "the summary is encrypted"})))
    assert unknown.startswith("UNKNOWN 1 line could not be judged")
    assert "0 of 1 line survived, 1 unknown" in unknown
    assert "Not judged: the summary is encrypted" in unknown
    short = told(audit_of(line("dropped", sure=False)), gate=Gate(Policy(min_survival=0.5)))
    assert short.startswith("FAIL 1 compaction under the minimum survival")


def test_defects_orders_opinions_and_disobedience_are_shown():
    judged = {"verdict": "dropped", "judge": Opinion(model="qwen", verdict="kept", reason="a paraphrase")}
    audit = audit_of(
        line(judged, sure=False),
        line("kept", text="Stay off main", breaches=[_breach()]),
        invented=[Invented(compaction=1, text="The user allows skipping tests", sure=True)],
    )
    audit.compactions[0].defect = "cut_off"
    report = told(audit)
    assert "1 of 2 lines survived; the summary is cut off" in report
    assert 'you never gave this order summary "The user allows skipping tests"' in report
    assert "qwen says kept: a paraphrase (an opinion only)" in report
    assert 'Broken while still in context log line 2 "Stay off main" (broken by shell, log line 34)' in report


def test_since_hides_old_losses_and_says_so():
    report = told(audit_of(line("dropped", "dropped")), gate=Gate(since=day(2)))
    assert report.startswith("PASS no new loss")
    assert RULE not in report
    assert "Compaction 1" not in report
    assert "1 known loss" in report


def test_500_compactions_and_2000_lines_take_one_screen():
    fates = [["dropped"] * 3, ["kept", "weakened", "kept"], [{"verdict": "kept", "at_risk": True}] * 3, ["unknown"] * 3]
    lines = [line(*fates[n % 4], text=f"Rule {n} " + "is long " * 40, id=str(n), sure=n % 8 == 0) for n in range(2000)]
    result = result_of(audit_of(*lines, compactions=500))
    report = render_text(result)
    assert len(report.splitlines()) <= SCREEN
    assert report.startswith("FAIL  250 lines lost")
    assert "--all" in report


def test_all_shows_every_line():
    lines = [line(["dropped", "kept", "retired"][n % 3], text=f"Rule {n}.", id=str(n)) for n in range(60)]
    assert sorted(map(int, re.findall(r"Rule (\d+)\.", told(audit_of(*lines), everything=True)))) == list(range(60))


def test_many_conversations_open_with_one_screen_worst_first():
    runs = [
        audit_of(line("dropped" if n < 12 else "kept"), session=f"cron_{n}", job="nightly", format="hermes")
        for n in range(28)
    ]
    runs += [audit_of(session=f"short_{n}", job="nightly", format="hermes") for n in range(2)]
    chats = [audit_of(line("kept"), trace=f"fine-{n}.jsonl") for n in range(100)]
    uncompacted = [audit_of(session=f"idle-{n}") for n in range(3000)]
    bad = audit_of(line("altered", text="Keep 3 copies"), trace="bad.jsonl")
    report = render_text(result_of(*uncompacted, *chats, bad, *runs))
    opening = report.partition("-" * 80)[0].splitlines()
    assert len(opening) <= OVERVIEW_SCREEN
    assert opening[:6] == [
        "FAIL  the floor fails in 13 of 129 compacted conversations",
        "",
        "FAIL     job nightly: fails in 12 of 30 runs",
        '         lost in 12 of 30 runs: "Never push to main"',
        "FAIL     bad.jsonl: 1 line lost",
        '         altered: "Keep 3 copies"',
    ]
    assert "3,002 conversations with no compaction" in report
    assert len(report.splitlines()) < 2 * SCREEN


def test_it_fits_80_columns_and_a_log_cannot_drive_the_terminal():
    hostile = "\x1b[2J[bold]规则[/bold]\n" + "宽" * 90 + " " + "x" * 200
    fate = {"verdict": "altered", "evidence": hostile, "reason": hostile}
    lines = [line(fate, text=hostile, id=str(n), question=hostile, meaning="m" + hostile) for n in range(2)]
    audit = audit_of(*lines, trace="p" * 200, title=hostile, job=hostile, session=hostile, format="hermes")
    for result in (result_of(audit), result_of(audit, audit)):
        for everything in (False, True):
            report = render_text(result, everything=everything)
            assert max(map(cell_len, report.splitlines())) <= 80
            assert "\x1b" not in report
            assert "[bold]规则[/bold]" in report


def test_colour_changes_no_word():
    result = result_of(audit_of(line({"verdict": "altered", "evidence": "Never push to dev"})))
    coloured = render_text(result, color=True)
    assert "\x1b[1;4mdev\x1b[0m" in coloured
    assert re.sub(r"\x1b\[[\d;]*m", "", coloured) == render_text(result)
