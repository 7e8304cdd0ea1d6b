"""A page of terminal text: it wraps, cuts and colours, and lets nothing from a log act on the terminal."""

from __future__ import annotations

import io
import re

from rich.console import Console
from rich.text import Text

from compaction_audit.core.masking import mask_secrets, printable

WIDTH = 80
FLOOR_STYLES = {"fail": "bold red", "unknown": "bold yellow", "pass": "bold green"}

_CUT = "..."


def clean(text: str) -> str:
    """Return outside text as one safe line. Call it before cutting, or half a secret would show."""
    return " ".join(mask_secrets(printable(text)).split())


def quote(text: str, *, against: str | None = None) -> Text:
    """Return the text in quotation marks, with the words that `against` lacks highlighted."""
    quoted = Text(f'"{clean(text)}"')
    if against is not None:
        shared = set(re.findall(r"\w+", against.casefold()))
        words = list(re.finditer(r"\w+", quoted.plain))
        differing = [word for word in words if word[0].casefold() not in shared]
        if len(differing) <= len(words) / 2:
            for word in differing:
                quoted.stylize("bold underline", *word.span())
    return quoted


class Page:
    """Lines of wrapped, styled text, to be rendered with or without colour."""

    def __init__(self, width: int = WIDTH) -> None:
        self.width = width
        self.lines: list[Text] = []
        self._console = Console(file=io.StringIO(), width=width)

    def add(self, body: Text | str, *, lead: Text | str = "", style: str = "", most: int | None = None) -> None:
        """Wrap `body` to the right of `lead`, on at most `most` lines."""
        lead = Text(lead) if isinstance(lead, str) else lead
        body = Text(clean(body), style=style) if isinstance(body, str) else body
        room = max(self.width - lead.cell_len, 12)
        if most == 1:
            wrapped = [_cut(body, room)]
        else:
            wrapped = list((body if most is None else body[: room * (most + 1)]).wrap(self._console, room))
            if most is not None and len(wrapped) > most:
                wrapped[most - 1 :] = [_cut(wrapped[most - 1] + wrapped[most], room)]
        for number, line in enumerate(wrapped):
            line = (Text(" " * lead.cell_len) if number else Text.assemble(lead)) + line
            line.rstrip()
            self.lines.append(line)

    def add_command(self, what: str, command: str, *, lead: Text | str = "") -> None:
        """Add a command after what it does. It is never wrapped, since it could not be copied then."""
        lead = Text.assemble(lead)
        row = Text.assemble(lead, f"{what}: " if what and command else what, (command, "cyan"))
        if row.cell_len > self.width and what and command:
            self.lines.append(Text.assemble(lead, f"{what}:"))
            row = Text.assemble(" " * max(lead.cell_len, 2), (command, "cyan"))
        self.lines.append(row)

    def gap(self) -> None:
        """Add a blank line, unless the page is empty or ends in one."""
        if self.lines and self.lines[-1].plain:
            self.lines.append(Text())

    def heading(self, title: str, remark: str = "") -> None:
        self.gap()
        self.add(Text.assemble((title, "bold"), (f": {remark}" if remark else "", "dim")))

    def render(self, *, color: bool) -> str:
        if not color:
            return "".join(f"{line.plain}\n" for line in self.lines)
        output = io.StringIO()
        console = Console(
            file=output, force_terminal=True, color_system="standard", no_color=False, legacy_windows=False
        )
        console.print(Text("\n").join(self.lines), soft_wrap=True)
        return output.getvalue()


def _cut(text: Text, room: int) -> Text:
    if text.cell_len <= room:
        return text
    text = text[:room]
    text.truncate(room - len(_CUT), overflow="crop")
    text.rstrip()
    return text + _CUT


def percent(share: float | None) -> str:
    """Format a share as a percentage, never as 100% or 0% when it is not quite that."""
    if share is None:
        return "-"
    return ">99%" if 0.995 <= share < 1 else "<1%" if 0 < share <= 0.005 else f"{share:.0%}"


def survival_figure(survived: int, carried: int) -> str:
    """Return survival in the words of every command that tells it."""
    if not carried:
        return "Survival: no line could be followed through a compaction."
    share = f"{percent(survived / carried)} ({survived:,} of {carried:,})"
    return f"Survival: {share} of the lines that went into a compaction intact."


def count(number: int, noun: str, plural: str | None = None) -> str:
    """Return a number with its noun, as in `1 line` or `2,000 lines`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
