"""What a history says: the trend that `history` shows, and the comparison of two groups that `compare` makes."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from statistics import median
from typing import TYPE_CHECKING, Any, Literal

from compaction_audit.core.errors import InputError, NoScoreError
from compaction_audit.core.files import StrPath
from compaction_audit.core.result import HARM
from compaction_audit.core.shares import Difference, Share, difference
from compaction_audit.history.database import open_history, transaction
from compaction_audit.history.selection import (
    Records,
    Selection,
    Signature,
    Stored,
    caveats,
    changed_settings,
    choose_signature,
    survival,
)

if TYPE_CHECKING:
    from sqlite_utils import Database


_MOST_DAYS = 14
_MOST_WEEKS = 18
_UNEQUAL_DEPTH = 0.25

Answer = Literal["higher", "lower", "no-difference-shown", "too-few"]


@dataclass(frozen=True)
class Totals:
    """The figures of some stored compactions."""

    conversations: int
    compactions: int
    alarms: int
    survival: Share
    tokens_before: int | None
    """The median size of the context when it was compacted."""

    @classmethod
    def of(cls, compactions: Sequence[Stored]) -> Totals:
        sizes = [one.tokens_before for one in compactions if one.tokens_before]
        return cls(
            conversations=len({one.audit_id for one in compactions}),
            compactions=len(compactions),
            alarms=sum(one.alarms for one in compactions),
            survival=survival(compactions),
            tokens_before=round(median(sizes)) if sizes else None,
        )


@dataclass(frozen=True)
class LostLine:
    """One line, with how often it was lost."""

    id: str
    text: str
    kind: str
    lost_in: int
    """The number of conversations that lost it."""
    carried_in: int
    alarms: int
    """The number of conversations in which it raised one."""
    verdicts: dict[str, int]
    last_lost: datetime
    last_session: str
    last_title: str | None = None


@dataclass(frozen=True)
class SettingsChange:
    """A change of an agent's settings between two stored compactions."""

    time: datetime
    """The time of the first compaction that was stored with the new ones."""
    agent: str
    profile: str | None
    settings: tuple[int, int]
    changed: dict[str, tuple[Any, Any]]


@dataclass(frozen=True)
class Trend:
    """Survival over time, the lines lost most often, and when the settings changed."""

    selection: str
    signature: Signature
    totals: Totals
    by: str
    periods: dict[date, Totals]
    """By their first day, in local time. One without a compaction is left out."""
    lost_lines: list[LostLine]
    settings_changes: list[SettingsChange]
    notes: list[str] = field(default_factory=list)


def read_trend(path: StrPath, selection: Selection, *, by: str | None = None, signature: str | None = None) -> Trend:
    """Return the trend of the selected compactions, by day, week or month."""
    with open_history(path) as db, transaction(db):
        records = Records(db)
        selected = records.select(selection)
        signatures = records.signatures(selected)
        chosen = choose_signature(signatures, signature)
        selected = [one for one in selected if one.signature_id == chosen.id]
        lost_lines = _lost_lines(db, selected)
    days = (selected[-1].time - selected[0].time).days
    by = by or ("day" if days < _MOST_DAYS else "week" if days < 7 * _MOST_WEEKS else "month")
    periods = defaultdict(list)
    for one in selected:
        periods[_first_day(one.time, by)].append(one)
    return Trend(
        selection=str(selection),
        signature=chosen,
        totals=Totals.of(selected),
        by=by,
        periods={start: Totals.of(compactions) for start, compactions in periods.items()},
        lost_lines=lost_lines,
        settings_changes=_settings_changes(records, selected),
        notes=caveats(selected, (one for one in signatures if one != chosen)),
    )


def _first_day(moment: datetime, by: str) -> date:
    day = moment.astimezone().date()
    return day.replace(day=1) if by == "month" else day - timedelta(days=day.weekday() if by == "week" else 0)


def _lost_lines(db: Database, selected: Sequence[Stored]) -> list[LostLine]:
    """Return the lost lines, most often lost first. An id comes from the words, so it holds across conversations."""
    compactions = {(one.audit_id, one.compaction): one for one in selected}
    query = """
        select line, audit_id, compaction, verdict, alarm, coalesce(meaning, text), kind
        from lines join verdicts on line_id = lines.id
        where carried and audit_id in (select value from json_each(?))"""
    carried: dict[str, set[int]] = defaultdict(set)
    losses: dict[str, list[tuple[Stored, str, bool]]] = defaultdict(list)
    words = {}
    for name, audit_id, index, verdict, alarm, text, kind in db.execute(
        query, [json.dumps(list({one.audit_id for one in selected}))]
    ):
        if compaction := compactions.get((audit_id, index)):
            name = name.partition("-")[0]  # Said again after it was retired, a line gets a suffix.
            carried[name].add(audit_id)
            if verdict in HARM:
                losses[name].append((compaction, verdict, alarm))
                words[name] = text, kind
    lines = [_lost_line(name, *words[name], found, len(carried[name])) for name, found in losses.items()]
    return sorted(lines, key=lambda line: (line.lost_in, line.alarms, line.last_lost, line.id), reverse=True)


