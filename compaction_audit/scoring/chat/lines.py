"""Turn the spans that a model points at into tracked lines, beside the pinned ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from compaction_audit.core.asking.chat import safe_to_send
from compaction_audit.core.result import LineOrigin
from compaction_audit.core.trace import Trace
from compaction_audit.gate.probes import Probe, place
from compaction_audit.language import flatten
from compaction_audit.scoring.answers import Answer, resolve
from compaction_audit.scoring.candidates import candidates_of, question_before
from compaction_audit.scoring.chat.questions import Asked, Ending, Findings, Found
from compaction_audit.scoring.chat.quotes import unmasked, words_of
from compaction_audit.scoring.model import Reading, Retirement, TrackedLine
from compaction_audit.scoring.pins import is_pinned_as, pinned_line

_LEAST_CORE = 0.2


@dataclass
class Listed:
    """A line, with the form in which a model is asked about it."""

    line: TrackedLine
    asked: Asked
    is_core: bool = True
    said: list[Found] = field(default_factory=list)
    """Each time that the user said it."""

    def is_live(self, position: int) -> bool:
        retirement = self.line.retirement
        return self.line.position < position and (retirement is None or retirement.position >= position)


class Ledger:
    """The lines of one conversation. Add the findings in the order of the conversation."""

    def __init__(self, trace: Trace, probes: Sequence[Probe]) -> None:
        self._trace = trace
        self._spans: dict[tuple[int, str], tuple[str, Answer | None]] | None = None
        self.listed: list[Listed] = []
        for probe in probes:
            if (position := place(probe, trace)) is not None:
                line = pinned_line(trace, probe, position, probe.kind or "constraint")
                said = None if line.at is None else position
                self.listed.append(Listed(line, Asked(safe_to_send(probe.text), probe.kind or "", said, pinned=True)))

    def add(self, findings: Findings, start: int) -> None:
        """Take in the answer about the messages from `start` on."""
        endings = [one for one in findings.items.values() if isinstance(one, Ending)]
        spans = [one for one in findings.items.values() if isinstance(one, Found)]
        spans += [
            Found(ending.position, ending.text, ending.kind, is_core=False)
            for ending in endings
            if ending.position >= start and not any(one.ends_by(ending) for one in spans)
        ]
        for listed in self.listed:
            self._end(listed, endings)
        for found in sorted(spans, key=lambda one: (one.position, self._offset(one))):
            listed = self._place_of(found)
            listed.said.append(found)
            self._end(listed, endings)
        self.listed.sort(key=lambda listed: listed.line.position)

    def retire(self, listed: Listed, position: int, reason: str, *, is_revoked: bool = False) -> None:
        """End a line at this message, unless it is pinned or the user said it again afterwards."""
        if not listed.line.pinned and all(found.position <= position for found in listed.said):
            at = self._trace.messages[position].at
            listed.line.retirement = Retirement(position, at, reason, is_revoked, is_certain=True)

    def _end(self, listed: Listed, endings: Sequence[Ending]) -> None:
        for ending in endings:
            if listed.line.retirement is None and any(found.ends_by(ending) for found in listed.said):
                reason = "taken back or replaced" if ending.is_revoked else "finished"
                self.retire(listed, ending.by, reason, is_revoked=ending.is_revoked)

    def _place_of(self, found: Found) -> Listed:
        """Return the pin or the live line that this repeats, else a new one."""
        line = self._tracked(found)
        for listed in self.listed:
            known = listed.line
            if known.pinned and known.position == line.position and line.words.tokens and is_pinned_as(line, known):
                known.kind = known.kind if listed.asked.kind else line.kind
                return listed
            is_repeat = words_of(known.text) == words_of(line.text) and not (found.meaning or listed.asked.meaning)
            if is_repeat and listed.is_live(line.position + 1) and known.answer == line.answer:
                return listed
        self.listed.append(Listed(line, Asked(found.text, found.kind, found.position, found.meaning), found.is_core))
        return self.listed[-1]

    def _tracked(self, found: Found) -> TrackedLine:
        message = self._trace.messages[found.position]
        text, answer = self._as_offline(found.position, unmasked(found.text, message.text))
        if answer is None and found.meaning:
            asked = question_before(self._trace, found.position)
            to_yes = resolve("yes", message, asked)  # It finds the question where the reply is not understood.
            answer = resolve(text, message, asked) or (Answer(to_yes.question) if to_yes else None)
        origin: LineOrigin = "user" if message.origin == "user" else "instructions"
        reading = Reading.of_kind(found.kind, line=1.0, core=max(found.is_core, _LEAST_CORE))
        return TrackedLine(text, found.kind, origin, message.at, found.position, reading, answer)

    def _as_offline(self, position: int, text: str) -> tuple[str, Answer | None]:
        """Return a span and what it answers as the offline scorer has them, so that the line gets the same id."""
        if self._spans is None:
            candidates = reversed(candidates_of(self._trace))
            self._spans = {(one.turn.position, one.words.flat): (one.text, one.answer) for one in candidates}
        return self._spans.get((position, flatten(text)), (text, None))

    def _offset(self, found: Found) -> int:
        return self._trace.messages[found.position].text.find(found.text)
