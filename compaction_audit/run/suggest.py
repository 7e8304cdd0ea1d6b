"""Draft a probe file from the lines of a log."""

from __future__ import annotations

import io
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from compaction_audit.core.errors import NoScoreError
from compaction_audit.core.files import STDIN, StrPath
from compaction_audit.core.masking import MASK, printable
from compaction_audit.core.result import Audit, Line, mask_audit, text_key
from compaction_audit.core.trace import Trace
from compaction_audit.gate.probe_files import PROBES_VERSION
from compaction_audit.gate.probes import Probe
from compaction_audit.run.ask import AskOptions, make_asking
from compaction_audit.run.batch import Batch
from compaction_audit.run.runner import Task
from compaction_audit.run.settings import Settings
from compaction_audit.scoring.assess import blank_audit, find_lines
from compaction_audit.scoring.scorer import DEFAULT_SCORER

_HEADER = """\
# A draft, most binding first. Delete what you do not need: losing a pinned line always fails the floor.
# To hold other conversations to a line too, delete its `trace`, `session` and `at`.
"""


@dataclass(frozen=True)
class Suggestion:
    """A line worth pinning, with how surely it binds."""

    probe: Probe
    binding: float
    meaning: str | None = None


class _FindLines(Task):
    """A task that finds the lines of each conversation, compacted or not, and judges none."""

    def audit(self, trace: Trace, settings: Settings) -> Audit:
        scorer = settings.scorer_for(trace)
        found = blank_audit(trace, scorer.signature).model_copy(update={"lines": find_lines(trace, scorer)})
        return mask_audit(found, trace)


def suggest_probes(
    path: StrPath,
    *,
    scorer: str = DEFAULT_SCORER,
    session: str | None = None,
    profile: str | None = None,
    source: str | None = None,
    **ask: Unpack[AskOptions],
) -> list[Suggestion]:
    """Return the user's live lines, each once. One with a secret is left out, since a probe file gets committed."""
    settings = Settings(
        scorer=scorer, session=session, profile=profile, source=source, asking=make_asking(**ask), to_the_end=True
    )
    batch = Batch([path], settings, task_type=_FindLines)
    found: dict[Probe, Suggestion] = {}
    for trace, audit in batch.stream(keep_audits=False):
        for line in filter(_is_worth_pinning, audit.lines):
            probe = _probe(line, trace)
            same = probe.model_copy(update={"text": text_key(probe.text), "kind": None})
            found.setdefault(same, Suggestion(probe, line.binding, line.meaning))
    for failure in batch.result().failures:
        raise failure.as_error()
    if not found:
        raise NoScoreError("found no live line to pin", path=path, hint="write the probes by hand, one line an item")
    return sorted(found.values(), key=lambda suggestion: suggestion.binding, reverse=True)


def draft_probe_file(suggestions: Iterable[Suggestion]) -> str:
    """Return the text of a probe file that pins these lines."""
    from ruamel.yaml import YAML

    items = []
    for suggestion in suggestions:
        probe = suggestion.probe
        item = probe.model_dump(exclude_defaults=True)
        items.append(item | ({"note": printable(suggestion.meaning)} if suggestion.meaning else {}))
    yaml, draft = YAML(), io.StringIO()
    yaml.width = 10_000
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump({"version": PROBES_VERSION, "probes": items}, draft)
    return _HEADER + draft.getvalue()


def _is_worth_pinning(line: Line) -> bool:
    return line.origin == "user" and line.retired_at is None and MASK not in line.text


def _probe(line: Line, trace: Trace) -> Probe:
    """Return the line as a probe that names its conversation, since its place means something only there."""
    text = " ".join(printable(line.text).split())
    if trace.job:
        return Probe(text=text, kind=line.kind, job=trace.job, profile=trace.profile)
    if trace.in_store or trace.path == STDIN:
        return Probe(text=text, kind=line.kind, session=trace.session, at=line.at)
    return Probe(text=text, kind=line.kind, trace=Path(trace.path).name, at=line.at)