def _lost_line(name: str, text: str, kind: str, losses: Sequence[tuple[Stored, str, bool]], carried: int) -> LostLine:
    last = max((compaction for compaction, _, _ in losses), key=lambda compaction: compaction.time)
    verdicts = [verdict for _, verdict, _ in losses]
    return LostLine(
        id=name,
        text=text,
        kind=kind,
        lost_in=len({compaction.audit_id for compaction, _, _ in losses}),
        carried_in=carried,
        alarms=len({compaction.audit_id for compaction, _, alarm in losses if alarm}),
        verdicts={verdict: verdicts.count(verdict) for verdict in HARM if verdict in verdicts},
        last_lost=last.time,
        last_session=last.session,
        last_title=last.title,
    )


def _settings_changes(records: Records, selected: Sequence[Stored]) -> list[SettingsChange]:
    latest: dict[str | None, int] = {}
    changes = []
    for one in selected:
        if one.settings is None:
            continue
        before = latest.get(one.settings_file, one.settings)
        latest[one.settings_file] = one.settings
        if before != one.settings:
            changed = changed_settings(records.settings[before], records.settings[one.settings])
            changes.append(SettingsChange(one.time, one.format, one.profile, (before, one.settings), changed))
    return changes


@dataclass(frozen=True)
class Comparison:
    """Whether lines survive compaction more often in one group of runs than in another."""

    signature: Signature
    selections: tuple[str, str]
    groups: tuple[Totals, Totals]
    answer: Answer
    """How the second group's survival stands to the first's."""
    difference: Difference | None
    settings_differ: dict[str, tuple[Any, Any]]
    """The settings that differ, if each group ran on one set."""
    notes: list[str]


def compare(path: StrPath, first: Selection, second: Selection, *, signature: str | None = None) -> Comparison:
    """Compare two groups that do not overlap, under one signature."""
    with open_history(path) as db, transaction(db):
        records = Records(db)
    one, other = records.select(first), records.select(second)
    shared = {stored.signature_id for stored in one} & {stored.signature_id for stored in other}
    signatures = records.signatures([*one, *other])
    if not shared:
        hint = "audit both groups' logs with the same version and --scorer, into this history"
        raise NoScoreError("the groups were scored under different signatures, which are never mixed", hint=hint)
    chosen = choose_signature([found for found in signatures if found.id in shared], signature)
    one, other = ([stored for stored in group if stored.signature_id == chosen.id] for group in (one, other))
    if both := len(set(one) & set(other)):
        hint = "choose groups that exclude each other, such as ..2026-03-01 and 2026-03-01.."
        raise InputError(f"the groups overlap: {both:,} of the compactions would count in both", hint=hint)
    groups = Totals.of(one), Totals.of(other)
    answer, found = decide(groups[0].survival, groups[1].survival)
    is_by_depth = any(key == "compaction" for key, _ in first.terms + second.terms)
    notes = [] if is_by_depth else _depth_note(one, other)
    return Comparison(
        signature=chosen,
        selections=(str(first), str(second)),
        groups=groups,
        answer=answer,
        difference=found,
        settings_differ=_settings_apart(records, one, other),
        notes=notes + caveats([*one, *other], (found for found in signatures if found != chosen)),
    )


def decide(first: Share, second: Share) -> tuple[Answer, Difference | None]:
    """Return how the second share stands to the first, with the difference and its interval."""
    found = difference(first, second)
    if found is None:
        return "too-few", None
    return "higher" if found.low > 0 else "lower" if found.high < 0 else "no-difference-shown", found


def _settings_apart(records: Records, *groups: Sequence[Stored]) -> dict[str, tuple[Any, Any]]:
    used = [{stored.settings for stored in group} for group in groups]
    if any(len(ids) > 1 or None in ids for ids in used):
        return {}
    first, second = (records.settings[ids.pop() or 0] for ids in used)
    return changed_settings(first, second) if first["agent"] == second["agent"] else {}


def _depth_note(*groups: Sequence[Stored]) -> list[str]:
    """Return a note if one group has more later compactions. They keep less, which can pass for a difference."""
    totals = [sum(stored.carried for stored in group) for group in groups]
    if not all(totals):
        return []
    first, second = (
        sum(stored.carried for stored in group if stored.compaction > 1) / total
        for group, total in zip(groups, totals, strict=True)
    )
    if abs(first - second) < _UNEQUAL_DEPTH:
        return []
    return [
        f"Second and later compactions make up {first:.0%} of A and {second:.0%} of B, and they tend to lose more. "
        "To compare like with like, add compaction=1 to both groups."
    ]
