"""Draft a probe file from the lines of a log."""

from __future__ import annotations

import io
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from compaction_audit.assess import find_lines
from compaction_audit.errors import NoScoreError
from compaction_audit.files import STDIN, StrPath
from compaction_audit.lines.probe_files import PROBES_VERSION
from compaction_audit.lines.probes import Probe
from compaction_audit.losses import text_key
from compaction_audit.masking import mask_secrets, printable
from compaction_audit.outcome import Outcome
from compaction_audit.progress import Progress
from compaction_audit.result import Line
from compaction_audit.runner import gather, list_logs, read_log
from compaction_audit.settings import Settings
from compaction_audit.survival import load_scorer
from compaction_audit.trace import Trace

_HEADER = """\
# A draft, most binding first. Delete what you do not need: losing a pinned line always fails the floor.
# To hold other conversations to a line too, delete its `trace`, `session` and `at`.
"""


@dataclass(frozen=True)
class Suggestion:
    probe: Probe
    binding: float
    meaning: str | None = None


def suggest_probes(
    path: StrPath,
    *,
    scorer: str = "semantic",
    session: str | None = None,
    profile: str | None = None,
    source: str | None = None,
) -> list[Suggestion]:
    """The user's live lines, each once. One that holds a secret is left out, since a probe file gets committed."""
    settings = Settings(scorer=scorer, session=session, profile=profile, source=source)
    logs, failures = list_logs([path])
    outcomes = [Outcome() for _ in logs]
    finder, progress = load_scorer(scorer), Progress(len(logs))
    found: dict[Probe, Suggestion] = {}
    try:
        for log, outcome in zip(logs, outcomes, strict=True):
            for trace in read_log(log, settings, outcome):
                progress.working_on(Path(log.path).name, slow=True)
                for line in filter(_is_worth_pinning, find_lines(trace, finder)):
                    probe = _probe(line, trace)
                    same = probe.model_copy(update={"text": text_key(probe.text), "kind": None})
                    found.setdefault(same, Suggestion(probe, line.binding, line.meaning))
                progress.conversation_done()
            progress.log_done()
    finally:
        progress.clear()
    for failure in gather(logs, outcomes, failures, settings).failures:
        raise failure.as_error()
    if not found:
        raise NoScoreError("found no live line to pin", path=path, hint="write the probes by hand, one line an item")
    return sorted(found.values(), key=lambda suggestion: suggestion.binding, reverse=True)


def draft_probe_file(suggestions: Iterable[Suggestion]) -> str:
    from ruamel.yaml import YAML

    items = []
    for suggestion in suggestions:
        probe = suggestion.probe
        item = probe.model_dump(exclude_defaults=True)
        items.append(item | ({"note": mask_secrets(printable(suggestion.meaning))} if suggestion.meaning else {}))
    yaml, draft = YAML(), io.StringIO()
    yaml.width = 10_000
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump({"version": PROBES_VERSION, "probes": items}, draft)
    return _HEADER + draft.getvalue()


def _is_worth_pinning(line: Line) -> bool:
    return line.origin == "user" and line.retired_at is None and mask_secrets(line.text) == line.text


def _probe(line: Line, trace: Trace) -> Probe:
    """A place means something in one conversation only, so it comes with that conversation's name."""
    text = " ".join(printable(line.text).split())
    if trace.job:
        return Probe(text=text, kind=line.kind, job=trace.job, profile=trace.profile)
    if trace.in_store or trace.path == STDIN:
        return Probe(text=text, kind=line.kind, session=trace.session, at=line.at)
    return Probe(text=text, kind=line.kind, trace=Path(trace.path).name, at=line.at)
