"""`setup`, and `hook install` and `hook uninstall`, which do the same for one agent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from compaction_audit.agents.registry import agents_with_hooks, hook_titles, load_agent
from compaction_audit.agents.shared.hooks import LEXICAL_SECONDS, LONGEST_SECONDS, MODEL_SECONDS, HookOptions
from compaction_audit.cli.options import agrees, emit, warn
from compaction_audit.core.errors import ExitStatus
from compaction_audit.core.masking import mask_secrets, printable

if TYPE_CHECKING:
    from compaction_audit.repair.install import Step, Target

_Function = Callable[..., Any]

_AGENT = click.Choice([agent.name for agent in agents_with_hooks()], case_sensitive=False)


def hook_options(function: _Function) -> _Function:
    """Add a hook's own flags, which `HookOptions` takes."""
    for option in (
        click.option(
            "--timeout",
            type=click.FloatRange(0, LONGEST_SECONDS, min_open=True),
            metavar="SECONDS",
            help=f"Give up on a log after this long. Default: {LEXICAL_SECONDS:g}; {MODEL_SECONDS:g} with models.",
        ),
        click.option(
            "--scorer",
            type=click.Choice(("lexical", "semantic"), case_sensitive=False),
            default="lexical",
            help="Default: lexical, which loads no model. A hook never downloads one.",
        ),
        click.option("--agent-decisions", is_flag=True, help="Add the agent's own decisions, marked as the agent's."),
        click.option("--no-rules", is_flag=True, help="Leave out the standing rules."),
        click.option("--only-probes", is_flag=True, help="Put back the rules and pinned lines, and no others."),
        click.option("--pin", "pins", multiple=True, metavar="TEXT", help="Always put this line back."),
        click.option("--probes", multiple=True, metavar="FILE", help="Always put back the lines in this probe file."),
    ):
        function = option(function)
    return function


def _asking_options(function: _Function) -> _Function:
    function = click.option("--yes", "-y", is_flag=True, help="Make the changes without asking.")(function)
    return click.option("--dry-run", is_flag=True, help="Show the changes, and stop.")(function)


def _one_agent_options(function: _Function) -> _Function:
    profile_help = f"{hook_titles(has_profiles=True)}: this profile. Default: the active one."
    function = click.option("--profile", metavar="NAME", help=profile_help)(_asking_options(function))
    function = click.option("--project", is_flag=True, help="Only for you, in the current folder.")(function)
    return click.argument("agent", type=_AGENT)(function)


@click.command("setup", short_help="Install the hooks, for every agent that it finds.")
@click.argument("agents", nargs=-1, type=_AGENT, metavar="[AGENT]...")
@_asking_options
@click.option("--project", is_flag=True, help="Write hooks into this repository, for a team to commit.")
@click.option("--profile", metavar="NAME", help=f"{hook_titles(has_profiles=True)}: this profile. Default: all.")
@click.option("--undo", is_flag=True, help="Remove the hooks, and keep all other settings.")
@hook_options
def command(
    agents: tuple[str, ...], project: bool, profile: str | None, undo: bool, dry_run: bool, yes: bool, **flags: Any
) -> None:
    """Install the hooks, for the agents named or found, and test them.

    The hooks deliver your rules, tell the summariser what to keep, put your lines back after a compaction, and deny
    tool calls that break a guarded rule. It shows each change and asks first. Without hook flags, an installed hook
    keeps the ones that it has.

    \b
    Examples:
      audit-compaction setup
      audit-compaction setup claude-code codex --project
    """
    from compaction_audit.repair.install import find_targets, try_out, with_local

    source = click.get_current_context().get_parameter_source
    has_flags = any(source(name) == click.core.ParameterSource.COMMANDLINE for name in flags)
    targets = with_local(find_targets(agents, "project" if project else "user", profile))
    steps = _offer(targets, HookOptions(**flags) if has_flags else None, undo=undo, dry_run=dry_run, yes=yes)
    if steps and not undo:
        try_out(steps)
        _tell_of_tests(steps)
        scope = " --project" if project else f" --profile {profile}" if profile else ""
        emit(f"\nTo undo: {' '.join(['audit-compaction setup', *agents])}{scope} --undo")
        rule = f'rules add "Never push to main" --guard{" --project" if project else ""}'
        emit(f"Next:    audit-compaction {'checkup' if any(step.fault for step in steps) else rule}")
    _end(steps)


