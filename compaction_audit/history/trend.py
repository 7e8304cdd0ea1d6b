"""What `history` shows: survival over time, the lines lost most often, and when the settings changed."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from statistics import median
from typing import TYPE_CHECKING, Any

from compaction_audit.files import StrPath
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
from compaction_audit.history.shares import Share
from compaction_audit.losses import HARM

if TYPE_CHECKING:
    from sqlite_utils import Database

_MOST_DAYS = 14
_MOST_WEEKS = 18


@dataclass(frozen=True)
class Totals:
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
    id: str
    text: str
    kind: str
    lost_in: int
    """Conversations."""
    carried_in: int
    alarms: int
    """Conversations in which it raised one."""
    verdicts: dict[str, int]
    last_lost: datetime
    last_session: str


@dataclass(frozen=True)
class SettingsChange:
    time: datetime
    """Of the first compaction that was stored with the new ones."""
    agent: str
    profile: str | None
    settings: tuple[int, int]
    changed: dict[str, tuple[Any, Any]]


@dataclass(frozen=True)
class Trend:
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
    """A line's id comes from its words, so the same rule has the same one in every conversation."""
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
