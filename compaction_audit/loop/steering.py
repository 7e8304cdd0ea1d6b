"""Turn a person's names for requests and gaps into steering. A name that matches nothing is an error."""

from __future__ import annotations

from collections.abc import Sequence

from compaction_audit.core.errors import InputError
from compaction_audit.loop.context import list_names
from compaction_audit.loop.decisions import Steering, Target
from compaction_audit.loop.gaps import steady_gaps
from compaction_audit.loop.package import Package
from compaction_audit.loop.records import GAP_CLASSES


def steer(
    steering: Steering,
    goals: Package,
    *,
    first: Sequence[str],
    only: Sequence[str],
    park: Sequence[str],
    unpark: Sequence[str],
) -> None:
    """Change the steering. To choose something takes it up again, and to park it takes it out of the order."""
    known = {str(target): target for target in steering.parked}

    def targets(names: Sequence[str]) -> list[Target]:
        unique = dict.fromkeys([names] if isinstance(names, str) else names)
        return [known.get(name) or _target(name, goals) for name in unique]

    ahead, alone, parked, freed = map(targets, (first, only, park, unpark))
    for target in freed:
        if target not in steering.parked:
            raise InputError(f"{target} is not parked", hint=f"parked: {list_names(known) or 'nothing'}")
    freed += [*ahead, *alone, *(Target(request=target.request) for target in (*ahead, *alone))]
    for target in parked:
        if target in freed:
            raise InputError(f"{target} is both parked and chosen", hint="name it once")
    steering.first = ahead or [target for target in steering.first if target not in parked]
    steering.only = alone or steering.only
    steering.parked = [target for target in steering.parked if target not in (*freed, *parked)] + parked


def _target(name: str, goals: Package) -> Target:
    """Read REQUEST, GAP or REQUEST:GAP, where a gap is a class, or words of a claim on record."""
    if request := goals.named(name):
        return Target(request=request)
    head, _, rest = name.partition(":")
    request = goals.named(head)
    gap = (rest if request else name).strip()
    target = Target(request=request, gap=gap.lower() if gap.lower() in GAP_CLASSES else gap)
    measured = (one for round_ in goals.rounds for one in round_.measurements)
    seen = (target.covers(one.request, found) for one in measured for found in steady_gaps(one, goals.settings.target))
    if not gap or not (target.gap in GAP_CLASSES or any(seen)):
        hint = f"name a request ({list_names(goals.requests)}), a gap's class or words of its claim, or REQUEST:GAP"
        raise InputError(f"{name!r} is no request and no gap", hint=hint)
    return target
