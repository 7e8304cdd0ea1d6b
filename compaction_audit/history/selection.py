"""Choosing stored compactions: by one signature, and by terms such as `profile=work` or `2026-03-01..2026-04-01`."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from compaction_audit.core.errors import InputError, NoScoreError
from compaction_audit.core.shares import Share, share_of
from compaction_audit.core.when import parse_when

if TYPE_CHECKING:
    from sqlite_utils import Database

_KEYS = (
    "profile",
    "source",
    "job",
    "model",
    "format",
    "agent_version",
    "session",
    "path",
    "settings",
    "trigger",
    "compaction",
)
_TERMS_HINT = "a term is profile=work, source=cron, path=runs/a, 2026-03-01..2026-04-01 or compression.threshold=0.5"

# A comma inside a value, such as a job's name, starts no term.
_NEXT_TERM = re.compile(r",\s*(?=[\w.-]+\s*=|[^,=]*\.\.)")


@dataclass(frozen=True, slots=True)
class Stored:
    """One compaction, with its conversation's labels."""

    time: datetime
    """Where the log has none, when it was first stored."""
    has_time: bool
    audit_id: int
    compaction: int
    carried: int
    survived: int
    unknown: int
    alarms: int
    tokens_before: int | None
    signature_id: int
    probes_hash: str | None
    settings: int | None
    settings_file: str | None
    trigger: str | None
    profile: str | None
    source: str | None
    job: str | None
    model: str | None
    format: str
    agent_version: str | None
    session: str
    path: str
    title: str | None


@dataclass(frozen=True)
class Signature:
    """One way of scoring that the history has seen."""

    id: int
    signature: str
    scorer: str
    only_probes: bool
    compactions: int
    """How many of the selected ones were scored under it."""

    def __str__(self) -> str:
        return f"{self.id} ({self.scorer}{', pinned lines only' if self.only_probes else ''})"


@dataclass(frozen=True)
class Selection:
    """A group of runs: terms that all have to hold, and a period."""

    terms: tuple[tuple[str, str], ...] = ()
    since: datetime | None = None
    before: datetime | None = None

    def __str__(self) -> str:
        parts = [f"{key}={value}" for key, value in self.terms]
        parts += [f"from {_local(self.since)}"] if self.since else []
        parts += [f"before {_local(self.before)}"] if self.before else []
        return ", ".join(parts)


class Records:
    """A history's compactions, oldest first."""

    def __init__(self, db: Database) -> None:
        self.settings: dict[int, dict[str, Any]] = {
            row["id"]: json.loads(row["settings"]) for row in db.query("select * from settings")
        }
        self._signatures = list(db.query("select * from signatures order by last_used desc"))
        query = """
            select coalesce(time, c.stored) as moment, time is not null, audit_id, compaction, carried, survived,
                unknown, alarms, tokens_before, signature_id, probes_hash, c.settings_id, settings_file,
                "trigger", profile, source, job, model, format, agent_version, session, path, title
            from compactions c join audits a on a.id = audit_id order by moment, audit_id, compaction"""
        self.compactions = [Stored(datetime.fromisoformat(time), *rest) for time, *rest in db.execute(query)]

    def select(self, selection: Selection) -> list[Stored]:
        """Return the matching compactions, under every signature. No match is an error that says what there is."""
        if not self.compactions:
            raise NoScoreError("this history holds no compaction yet", hint="none of the stored logs was compacted")
        found = self.compactions
        for key, wanted in selection.terms:
            self._check(key)
            values = {self._value(one, key) for one in self.compactions}
            matching = {value for value in values if value is not None and _matches(key, value, wanted)}
            if not matching:
                named = sorted(filter(None, values))
                there = ", ".join(named[:8]) + (", ..." if named[8:] else "") if named else "no value for it"
                raise InputError(f"no stored compaction has {key}={wanted}", hint=f"the history has {there}")
            found = [one for one in found if self._value(one, key) in matching]
        if not found:
            raise NoScoreError(f"no stored compaction matches {selection}", hint="each term alone matches some")
        since, before = selection.since, selection.before
        within = [one for one in found if (not since or one.time >= since) and (not before or one.time < before)]
        if not within:
            hint = f"the stored ones run from {_local(found[0].time)} to {_local(found[-1].time)}"
            raise NoScoreError(f"no stored compaction matches {selection}", hint=hint)
        return within

    def signatures(self, selected: Iterable[Stored]) -> list[Signature]:
        """Return the signatures that scored any of these, the most recently used first."""
        counts = Counter(one.signature_id for one in selected)
        return [
            Signature(row["id"], row["signature"], row["scorer"], bool(row["only_probes"]), counts[row["id"]])
            for row in self._signatures
            if counts[row["id"]]
        ]

    def _check(self, key: str) -> None:
        if key not in _KEYS and not any(key in settings for settings in self.settings.values()):
            hint = f"use {', '.join(_KEYS)}, or a stored setting such as compression.threshold"
            raise InputError(f"there is nothing named {key!r} to select by", hint=hint)

    def _value(self, one: Stored, key: str) -> str | None:
        value = getattr(one, key) if key in _KEYS else self.settings.get(one.settings or 0, {}).get(key)
        return value if value is None or isinstance(value, str) else json.dumps(value)


