"""The one screen of `checkup`: the hooks, the worst losses, the settings at fault, and the next command."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rich.text import Text

from compaction_audit.agents.registry import load_agent
from compaction_audit.checkup.overall import Checkup
from compaction_audit.checkup.text import floor_of, home_json, write_home
from compaction_audit.core.formats import SCHEMA
from compaction_audit.core.text_page import FLOOR_STYLES, Page, clean, count, quote
from compaction_audit.gate.probes import Rule
from compaction_audit.repair.install import HookStatus
from compaction_audit.run.data import Failure
from compaction_audit.run.render.findings import Loss, Wipe
from compaction_audit.run.render.json import render_json
from compaction_audit.run.render.overview import Concern, concerns, steps_for
from compaction_audit.run.render.steps import Step, Steps

_MOST_CONCERNS = 3
_MOST_OTHERS = 2
_MOST_HOOKS = 8
_AGES = (("day", 86_400), ("hour", 3_600), ("minute", 60))


def checkup_json(checkup: Checkup) -> dict[str, Any]:
    steps = steps_for(checkup.result, anywhere=True)
    listed = concerns(checkup.conversations)
    return {
        "schema": SCHEMA,
        **(home_json(checkup.home) if checkup.home else {"audit": json.loads(render_json(checkup.result))}),
        "floor": floor_of(checkup.status),
        "hooks": [asdict(one) | {"last_run": one.last_run and one.last_run.isoformat()} for one in checkup.hooks],
        "alarms": [_concern_json(one) for one in listed if one.worst.alarm],
        "doubts": [_concern_json(one) for one in listed if not one.worst.alarm],
        "settings": [one.model_dump() for one in checkup.settings],
        "remarks": [one.text for one in checkup.remarks],
        "errors": [asdict(Failure.of(error)) for error in checkup.errors],
        "next": next((step.command for step in _next_steps(checkup, steps)), None),
    }


def checkup_text(checkup: Checkup, *, color: bool = False) -> str:
    page, steps = Page(), steps_for(checkup.result, anywhere=True)
    if checkup.home and not checkup.is_new:
        write_home(page, checkup.home)
        _write_hooks(page, checkup)
    else:
        floor = floor_of(checkup.status)
        page.add(_headline(checkup), lead=Text.assemble((floor.upper(), FLOOR_STYLES[floor]), "  "))
        _write_hooks(page, checkup)
        _write_concerns(page, checkup, steps)
        _write_settings(page, checkup)
    if step := next(_next_steps(checkup, steps), None):
        page.gap()
        page.add(f"Next, {step.what}:", style="bold")
        page.lines.append(Text(f"  {step.command}"))
    return page.render(color=color)


def _headline(checkup: Checkup) -> str:
    listed, new = concerns(checkup.conversations), "new " if checkup.is_new else ""
    alarms = sum(one.worst.alarm for one in listed)
    compacted = sum(bool(audit.compactions) for audit in checkup.result.audits)
    counts = (
        (sum(bool(hook.problem) for hook in checkup.hooks), "hook with a problem", "hooks with a problem"),
        (len(listed) - alarms, "doubt", None),
        (len(checkup.settings), "setting at fault", "settings at fault"),
        (len(checkup.errors), "error", None),
    )
    lost = count(alarms, f"{new}alarm") if alarms else f"no {new}alarm"
    lost += f" in {count(compacted, 'compacted conversation')}"
    first = lost if compacted else "nothing audited" if checkup.errors else "no compaction"
    return "; ".join([first, *(count(*one) for one in counts if one[0])])


def _write_hooks(page: Page, checkup: Checkup) -> None:
    if not (hooks := checkup.hooks):
        return
    rules = count(sum(isinstance(one, Rule) for one in checkup.result.settings.probes), "standing rule")
    page.heading("Hooks", "a rules file is broken" if checkup.has_broken_rules else rules)
    shown = sorted(hooks, key=lambda hook: not hook.problem)[:_MOST_HOOKS]
    width = max(len(_name(hook)) for hook in shown)
    for hook in shown:
        state = f"installed, {_last_run(hook.last_run)}" if hook.installed else "not installed"
        if hook.installed and not hook.last_run and not hook.problem:
            state += f" ({load_agent(hook.agent).hook().first_step})"
        problem = (f"; {clean(hook.problem)}", "red") if hook.problem else ""
        page.add(Text.assemble(state, problem), lead=f"  {_name(hook):<{width}}  ", most=4)
    _more(page, len(hooks) - len(shown), "--format json")


def _name(hook: HookStatus) -> str:
    return load_agent(hook.agent).title + (
        f" ({clean(hook.profile)})" if hook.profile and hook.profile != "default" else ""
    )


def _last_run(moment: datetime | None) -> str:
    if moment is None:
        return "never ran"
    age = (datetime.now(UTC) - moment).total_seconds()
    return next((f"last ran {count(int(age // size), unit)} ago" for unit, size in _AGES if age >= size), "just ran")


def _write_concerns(page: Page, checkup: Checkup, steps: Steps) -> None:
    listed = concerns(checkup.conversations)
    for title, remark, is_alarm in (
        ("Lost", "", True),
        ("Perhaps lost", "each stays until you `rules add ID` or `dismiss ID`", False),
    ):
        own = [one for one in listed if one.worst.alarm == is_alarm]
        if own:
            page.heading(title, remark)
        for one in own[:_MOST_CONCERNS]:
            name = one.worst.line.id if isinstance(one.worst, Loss) else "summary"
            words = Text(one.worst.words) if isinstance(one.worst, Wipe) else quote(one.worst.words)
            page.add(words, lead=Text(f"  {name:<10}  ", style="dim"), most=1)
            page.add(f"{one.what}: {one.where(checkup.conversations)}", lead=" " * 14, style="dim", most=1)
        _more(page, len(own) - _MOST_CONCERNS, "audit --all")
    if checkup.remarks:
        page.heading("Also")
    for other in checkup.remarks[:_MOST_OTHERS]:
        page.add(other.text, lead="  ", most=2)
    _more(page, len(checkup.remarks) - _MOST_OTHERS, "--format json")


def _write_settings(page: Page, checkup: Checkup) -> None:
    gravest_first = sorted(checkup.settings, key=lambda one: one.severity)
    rules = list({(one.agent, one.rule): one for one in reversed(gravest_first)}.values())
    rules.sort(key=lambda one: one.severity)
    if rules:
        page.heading("Settings")
    for one in rules[:_MOST_OTHERS]:
        page.add(f"{load_agent(one.agent).title}, {one.key}: {one.message}", lead="  ", most=2)
    _more(page, len(rules) - _MOST_OTHERS, "lint")


def _more(page: Page, number: int, lister: str) -> None:
    if number > 0:
        page.add(f"and {number:,} more, which `{lister}` lists", lead="  ", style="dim")


def _next_steps(checkup: Checkup, steps: Steps) -> Iterator[Step]:
    """Yield what to type, the most pressing first."""
    if checkup.has_broken_rules:
        yield Step("mend the rules file, and check it", steps.command("rules", "list"))
    lacking = [hook for hook in checkup.hooks if hook.fix]
    if fixes := list(dict.fromkeys(str(hook.fix) for hook in lacking if hook.installed)):
        one_for_all = len(fixes) > 1 and all(fix.split()[1:-1] == ["setup"] for fix in fixes)
        yield Step("mend the hooks", steps.command("setup") if one_for_all else fixes[0])
    if lacking:
        yield Step("install the hooks that keep your rules and lines", steps.command("setup"))
    listed = concerns(checkup.conversations)
    yield from _steps_for([one for one in listed if one.worst.alarm], steps)
    if checkup.settings:
        gravest = min(checkup.settings, key=lambda one: one.severity)
        yield Step("see the fixes for the settings", steps.command("lint", Path(gravest.file)))
    yield from (Step("see why", steps.command(*one.command)) for one in checkup.remarks if one.command)
    yield from _steps_for([one for one in listed if not one.worst.alarm], steps)
    if checkup.is_well and not checkup.result.settings.probes:
        yield Step("add a rule that has to hold", steps.command("rules", "add", "Never push to main", "--guard"))


def _steps_for(listed: list[Concern], steps: Steps) -> Iterator[Step]:
    for one in listed:
        # The hooks are in place by now, so `setup` would change nothing.
        offers = (steps.next(one.worst), *steps.offers(one.worst))
        yield from (step for step in offers if step.command and step.command != steps.command("setup"))


def _concern_json(concern: Concern) -> dict[str, Any]:
    worst = concern.worst
    return {
        "id": worst.line.id if isinstance(worst, Loss) else None,
        "text": worst.words,
        "what": worst.name,
        "conversations": [{"trace": one.audit.trace, "session": one.audit.session} for one in concern.findings],
    }
