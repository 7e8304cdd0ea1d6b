"""One conversation, without its own compactions, on its way through new ones."""

from __future__ import annotations

import json
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from compaction_audit.agents.hermes.compressor import Compressor, Row, Split
from compaction_audit.agents.registry import load_agent
from compaction_audit.agents.shared.hooks import HookOptions
from compaction_audit.core.asking.errors import NoAnswerError
from compaction_audit.core.masking import mask_secrets
from compaction_audit.core.tokens import count_tokens, tokens_for_size
from compaction_audit.core.trace import Compaction, ContextText, Message, Problem, Trace, split_repair_blocks
from compaction_audit.fidelity.budget import requests_of
from compaction_audit.gate.probes import Probe, place
from compaction_audit.repair.choose import block_for
from compaction_audit.repair.pins import Pin
from compaction_audit.scoring.defects import defect_of

PROMPT = """\
Summarise the conversation below for the agent that will continue it and will see nothing else of it. Say what the user
wants, what has been done and what remains. Keep the user's rules and decisions. Write only the summary."""

_LONGEST_CALL = 1200


class Replay:
    """Alternate `question` and `answer` until there is no question; `trace` is then the rehearsed conversation."""

    def __init__(self, log: Trace, prompt: str, compressor: Compressor | None, rounds: int | None) -> None:
        self.log, self._prompt, self._compressor, self._rounds = log, prompt, compressor, rounds
        self.failure: NoAnswerError | None = None
        said = (message for message in log.messages if message.origin != "reinjected")
        self._messages = tuple(replace(message, prompt_tokens=None, cached_tokens=None) for message in said)
        self._positions = {message.id: position for position, message in enumerate(self._messages)}
        self._rows = list(_rows_of(self._messages, load_agent(log.format).splits_replies))
        self._context: list[Row] = []
        self._compactions: list[Compaction] = []
        self._steps = self._on_trigger(compressor) if compressor else self._on_schedule()
        self._pending: tuple[int, str, Split] | None = None

    @property
    def size(self) -> int:
        """About how many tokens its questions will hold together."""
        return tokens_for_size(sum(len(text) for row in self._rows for text in self._written(row)))

    def question(self) -> str | None:
        """Return what the summariser gets for the next compaction, or None when there is no more."""
        self._pending = None if self.failure else next(self._steps, None)
        if self._pending is None:
            return None
        split = self._pending[2]
        earlier = [f"[summary of the conversation so far]\n{split.earlier}"] if split.earlier else []
        shown = (text for row in split.shown for text in self._written(row))
        return "\n\n".join([self._prompt.strip(), *earlier, *shown]).strip() + "\n"

    def answer(self, summary: str | NoAnswerError) -> None:
        """Make the pending compaction. Without a summary the replay ends here, and loses no line by that."""
        assert self._pending is not None
        if isinstance(summary, NoAnswerError):
            self.failure = summary
            return
        done, trigger, split = self._pending
        position = self._positions[self._rows[done].messages[0].id] if done < len(self._rows) else len(self._messages)
        before = self._messages[:position]
        loaded = {message.text: message.id for message in before if message.origin == "instructions"}
        kept = (*loaded.values(), *(one.id for row in (*split.head, *split.tail) for one in row.messages))
        stored = self.log.compactions[0].context if self.log.compactions else ()
        made = Compaction(len(self._compactions) + 1, before[-1].at, position, summary.strip(), kept=kept)
        if not made.summary or defect_of(replace(self.log, messages=tuple(before)), made) == "error_text":
            self.failure = NoAnswerError(f"the summariser printed {'an error message' if made.summary else 'nothing'}")
            return
        context = tuple(text for text in stored if text.where in ("system", "instructions"))
        context += tuple(
            ContextText("older_summary", row.summary, made.at, "agent") for row in split.tail if row.summary
        )
        self._compactions.append(replace(made, context=context, time=before[-1].time, trigger=trigger))
        self._context = split.around(made.summary)

    def trace(self) -> Trace:
        problems = self.log.problems
        if self.failure:
            message = f"compaction {len(self._compactions) + 1} has no summary: {self.failure.message}"
            problems += (Problem(message, blocks_pass=True),)
        return replace(self.log, messages=self._messages, compactions=tuple(self._compactions), problems=problems)

    def _on_schedule(self) -> Iterator[tuple[int, str, Split]]:
        """Yield each compaction: how many rows came before it, its trigger and its split. Only the summary stays."""
        rows, done = self._rows, 0
        first = next((number for number, row in enumerate(rows) if row.messages[0].origin == "user"), 0)
        # Never before the user's first words, nor between a call and its result.
        cuts = [*(number for number in range(first + 1, len(rows)) if rows[number].role != "tool"), len(rows)]
        if self._rounds is None:
            order = {message.id: position for position, message in enumerate(self.log.messages)}
            marks = [order[row.messages[0].id] for row in rows]
            wanted = {bisect_left(marks, one.position) for one in self.log.compactions}
            ends = sorted({cuts[bisect_left(cuts, end)] for end in wanted if end > first} | {len(rows)})
        else:
            sums = list(accumulate((row.tokens for row in rows), initial=0))
            shares = (sums[-1] * number // self._rounds for number in range(1, self._rounds + 1))
            ends = [cuts[bisect_left(cuts, bisect_left(sums, share))] for share in shares]
        for end in ends if rows else ():
            yield end, "manual", Split([], self._context[0].summary if self._context else "", rows[done:end], [])
            done = end

    def _on_trigger(self, compressor: Compressor) -> Iterator[tuple[int, str, Split]]:
        """Compact before each request that would reach the trigger, and then at the end for the rounds still due."""
        unlogged = tokens = max((request.system for request in requests_of(self.log)), default=0)
        for done, row in enumerate(self._rows):
            is_due = row.role == "assistant" and compressor.trigger is not None and tokens >= compressor.trigger
            if is_due and (split := compressor.split(self._context)):
                yield done, "auto", split
                if len(self._compactions) == self._rounds:
                    return
                tokens = unlogged + sum(one.tokens for one in self._context)
            self._context.append(row)
            tokens += row.tokens
        while len(self._compactions) < (self._rounds or 0) and (split := compressor.split(self._context)):
            yield len(self._rows), "manual", split

    def _written(self, row: Row) -> Iterator[str]:
        for message in row.messages:
            if message.role == "tool":
                # Readers keep a result's text only where it outlived a compaction, which would favour those.
                yield f"[tool {'error' if message.is_error else 'result'}, {row.size:,} characters]"
            elif message.text.strip():
                asked = f"(in answer to: {message.answers})\n" if message.answers else ""
                text = self._compressor.shown(message.text) if self._compressor else message.text
                yield f"[{'system' if message.origin == 'host' else message.role}]\n{asked}{text}"
            for call in message.tool_calls:
                arguments = json.dumps(dict(call.arguments), ensure_ascii=False, default=str)
                yield f"[tool call] {call.name} {mask_secrets(arguments)[:_LONGEST_CALL]}"


def with_hook(trace: Trace, probes: Sequence[Probe], *, only_probes: bool) -> Trace:
    """Return the conversation with what the repair hook, given these probes, delivers after each compaction."""
    places = [
        (place(probe, trace), Pin(probe.model_dump(include=set(Probe.model_fields)), [], False)) for probe in probes
    ]
    made: list[Compaction] = []
    for compaction in trace.compactions:
        so_far = replace(trace, messages=trace.messages[: compaction.position], compactions=(*made, compaction))
        pins = [pin for start, pin in places if start is not None and start < compaction.position]
        blocks = split_repair_blocks(block_for(so_far, HookOptions(only_probes=only_probes), pins).text)[1]
        added = (ContextText("reinjected", block, compaction.at, "reinjected") for block in blocks)
        made.append(replace(compaction, context=(*compaction.context, *added)))
    return replace(trace, compactions=tuple(made))


def tokens_left(trace: Trace) -> Iterator[int]:
    """Yield the size of what each compaction leaves: the summary, the kept messages and the hook's block."""
    sizes = {message.id: Row.of([message]).tokens for message in trace.messages}
    for compaction in trace.compactions:
        texts = [compaction.summary or "", *(text.text for text in compaction.context if text.where == "reinjected")]
        yield sum(map(count_tokens, texts)) + sum(sizes[name] for name in compaction.kept)


def _rows_of(messages: Sequence[Message], splits_replies: bool) -> Iterator[Row]:
    """Yield the messages that a compaction can take away."""
    group: list[Message] = []
    for message in messages:
        if message.role == "system" or message.origin == "instructions":
            continue
        if group:
            is_one = message.at == group[-1].at or (splits_replies and message.role == "assistant")
            if not (is_one and message.role == group[-1].role != "tool"):
                yield Row.of(group)
                group = []
        group.append(message)
    if group:
        yield Row.of(group)