def parse_selection(text: str) -> Selection:
    """Parse terms between commas, all of which have to hold. A word alone is a profile."""
    terms, since, before = [], None, None
    for term in (part.strip() for part in _NEXT_TERM.split(text)):
        key, equals, value = (part.strip() for part in term.partition("="))
        if equals and key and value:
            terms.append((key if "." in key else key.replace("-", "_"), value))
        elif not equals and ".." in term and term != "..":
            since, before = (parse_when(end) if end.strip() else None for end in term.split("..", 1))
        elif not equals and re.fullmatch(r"(?!\d{4}-\d\d)\w[\w -]*", term):
            terms.append(("profile", term))
        else:
            raise InputError(f"cannot read {term!r} as a group of conversations", hint=_TERMS_HINT)
    return Selection(tuple(terms), since, before)


def choose_signature(signatures: Sequence[Signature], wanted: str | None) -> Signature:
    """Return the signature with this number, text or scorer; for None, the first."""
    for one in signatures:
        if wanted is None or wanted.strip() in (str(one.id), one.signature, one.scorer):
            return one
    known = ", ".join(map(str, signatures))
    raise InputError(f"none of these compactions was scored under signature {wanted}", hint=f"choose from {known}")


def survival(compactions: Iterable[Stored]) -> Share:
    """Return the share of the lines that went in intact and came out so."""
    survived: Counter[int] = Counter()
    carried: Counter[int] = Counter()
    for one in compactions:
        survived[one.audit_id] += one.survived
        carried[one.audit_id] += one.carried
    return share_of((survived[audit_id], carried[audit_id]) for audit_id in carried)


def caveats(selected: Sequence[Stored], others: Iterable[Signature]) -> list[str]:
    """Return notes on what the figures leave out, or mix."""
    notes = [
        f"Not mixed in: {one.compactions:,} scored under signature {one}. To see those: --signature {one.id}"
        for one in others
    ]
    if undated := sum(not one.has_time for one in selected):
        notes.append(f"Dated by when they were stored, since their logs have no times: {undated:,} of the compactions.")
    if unknown := sum(one.unknown for one in selected):
        notes.append(f"Left out of the shares: {unknown:,} unknown {'verdict' if unknown == 1 else 'verdicts'}.")
    if len({one.probes_hash for one in selected}) > 1:
        notes.append("These audits were made with different pinned lines, so they did not all follow the same rules.")
    return notes


def changed_settings(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return each setting that differs, with both values."""
    keys = sorted(before.keys() | after.keys())
    return {key: (before.get(key), after.get(key)) for key in keys if before.get(key) != after.get(key)}


def _matches(key: str, value: str, wanted: str) -> bool:
    if key == "path":
        whole = os.path.realpath(os.path.expanduser(wanted))  # noqa: PTH111 (pathlib raises on an unknown user)
        patterns = (whole, f"{whole}{os.sep}*", f"*{os.sep}{wanted}")
        return f"{value}{os.sep}".startswith(f"{whole}{os.sep}") or any(fnmatchcase(value, one) for one in patterns)
    value, wanted = value.casefold(), wanted.casefold()
    return value == wanted or fnmatchcase(value, wanted) or (key == "session" and value.startswith(wanted))


def _local(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}".removesuffix(" 00:00")
