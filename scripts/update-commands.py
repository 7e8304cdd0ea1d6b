"""Write docs/commands.md from the `--help` of every command: `.venv/bin/python scripts/update-commands.py`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import click

from compaction_audit.cli.main import main
from compaction_audit.core.files import write_atomically

PAGE = Path(__file__).resolve().parents[1] / "docs" / "commands.md"
WIDTH = 100

_HEAD = """\
# Commands

The `--help` of every command. `scripts/update-commands.py` writes this page, so change the help and run that.
"""


def contexts(context: click.Context | None = None) -> Iterator[click.Context]:
    """Yield the main command and all below it, each before its own subcommands."""
    context = context or click.Context(main, info_name=main.name, terminal_width=WIDTH, **main.context_settings)
    yield context
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            command = group.get_command(context, name)
            if command and not command.hidden:
                yield from contexts(click.Context(command, context, name, **command.context_settings))


def page() -> str:
    """Return the text of docs/commands.md."""
    rows = ["| Command | What it does |", "|---|---|"]
    sections = []
    for context in contexts():
        path = context.command_path
        name = path.partition(" ")[2] or path
        if context.parent:
            rows.append(f"| [`{name}`](#{name.replace(' ', '-')}) | {context.command.get_short_help_str(200)} |")
        level = "###" if context.parent and context.parent.parent else "##"
        sections.append(f"{level} {name}\n\n```text\n{context.get_help()}\n```\n")
    return "\n".join([_HEAD, "\n".join(rows) + "\n", *sections])


if __name__ == "__main__":
    write_atomically(PAGE, page())
