"""How much of a memory store survived its rewrites: each fact is pinned, and each rewrite is judged as a compaction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from compaction_audit.agents.hermes.home import DATABASE, Profile
from compaction_audit.checkup.facts import (
    FILES,
    Entry,
    Fact,
    Version,
    facts_of,
    read_hermes_files,
    read_store,
    stored_versions,
)
from compaction_audit.checkup.profiles import select_profiles
from compaction_audit.core.errors import AuditError, InputError
from compaction_audit.core.files import StrPath
from compaction_audit.core.result import Audit, Line, Notice, mask_audit
from compaction_audit.core.trace import Compaction, Message, Trace
from compaction_audit.gate.floor import apply_floor
from compaction_audit.gate.probes import Probe
from compaction_audit.language import analyse
from compaction_audit.run.data import Failure
from compaction_audit.run.outcome import Result
from compaction_audit.run.settings import Settings
from compaction_audit.scoring.assess import assess

FORMAT = "memory"

_REWORDING = 0.6
"""The share of a new sentence's terms that must come from the facts it keeps, for it to be no fact of its own."""
_DUPLICATE = 0.5
_CERTAIN = 0.95


@dataclass
class StoreAudit:
    """The audit of one store's history."""

    audit: Audit
    facts: dict[str, Fact]
    """By the id of their line."""
    changes: list[Version]
    """One for each of the audit's compactions."""


@dataclass
class MemoryResult:
    """The audits of all stores, both as an ordinary result and with their facts."""

    result: Result
    stores: list[StoreAudit] = field(default_factory=list)


def compare_memory(before: StrPath, after: StrPath, settings: Settings) -> MemoryResult:
    """Follow the facts of one store into another."""
    old, new = (Version(tuple(read_store(path, settings.profile)), None, "given") for path in (before, after))
    if not any(facts_of(entry) for entry in old.entries):
        raise InputError("there is no fact in this", path=before, hint="name the older store first")
    store = _audit_versions([old, new], str(before), str(after), None, settings, [])
    return MemoryResult(Result([store.audit], settings), [store])


def follow_memory(home: StrPath, settings: Settings) -> MemoryResult:
    """Follow each profile's memory from the versions in its database through to today's files."""
    found = MemoryResult(Result([], settings))
    for profile in select_profiles(home, settings.profile):
        try:
            versions, notices = _versions(Path(home), profile)
        except AuditError as error:
            found.result.failures.append(Failure.of(error))
            continue
        store = _audit_versions(versions, str(home), FORMAT, profile.name, settings, notices)
        found.stores.append(store)
        found.result.audits.append(store.audit)
    return found


def _versions(home: Path, profile: Profile) -> tuple[list[Version], list[Notice]]:
    database = home if home.is_file() and home.name != "config.yaml" else profile.folder / DATABASE
    versions = stored_versions(database) if database.exists() else []
    folder = profile.folder / "memories"
    if folder.is_dir():
        times = [(folder / name).stat().st_mtime for name in FILES.values() if (folder / name).exists()]
        written = max(times) if len(times) == len(FILES) else max([*times, folder.stat().st_mtime])
        return [*versions, Version(tuple(read_hermes_files(folder)), written, "files")], []
    message = "there is no memories folder, so the facts were followed only as far as the database shows"
    return versions, [Notice(message=message, blocks_pass=True)] if versions else []


def _audit_versions(
    versions: Sequence[Version], path: str, session: str, profile: str | None, settings: Settings, notices: list[Notice]
) -> StoreAudit:
    history = _History(versions)
    trace = Trace(path, FORMAT, session, tuple(history.messages), tuple(history.compactions), profile=profile)
    probes = [Probe(text=text, at=at) for text, at in history.places.items()]
    scorer = settings.scorer_for(replace(trace, format="hermes") if profile else trace)  # For `--ask auto`.
    audit = assess(trace, scorer, probes=probes, only_probes=True)
    for line in audit.lines:
        _discount_neighbours(line, history.beside[line.text])
    audit.lines = _without_rewordings([line for line in audit.lines if line.verdicts], history.born)
    facts = {line.id: history.facts[line.text] for line in audit.lines}
    for line in audit.lines:
        line.at = facts[line.id].line
        for verdict in line.verdicts:
            verdict.evidence_at = verdict.restored_at = None
            verdict.at_risk = False
            if verdict.is_loss and line.verdicts[-1].verdict == "kept":
                # It is back in the store, so there is nothing left to put right.
                line.pinned = verdict.sure = False
    for report, change in zip(audit.compactions, history.changes, strict=True):
        # A store is no summary: one that is empty or ends without a full stop is not defective.
        report.at, report.status, report.defect = change.row or 0, "ok", None
    audit.notices += notices
    return StoreAudit(apply_floor(mask_audit(audit, trace), settings.gate), facts, history.changes)


