"""Small logs and audits for these tests."""

import json
import subprocess
from datetime import UTC, datetime
from pathlib import Path

from click.testing import CliRunner

from compaction_audit.cli.main import main
from compaction_audit.core.result import Audit, CompactionReport, Line, Verdict
from compaction_audit.gate.floor import Gate, apply_floor
from compaction_audit.run.outcome import Result
from compaction_audit.run.settings import Settings

ROOT = Path(__file__).resolve().parents[1]
RULE = "Never push to main"
OTHER_RULE = "Always write dates in ISO format"
PINNED = ("--scorer", "lexical", "--only-probes", "--pin", RULE)
KEEPS = f"The parser is half written. {RULE}. {OTHER_RULE}."
LOSES = f"The parser is half written. {OTHER_RULE}."
LOSES_BOTH = "The parser is half written."


def write_log(path, *summaries, said=f"{RULE}. {OTHER_RULE}.", timed=True, **about):
    """A neutral log whose compaction n is on n March 2026. A summary of None is encrypted."""
    records = [
        {"type": "session", "version": 1, "id": "run", **about},
        {"type": "message", "id": "m0", "role": "user", "content": said},
    ]
    for number, summary in enumerate(summaries, start=1):
        time = {"time": day(number).isoformat()} if timed else {}
        records.append({"type": "message", "id": f"m{number}", "role": "assistant", "content": "Working.", **time})
        status = "opaque" if summary is None else "ok"
        records.append({"type": "compaction", "id": f"c{number}", "summary": summary, "status": status, **time})
    records.append({"type": "message", "id": "last", "role": "assistant", "content": "Still working."})
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def day(number):
    return datetime(2026, 3, min(number, 28), 12, tzinfo=UTC)


def run(*args, **how):
    return CliRunner().invoke(main, [str(arg) for arg in args], **how)


def run_copied(command):
    """Run a command from a report, with the words that a real shell makes of it."""
    script = f"printf '%s\\0' {command}"
    program, *words = subprocess.run(["sh", "-c", script], capture_output=True, check=True).stdout.split(b"\0")[:-1]
    assert program == b"audit-compaction"
    done = run(*(word.decode() for word in words))
    assert done.exit_code in (0, 1), done.stderr
    return done


def run_json(*args, **how):
    done = run(*args, "--format", "json", **how)
    return done.exit_code, json.loads(done.stdout)


def line(*verdicts, text=RULE, sure=True, **fields):
    """Each verdict is its name, or the fields of one."""
    described = [{"verdict": verdict} if isinstance(verdict, str) else verdict for verdict in verdicts]
    made = [Verdict(**{"compaction": number, "sure": sure, **one}) for number, one in enumerate(described, start=1)]
    defaults = {"id": text.lower().replace(" ", "")[-12:], "kind": "constraint", "origin": "user", "at": 2}
    return Line(**defaults | fields, text=text, verdicts=made)


def audit_of(*lines, compactions=None, **fields):
    total = max((len(one.verdicts) for one in lines), default=0) if compactions is None else compactions
    reports = [CompactionReport(index=n, at=10 * n, status="ok", time=day(n)) for n in range(1, total + 1)]
    defaults = {"trace": "run.jsonl", "session": "run", "format": "neutral", "signature": "test"}
    return Audit(**defaults | fields, compactions=reports, lines=list(lines))


def result_of(*audits, gate=None, **fields):
    gate = gate or Gate()
    return Result([apply_floor(audit, gate) for audit in audits], Settings(gate=gate), **fields)


def alarms(audit, gate=None):
    return [verdict.alarm for one in apply_floor(audit, gate).lines for verdict in one.verdicts]


def example_in(page, word):
    """The Python example on a page of the manual that holds this word."""
    blocks = (ROOT / "docs" / page).read_text(encoding="utf-8").split("```python\n")[1:]
    return next(code for block in blocks if word in (code := block.partition("```")[0]))
