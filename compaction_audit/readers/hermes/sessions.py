"""Which sessions make up one conversation."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from compaction_audit.readers.hermes.rows import as_object, as_text, as_time

_CRON_ID = re.compile(r"cron_(.+)_\d{8}_\d{6}")
_MARKERS = {"_branched_from": "branch", "_delegate_from": "subagent", "_reset_from": "reset"}


@dataclass(frozen=True, slots=True)
class Session:
    id: str
    source: str | None
    parent: str | None
    relation: str | None
    """`branch`, `subagent` or `reset`: why it does not continue its parent."""
    started: float
    ended: float | None
    rotated: bool
    """It ended in a compaction that opened a new session."""
    size: int
    title: str | None
    model: str | None
    base_url: str | None
    profile: str | None

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Session:
        parent = as_text(record.get("parent_session_id"))
        config = as_object(record.get("model_config"))
        # A continuation inherits its parent's markers, so only one that names the parent counts.
        relations = [name for key, name in _MARKERS.items() if config.get(key) and parent in (None, config[key])]
        size = record.get("message_count")
        return cls(
            id=str(record["id"]),
            source=as_text(record.get("source")),
            parent=parent,
            relation=relations[0] if relations else None,
            started=as_time(record.get("started_at")) or 0.0,
            ended=as_time(record.get("ended_at")),
            rotated=record.get("end_reason") == "compression",
            size=size if isinstance(size, int) else 0,
            title=as_text(record.get("title")),
            model=as_text(record.get("model")),
            base_url=as_text(record.get("billing_base_url")),
            profile=as_text(record.get("profile_name")),
        )


@dataclass(frozen=True, slots=True)
class Chain:
    """One conversation: a session, and those that continued it after a rotation."""

    sessions: tuple[Session, ...]
    is_branch: bool
    """It opens with a copy of another conversation's context."""

    @property
    def id(self) -> str:
        return self.sessions[0].id

    @property
    def source(self) -> str | None:
        first = self.sessions[0]
        return "subagent" if first.relation == "subagent" else first.source

    @property
    def title(self) -> str | None:
        return next((session.title for session in self.sessions if session.title), None)

    @property
    def model(self) -> str | None:
        return next((session.model for session in reversed(self.sessions) if session.model), None)

    @property
    def job_id(self) -> str | None:
        match = _CRON_ID.fullmatch(self.id)
        return match[1] if match else None

    def is_selected(self, session: str | None, source: str | None) -> bool:
        if source is not None and source.casefold() != (self.source or "").casefold():
            return False
        return session is None or any(member.id.startswith(session) for member in self.sessions)


def chains(sessions: Iterable[Session]) -> list[Chain]:
    """Every session in exactly one chain, oldest chain first."""
    by_id = {session.id: session for session in sorted(sessions, key=lambda session: (session.started, session.id))}
    heirs: dict[str, list[Session]] = defaultdict(list)
    for session in by_id.values():
        if session.parent in by_id and _continues(session, by_id[session.parent]):
            heirs[session.parent].append(session)
    # Two processes can rotate the same session. The heir that went on is the continuation, the other a branch.
    successors = {parent: max(found, key=lambda heir: (heir.rotated, heir.size)) for parent, found in heirs.items()}
    continuing = {heir.id for heir in successors.values()}
    forks = {heir.id for found in heirs.values() for heir in found} - continuing

    result, placed = [], set()
    for first in sorted(by_id.values(), key=lambda session: session.id in continuing):
        members = []
        member: Session | None = first
        while member is not None and member.id not in placed:
            placed.add(member.id)
            members.append(member)
            member = successors.get(member.id)
        if members:
            result.append(Chain(tuple(members), first.id in forks or first.relation == "branch"))
    return result


def _continues(child: Session, parent: Session) -> bool:
    if not parent.rotated or child.relation is not None:
        return False
    if child.source in ("subagent", "tool") and child.source != parent.source:
        return False
    # Old subagents carry no marker, but they start while their parent still runs.
    return parent.ended is None or child.started >= parent.ended - 1


def job_names(found: Iterable[Chain], jobs: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """One name a job id: today's, or for a deleted job the one in the title of its last run."""
    names: dict[str, str] = {}
    for chain in found:
        if job_id := chain.job_id:
            titled = (chain.title or "").rpartition(" · ")[0]
            names[job_id] = as_text(jobs.get(job_id, {}).get("name")) or titled or names.get(job_id, job_id)
    ids: dict[str, list[str]] = defaultdict(list)
    for job_id, name in names.items():
        ids[name].append(job_id)
    return {job_id: name if len(ids[name]) == 1 else f"{name} ({job_id})" for job_id, name in names.items()}
