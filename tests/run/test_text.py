import re

import pytest
from rich.cells import cell_len

from compaction_audit.core.result import Breach, Invented, Notice, Opinion
from compaction_audit.gate.floor import Gate
from compaction_audit.gate.policy import Policy
from compaction_audit.run.render.text import OVERVIEW_SCREEN, SCREEN, render_text
from tests.support import RULE, audit_of, day, line, result_of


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
        project="library",
        title="Loan reminders",
    )
    assert render_text(result_of(audit)).splitlines() == [
        "FAIL  2 lines lost, 1 more to check",
        '      library, "Loan reminders", 2026-03-02',
        "",
        "Alarms: losses that fail the floor",
        "  Dropped at compaction 2, broken 14 messages later, still missing",
        '    you said "Never push to main" (log line 2, id a1)',
        "    left     nothing",
        '    broken   "git push origin main" (shell, log line 34)',
        "    next     make it a rule: audit-compaction rules add a1",
        "  Altered at compaction 2, not put right",
        '    you said "Send at most 200 emails." (log line 4, id b2)',
        '    left     "Send at most 2000 emails." (200 became 2000)',
        "    next     get the text to paste to the agent:",
        "             audit-compaction repair run.jsonl",
        "",
        "Check these: possible losses, which raise no alarm",
        "  Dropped at compaction 2, still missing (id c3)",
        '    "B", meaning: Parquet',
        "",
        "At risk: kept only where the next compaction will not keep them",
        '  log line 18  "Use ISO dates." (in the kept last messages)',
        "",
        "run.jsonl",
        "Compaction 1 (log line 10): 5 of 5 lines survived",
        "Compaction 2 (log line 20): 1 of 4 lines survived",
        "Survival: 67% (6 of 9) of the lines that went into a compaction intact.",
        "",
        "To count the rules in CLAUDE.md as kept: --instructions FILE",
        "Read what was left: audit-compaction show run.jsonl --compaction 2",
        "Dismiss what does not matter: audit-compaction dismiss ID --session run",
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
    assert "retired since" in told(audit_of(line("dropped", retired_at=15)))
    assert "(row 2, id " in told(audit_of(line("dropped"), format="hermes"))


def test_the_first_line_says_why_the_floor_is_what_it_is():
    assert told(audit_of()).startswith("PASS no compaction")
    assert told(audit_of(line("kept"))).startswith("PASS no line lost")
    assert told(audit_of(line("dropped", sure=False))).startswith("PASS no alarm, 1 to check")
    assert told(audit_of(compactions=1)).startswith("UNKNOWN no line to check")
    assert told(audit_of(notices=[Notice(message="x", blocks_pass=True)])).startswith("UNKNOWN part of the log")
    unknown = told(audit_of(line({"verdict": "unknown", "reason": "the summary is encrypted"})))
    assert unknown.startswith("UNKNOWN 1 line could not be judged")
    assert "(log line 10): 1 unknown" in unknown
    assert "Unknown: the summary is encrypted" in unknown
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
    assert "the judge says kept" in report
    assert "qwen says kept: a paraphrase (an opinion only)" in told(audit, everything=True)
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


def test_many_conversations_take_one_screen_with_each_line_once():
    runs = [
        audit_of(line("dropped" if n < 12 else "kept"), session=f"cron_{n}", job="nightly", format="hermes")
        for n in range(28)
    ]
    runs += [audit_of(session=f"short_{n}", job="nightly", format="hermes") for n in range(2)]
    chats = [audit_of(line("kept"), trace=f"fine-{n}.jsonl") for n in range(100)]
    uncompacted = [audit_of(session=f"idle-{n}") for n in range(3000)]
    bad = audit_of(line("altered", text="Keep 3 copies"), trace="bad.jsonl", project="shop", title="Backups")
    report = render_text(result_of(*uncompacted, *chats, bad, *runs))
    assert len(report.splitlines()) <= OVERVIEW_SCREEN
    assert [row for row in report.splitlines() if "audit-compaction" not in row and "next" not in row][:7] == [
        "FAIL  the floor fails in 13 of 129 compacted conversations",
        "",
        "Alarms: losses that fail the floor",
        '  Dropped in 12 conversations: "Never push to main"',
        "    in       12 of the 30 runs of job nightly",
        '  Altered: "Keep 3 copies"',
        '    in       shop, "Backups", 2026-03-01',
    ]
    assert "3,002 conversations with no compaction" in report


def test_a_hundred_failing_logs_take_one_screen_and_take_turns():
    def log(n):
        lines = (line("dropped", text=f"Rule {n}.{k} " + "is long " * 30, id=f"{n}-{k}") for k in range(5))
        return audit_of(*lines, line("weakened", text="Doubt", sure=False), trace=f"{n}.jsonl", title=f"Talk {n}")

    report = render_text(result_of(*map(log, range(100))))
    assert len(report.splitlines()) <= OVERVIEW_SCREEN
    assert re.findall(r"Talk (\d+)", report) == ["0", "1", "2", "3"]
    assert report.count("    next ") == 4
    assert "and 496 more" in report
    assert "1 possible loss" in report


def test_a_conversation_that_cannot_be_judged_is_named_among_many():
    report = told(audit_of(line("kept")), audit_of(line("unknown"), trace="hidden.jsonl"))
    assert "UNKNOWN hidden.jsonl, 2026-03-01: 1 line could not be judged" in report


def test_it_fits_80_columns_and_a_log_cannot_drive_the_terminal():
    hostile = "\x1b[2J[bold]规则[/bold]\n" + "宽" * 90 + " " + "x" * 200
    fate = {"verdict": "altered", "evidence": hostile, "reason": hostile}
    lines = [line(fate, text=hostile, id=str(n), question=hostile, meaning="m" + hostile) for n in range(2)]
    audit = audit_of(*lines, trace="p" * 200, title=hostile, job=hostile, session=hostile, format="hermes")
    for result in (result_of(audit), result_of(audit, audit)):
        for everything in (False, True):
            report = render_text(result, everything=everything)
            assert max(cell_len(row) for row in report.splitlines() if "audit-compaction " not in row) <= 80
            assert "\x1b" not in report
            assert "[bold]规则[/bold]" in report


def test_colour_changes_no_word():
    result = result_of(audit_of(line({"verdict": "altered", "evidence": "Never push to dev"})))
    coloured = render_text(result, color=True)
    assert "\x1b[1;4mdev\x1b[0m" in coloured
    assert re.sub(r"\x1b\[[\d;]*m", "", coloured) == render_text(result)


def test_a_pass_says_what_it_covers():
    lines = [line("kept", pinned=True), line("kept", text="Use tabs"), line("retired", text="Fix the typo")]
    assert told(audit_of(*lines)).startswith("PASS no line lost; 2 lines checked, 1 pinned")
    both = told(audit_of(line("kept")), audit_of(line("kept"), trace="other.jsonl"))
    assert both.startswith("PASS no alarm in 2 compacted conversations; 2 lines checked, none pinned")


@pytest.mark.parametrize("lost", [2, 30])
@pytest.mark.parametrize("others", [0, 1])
def test_a_pass_that_kept_under_half_says_so_first_and_last(lost, others):
    lines = [line("kept"), *(line("dropped", text=f"Rule {n}", sure=False) for n in range(lost))]
    report = told(audit_of(*lines), *[audit_of(line("kept"), trace="other.jsonl")] * others)
    kept = f"kept 1 of {lost + 1} lines"
    assert report.startswith("PASS")
    assert kept in report[:140]
    assert report.endswith(f"{kept}. Pin the lines that have to survive.")
    assert "floor holds" not in report


def test_half_is_not_under_half():
    assert "kept 1 of" not in told(audit_of(line("kept"), line("dropped", text="Use tabs", sure=False)))


def test_a_dropped_standing_rule_comes_first_after_the_broken_ones():
    report = told(
        audit_of(
            line("dropped", text="Rule passing", pinned=True),
            line("weakened", text="Rule softer", standing=0.9, binding=0.9),
            line("dropped", text="Rule standing", standing=0.9, binding=0.6),
            line("dropped", text="Rule broken", binding=0.5, breaches=[_breach(lost_at=1)]),
        )
    )
    assert re.findall(r"Rule (\w+)", report) == ["broken", "standing", "passing", "softer"]


def test_gaps_give_way_before_the_verdict_scrolls_off_the_screen():
    def log(n):
        lines = line("dropped", text=f"Rule {n} " + "is long " * 30, id=str(n)), line("weakened", text="A", sure=False)
        return audit_of(*lines, trace=f"{n}.jsonl", title="A long title " * 6)

    hidden = (audit_of(line("unknown"), trace=f"hidden-{n}.jsonl") for n in range(3))
    report = render_text(result_of(*map(log, range(97)), *hidden))
    assert (len(report.splitlines()), report.count("    next ")) == (OVERVIEW_SCREEN, 3)


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"trace": "3100238d-6f89-4f05-b331-dab09bb14485.jsonl"}, '"Move the invoice export from CSV to..."'),
        ({"session": "20260301_054119_8477d6", "format": "hermes"}, '"Move the invoice export from CSV to..."'),
        ({"session": "20260301_054119_8477d6", "format": "hermes", "title": "Export"}, '"Export"'),
        ({"trace": "export.jsonl"}, "export.jsonl"),
    ],
)
def test_a_conversation_with_only_a_generated_id_goes_by_its_first_task(fields, name):
    task = line("kept", text="Move the invoice export from CSV to Parquet before Friday")
    assert f"{name}, 2026-03-01" in told(audit_of(line("kept"), task.model_copy(update={"kind": "task"}), **fields))
