"""The counter of prepared compactions, which later builds of Hermes keep in each profile's shared metrics."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from pathlib import Path

from compaction_audit.agents.hermes.home import DATABASE, Profile, setting
from compaction_audit.agents.hermes.rows import as_object, as_time
from compaction_audit.agents.shared.database import columns, open_database
from compaction_audit.checkup.profiles import select_profiles
from compaction_audit.core.errors import AuditError, ExitStatus, InputError
from compaction_audit.core.files import StrPath, load_yaml, read_text

METRIC = "hermes.prepared_compaction.count"
FLAGS = ("compression.prepare_ahead", "telemetry.shared_metrics.enabled")
LABELS = ("event", "reason", "wait_bucket", "origin", "failure_class")
DEFAULT_SINCE = "7d"

_METRICS = Path("telemetry", "shared_metrics", "metrics.sqlite3")
_TABLE = "counter_aggregates"
_COLUMNS = ("period_start", "metric_name", "dimensions_json", "value")


@dataclass
class ProfileCounter:
    """One profile's counts in the period, and what keeps it from counting."""

    profile: str
    config: Path
    off: list[str] = field(default_factory=list)
    """The flags that are off."""
    notes: list[str] = field(default_factory=list)
    """What else may keep it from counting."""
    counts: Counter[tuple[str, ...]] = field(default_factory=Counter)
    """By the values of `LABELS`."""
    last_day: date | None = None
    """Of any count, also before the period."""

    def by(self, label: str) -> Counter[str]:
        """Return the totals for each value of one label."""
        totals: Counter[str] = Counter()
        for labels, value in self.counts.items():
            totals[labels[LABELS.index(label)]] += value
        return totals

    @property
    def used(self) -> int:
        return self.by("event")["used"]

    @property
    def prepared(self) -> int:
        """The number prepared. At least `used`, since one can be prepared before the period and used within it."""
        return max(self.by("event")["pass_completed"], self.used)


@dataclass
class PreparedResult:
    """The counters of all profiles, from `first_day` on."""

    first_day: date
    profiles: list[ProfileCounter] = field(default_factory=list)
    errors: list[AuditError] = field(default_factory=list)

    @property
    def enabled(self) -> bool:
        return any(not profile.off for profile in self.profiles)

    @property
    def used(self) -> int:
        return sum(profile.used for profile in self.profiles)

    @property
    def prepared(self) -> int:
        return sum(profile.prepared for profile in self.profiles)

    @property
    def events(self) -> int:
        return sum(profile.counts.total() for profile in self.profiles)

    @property
    def status(self) -> ExitStatus:
        return ExitStatus.USAGE if self.errors else ExitStatus.PASS


def read_counter(home: StrPath, since: datetime, profile: str | None = None) -> PreparedResult:
    """Return each profile's counts. Hermes counts by UTC day, so the whole day of `since` is included."""
    result = PreparedResult(since.astimezone(UTC).date())
    for member in select_profiles(home, profile):
        try:
            result.profiles.append(_read_profile(member, result.first_day))
        except AuditError as error:
            result.errors.append(error)
    return result


def _read_profile(profile: Profile, first_day: date) -> ProfileCounter:
    path = profile.folder / "config.yaml"
    config = load_yaml(read_text(path), path) if path.exists() else None
    counter = ProfileCounter(profile.name, path, [flag for flag in FLAGS if not _is_on(setting(config, flag))])
    for day, labels, value in _rows(profile.folder / _METRICS):
        counter.last_day = max(day, counter.last_day or day)
        if day >= first_day and value:
            counter.counts[labels] += value
    if not counter.counts:
        counter.notes = list(_obstacles(profile, config, has_counted=counter.last_day is not None))
    return counter


def _is_on(value: object) -> bool:
    return str(value).strip().lower() in ("true", "1", "yes", "on")


def _obstacles(profile: Profile, config: object, *, has_counted: bool) -> Iterator[str]:
    """Yield what, beside the flags, may keep a profile from counting."""
    if not has_counted and _looks_released(profile.folder / DATABASE):
        yield "The database looks like that of Hermes 0.19, which has no prepared compaction and ignores the flag."
    if not _is_on(setting(config, "compression.enabled") is None or setting(config, "compression.enabled")):
        yield "Nothing is prepared while compression.enabled is off."
    if _is_on(setting(config, "compression.micro_compact")):
        yield "Nothing is prepared while compression.micro_compact is on."
    if _is_on(setting(config, "compression.codex_responses_native")):
        yield "Nothing is prepared where Codex compacts by itself (compression.codex_responses_native)."
    if setting(config, "memory.provider"):
        yield "Nothing is prepared once the memory provider (memory.provider) supplies text for a compaction."


def _looks_released(database: Path) -> bool:
    """Whether the database has the columns of Hermes 0.19, which has no prepared compaction."""
    try:
        with open_database(database) as connection:
            found = columns(connection, "messages")
    except AuditError:
        return False
    return bool(found) and not found & {"_compressed_summary", "message_uid"}


def _rows(path: Path) -> Iterator[tuple[date, tuple[str, ...], int]]:
    if not path.exists():
        return
    with open_database(path) as connection:
        found = columns(connection, _TABLE)
        if not found:
            raise _unknown_layout(path, f"it has no table {_TABLE}")
        if missing := [name for name in _COLUMNS if name not in found]:
            raise _unknown_layout(path, f"{_TABLE} has no column {', '.join(missing)}")
        query = f"SELECT period_start, dimensions_json, value FROM {_TABLE} WHERE metric_name = ?"
        for period, dimensions, value in connection.execute(query, (METRIC,)).fetchall():
            labels, day = as_object(dimensions), _day(period)
            if day is None:
                raise _unknown_layout(path, "period_start is no date")
            if not isinstance(labels.get("event"), str):
                raise _unknown_layout(path, "dimensions_json names no event")
            if not isinstance(value, int) or value < 0:
                raise _unknown_layout(path, "value is no count")
            yield day, tuple(str(labels.get(label) or "none") for label in LABELS), value


def _day(period: object) -> date | None:
    if seconds := as_time(period):
        # A small number would be a day number or 20261225, which nothing tells apart.
        return datetime.fromtimestamp(seconds, UTC).date() if seconds > 1e9 else None
    try:
        return datetime.fromisoformat(str(period)).date()
    except ValueError:
        return None


def _unknown_layout(path: Path, difference: str) -> InputError:
    return InputError(
        f"the counters are not laid out as expected: {difference}",
        path=path,
        hint="this build of Hermes stores them differently; upgrade compaction-audit, or read the file with sqlite3",
    )
