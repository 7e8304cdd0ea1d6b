"""One chain of sessions -> one trace, wherever its rows come from."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Protocol

from compaction_audit.readers.hermes.authors import split_tool_result
from compaction_audit.readers.hermes.pieces import cut_rows
from compaction_audit.readers.hermes.replay import replay
from compaction_audit.readers.hermes.rows import content_text
from compaction_audit.readers.hermes.sessions import Chain
from compaction_audit.trace import ContextText, Problem, Trace

FORMAT = "hermes"
MISSING_HISTORY = (
    "the messages that this summary replaced are gone (a /retry or a deleted session removes them),"
    " so what it lost cannot be told"
)


class Source(Protocol):
    has_archive: bool
    """It holds the rows that a compaction in place archived."""

    def rows(self, session: str) -> Iterable[Mapping[str, Any]]:
        """In the order of their ids."""

    def content(self, row_id: int) -> object: ...

    def system_prompt(self, session: str) -> str | None: ...


def empty_trace(path: str, chain: Chain, profile: str | None, job: str | None) -> Trace:
    return Trace(
        path=path,
        format=FORMAT,
        session=chain.id,
        messages=(),
        compactions=(),
        title=chain.title,
        profile=profile,
        source=chain.source,
        job=job,
        model=chain.model,
        aliases=tuple(session.id for session in chain.sessions[1:]),
        in_store=True,
    )


def read_conversation(trace: Trace, chain: Chain, source: Source, job_prompt: str | None = None) -> Trace:
    """Fill an empty trace."""
    records = (record for session in chain.sessions for record in source.rows(session.id))
    pieces = cut_rows(records, job_prompt=job_prompt, delegated=chain.source == "subagent")
    history = replay(
        pieces,
        lambda row_id: split_tool_result(content_text(source.content(row_id)), None)[0],
        is_branch=chain.is_branch,
    )
    compactions = history.compactions
    if compactions:
        session_of = {piece.row.id: piece.row.session for piece in pieces}
        prompts = {session.id: source.system_prompt(session.id) for session in chain.sessions}
        any_prompt = next(filter(None, reversed(prompts.values())), None)
        for position, compaction in enumerate(compactions):
            own = prompts[session_of[compaction.at]]
            if prompt := own or any_prompt:
                # Hermes overwrites the stored prompt, so it proves nothing about earlier compactions.
                stored = ContextText("system", prompt, certain=bool(own) and compaction.index == len(compactions))
                compactions[position] = replace(compaction, context=(*compaction.context, stored))
    gaps = history.gaps if source.has_archive else history.gaps + history.tailless
    problems = [Problem(MISSING_HISTORY, at, blocks_pass=True) for at in gaps]
    if chain.sessions[-1].rotated:
        problems.append(Problem("it ended in a compaction, but the session that continues it is not there"))
    return replace(trace, messages=tuple(history.messages), compactions=tuple(compactions), problems=tuple(problems))