class _History:
    """Versions of a store as a conversation: a fact is a message, and a version that lacks one is a compaction."""

    def __init__(self, versions: Sequence[Version]) -> None:
        self.messages: list[Message] = []
        self.compactions: list[Compaction] = []
        self.changes: list[Version] = []
        self.facts: dict[str, Fact] = {}
        self.places: dict[str, int] = {}
        self.born: dict[str, int] = {}
        """The compaction whose version first held the fact."""
        self.beside: dict[str, set[str]] = {}
        """The facts of the last version that held this one."""
        split: dict[Entry, list[Fact]] = {}
        previous: set[str] = set()
        judged: set[str] = set()
        for version in versions:
            split |= {entry: facts_of(entry) for entry in version.entries if entry not in split}
            facts = [fact for entry in version.entries for fact in split[entry]]
            texts = {fact.text for fact in facts}
            is_change = bool(previous - texts) or (version is versions[-1] and bool(self.facts) and texts != judged)
            if is_change:
                self._compact(version)
                judged = texts
            for fact in facts:
                self.beside[fact.text] = texts
                if fact.text not in self.facts:
                    self._say(fact, len(self.compactions) if is_change else 0)
            previous = texts

    def _compact(self, version: Version) -> None:
        summary = "\n".join(f"- {entry.text}" for entry in version.entries)
        at = len(self.messages) + 1
        index = len(self.compactions) + 1
        self.compactions.append(Compaction(index, at, len(self.messages), summary, time=version.time))
        self.changes.append(version)
        # Without a reply in between, facts that were added later would count as part of this version.
        self.messages.append(Message(str(at), at, "assistant", "agent"))

    def _say(self, fact: Fact, born: int) -> None:
        at = len(self.messages) + 1
        self.messages.append(Message(str(at), at, "user", "host", fact.text))
        self.facts[fact.text], self.places[fact.text], self.born[fact.text] = fact, at, born


def _discount_neighbours(line: Line, beside: set[str]) -> None:
    """Mark a fact dropped where its evidence already stood beside it, unless that plainly says the same."""
    terms = analyse(line.text).term_set
    for verdict in line.verdicts:
        evidence = verdict.evidence
        if not evidence or verdict.verdict == "dropped" or line.text in evidence:
            continue
        if all(fact.text in beside for fact in facts_of(Entry(evidence, ""))):
            is_duplicate = len(terms & analyse(evidence).term_set) >= _DUPLICATE * len(terms)
            if verdict.is_loss or not (is_duplicate or (verdict.confidence or 0) >= _CERTAIN):
                verdict.verdict, verdict.where, verdict.reason, verdict.confidence = "dropped", None, None, None


def _without_rewordings(lines: list[Line], born: dict[str, int]) -> list[Line]:
    """Drop the lines that only reword an older fact, which is always compared with its first wording."""
    carried: dict[int, list[tuple[str, Line]]] = {}
    for line in lines:
        for verdict in line.verdicts:
            if verdict.verdict == "kept" and verdict.evidence and line.text not in verdict.evidence:
                carried.setdefault(verdict.compaction, []).append((verdict.evidence, line))

    def is_rewording(line: Line) -> bool:
        candidates = carried.get(born[line.text], [])
        older = [other.text for evidence, other in candidates if line.text in evidence or evidence in line.text]
        terms = analyse(line.text).term_set
        return bool(older) and len(terms & analyse(" ".join(older)).term_set) >= _REWORDING * len(terms)

    return [line for line in lines if not is_rewording(line)]
