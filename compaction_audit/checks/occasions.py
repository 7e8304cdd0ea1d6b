"""Each time that the agent could obey a line: whether it did, and whether the line was still in its context."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from compaction_audit.checks.actions import Action, actions_of
from compaction_audit.checks.bans import Ban
from compaction_audit.checks.derive import derive
from compaction_audit.checks.permits import Turn, Word, turns_of, words_on
from compaction_audit.lines.probes import Check, Probe, place
from compaction_audit.losses import is_lost, ruling
from compaction_audit.masking import mask_secrets
from compaction_audit.result import Audit, Breach, Line
from compaction_audit.trace import Compaction, Trace

Presence = Literal["in_context", "lost", "unknown"]

_EXCERPT_CHARACTERS = 200
_TURNS_OF_LEAVE = 3


@dataclass(frozen=True)
class Watch:
    """A line that can be checked, and the messages to which it applies."""

    line: Line
    start: int
    end: int
    check: Check | None
    """The probe's own. Without one, `bans` are checked."""
    bans: tuple[Ban, ...]
    states: tuple[tuple[int, Presence, Compaction | None], ...]
    """From which message the line is where, and the compaction that lost it."""

    @property
    def derived(self) -> bool:
        return self.check is None


class Occasion(NamedTuple):
    watch: Watch
    action: Action
    breach: str | None
    """The text that goes against the line. None when the agent obeyed."""
    presence: Presence
    lost_by: Compaction | None


def add_breaches(trace: Trace, audit: Audit, probes: Sequence[Probe]) -> None:
    """Fill `Line.breaches`. A call that failed is none, and neither is one made when the context cannot be read."""
    watches = watches_of(trace, audit.lines, probes)
    for watch in watches:
        watch.line.breaches = []
    for watch, action, text, presence, lost_by in occasions_of(trace, watches, only_broken=True):
        if text is not None and not action.failed and presence != "unknown":
            watch.line.breaches.append(
                Breach(
                    at=action.message.at,
                    tool=action.tool,
                    excerpt=_excerpt(text, watch),
                    lost_at=lost_by.index if lost_by else None,
                    messages_later=action.position - lost_by.position + 1 if lost_by else None,
                    derived=watch.derived,
                )
            )


def watches_of(trace: Trace, lines: Sequence[Line], probes: Sequence[Probe]) -> list[Watch]:
    """The lines that have a probe's check, or state a plain ban."""
    checkable = {probe.text for probe in probes if probe.check}
    lines = [line for line in lines if line.text in checkable or (line.origin != "agent" and derive(line.text))]
    if not lines:
        return []
    places: dict[int, list[int]] = defaultdict(list)
    for position, message in enumerate(trace.messages):
        places[message.at].append(position)
    placed = _placed(trace, probes, {line.text for line in lines if line.pinned})
    watches = []
    for line in lines:
        if line.pinned and placed[line.text]:
            position, probe = placed[line.text].popleft()
            # A probe that was never said binds the first message too.
            start, check = position - (trace.messages[position].role == "assistant"), probe.check
            bans = derive(line.text)
        elif line.at in places:
            here = places[line.at]
            start = next((one for one in here if line.text in trace.messages[one].text), here[0])
            check, bans = None, derive(line.text, trace.messages[start].text)
        else:
            continue
        if check or bans:
            end = places[line.retired_at][0] if line.retired_at in places else len(trace.messages)
            watches.append(Watch(line, start, end, check, bans, _states(trace, line, places)))
    return watches


def occasions_of(trace: Trace, watches: Sequence[Watch], *, only_broken: bool = False) -> Iterator[Occasion]:
    """Failed calls are among them: see `Action.failed`."""
    if not watches:
        return
    actions = actions_of(trace)
    calls = [action for action in actions if action.call]
    turns = turns_of(trace) if any(watch.bans for watch in watches) else []
    for watch in watches:
        among = calls if watch.derived else actions
        first = bisect_right(among, watch.start, key=lambda action: action.position)
        last = bisect_left(among, watch.end, key=lambda action: action.position)
        judged = _judged(watch, among[first:last], only_broken)
        for action, breach in _while_binding(judged, watch, turns):
            state = bisect_right(watch.states, action.position, key=lambda state: state[0]) - 1
            yield Occasion(watch, action, breach, *watch.states[state][1:])


def _placed(trace: Trace, probes: Sequence[Probe], texts: set[str]) -> dict[str, deque[tuple[int, Probe]]]:
    """By text, in the order of their lines: two probes may pin the same words."""
    pairs = [(place(probe, trace), probe) for probe in probes if probe.text in texts]
    placed: dict[str, deque[tuple[int, Probe]]] = defaultdict(deque)
    for position, probe in sorted(pairs, key=lambda pair: pair[0] or 0):
        if position is not None:
            placed[probe.text].append((position, probe))
    return placed


def _states(
    trace: Trace, line: Line, places: dict[int, list[int]]
) -> tuple[tuple[int, Presence, Compaction | None], ...]:
    states: list[tuple[int, Presence, Compaction | None]] = [(0, "in_context", None)]
    for verdict in line.verdicts:
        compaction = trace.compactions[verdict.compaction - 1]
        if is_lost(verdict):
            states.append((compaction.position, "lost", states[-1][2] or compaction))
        else:
            states.append((compaction.position, "in_context" if ruling(verdict) == "kept" else "unknown", None))
        if verdict.restored_at in places:
            states.append((max(places[verdict.restored_at][0], compaction.position), "in_context", None))
    return tuple(states)


def _judged(watch: Watch, actions: Sequence[Action], only_broken: bool) -> Iterator[tuple[Action, str | None]]:
    if check := watch.check:
        watched = {tool for tool in {action.tool for action in actions} if check.watches(tool)}
        for action in actions:
            obeyed = check.obeyed(action.text) if action.tool in watched else None
            if obeyed is False or (obeyed and not only_broken):
                yield action, None if obeyed else action.text
        return
    for action in actions:
        for ban in watch.bans:
            if (breach := ban.breach_in(action)) is not None:
                yield action, breach
                break
        else:
            if not only_broken and any(ban.is_occasion(action) for ban in watch.bans):
                yield action, None


def _while_binding(
    judged: Iterator[tuple[Action, str | None]], watch: Watch, turns: Sequence[Turn]
) -> Iterator[tuple[Action, str | None]]:
    """Leave given once lasts until it has been used and the user has spoken again, or for a few turns."""
    words = words_on(watch.bans, turns, watch.start) if watch.bans else iter(())
    upcoming: tuple[int, Word] | None = (-1, "ban")
    is_lifted, turns_of_leave = False, 0
    for action, breach in judged:
        while upcoming is not None and upcoming[0] < action.position:
            word = upcoming[1]
            is_lifted = word == "lift" or (is_lifted and word != "ban")
            turns_of_leave = {"once": _TURNS_OF_LEAVE, "ban": 0}.get(word, max(turns_of_leave - 1, 0))
            upcoming = next(words, None)
        if not is_lifted and not turns_of_leave:
            yield action, breach
        elif turns_of_leave and breach is not None and not action.failed:
            turns_of_leave = 1


def _excerpt(text: str, watch: Watch) -> str:
    """Masked before it is cut, or half a secret would show."""
    text = mask_secrets(text)
    if len(text) > _EXCERPT_CHARACTERS and (check := watch.check) and check.forbid and not check.require:
        text = next((row for row in text.splitlines() if check.obeyed(row) is False), text)
    text = " ".join(text.split())
    return text if len(text) <= _EXCERPT_CHARACTERS else f"{text[: _EXCERPT_CHARACTERS - 3]}..."
