"""Put an audit's "check these" lines to the judge."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from compaction_audit.floor import Gate
from compaction_audit.judge.endpoint import NoAnswerError, UnavailableError
from compaction_audit.judge.model import Judge
from compaction_audit.judge.shortlist import Cases
from compaction_audit.losses import HARM, ruling
from compaction_audit.result import Audit, Line, Notice, Opinion, Verdict
from compaction_audit.trace import Trace


def is_doubtful(line: Line, verdict: Verdict) -> bool:
    """A loss under "check these". No judge is asked about an alarm, so none can be talked out of one."""
    return verdict.is_loss and not verdict.accepted and not any(one.alarm for one in line.verdicts)


def consult(judge: Judge, trace: Trace, audit: Audit, gate: Gate, instructions: Sequence[str] = ()) -> None:
    """Add opinions to an audit whose alarms are set. Apply the floor again afterwards."""
    cases = Cases(trace, instructions)
    harm: dict[str, int] = defaultdict(int)
    unanswered: dict[str, set[str]] = defaultdict(set)
    pairs = [(line, verdict) for line in audit.lines for verdict in line.verdicts]
    for line, verdict in sorted(pairs, key=lambda pair: pair[1].compaction):
        # It is asked where a loss begins or gets worse, which is what reports show, and not while one persists.
        if is_doubtful(line, verdict) and HARM[verdict.verdict] > harm[line.id]:
            try:
                answer = judge.ask(cases.of(line, verdict))
            except NoAnswerError as error:
                unanswered[str(error)].add(line.id)
                if judge.gates and gate.counts(line):
                    _leave_open(verdict, error)
            else:
                verdict.judge = Opinion(model=judge.model, gates=judge.gates, **answer.model_dump())
        name = ruling(verdict)
        is_back = name in ("kept", "retired") or verdict.restored_at is not None
        harm[line.id] = 0 if is_back else max(harm[line.id], HARM.get(name, 0))
    for cause, lines in unanswered.items():
        amount = "1 line" if len(lines) == 1 else f"{len(lines):,} lines"
        audit.notices.append(Notice(message=f"no opinion on {amount} from the judge, {judge}: {cause}"))


def _leave_open(verdict: Verdict, error: NoAnswerError) -> None:
    """A gating judge might have raised an alarm here, so its silence must not be a pass."""
    outcome = "gave no answer" if isinstance(error, UnavailableError) else "gave no answer that counts"
    verdict.reason = f"possibly {verdict.verdict}, and the judge {outcome}"
    verdict.verdict, verdict.confidence = "unknown", None
