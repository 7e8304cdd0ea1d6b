"""`audit-compaction lint`."""

from __future__ import annotations

import os
import shlex
import sys
import textwrap
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import click

from compaction_audit.cli.options import discard_output, emit, format_option, warn

if TYPE_CHECKING:
    from compaction_audit.agents.shared.config import Config


def _tokens(_context: click.Context, _parameter: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    from compaction_audit.agents.shared.guess import whole_number

    tokens = whole_number(text)
    if tokens is None or tokens < 1000:
        raise click.BadParameter("give the window in tokens, such as 200000 or 200k")
    return tokens


def _list_rules(context: click.Context, _parameter: click.Parameter, wanted: bool) -> None:
    if not wanted:
        return
    from compaction_audit.lint.run import rules_by_agent

    for agent, rules in rules_by_agent().items():
        lines = (textwrap.fill(f"  {rule.name:<32}{rule.summary}", 80, subsequent_indent=" " * 34) for rule in rules)
        emit("\n".join([agent, *lines]))
    context.exit()


@click.command("lint", short_help="Say what an agent's compaction settings really do.")
@click.argument("paths", nargs=-1, required=True, metavar="CONFIG_OR_HOME...")
@click.option("--window", callback=_tokens, metavar="N", help="The model's window in tokens, such as 200000 or 200k.")
@click.option("--agent-version", metavar="VERSION", help="Hermes's version, or `later`. Default: from the home.")
@click.option("--ignore", multiple=True, metavar="RULE", help="Leave this rule out. Repeat it, or use commas.")
@click.option("--diff", is_flag=True, help="Print the fixes as a patch. Nothing is written.")
@click.option("--list-rules", is_flag=True, is_eager=True, expose_value=False, callback=_list_rules, help="List them.")
@format_option("text", "json", "markdown", "junit", "sarif")
def command(
    paths: tuple[str, ...],
    window: int | None,
    agent_version: str | None,
    ignore: tuple[str, ...],
    diff: bool,
    output_format: str,
) -> None:
    """Say what an agent's compaction settings really do, and what to change.

    Takes a Hermes home (all its profiles) or config.yaml, Claude Code's settings.json, Codex's config.toml, or the
    folder that holds them. Exits with 1 on an error or a warning.

    \b
    Examples:
      audit-compaction lint ~/.hermes
      audit-compaction lint config.yaml --window 200k --diff
      audit-compaction lint ~/.claude ~/.codex --ignore no-reinjection-hook
    """
    from compaction_audit.lint import render
    from compaction_audit.lint.run import open_configs, rule_names, run

    if diff and output_format != "text":
        raise click.UsageError("--diff prints a patch, and takes no --format")
    ignored = rule_names(ignore)
    configs, errors = open_configs(paths, window=window, agent_version=agent_version)
    result = run(configs, errors, ignored)
    for error in errors:
        warn(str(error))
    if diff:
        _print_patch(configs, ignored)
    elif output_format == "text":
        emit(render.render_lint(result, color=not os.environ.get("NO_COLOR")))
    else:
        renderers = {
            "json": render.render_json,
            "markdown": render.render_markdown,
            "junit": render.render_junit,
            "sarif": render.render_sarif,
        }
        emit(renderers[output_format](result))
    raise SystemExit(int(result.status))


def _print_patch(configs: Sequence[Config], ignored: Collection[str]) -> None:
    from compaction_audit.lint.patch import make_patch

    patch = make_patch(configs, ignored)
    try:
        # As bytes: a patch has to match the file whatever the locale and the platform's line ends.
        click.echo(patch.diff.encode("utf-8", "surrogateescape"), nl=False)
    except BrokenPipeError:
        discard_output(sys.stdout)
    if patch.diff:
        warn(f"Nothing was written. To apply this, pipe it to:\n  patch -p1 -d {shlex.quote(str(patch.folder))}")
    elif not patch.by_hand:
        warn("Nothing to fix.")
    if patch.lacks_context:
        warn("Context that may hold a secret is left out, so `git apply` needs --unidiff-zero.")
    for finding, reason in patch.by_hand:
        fix = textwrap.fill(finding.fix, 80, initial_indent="  ", subsequent_indent="  ")
        warn(f"{finding.file}:{finding.line}: {finding.rule} is not in the patch ({reason}).\n{fix}")
