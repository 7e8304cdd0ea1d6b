"""The commands that the agents run as hooks."""

from __future__ import annotations

from typing import Any

import click

from compaction_audit.agents.registry import agents_with_hooks
from compaction_audit.agents.shared.hooks import HookOptions
from compaction_audit.cli.commands.setup import hook_options, install, uninstall
from compaction_audit.cli.options import warn
from compaction_audit.repair.hook import record_fault, run_hook


@click.group("hook", commands=[install, uninstall])
def command() -> None:
    """Answer an agent's hooks, which `setup` installs.

    \b
    Example:
      audit-compaction hook claude-code < event.json
    """


class _HookCommand(click.Command):
    """A command that ends with status 0 even on a wrong flag: status 2 would block the agent."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            record_fault(str(self.name), error.format_message())
            warn(f"no block: {error.format_message()}")
            ctx.exit(0)


def _add_hook(agent: str, purpose: str) -> None:
    text = f"""{purpose}

    The agent runs this, with its event as JSON on standard input. It always exits 0; `checkup` shows any problem.

    \b
    Example:
      audit-compaction hook {agent} --pin "Never push to main" < event.json
    """

    @command.command(agent, cls=_HookCommand, help=text)
    @hook_options
    def run(**options: Any) -> None:
        run_hook(agent, HookOptions(**options))


for _agent in agents_with_hooks():
    _add_hook(_agent.name, str(_agent.hook_help))
