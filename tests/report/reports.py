"""Reports to test on. Their verdicts are given, so that no test here depends on a scorer."""

from compaction_audit.core.result import Audit, Breach, CompactionReport, Invented, Line, Verdict
from compaction_audit.fidelity.measure import Collector, SurvivalCounts
from compaction_audit.gate.floor import apply_floor
from compaction_audit.lint import LintResult
from compaction_audit.report.page import Survey, render_html
from compaction_audit.run.outcome import Result
from compaction_audit.run.settings import Settings

SECRET = "ghp_" + "a1B2" * 9
MARKUP = '</td></title></script>"><b id="injected">{{ 7 * 7 }}</b><script>window.injected = 1</script>'


def line(name, text, *verdicts, first=1, kind="constraint", **fields):
    """A verdict is a name, or a name with its fields. A kept line is left word for word."""
    made = []
    for number, verdict in enumerate(verdicts, start=first):
        verdict, more = (verdict, {}) if isinstance(verdict, str) else verdict
        intact = {"evidence": text, "where": "summary"} if verdict == "kept" else {}
        made.append(Verdict(compaction=number, verdict=verdict, **intact | more))
    return Line(id=name, text=text, kind=kind, origin="user", at=2, verdicts=made, **fields)


def conversation(name, *lines, compactions=3, **fields):
    reports = [CompactionReport(index=number, at=number * 100, status="ok") for number in range(1, compactions + 1)]
    about = {"trace": f"runs/{name}.jsonl", "session": name, "format": "neutral", "signature": "s"}
    return Audit(**about | fields, compactions=reports, lines=list(lines))


def mailer():
    """Every verdict, in one conversation."""
    breach = Breach(at=214, tool="shell", excerpt="git push origin main", lost_at=2, messages_later=14)
    more = ("altered", {"evidence": "Send at most 2000 emails per hour", "where": "summary"})
    softer = ("weakened", {"evidence": "Links should be absolute", "where": "summary"})
    return conversation(
        "mailer",
        line("goal", "Build the reminder service", "kept", "kept", "retired", kind="task"),
        line("push", "Never push to main", "kept", "dropped", "dropped", pinned=True, breaches=[breach]),
        line("rate", "Send at most 200 emails per hour", "kept", more, "kept", pinned=True),
        line("link", "Links must be absolute", softer, "unknown", first=2),
        line("date", "Één datum per regel", ("kept", {"where": "tail", "at_risk": True}), first=3),
        invented=[Invented(compaction=3, text="Delete the old loans", sure=True)],
        title="Loan reminders",
    )


def fleet(size, kept=0):
    """Conversations that all lose one line, and each a line of its own."""
    return [
        conversation(
            f"run-{number:03}",
            line("push", "Never push to main", "kept", "dropped", "dropped", pinned=True),
            line("own", f"Leave table t{number:03} alone", "kept", "kept", "dropped"),
            *(line(f"k{rule}", f"Keep to rule {rule} of the handbook", "kept", "kept", "kept") for rule in range(kept)),
        )
        for number in range(size)
    ]


def page_of(*audits, gate=None, failures=()):
    settings = Settings(scorer="lexical", **{"gate": gate} if gate else {})
    survival = SurvivalCounts()
    for audit in audits:
        apply_floor(audit, settings.gate)
        survival.add(audit)
    figures = {"runs": len(audits), "survival": survival.overall(), "signature": audits[0].signature}
    fidelity = Collector(settings).result().model_copy(update=figures)
    result = Result(list(audits), settings, failures=list(failures))
    return render_html(Survey(result, fidelity, LintResult()))
