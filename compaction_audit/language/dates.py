"""Which day "tomorrow" is, and whether another text names that day."""

from __future__ import annotations

import re
from datetime import UTC, date, datetime, timedelta

from compaction_audit.language.lexicon import ANY_LANGUAGE
from compaction_audit.language.words import Words

# Logs do not say where the user is. Any of these offsets from UTC will do at which they would have been awake.
_OFFSETS = range(-8, 12)
_AWAKE_FROM = 6
_ISO_DATE = re.compile(r"\b\d{4}-\d\d-\d\d\b")


def relative_day(words: Words) -> tuple[str, int] | None:
    """Return the phrase by which the text names a day from today, and how many days ahead that is."""
    days = ANY_LANGUAGE.relative_days
    phrase = max((phrase for phrase in days if f" {phrase} " in words.flat), key=len, default=None)
    return None if phrase is None else (phrase, days[phrase])


def days_meant(time: float, ahead: int) -> set[date]:
    """Return the days that "`ahead` days from today" can mean at a moment. There are two only near midnight."""
    moments = (datetime.fromtimestamp(time, UTC) + timedelta(hours=offset) for offset in _OFFSETS)
    return {moment.date() + timedelta(days=ahead) for moment in moments if moment.hour >= _AWAKE_FROM}


def names_day(words: Words, days: set[date]) -> bool | None:
    """Whether the text names one of the days. None when it names no day at all."""
    names = [ANY_LANGUAGE.calendar.get(token, "") for token in words.tokens]
    dated = {
        (int(number), name)
        for index, name in enumerate(names)
        if name.startswith("months")
        for token in words.tokens[max(index - 1, 0) : index + 2]
        if (number := token.rstrip("stndrh")).isdecimal() and len(number) <= 2
    }
    if written := _ISO_DATE.findall(words.text):
        return any(day.isoformat() in written for day in days)
    if dated:
        return any((day.day, f"months{day.month - 1}") in dated for day in days)
    weekdays = {name for name in names if name.startswith("days")}
    return any(f"days{day.weekday()}" in weekdays for day in days) if weekdays else None