@click.command("install")
@_one_agent_options
@hook_options
def install(agent: str, project: bool, profile: str | None, dry_run: bool, yes: bool, **flags: Any) -> None:
    """Do as `setup` does, for one agent and without the self-test.

    \b
    Example:
      audit-compaction hook install hermes --probes probes.yaml
    """
    steps = _offer(_one_target(agent, project, profile), HookOptions(**flags), undo=False, dry_run=dry_run, yes=yes)
    for step in steps:
        if step.changes and not step.error:
            emit(step.target.hook.next_steps)
    _end(steps)


@click.command("uninstall")
@_one_agent_options
def uninstall(agent: str, project: bool, profile: str | None, dry_run: bool, yes: bool) -> None:
    """Do as `setup --undo` does, for one agent.

    \b
    Example:
      audit-compaction hook uninstall codex
    """
    _end(_offer(_one_target(agent, project, profile), None, undo=True, dry_run=dry_run, yes=yes))


def _one_target(agent: str, project: bool, profile: str | None) -> list[Target]:
    from compaction_audit.repair.install import find_targets

    return find_targets([agent], "local" if project else "user", profile or load_agent(agent).hook().active_profile())


def _offer(
    targets: Sequence[Target], options: HookOptions | None, *, undo: bool, dry_run: bool, yes: bool
) -> list[Step]:
    """Show the changes, and make them if the user agrees. If they are not made, only the faulty steps come back."""
    from compaction_audit.repair.install import carry_out, plan_setup

    steps = plan_setup(targets, options, undo=undo)
    for step in steps:
        if not step.changes and not step.error:
            state = "not installed" if undo else "installed already"
            emit(printable(f"{step.target.title}: the hooks are {state} in {step.target.path}"))
        for change in step.changes:
            title = f"{step.target.title}: {change.path}{' (new)' if change.before is None else ''}"
            emit(mask_secrets(printable("\n  ".join([title, *change.shown.split("\n")]))))
    if not any(step.changes for step in steps):
        is_due = not dry_run and not all(step.error for step in steps)
    elif is_due := not dry_run and (yes or agrees("Make these changes?")):
        carry_out(steps)
        if done := [step.target.title for step in steps if step.changes and not step.error]:
            emit(printable(f"{'Removed from' if undo else 'Installed for'} {', '.join(dict.fromkeys(done))}."))
    else:
        emit("Nothing was changed.")
    if not is_due:
        _end(steps)
    return steps


def _tell_of_tests(steps: Sequence[Step]) -> None:
    emit("\nSelf-test")
    tried = [step for step in steps if not step.error]
    width = max((len(step.target.title) for step in tried), default=0)
    for step in tried:
        steers = "steers the summary, " if step.target.hook.example("before") else ""
        outcome = f"FAILED: {step.fault}" if step.fault else f"ok: {steers}puts rules back, denies guarded calls"
        emit(mask_secrets(printable(f"  {step.target.title:<{width}}  {outcome}")))
    if advice := dict.fromkeys(step.target.hook.next_steps for step in tried if step.changes):
        emit("\n".join(["", *advice]))


def _end(steps: Sequence[Step]) -> None:
    for step in steps:
        if step.error:
            warn(str(step.error))
    status = ExitStatus.FAIL if any(step.fault for step in steps) else ExitStatus.PASS
    raise SystemExit(int(status or (ExitStatus.USAGE if any(step.error for step in steps) else ExitStatus.PASS)))
