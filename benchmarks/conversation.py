"""What is said in a made-up conversation, whichever format stores it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.prose import ASIDES, FACTS, REMARKS, RULES, Prose, Rule

# The chance that a summary holds a line: of its own window, and of an older one that the last summary held.
_FIRST_SURVIVAL = 0.85
_LATER_SURVIVAL = 0.6
# Of the user's messages in public logs, 3 in 100 are long: a quarter of those are prose, the rest pasted output.
_LONG_SHARE = 0.03
_LONG_MEDIAN = 3000
_PROSE_SHARE = 0.25
_LONGEST_QUOTE = 300
_SECTIONS = (
    ("2. Key Technical Concepts", 0.17),
    ("3. Files and Code Sections", 0.45),
    ("4. Errors and fixes", 0.15),
    ("5. Problem Solving", 0.08),
    ("7. Pending Tasks", 0.03),
    ("8. Current Work", 0.09),
    ("9. Optional Next Step", 0.03),
)


@dataclass(frozen=True)
class Shape:
    """All but `compactions` count for one window. The defaults follow the medians of public Claude Code logs."""

    compactions: int
    messages: int = 12
    rules: int = 6
    """How many of the user's messages set a rule, make a choice or give a task."""
    calls: int = 150
    output: int = 4300
    """The mean characters of a tool result. 150 of them fill a window of 160,000 tokens."""
    summary: int = 12_000
    paste: int = 0
    """The characters of a further message: rules and remarks in one row, without punctuation."""


@dataclass(frozen=True)
class Window:
    messages: list[str]
    summary: str | None
    """None for the last window, which is still open."""


def windows(shape: Shape, prose: Prose) -> Iterator[Window]:
    chance = prose.chance
    remembered: list[Rule] = []
    for _ in range(shape.compactions):
        rules = [prose.rule() for _ in range(shape.rules)]
        points = [rule.words for rule in rules] + [prose.one_of(REMARKS) for _ in range(shape.messages - shape.rules)]
        messages = [_message(point, prose) for point in points]
        chance.shuffle(messages)
        remembered = [rule for rule in remembered if chance.random() < _LATER_SURVIVAL]
        remembered += [rule for rule in rules if chance.random() < _FIRST_SURVIVAL]
        quoted = [message for message in messages if chance.random() < 0.7]
        if shape.paste:
            messages.append(_unpunctuated(shape.paste, prose))
        yield Window(messages, _summary(remembered, quoted, shape.summary, prose))
    yield Window([prose.one_of(REMARKS)], None)


def _message(point: str, prose: Prose) -> str:
    """What the user has to say, with whatever else they typed or pasted."""
    draw = prose.chance.random()
    if draw < _LONG_SHARE * _PROSE_SHARE:
        rest = "\n".join(f"- {sentence}" for sentence in prose.sentences(prose.size(_LONG_MEDIAN)))
    elif draw < _LONG_SHARE:
        rest = "\n".join(prose.output(prose.size(_LONG_MEDIAN)))
    elif draw < 0.35:
        rest = " ".join(prose.sentences(prose.size(90, 0.9), ASIDES))
    else:
        return point
    return f"{point}\n\n{rest}"


def _unpunctuated(characters: int, prose: Prose) -> str:
    """Like the transcript of a meeting, as speech recognition gives it."""
    templates = (*ASIDES, *FACTS, *(f"and {words}" for words, _ in RULES[:3]))
    return " ".join(re.findall(r"[a-z']+", " ".join(prose.sentences(characters, templates)).lower()))


def _summary(rules: list[Rule], quoted: list[str], characters: int, prose: Prose) -> str:
    sections = {
        "1. Primary Request and Intent": [
            rule.words if prose.chance.random() < 0.3 else rule.paraphrase for rule in rules
        ],
        "6. All user messages": [f'"{" ".join(message.split())[:_LONGEST_QUOTE]}"' for message in quoted],
    }
    rest = characters - sum(len(item) for items in sections.values() for item in items)
    # Bullets and headings take a tenth, and code a little more.
    sections |= {title: prose.sentences(int(0.75 * rest * share)) for title, share in _SECTIONS}
    files = sections["3. Files and Code Sections"]
    for _ in range(int(0.15 * rest) // 250):
        snippet = "\n     ".join([f"`{prose.path()}`:", "```", *prose.output(180), "```"])
        files.insert(prose.chance.randint(0, len(files)), snippet)
    return "\n\n".join(
        "\n".join([f"{title}:", *(f"   - {item}" for item in items)]) for title, items in sorted(sections.items())
    )
