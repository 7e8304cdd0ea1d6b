"""What the commands share: flags, and writing to the standard streams."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

import click

from compaction_audit.errors import InputError
from compaction_audit.masking import mask_secrets, printable

if TYPE_CHECKING:
    from compaction_audit.outcome import Result

_MOST_WARNINGS = 10

Function = TypeVar("Function", bound=Callable[..., Any])


def _together(*decorators: Callable[[Any], Any]) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def format_option(*formats: str) -> Callable[[Function], Function]:
    """`--format`, passed as `output_format`. The first is the default."""
    return click.option(
        "--format",
        "output_format",
        type=click.Choice(formats, case_sensitive=False),
        default=formats[0],
        help=f"How to print the result. Default: {formats[0]}.",
    )


scorer_option = click.option(
    "--scorer",
    type=click.Choice(["semantic", "lexical"], case_sensitive=False),
    default="semantic",
    help="Default: semantic. lexical needs no model, and misses paraphrase and translation.",
)

probe_options = _together(
    click.option("--probes", multiple=True, metavar="FILE", help="Pin the lines in this YAML, JSON or Markdown file."),
    click.option("--pin", "pins", multiple=True, metavar="TEXT", help="Pin this line: losing it fails the floor."),
    click.option("--only-probes", is_flag=True, help="Check the pinned lines and no others."),
)

instructions_option = click.option(
    "--instructions", multiple=True, metavar="FILE", help="A file that the agent reloads, such as CLAUDE.md."
)

selection_options = _together(
    click.option("--session", metavar="ID", help="Only this conversation."),
    click.option("--profile", metavar="NAME", help="Only this Hermes profile."),
    click.option("--source", metavar="NAME", help="Only conversations from this source, such as cli or cron."),
)

since_option = click.option("--since", metavar="WHEN", help="Only compactions since then: 24h, 7d, 2026-03-01.")

judge_options = _together(
    click.option("--judge-url", metavar="URL", help="Send the doubtful losses to this OpenAI-compatible server."),
    click.option("--judge-model", metavar="NAME", help="Its model. A key goes in COMPACTION_AUDIT_JUDGE_KEY."),
    click.option("--judge-timeout", type=float, metavar="SECONDS", help="For one answer. Default: 120."),
)

audit_options = _together(
    probe_options, instructions_option, scorer_option, since_option, selection_options, judge_options
)
"""All of the above but `--format`. Each arrives under the name that `api.audit` takes: pass them on as `**options`."""

gate_options = _together(
    click.option("--policy", metavar="FILE", help="Default: the nearest compaction-audit.toml or pyproject.toml."),
    click.option("--baseline", metavar="FILE", help="Accept the losses in this file, and fail on new ones."),
)

latest_option = click.option("--latest", is_flag=True, help="Audit the newest compacted log of the installed agents.")


def _tokens(_context: click.Context, _parameter: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    from compaction_audit.lint.guess import whole_number

    if (tokens := whole_number(text)) is None:
        raise click.BadParameter("give the window in tokens, such as 200000 or 200k")
    return tokens


window_option = click.option(
    "--window", callback=_tokens, metavar="N", help="The window in tokens, where a log does not state it."
)


def choose_latest(paths: tuple[str, ...], options: dict[str, Any]) -> tuple[str, ...]:
    """The paths for `--latest`. In a store, `options` is narrowed to the one conversation."""
    from compaction_audit.latest import find_latest

    if paths:
        raise click.UsageError("--latest takes no PATH.")
    found = find_latest(session=options["session"], profile=options["profile"], source=options["source"])
    if found.session:
        options.update(session=found.session, profile=found.profile)
    return (str(found.path),)


def emit(text: str, *, color: bool | None = None) -> None:
    """Print a result. When the reader has gone (`| head`), the command still ends with its own status."""
    try:
        click.echo(text, nl=not text.endswith("\n"), color=color)
    except BrokenPipeError:
        discard_output(sys.stdout)
    except OSError as error:
        discard_output(sys.stdout)
        raise InputError(
            f"cannot write the result: {error.strerror}", hint="free some space, or send the output elsewhere"
        ) from None


def warn(text: str) -> None:
    """Print a warning or an error on standard error."""
    try:
        click.echo(mask_secrets(printable(text)), err=True)
    except OSError:
        discard_output(sys.stderr)


def warn_about(result: Result, *, everything: bool = False) -> None:
    """Print a run's warnings, and the errors of the inputs that it could not audit."""
    notices = [
        f"{audit.trace}:{f'{notice.at}:' if notice.at is not None else ''} warning: {notice.message}"
        for audit in result.audits
        for notice in sorted(audit.notices, key=lambda notice: not notice.blocks_pass)
    ]
    unused = [f'warning: this pinned line applies to no conversation: "{probe.text}"' for probe in result.unused_probes]
    errors = [str(failure.as_error()) for failure in result.failures]
    for messages in (list(dict.fromkeys(notices)), unused, errors):
        shown = messages if everything else messages[:_MOST_WARNINGS]
        for message in shown:
            warn(message)
        if len(shown) < len(messages):
            warn(f"and {len(messages) - len(shown):,} more like these")


def wants_color() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR", "0") not in ("", "0"):
        return True
    return sys.stdout is not None and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def discard_output(stream: TextIO) -> None:
    """Point a broken stream at the null device, or Python would report it again on exit."""
    with suppress(OSError, ValueError, AttributeError), open(os.devnull, "wb") as null:  # noqa: PTH123
        os.dup2(null.fileno(), stream.fileno())
