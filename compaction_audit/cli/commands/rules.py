"""`rules`: the rules that hold in every conversation."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import click

from compaction_audit.cli.options import (
    ask_options,
    emit,
    format_option,
    scorer_option,
    selection_options,
    since_option,
    wants_color,
    warn,
)
from compaction_audit.core.errors import ExitStatus

_MOST_SUGGESTED = 10


@click.group("rules", short_help="Add, list, remove or suggest your standing rules.")
def command() -> None:
    """Keep the rules that hold in every conversation.

    The hooks deliver them, and every audit checks them. They lie in rules.yaml in your configuration folder, and in
    compaction-rules.yaml at a project's root.

    \b
    Example:
      audit-compaction rules add "Never push to main" --guard
    """


@command.command()
@click.argument("words", nargs=-1, required=True, metavar="TEXT|ID")
@click.option("--project", is_flag=True, help="For this project, in the file that its team commits.")
@click.option("--guard", is_flag=True, help="Also deny tool calls that break it.")
@format_option("text", "json")
def add(words: tuple[str, ...], project: bool, guard: bool, output_format: str) -> None:
    """Add a rule, by its words or by a line's id from a report.

    With --guard it shows the check that it derives, and the past calls that it would have denied. If it cannot derive
    one, the rule is added without a guard, and the status is 3.

    \b
    Examples:
      audit-compaction rules add "Never push to main" --guard
      audit-compaction rules add 37eba7928d
    """
    from compaction_audit.core.text_page import clean
    from compaction_audit.rules.api import add_rule, hook_advice, list_rules, try_guard
    from compaction_audit.rules.text import guard_text

    known = {(rule.id, rule.file) for rule in list_rules(warn=_warn)}
    rule = add_rule(" ".join(words), project=project, guard=guard)
    trial = try_guard(rule) if guard and rule.guard else None
    if output_format == "json":
        _emit_json([rule], trial=trial)
    else:
        emit(f'{"Already there" if (rule.id, rule.file) in known else "Added"}: {rule.id} "{clean(rule.text)}"')
        emit(f"  in {clean(rule.file)}")
    if guard and (output_format == "text" or not rule.guard):
        (emit if output_format == "text" else warn)(guard_text(rule, trial))
    if advice := hook_advice():
        warn(advice)
    raise SystemExit(int(ExitStatus.NO_SCORE if guard and not rule.guard else ExitStatus.PASS))


@command.command("list")
@format_option("text", "json")
def show(output_format: str) -> None:
    """List the rules that hold in this folder.

    \b
    Example:
      audit-compaction rules list
    """
    from compaction_audit.rules.api import list_rules
    from compaction_audit.rules.text import rules_text

    rules = list_rules(warn=_warn)
    if output_format == "json":
        _emit_json(rules)
    else:
        emit(rules_text(rules, color=wants_color()), color=wants_color())


@command.command()
@click.argument("name", metavar="ID|TEXT")
@format_option("text", "json")
def remove(name: str, output_format: str) -> None:
    """Remove a rule, and its guard.

    \b
    Example:
      audit-compaction rules remove 37eba7928d
    """
    from compaction_audit.core.text_page import clean
    from compaction_audit.rules.api import remove_rule

    removed = remove_rule(name)
    if output_format == "json":
        _emit_json(removed)
    else:
        emit("\n".join(f'Removed "{clean(rule.text)}" from {clean(rule.file)}' for rule in removed))


@command.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--project", is_flag=True, help="Add those that you accept to this project's rules.")
@click.option("--all", "everything", is_flag=True, help=f"Every suggestion, not the first {_MOST_SUGGESTED}.")
@format_option("text", "json")
@scorer_option
@ask_options
@since_option
@selection_options
def suggest(paths: tuple[str, ...], project: bool, everything: bool, output_format: str, **options: Any) -> None:
    """Suggest rules from what you keep repeating, and what keeps getting lost.

    Without a PATH, it reads every installed agent's logs. At a terminal, it offers to add each.

    \b
    Example:
      audit-compaction rules suggest --since 30d
    """
    from compaction_audit.rules.api import add_rule
    from compaction_audit.rules.suggest import suggest_rules
    from compaction_audit.rules.text import suggestion_text

    found = suggest_rules(*paths, on_error=lambda error: warn(str(error)), **options)
    if output_format == "json":
        _emit_json(found)
        return
    shown, is_asked = found if everything else found[:_MOST_SUGGESTED], _is_terminal()
    for rule in shown:
        emit(suggestion_text(rule, color=wants_color()), color=wants_color())
        if is_asked:
            answer = click.prompt("Add it?", "n", type=click.Choice(("y", "n", "q"), case_sensitive=False), err=True)
            if answer == "q":
                return
            if answer == "y":
                emit(f"Added to {add_rule(rule.text, project=project).file}")
    if len(found) > len(shown):
        emit(f"and {len(found) - len(shown):,} more, which --all shows")
    if not found:
        emit("Nothing to suggest: no line here outlives its task, but for your rules and what you dismissed.")
    elif not is_asked:
        emit("To add one: audit-compaction rules add ID")


def _is_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def _warn(message: str) -> None:
    warn(f"warning: {message}")


def _emit_json(rules: Iterable[Any], **more: Any) -> None:
    from dataclasses import asdict

    from compaction_audit.core.formats import SCHEMA, dump_json

    others = {key: asdict(value) for key, value in more.items() if value}
    emit(dump_json({"schema": SCHEMA, "rules": list(map(asdict, rules)), **others}))
