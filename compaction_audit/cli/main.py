"""The entry point: find the subcommand, and turn every way of ending into a message and a status."""

from __future__ import annotations

import difflib
import gc
import io
import os
import pkgutil
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from compaction_audit._version import __version__
from compaction_audit.cli.options import discard_output, warn
from compaction_audit.core.errors import AuditError, ExitStatus, InputError

COMMANDS = {
    "audit": "audit:audit",
    "calibrate": "labels:calibrate",
    "checkup": "checkup:checkup",
    "compare": "history:compare",
    "convert": "export:convert",
    "dismiss": "dismiss:command",
    "download": "download:command",
    "fidelity": "figures:fidelity",
    "history": "history:history",
    "hook": "hook:command",
    "lint": "lint:command",
    "loop": "loop:command",
    "memory": "checkup:memory",
    "prepared": "checkup:prepared",
    "probes": "export:probes",
    "rehearse": "rehearse:rehearse",
    "repair": "repair:command",
    "report": "figures:report",
    "review": "labels:review",
    "rules": "rules:command",
    "setup": "setup:command",
    "show": "show:command",
    "snapshot": "checkup:snapshot",
}
"""Each subcommand with its `module:function` in `cli/commands/`. The module is imported when the command is named."""

GROUPS = {
    "Commands": ("setup", "rules", "checkup"),
    "Find what was lost": ("audit", "show", "report", "history", "compare"),
    "Act on a loss": ("repair", "dismiss", "lint", "probes"),
    "Try and measure": ("rehearse", "fidelity", "loop", "review", "calibrate"),
    "Check a Hermes home": ("memory", "prepared", "snapshot"),
}
"""The sections of `--help`. A command that is in none comes last, under "Other"."""

DEFAULT_COMMAND = "audit"
_OWN_FLAGS = ("-h", "--help", "--version")

# What a shell reports for a process that SIGINT or SIGPIPE ended.
_INTERRUPTED = 130
_PIPE_CLOSED = 141

# A run keeps most of what it makes. At Python's 700, looking for cycles took a tenth of the time of a large audit.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


class _Main(click.Group):
    """A group that loads a subcommand when it is named, and audits when none is."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = pkgutil.resolve_name(f"compaction_audit.cli.commands.{COMMANDS[cmd_name]}")
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        with _clean_exit():
            names = self.list_commands(ctx)
            if args and args[0] not in (*names, *_OWN_FLAGS):
                _refuse_mistyped_command(args[0], names)
                args = [DEFAULT_COMMAND, *args]
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _clean_exit():
            return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        default = self.get_command(ctx, DEFAULT_COMMAND)
        params = [*(default.params if default else []), *self.get_params(ctx)]
        options = [param for param in params if isinstance(param, click.Option)]
        self.format_commands(ctx, formatter)
        with formatter.section("Options"):
            formatter.write_dl([record for option in options if (record := option.get_help_record(ctx))])

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        others = [name for name in COMMANDS if not any(name in names for names in GROUPS.values())]
        width = max(map(len, COMMANDS))
        for title, names in {**GROUPS, "Other": others}.items():
            commands = [(name, command) for name in names if (command := self.get_command(ctx, name))]
            with formatter.section(title):
                room = formatter.width - width - 4
                formatter.write_dl([(name.ljust(width), one.get_short_help_str(room)) for name, one in commands])


def _refuse_mistyped_command(word: str, names: Sequence[str]) -> None:
    if not word.replace("-", "").isalpha() or word.startswith("-") or os.path.lexists(word):
        return
    close = difflib.get_close_matches(word.lower(), names, n=1)
    hint = f"did you mean `audit-compaction {close[0]}`?" if close else "`audit-compaction --help` lists the commands"
    raise InputError(f"there is no command, file or folder named {word!r}", hint=hint)


@contextmanager
def _clean_exit() -> Iterator[None]:
    """Turn every error into a message and a status. Click would give 1, which here says that the floor failed."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            yield
        finally:
            if sys.stdout is not None:
                sys.stdout.flush()
    except AuditError as error:
        warn(str(error))
        raise SystemExit(int(error.status)) from None
    except (KeyboardInterrupt, click.Abort):
        warn("\ninterrupted")
        raise SystemExit(_INTERRUPTED) from None
    except BrokenPipeError:
        discard_output(sys.stdout)
        raise SystemExit(_PIPE_CLOSED) from None
    except OSError as error:
        discard_output(sys.stdout)
        warn(str(InputError(error.strerror or str(error), path=error.filename)))
        raise SystemExit(int(ExitStatus.USAGE)) from None
    except (click.ClickException, click.exceptions.Exit):
        raise
    except Exception as error:
        # The exception's own text is left out, since it may quote a log.
        frames = "".join(traceback.format_tb(error.__traceback__))
        warn(f"Traceback (most recent call last):\n{frames}error: a fault in compaction-audit: {type(error).__name__}")
        if os.environ.get("COMPACTION_AUDIT_DEBUG"):
            raise
        warn("  hint: please report it; COMPACTION_AUDIT_DEBUG=1 shows the details, which may quote your log")
        raise SystemExit(int(ExitStatus.NO_SCORE)) from error


@click.group(
    "audit-compaction",
    cls=_Main,
    subcommand_metavar="[PATH]... | COMMAND [ARGS]...",
    epilog="""Without a command, it audits each PATH with the options above: a log, a folder of logs, an agent's
    database, a Hermes home, or - for standard input. With options and no PATH, it audits every installed agent.

    \b
    Exit status:
      0 the floor holds   2 wrong usage or input
      1 the floor fails   3 something could not be judged
    """,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="compaction-audit")
def main() -> None:
    """Say a rule once, and it holds, however often your AI agent compacts its context.

    \b
    Examples:
      audit-compaction setup
      audit-compaction rules add "Never push to main" --guard
      audit-compaction checkup
    """
