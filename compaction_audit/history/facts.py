"""What a history keeps of a conversation beside its audit: which one it is, and its token counts."""

from __future__ import annotations

import hashlib
import json
import os
import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import islice
from pathlib import PurePath

from compaction_audit._version import __version__
from compaction_audit.agents.shared.records import Records
from compaction_audit.core.errors import AuditError
from compaction_audit.core.files import STDIN, open_bytes
from compaction_audit.core.trace import Message, Trace
from compaction_audit.run.runner import signature_of
from compaction_audit.run.settings import Settings


@dataclass(frozen=True)
class Job:
    """The settings of a run, with the two keys by which a history tells runs apart."""

    settings: Settings

    @cached_property
    def signature(self) -> str:
        return signature_of(self.settings)

    @cached_property
    def recipe(self) -> str:
        """A digest of all that an audit depends on beside the log. Not of the policy: the floor is applied afresh."""
        settings = self.settings
        probes = [ascii(probe.model_dump(exclude_defaults=True)) for probe in settings.probes]
        judge = settings.judge and settings.judge.signature
        return digest_of(__version__, self.signature, probes, settings.only_probes, settings.instructions, judge)


@dataclass(frozen=True)
class Tokens:
    """The log's own counts, over some requests. None where it has none."""

    requests: int = 0
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    peak_tokens: int | None = None


@dataclass(frozen=True)
class CompactionFacts:
    """The identity and token counts of one compaction."""

    digest: str
    """The same wherever, and whenever, this compaction is read."""
    tokens: Tokens
    """The counts of the window that it closed."""
    tokens_after: int | None


@dataclass(frozen=True)
class Facts:
    """The identity, times and token counts of one conversation."""

    digest: str
    """A digest of all that the audit depends on. While it holds, a stored audit is still right."""
    marks: tuple[str, ...]
    """Two logs hold one conversation when the last mark of one is among those of the other. None before it begins."""
    has_own_id: bool
    """Whether the agent named it. Then a file holds it once, also when it is rewound to before its opening message."""
    started: float | None
    ended: float | None
    messages: int
    window_tokens: int | None
    agent_version: str | None
    tokens: Tokens
    compactions: tuple[CompactionFacts, ...]


def digest_of(*values: object) -> str:
    """Return a short hash of these values."""
    hashed = _Hash()
    pickler = pickle.Pickler(hashed, protocol=4)
    pickler.fast = True  # Without the memo, equal values give equal bytes, whether or not they are one object.
    pickler.dump(values)
    return hashed.value.hexdigest()


def describe(trace: Trace, recipe: str, placed: Iterable[int]) -> Facts:
    """Return the facts of a conversation. `recipe` is `Job.recipe`, and `placed` numbers the probes that apply."""
    times = [one.time for one in trace.messages if one.time is not None]
    times += [one.time for one in trace.compactions if one.time is not None]
    windows = [window.messages for window in trace.windows()]
    content = [getattr(trace, field.name) for field in fields(trace) if field.name != "path"]
    session = trace.session if _holds_own_id(trace) else None
    has_own_id = session is not None and trace.format != "neutral"
    return Facts(
        digest=digest_of(recipe, sorted(placed), content),
        marks=tuple(islice(_marks(trace, session), 1 if has_own_id else None)),
        has_own_id=has_own_id,
        started=min(times, default=None),
        ended=max(times, default=None),
        messages=len(trace.messages),
        window_tokens=trace.window,
        agent_version=trace.agent_version,
        tokens=_tokens(trace.messages),
        compactions=tuple(
            CompactionFacts(
                _stable_hash(compaction.index, compaction.summary),
                _tokens(before),
                next((message.prompt_tokens for message in after if message.prompt_tokens), None),
            )
            for compaction, before, after in zip(trace.compactions, windows, windows[1:], strict=False)
        ),
    )


class _Hash:
    def __init__(self) -> None:
        self.value = hashlib.blake2b(digest_size=12)

    def write(self, data: bytes, /) -> None:
        self.value.update(data)


def _stable_hash(*parts: object) -> str:
    """Return a hash that is the same in every version of Python, since it is stored for good."""
    return hashlib.blake2b(json.dumps(parts, default=str).encode(), digest_size=12).hexdigest()


def _marks(trace: Trace, session: str | None) -> Iterator[str]:
    """Yield the hashes by which a conversation is recognised in another copy of its log.

    The first, from the id and the opening message, is enough where the agent names its conversations.
    A home-made log may have no id, or give every run the same one. It only grows, so it is marked along the way: at
    each compaction, and before the first at message 1, 2, 4 and so on.
    """
    opening = next((message for message in trace.messages if message.role != "system"), None)
    if opening is None and not trace.compactions:
        return
    began = round(opening.time, 3) if opening and opening.time is not None else None
    yield (mark := _stable_hash(trace.format, session, opening and opening.text, began))
    since_mark: list[object] = []
    for window in trace.windows():
        for number, message in enumerate(window.messages, start=1):
            # A tool result gets its text only when a later compaction keeps it.
            text = message.digest if message.role == "tool" else message.text
            since_mark.append((message.role, text, [(one.name, one.arguments) for one in message.tool_calls]))
            if window.index == 0 and number.bit_count() == 1:
                yield (mark := _stable_hash(mark, since_mark))
                since_mark = []
        if closing := window.closed_by:
            yield (mark := _stable_hash(mark, since_mark, closing.summary, closing.time))
            since_mark = []


def _holds_own_id(trace: Trace) -> bool:
    """Whether the log holds its own id. One without gets its file's name, which changes when it is copied."""
    stem = PurePath(trace.path).stem
    if trace.session != stem and not trace.session.startswith(f"{stem}:"):
        return True
    if trace.path == STDIN or not os.path.isfile(trace.path):  # noqa: PTH113 (pathlib raises on a name that is too long)
        return False
    try:
        with open_bytes(trace.path) as file:
            head = Records(file, trace.path).head
    except AuditError:
        return False
    spellings = {json.dumps(trace.session, ensure_ascii=escaped) for escaped in (True, False)}
    return any(spelling.encode("utf-8", "replace") in head for spelling in spellings)


def _tokens(messages: Sequence[Message]) -> Tokens:
    prompts = [message.prompt_tokens for message in messages if message.prompt_tokens is not None]
    cached = [message.cached_tokens for message in messages if message.cached_tokens is not None]
    if not prompts:
        return Tokens()
    return Tokens(len(prompts), sum(prompts), sum(cached) if cached else None, max(prompts))
