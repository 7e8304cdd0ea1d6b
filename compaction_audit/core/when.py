"""Read a moment as people type it after `--since`."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta

from compaction_audit.core.errors import InputError

_UNITS = {
    timedelta(seconds=1): ("s", "sec", "second"),
    timedelta(minutes=1): ("m", "min", "minute"),
    timedelta(hours=1): ("h", "hr", "hour"),
    timedelta(days=1): ("d", "day"),
    timedelta(weeks=1): ("w", "wk", "week"),
    timedelta(days=30): ("mo", "month"),
    timedelta(days=365): ("y", "yr", "year"),
}
_LENGTHS = {name: length for length, names in _UNITS.items() for name in names}
_AGE = re.compile(r"(?:(?P<count>\d+(?:\.\d+)?) ?|(?:last|an?) )(?P<unit>[a-z]+?)s?(?: ago)?")
_DAYS_BACK = {"today": 0, "yesterday": 1}


def parse_when(text: str, *, now: datetime | None = None) -> datetime:
    """Read an age (`7d`, `2 weeks ago`), `today`, `yesterday`, or an ISO date or time, which is local unless it says.

    The result has a time zone.
    """
    now = now or datetime.now(UTC)
    words = " ".join(text.lower().split())
    try:
        if words in _DAYS_BACK:
            day = now.astimezone().date() - timedelta(days=_DAYS_BACK[words])
            return datetime(day.year, day.month, day.day).astimezone()
        if (age := _AGE.fullmatch(words)) and age["unit"] in _LENGTHS:
            return now - float(age["count"] or 1) * _LENGTHS[age["unit"]]
        moment = datetime.fromisoformat(words.upper())
        return moment if moment.tzinfo else moment.astimezone()
    except (ValueError, OverflowError, OSError):
        raise InputError(
            f"cannot read {text!r} as a time",
            hint="give an age (24h, 7d, 2w) or a date with the year first (2026-03-01, 2026-03-01T09:00)",
        ) from None
