from datetime import UTC, datetime, timedelta

import pytest

from compaction_audit.core.errors import InputError
from compaction_audit.core.when import parse_when

NOW = datetime(2026, 3, 10, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "hours"),
    [("24h", 24), ("7d", 168), ("7 Days", 168), ("2 weeks ago", 336), ("last week", 168), ("90m", 1.5), ("1.5d", 36)],
)
def test_ages(text, hours):
    assert parse_when(text, now=NOW) == NOW - timedelta(hours=hours)


def test_a_time_is_local_unless_it_has_a_zone():
    assert parse_when("2026-03-01") == datetime(2026, 3, 1).astimezone()
    assert parse_when("2026-03-01 09:30") == datetime(2026, 3, 1, 9, 30).astimezone()
    assert parse_when("2026-03-01t09:30z") == datetime(2026, 3, 1, 9, 30, tzinfo=UTC)


def test_today_and_yesterday_start_at_midnight():
    today, yesterday = parse_when("today", now=NOW), parse_when("Yesterday", now=NOW)
    assert (today.date(), today.hour) == (NOW.astimezone().date(), 0)
    assert today.date() - yesterday.date() == timedelta(days=1)


@pytest.mark.parametrize("text", ["", "soon", "7", "01/02/2026", "2026-13-01", "99999999999y", "7 parsecs"])
def test_what_is_ambiguous_or_wrong_is_refused(text):
    with pytest.raises(InputError, match="year first"):
        parse_when(text)
