"""Whether lines survive compaction more often in one group of runs than in another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from compaction_audit.errors import InputError, NoScoreError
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
)
from compaction_audit.history.shares import Difference, Share, difference
from compaction_audit.history.trend import Totals

_UNEQUAL_DEPTH = 0.25

Answer = Literal["higher", "lower", "no-difference-shown", "too-few"]


@dataclass(frozen=True)
class Comparison:
    signature: Signature
    selections: tuple[str, str]
    groups: tuple[Totals, Totals]
    answer: Answer
    """Of the second group's survival, against the first's."""
    difference: Difference | None
    settings_differ: dict[str, tuple[Any, Any]]
    """Where each group ran on one set of settings."""
    notes: list[str]


def compare(path: StrPath, first: Selection, second: Selection, *, signature: str | None = None) -> Comparison:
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
    """A first compaction tends to keep more than a later one, which can pass for a difference between the groups."""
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
