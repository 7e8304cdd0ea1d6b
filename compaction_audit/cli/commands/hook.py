"""The hooks that put lines back after a compaction, and their installer."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from compaction_audit.cli.options import discard_output, emit, warn
from compaction_audit.errors import InputError
from compaction_audit.masking import mask_secrets, printable
from compaction_audit.repair.hook import run_hook
from compaction_audit.repair.hook_log import log, log_path
from compaction_audit.repair.options import AGENTS, SECONDS, HookOptions

if TYPE_CHECKING:
    from compaction_audit.repair.install.change import Change
    from compaction_audit.repair.install.plan import Target

_Function = Callable[..., Any]

_LONGEST_TIMEOUT = 600


def _hook_options(function: _Function) -> _Function:
    deadlines = f"{SECONDS['lexical']:g}, or {SECONDS['semantic']:g} with the semantic scorer"
    for option in (
        click.option(
            "--timeout",
            type=click.FloatRange(0, _LONGEST_TIMEOUT, min_open=True),
            metavar="SECONDS",
            help=f"Give up after this long. Default: {deadlines}.",
        ),
        click.option(
            "--scorer",
            type=click.Choice(list(SECONDS), case_sensitive=False),
            default="lexical",
            help="Default: lexical, which loads no model. A hook never downloads one.",
        ),
        click.option("--agent-decisions", is_flag=True, help="Add the agent's own decisions, marked as the agent's."),
        click.option("--only-probes", is_flag=True, help="Put back the pinned lines and no others."),
        click.option("--pin", "pins", multiple=True, metavar="TEXT", help="Always put this line back."),
        click.option("--probes", multiple=True, metavar="FILE", help="Put back the lines in this probe file."),
    ):
        function = option(function)
    return function


def _target_options(function: _Function) -> _Function:
    for option in (
        click.option("--yes", "-y", is_flag=True, help="Make the change without asking."),
        click.option("--dry-run", is_flag=True, help="Show the change, and stop."),
        click.option("--profile", metavar="NAME", help="Hermes: this profile. Default: the active one."),
        click.option("--project", is_flag=True, help="Claude Code and Codex: only for the current folder."),
        click.argument("agent", type=click.Choice(AGENTS, case_sensitive=False)),
    ):
        function = option(function)
    return function


@click.group("hook")
def command() -> None:
    """Put the user's lines back after every compaction.

    \b
    Example:
      audit-compaction hook install claude-code
    """


@command.command()
@_target_options
@_hook_options
def install(agent: str, project: bool, profile: str | None, dry_run: bool, yes: bool, **options: Any) -> None:
    """Show the change to an agent's settings, and make it if you agree.

    Run it again to change the hook's flags.

    \b
    Example:
      audit-compaction hook install hermes --probes probes.yaml
    """
    from compaction_audit.repair.install.plan import NEXT_STEPS, Target

    target = Target.of(agent, project=project, profile=profile)
    changes = target.installing(HookOptions(**options))
    if not changes:
        emit(f"The hook is installed already in {target.path}.")
    elif _make(target, changes, dry_run=dry_run, yes=yes):
        scope = " --project" if project else f" --profile {profile}" if profile else ""
        emit(f"Installed. {NEXT_STEPS[agent]}")
        emit(f"Each run is noted in {log_path()}\nTo undo: audit-compaction hook uninstall {agent}{scope}")


@command.command()
@_target_options
def uninstall(agent: str, project: bool, profile: str | None, dry_run: bool, yes: bool) -> None:
    """Undo `hook install`, and keep all other settings.

    \b
    Example:
      audit-compaction hook uninstall codex
    """
    from compaction_audit.repair.install.plan import Target

    target = Target.of(agent, project=project, profile=profile)
    changes = target.uninstalling()
    if not changes:
        emit(f"The hook is not installed in {target.path}.")
    elif _make(target, changes, dry_run=dry_run, yes=yes):
        emit("Removed.")


def _make(target: Target, changes: list[Change], *, dry_run: bool, yes: bool) -> bool:
    for change in changes:
        title = f"{change.path}{' (new)' if change.before is None else ''}"
        emit(mask_secrets(printable("\n  ".join([title, *change.shown.split("\n")]))))
    if dry_run or not (yes or _agrees()):
        emit("Nothing was changed.")
        return False
    target.apply(changes)
    return True


def _agrees() -> bool:
    try:
        return click.confirm("Make this change?", err=True)
    except click.Abort as abort:
        if not isinstance(abort.__context__, EOFError):
            raise
        warn("")
        raise InputError("no answer came, so nothing was changed", hint="add --yes to go ahead unasked") from None


class _Hook(click.Command):
    """Even a wrong flag ends with status 0: any other shows up in the agent as an error."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            log(str(self.name), f"no block: {error.format_message()}")
            warn(f"no block: {error.format_message()}")
            ctx.exit(0)


def _add_hook(agent: str, purpose: str) -> None:
    text = f"""{purpose}

    The agent runs this, with its event as JSON on standard input. It always exits 0; hook.log in the cache folder
    says what it did.

    \b
    Example:
      audit-compaction hook {agent} --pin "Never push to main" < event.json
    """

    @command.command(agent, cls=_Hook, help=text)
    @_hook_options
    def run(**options: Any) -> None:
        answer = run_hook(agent, HookOptions(**options))
        try:
            if answer:
                click.echo(answer.encode("utf-8", "replace"))  # The agents read UTF-8, whatever the locale.
        except OSError as error:
            log(agent, f"the block could not be written: {error.strerror}")
            discard_output(sys.stdout)


_add_hook("claude-code", "Answer Claude Code's SessionStart hook.")
_add_hook("codex", "Answer Codex's SessionStart hook.")
_add_hook("hermes", "Answer the Hermes plugin, or a pre_llm_call shell hook.")
