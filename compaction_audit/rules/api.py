"""Add, list and remove standing rules."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from compaction_audit.agents.registry import joined
from compaction_audit.agents.shared.hooks import HookOptions
from compaction_audit.checks.bans import guard_of
from compaction_audit.core.errors import AuditError, InputError
from compaction_audit.core.masking import MASK, mask_secrets
from compaction_audit.gate.probe_files import as_typed
from compaction_audit.gate.probes import Probe
from compaction_audit.gate.rule_files import project_file, user_file
from compaction_audit.gate.rules import line_id, load_rules, unguarded_warning
from compaction_audit.repair.pins import load_pins
from compaction_audit.rules.editing import editing
from compaction_audit.rules.trial import Trial, try_on_history
from compaction_audit.run.line_index import KnownLine, recall

_ID = re.compile(r"[0-9a-f]{10}(?:-\d+)?")
_LONGEST_RULE = 2_000


@dataclass(frozen=True)
class StandingRule:
    """A rule, as `rules list` shows it."""

    id: str
    """The same as that of the line with these words in a report."""
    text: str
    guard: bool
    """Whether tool calls that break it are denied."""
    denies: tuple[str, ...]
    """What its guard denies, in words."""
    scope: str
    """`user` or `project`."""
    file: str


def list_rules(*, warn: Callable[[str], object] = warnings.warn) -> list[StandingRule]:
    """Return the rules that hold in the current folder. `warn` hears of empty files and of guards that cannot work."""
    files = {"user": user_file(), "project": project_file(Path.cwd())}
    rules = load_rules(Path.cwd(), warn)
    for rule in rules:
        if rule.guard and not guard_of(rule):
            warn(unguarded_warning(files[rule.scope], rule))
    return [_described(rule, files[rule.scope]) for rule in rules]


def add_rule(text: str, *, project: bool = False, guard: bool = False) -> StandingRule:
    """Add a rule by its words, or by the id of a line in a report. A rule that is there already is not added twice.

    If no check can be derived from its words, the rule is added without a guard: see `guard` in the result.
    """
    text = as_typed(_words_of(text.strip()) if _ID.fullmatch(text.strip()) else text)
    if not re.search(r"\w", text):
        raise InputError("the rule is empty", hint='give it in quotes: rules add "Never push to main"')
    if len(text) > _LONGEST_RULE:
        raise InputError(f"a rule has at most {_LONGEST_RULE:,} characters", hint="split it into several")
    if MASK in mask_secrets(text):
        raise InputError("this rule holds a secret, which no hook would pass on", hint="word it without the secret")
    path = project_file(Path.cwd()) if project else user_file()
    with editing(path) as file:
        same = [number for number, rule in enumerate(file.rules) if _is_same(rule, text)]
        rule = file.rules[same[0]] if same else Probe(text=text)
        is_due = guard and not rule.guard and bool(guard_of(rule))
        rule = rule.model_copy(update={"guard": rule.guard or is_due})
        if not same:
            file.append(rule)
        elif is_due:
            file.put(same[0], "guard", True)
    load_pins(Path.cwd(), HookOptions())  # Fills the hooks' cache, so that the next tool call does not wait.
    return _described(rule, path)


def remove_rule(name: str) -> list[StandingRule]:
    """Remove a rule, named by its id or its words, from the user's file and the project's. Return what went."""
    wanted, removed = {name.strip(), line_id(name)}, []
    if _ID.fullmatch(name.strip()) and (known := recall(name.strip())):
        wanted.add(line_id(_standing_alone(known)))  # `add` may have given the line more words, and so another id.
    for path in filter(os.path.lexists, (user_file(), project_file(Path.cwd()))):
        if any(rule.id in wanted and rule.file == str(path) for rule in list_rules(warn=str)):
            with editing(path) as file:
                for number, rule in reversed(list(enumerate(file.rules))):
                    if line_id(rule.text) in wanted:
                        file.remove(number)
                        removed.append(_described(rule, path))
    if not removed:
        raise InputError("no rule has this id or these words", hint="`audit-compaction rules list` shows them")
    return removed


def try_guard(rule: StandingRule) -> Trial:
    """Return what the rule's guard would have denied in the installed agents' logs."""
    same = (one for one in load_rules(Path.cwd(), str) if one.guard and one.text == rule.text)
    return try_on_history([ban for one in same for ban in guard_of(one)])


def hook_advice() -> str | None:
    """Return what keeps the rules from reaching the installed agents, if anything does."""
    from compaction_audit.repair.install import hooks_here

    targets = hooks_here()
    lacking = [target.title for target in targets if (status := target.status()).fix or not status.installed]
    if targets and not lacking:
        return None
    whom = joined(lacking, "and") if lacking else "An agent"
    return f"{whom} will not get your rules until you run: audit-compaction setup"


def _is_same(rule: Probe, text: str) -> bool:
    # An id ignores punctuation, which tells `rm -r` from `rm r`.
    return not rule.scopes and rule.text.casefold().rstrip(".!") == text.casefold().rstrip(".!")


def _described(rule: Probe, path: Path) -> StandingRule:
    denies = tuple(ban.description for ban in guard_of(rule)) if rule.guard else ()
    scope = "user" if path == user_file() else "project"
    return StandingRule(line_id(rule.text), rule.text, bool(denies), denies, scope, str(path))


def _words_of(name: str) -> str:
    if known := recall(name):
        return _standing_alone(known)
    if rule := next((rule for rule in list_rules(warn=str) if rule.id == name), None):
        return rule.text
    hint = "audit its log here first, or give the rule's words in quotes"
    raise InputError(f"no report on this machine has shown a line with the id {name}", hint=hint)


def _standing_alone(known: KnownLine) -> str:
    """Return the line with what it needs: "push to main" may have stood under "Never do these:"."""
    from compaction_audit.agents.logs import read_traces
    from compaction_audit.core.result import Line
    from compaction_audit.repair.quotes import as_rules

    line = Line(id="", text=known.text, meaning=known.meaning, kind="constraint", origin="user", at=known.at)
    with suppress(AuditError):
        for trace in read_traces(known.log, session=known.session):
            return as_rules([line], trace)[0]
    return known.meaning or known.text
