"""The report of `prepared`."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from typing import Any

from rich.text import Text

from compaction_audit.hermes.prepared import LABELS, PreparedResult, ProfileCounter
from compaction_audit.outcome import Failure
from compaction_audit.report.digest import count
from compaction_audit.report.json import SCHEMA
from compaction_audit.report.text_page import Page, clean

_WAITS = {
    "lt_1s": "under 1 s",
    "1s_to_5s": "1 to 5 s",
    "5s_to_30s": "5 to 30 s",
    "30s_to_120s": "30 to 120 s",
    "gte_120s": "120 s or more",
}
_TO_START = ("compression:", "  prepare_ahead: true", "telemetry:", "  shared_metrics:", "    enabled: true")


def prepared_json(result: PreparedResult) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "enabled": result.enabled,
        "since": result.first_day,
        **_totals(result),
        "counts": [
            {"profile": profile.profile, **dict(zip(LABELS, labels, strict=True)), "value": value}
            for profile in result.profiles
            for labels, value in sorted(profile.counts.items())
        ],
        "profiles": [
            {"profile": one.profile, "enabled": not one.off, "off": one.off, "notes": one.notes, **_totals(one)}
            for one in result.profiles
        ],
        "errors": [asdict(Failure.of(error)) for error in result.errors],
    }


def _totals(counter: PreparedResult | ProfileCounter) -> dict[str, Any]:
    share = counter.used / counter.prepared if counter.prepared else None
    return {"prepared": counter.prepared, "used": counter.used, "used_share": share}


def counted(result: PreparedResult) -> str:
    """The counter in one sentence."""
    if result.events:
        return f"{_use(result)} since {result.first_day}"
    if result.errors:
        return "the counter could not be read"
    return f"nothing was counted since {result.first_day}" if result.enabled else "the counter is not counting"


def _use(counter: PreparedResult | ProfileCounter) -> str:
    if not counter.prepared:
        return "no summary was prepared"
    summaries = count(counter.prepared, "prepared summary", "prepared summaries")
    # Rounded down, so that 100% means all.
    share = 100 * counter.used // counter.prepared
    return f"{counter.used:,} of {summaries} ({share}%) {'was' if counter.used == 1 else 'were'} used"


def prepared_text(result: PreparedResult, *, color: bool = False) -> str:
    page = Page()
    headline = counted(result)
    page.add(f"{headline[0].upper()}{headline[1:]}.", style="bold")
    for profile in result.profiles:
        page.heading(f"Profile {clean(profile.profile)}", _state(profile))
        waits = profile.by("wait_bucket")
        _table(page, "Event", profile.by("event").most_common())
        _table(page, "Reason", _reasons(profile).most_common())
        _table(page, "Wait", [(_WAITS.get(name, name), waits[name]) for name in dict.fromkeys([*_WAITS, *waits])])
        _table(page, "Origin", profile.by("origin").most_common())
        _table(page, "Failure", profile.by("failure_class").most_common())
        if profile.off and profile.counts:
            page.add(f"It has stopped counting: {_off(profile)}.", lead="  ")
        for note in profile.notes:
            page.add(note, lead="  ")
    if result.profiles and not result.enabled and not result.errors:
        nearest = min(result.profiles, key=lambda profile: (len(profile.notes), len(profile.off)))
        page.gap()
        start = "Once nothing else stands in the way" if nearest.notes else "To start"
        page.add(f"{start}, set this in one profile, such as {nearest.config}, and restart Hermes:")
        page.gap()
        page.lines += [Text(f"  {line}") for line in _TO_START]
        page.gap()
        page.add("Preparing saves waiting. It does not change what a summary keeps.", style="dim")
    return page.render(color=color)


def _state(profile: ProfileCounter) -> str:
    if profile.counts:
        return _use(profile)
    state = f"not counting: {_off(profile)}" if profile.off else "counting, with nothing in this period"
    return state + (f"; it last counted on {profile.last_day}" if profile.last_day else "")


def _off(profile: ProfileCounter) -> str:
    return f"{' and '.join(profile.off)} {'is' if len(profile.off) == 1 else 'are'} off"


def _reasons(profile: ProfileCounter) -> Counter[str]:
    reasons: Counter[str] = Counter()
    for (event, reason, *_), value in profile.counts.items():
        if reason != "none":
            reasons[f"{event}: {reason}"] += value
    return reasons


def _table(page: Page, title: str, rows: list[tuple[str, int]]) -> None:
    for name, value in rows:
        if value and name != "none":
            page.add(name, lead=Text.assemble((f"  {title:<8}", "dim"), f"{value:>7,}  "), most=1)
            title = ""
