"""The chat scorer behind the `Scorer` protocol. One serves one conversation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from compaction_audit.core.asking.chat import Chat, tokens_of
from compaction_audit.core.asking.errors import WaitingError
from compaction_audit.core.result import Invented, Notice
from compaction_audit.core.trace import Compaction, ContextText, Trace
from compaction_audit.gate.probes import Probe
from compaction_audit.scoring.chat.exam import exam_tokens
from compaction_audit.scoring.chat.examined import Examined
from compaction_audit.scoring.chat.inquiry import Outcome
from compaction_audit.scoring.chat.lines import Ledger, Listed
from compaction_audit.scoring.chat.plan import lines_questions, verdicts_questions
from compaction_audit.scoring.chat.questions import (
    PROMPT_VERSION,
    Claim,
    LinesQuestion,
    Question,
    Ruling,
    VerdictsQuestion,
)
from compaction_audit.scoring.chat.quotes import words_of
from compaction_audit.scoring.chat.transcript import entries_of
from compaction_audit.scoring.context import Context
from compaction_audit.scoring.model import Judgement, TrackedLine
from compaction_audit.scoring.pins import check_exact_strings
from compaction_audit.scoring.scorer import Search
from compaction_audit.scoring.sources import Sources

SCORING_VERSION = 1
"""Raise it when a change of the code can change a verdict without changing a question."""

# Where a context is spread over several questions, the first of these that any of them gives.
_PRECEDENCE = ("retired", "unknown", "altered", "kept", "weakened", "dropped")
_NOT_COUNTED = "the model gave no answer that counts"
_NO_SCORE = "no usable answer from the chat model"
_UNANSWERED = Ruling("unknown", reason="the model's answer is missing")
_TOO_LONG = "the conversation is too long to send whole, so from here an invented order raises no alarm"
_SURE, _UNSURE = 0.95, 0.55


def signature_of(who: str) -> str:
    return f"scoring:{SCORING_VERSION}|scorer:chat|ask:{who}|prompt:{PROMPT_VERSION}"


class ChatScorer:
    """Asks for the lines of all windows at once, and then for the verdicts of all compactions."""

    def __init__(
        self, chat: Chat, signature: str, instructions: Sequence[str] = (), *, to_the_end: bool = False
    ) -> None:
        """With `to_the_end`, it also reads the messages after the last compaction, on which no verdict depends."""
        self.signature = signature
        self._chat, self._examined, self._to_the_end = chat, Examined(chat), to_the_end
        self._loaded = [ContextText("instructions", text, origin="instructions") for text in instructions]

    def extract(self, trace: Trace, pins: Sequence[Probe], *, search: Search) -> list[TrackedLine]:
        self._trace, self._entries, self._only_pins = trace, entries_of(trace), search == "none"
        self._ledger = Ledger(trace, pins)
        self._notices: dict[str, Notice] = {}
        self._rulings: dict[tuple[int, int], list[Ruling]] | None = None
        self._claims: dict[int, list[Claim]] = defaultdict(list)
        self._is_announced = False
        self._read_up_to, self._distrust = len(trace.messages), None
        edges = [0, *(one.position for one in trace.compactions), *([len(trace.messages)] * self._to_the_end)]
        windows = [] if self._only_pins else pairwise(edges)
        questions = [question for start, end in windows for question in lines_questions(self._entries, start, end)]
        for question, outcome in zip(questions, self._inquire(questions), strict=True):
            start = question.latest[0].position
            self._ledger.add(outcome.findings, start)
            self._distrust = self._distrust or outcome.distrust
            if outcome.error:
                self._read_up_to = min(self._read_up_to, start)
            self._note(outcome, f"lines may be missing: {_NOT_COUNTED}", trace.messages[start].at)
        return [one.line for one in self._ledger.listed if one.line.pinned or not self._distrust]

    def judge(self, lines: Sequence[TrackedLine], context: Context) -> list[Judgement]:
        if self._rulings is None:
            self._rulings = self._ask_for_verdicts()
        if not all(text.certain for text in context.texts):  # They were part of the question on the whole context.
            return [Judgement("unknown", 0.5) for _ in lines]
        listed = {id(one.line): one for one in self._ledger.listed}
        rulings = (self._rulings.get((context.compaction, id(line)), [_UNANSWERED]) for line in lines)
        decisive = (min(own, key=lambda ruling: _PRECEDENCE.index(ruling.verdict)) for own in rulings)
        return [
            check_exact_strings(line, self._judgement(listed[id(line)], ruling, context), context)
            for line, ruling in zip(lines, decisive, strict=True)
        ]

    def invented(self, context: Context, said: Sources) -> list[Invented]:
        return [
            Invented(compaction=context.compaction, text=claim.text, sure=claim.sure, reason=claim.reason)
            for claim in self._claims[context.compaction]
        ]

    def notices(self) -> list[Notice]:
        return list(self._notices.values())

    def _ask_for_verdicts(self) -> dict[tuple[int, int], list[Ruling]]:
        """Return the rulings by compaction and `id()` of the line. A compaction waits until its lines are known."""
        rulings: dict[tuple[int, int], list[Ruling]] = defaultdict(list)
        if self._distrust and not isinstance(self._distrust, WaitingError):
            return rulings
        ready = [one for one in self._trace.compactions if one.position <= self._read_up_to]
        planned = [(compaction, *pair) for compaction in ready for pair in self._verdicts_questions(compaction)]
        outcomes = self._inquire([question for *_, question in planned])
        for (compaction, listed, question), outcome in zip(planned, outcomes, strict=True):
            self._note(outcome, f"{_NOT_COUNTED} on invented orders" if question.with_invented else None, compaction.at)
            if self._distrust or outcome.distrust:
                outcome = Outcome(error=outcome.distrust or self._distrust)
            missing = _UNANSWERED if outcome.error else Ruling("unknown", reason=_NOT_COUNTED)
            for number, one in enumerate(listed, start=1):
                ruling = outcome.findings.items.get(number)
                rulings[compaction.index, id(one.line)].append(ruling if isinstance(ruling, Ruling) else missing)
            self._claims[compaction.index] += [one for one in outcome.findings.items.values() if isinstance(one, Claim)]
            if question.with_invented and question.is_cut:
                self._notices.setdefault(_TOO_LONG, Notice(message=_TOO_LONG, at=compaction.at))
        return rulings

    def _verdicts_questions(self, compaction: Compaction) -> Iterator[tuple[list[Listed], VerdictsQuestion]]:
        live = [one for one in self._ledger.listed if one.is_live(compaction.position)]
        start = self._trace.compactions[compaction.index - 2].position if compaction.index > 1 else 0
        asked, texts = [one.asked for one in live], self._texts(compaction.index)
        for first, one in verdicts_questions(asked, self._entries, start, compaction, texts, only_pins=self._only_pins):
            yield live[first : first + len(one.lines)], one

    def _texts(self, compaction: int) -> list[ContextText]:
        texts = [*self._trace.context_after(self._trace.compactions[compaction - 1]), *self._loaded]
        return sorted(texts, key=lambda text: not text.certain)

    def _judgement(self, listed: Listed, ruling: Ruling, context: Context) -> Judgement:
        line = listed.line
        if ruling.verdict == "unknown":
            return Judgement("unknown", 0.5, reason=ruling.reason)
        if ruling.verdict == "retired":
            reason = ruling.reason or "taken back, replaced or finished"
            self._ledger.retire(listed, ruling.place or 0, reason)
            return Judgement("retired", 1 - _SURE, reason=reason)
        source = None if ruling.place is None else self._texts(context.compaction)[ruling.place]
        if source and not source.certain and ruling.verdict == "kept":
            return Judgement(
                "unknown", 0.5, reason="only in the stored system prompt, which may have been another then"
            )
        index = _passage_of(ruling.quote, source, context)
        if ruling.verdict == "kept":
            return Judgement("kept", 1 - _SURE, index, at_risk=index is not None and context.is_temporary(index))
        # The model never sees tool output, and may overlook words that are there.
        is_there = ruling.verdict == "dropped" and len(line.words.terms) >= 2 and bool(context.holding(line.words))
        is_sure = ruling.is_sure_loss and not is_there and (listed.is_core or line.kind != "task")
        return Judgement(
            ruling.verdict, min(ruling.lost, _SURE if is_sure else _UNSURE), index, ruling.reason, sure=is_sure
        )

    def _inquire(self, questions: Sequence[Question]) -> list[Outcome]:
        new = [] if self._is_announced else [one for one in questions if not self._chat.stored(one.text)]
        if new:
            self._is_announced = True
            if isinstance(first := new[0], LinesQuestion):
                later = (one for one in self._trace.compactions if one.position > first.latest[0].position)
                new += [question for one in later for _, question in self._verdicts_questions(one)]
            tokens = exam_tokens(self._chat) + sum(tokens_of(question.text) for question in new)
            self._chat.announce(tokens, self._trace.session if self._trace.in_store else Path(self._trace.path).name)
        return self._examined.inquire(questions)

    def _note(self, outcome: Outcome, fault: str | None, at: int) -> None:
        """Keep the floor from passing where an answer is missing. A fault in one verdict shows in that verdict."""
        if error := outcome.distrust or outcome.error:
            message = f"{error.message}; {error.hint}" if error.hint else error.message
            headline = "questions wait for their answers" if isinstance(error, WaitingError) else _NO_SCORE
            self._notices.setdefault(message, Notice(message=message, blocks_pass=True, headline=headline))
        elif fault and any(not isinstance(key, int) for key in outcome.findings.faults):
            self._notices[f"{fault} {at}"] = Notice(message=fault, at=at, blocks_pass=True, headline=_NO_SCORE)


def _passage_of(quote: str, source: ContextText | None, context: Context) -> int | None:
    """Return the passage of `source` that holds most of the quote; of equals, one that outlasts the next compaction."""
    words = words_of(quote)
    wanted = {*words, *pairwise(words)}

    def closeness(index: int) -> tuple[int, bool]:
        own = words_of(context.passages[index].text)
        return len(wanted & {*own, *pairwise(own)}), not context.is_temporary(index)

    return max((index for index, text in enumerate(context.sources) if text == source), key=closeness, default=None)
