"""What the commands share: flags, and writing to the standard streams."""

from __future__ import annotations

import os
import sys
from collections import ChainMap
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

import click

from compaction_audit.core.errors import InputError
from compaction_audit.core.masking import mask_secrets, printable
from compaction_audit.scoring.scorer import CHAT, DEFAULT_SCORER, SCORERS

if TYPE_CHECKING:
    from compaction_audit.run.outcome import Result

_MOST_WARNINGS = 10

Function = TypeVar("Function", bound=Callable[..., Any])


class _ChoiceFrom(click.Choice[str]):
    """A choice among the names that a registry holds when the option is parsed."""

    def __init__(self, registry: Collection[str]) -> None:
        self._registry = registry
        self.case_sensitive = False

    @property
    def choices(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self._registry)


def _together(*decorators: Callable[[Any], Any]) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _parse_tokens(_context: click.Context, _parameter: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    from compaction_audit.agents.shared.guess import whole_number

    if (tokens := whole_number(text)) is None:
        raise click.BadParameter("give a number of tokens, such as 200000 or 200k")
    return tokens


def format_option(*formats: str) -> Callable[[Function], Function]:
    """Return the option `--format`, passed as `output_format`. The first format is the default."""
    return click.option(
        "--format",
        "output_format",
        type=click.Choice(formats, case_sensitive=False),
        default=formats[0],
        help=f"How to print the result. Default: {formats[0]}.",
    )


scorer_option = click.option(
    "--scorer",
    type=_ChoiceFrom(ChainMap({CHAT: ""}, SCORERS)),
    default=DEFAULT_SCORER,
    help=f"Default: {DEFAULT_SCORER}. lexical needs no model, and misses paraphrase and translation.",
)

probe_options = _together(
    click.option("--probes", multiple=True, metavar="FILE", help="Pin the lines in this YAML, JSON or Markdown file."),
    click.option("--pin", "pins", multiple=True, metavar="TEXT", help="Pin this line: losing it fails the floor."),
    click.option("--only-probes", is_flag=True, help="Check the pinned lines and no others."),
    click.option("--no-rules", is_flag=True, help="Leave out your standing rules, and the project's."),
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

ask_options = _together(
    click.option(
        "--ask",
        metavar="WHO",
        help="Ask a chat model: an agent's name, auto (the log's own agent), a server's base URL, or files.",
    ),
    click.option("--ask-command", metavar="CMD", help="Ask a shell command: the question in, the answer out."),
    click.option("--ask-model", metavar="NAME", help="The model, where there is a choice."),
    click.option("--answers", metavar="DIR", help="Keep the questions and answers here. Default: in the cache."),
    click.option("--ask-budget", callback=_parse_tokens, metavar="N", help="Send at most N tokens. Default: 1000k."),
    click.option("--ask-jobs", type=int, metavar="N", help="Questions at a time. Default: 4."),
    click.option("--ask-timeout", type=float, metavar="SECONDS", help="For one answer. Default: 600."),
)
"""How a command reaches a chat model. Pass them on to `run.ask.make_asking`."""

judge_options = _together(
    click.option("--judge-url", metavar="URL", help="As --ask URL, but for an opinion on the doubtful losses only."),
    click.option("--judge-model", metavar="NAME", help="As --ask-model, for --judge-url."),
    click.option("--judge-timeout", type=float, metavar="SECONDS", help="As --ask-timeout. Default: 120."),
)

audit_options = _together(
    probe_options, instructions_option, scorer_option, since_option, selection_options, ask_options, judge_options
)
"""All of the above but `--format`. Each arrives under the name that `api.audit` takes: pass them on as `**options`."""

gate_options = _together(
    click.option("--policy", metavar="FILE", help="Default: the nearest compaction-audit.toml or pyproject.toml."),
    click.option("--baseline", metavar="FILE", help="Accept the losses in this file, and fail on new ones."),
)

jobs_option = click.option(
    "--jobs", "-j", type=int, metavar="N", help="Worker processes. Default: every core, where that pays."
)

latest_option = click.option("--latest", is_flag=True, help="Audit the newest compacted log of the installed agents.")


window_option = click.option(
    "--window", callback=_parse_tokens, metavar="N", help="The window in tokens, where a log does not state it."
)


def choose_latest(paths: tuple[str, ...], options: dict[str, Any]) -> tuple[str, ...]:
    """Return the paths for `--latest`. In a store, `options` is narrowed to the one conversation."""
    from compaction_audit.agents.latest import find_latest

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


def agrees(question: str) -> bool:
    """Ask a yes-or-no question. With nobody there to answer, raise InputError."""
    try:
        return click.confirm(question, err=True)
    except click.Abort as abort:
        if not isinstance(abort.__context__, EOFError):
            raise
        warn("")
        raise InputError("no answer came, so nothing was changed", hint="add --yes to go ahead unasked") from None


def warn_about(result: Result, *, everything: bool = False) -> None:
    """Print a run's warnings, and the errors of the inputs that it could not audit."""
    notices = [
        f"{audit.trace}:{f'{notice.at}:' if notice.at is not None else ''} warning: {notice.message}"
        for audit in result.audits
        for notice in sorted(audit.notices, key=lambda notice: not notice.blocks_pass)
    ]
    unused = [f"warning: {message}" for message in result.idle_probes()]
    errors = [str(failure.as_error()) for failure in result.failures]
    for messages in (list(dict.fromkeys(notices)), unused, errors):
        shown = messages if everything else messages[:_MOST_WARNINGS]
        for message in shown:
            warn(message)
        if len(shown) < len(messages):
            warn(f"and {len(messages) - len(shown):,} more like these")


def wants_color() -> bool:
    """Whether standard output gets colour, by `NO_COLOR`, `FORCE_COLOR` and the terminal."""
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR", "0") not in ("", "0"):
        return True
    return sys.stdout is not None and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def discard_output(stream: TextIO) -> None:
    """Point a broken stream at the null device, or Python would report it again on exit."""
    with suppress(OSError, ValueError, AttributeError), open(os.devnull, "wb") as null:  # noqa: PTH123
        os.dup2(null.fileno(), stream.fileno())
