"""Seeded text with the statistics of a coding session: a few common words, and thousands of rare ones."""

from __future__ import annotations

import math
import random
import re
from dataclasses import dataclass
from itertools import accumulate

NOUNS = re.findall(
    r"\w+",
    """test file branch config handler schema client server cache index query table column migration token session user
    request response error log report build release package module script queue worker job event message payload route
    endpoint header cookie page form button dialog menu layout theme font icon image video upload export import backup
    snapshot archive bucket volume cluster node proxy gateway socket channel stream buffer parser lexer compiler linter
    fixture mock benchmark profile metric alert dashboard chart legend filter search cursor offset batch chunk shard
    replica ledger invoice order customer account payment refund coupon price currency address parcel carrier warehouse
    product catalog review rating comment thread draft template locale calendar schedule timer deadline reminder ticket
    label milestone roadmap changelog manifest registry plugin hook adapter driver sensor device firmware battery map
    tile marker polygon camera scene texture shader sprite level player score inventory recipe lesson course student
    teacher patient clinic booking seat flight hotel tenant role permission policy secret certificate signature hash
    password audit trace span sample model dataset feature weight vector matrix graph edge tree folder path link anchor
    editor preview toolbar sidebar widget panel tooltip banner footer avatar badge wizard survey answer contract vendor
    budget forecast region zone network subnet firewall tunnel mirror container pipeline artifact workflow runner""",
)
VERBS = re.findall(
    r"\w+",
    """update change delete rename move merge split validate load store fetch render parse encode decode sort group
    publish deploy restart rebuild refresh reset retry skip disable enable expose hide wrap inline extract register
    resolve compress encrypt sign verify migrate import export copy edit format schedule cancel replay index cache
    truncate normalise serialise paginate throttle mock patch bump pin archive restore measure trace document""",
)
ADJECTIVES = re.findall(
    r"\w+",
    """old new legacy shared public private internal remote local default nested empty stale pending failed slow large
    small hidden optional temporary nightly weekly primary secondary generated signed external monthly inactive raw
    duplicate expired partial static dynamic global regional experimental stable mobile desktop anonymous urgent""",
)

# What the user says, and how a summary might put it.
RULES = (
    ("Never {verb} the {a} without a {b}.", "The {a} is off limits: no attempt to {verb} it unless there is a {b}."),
    ("Always {verb} the {a} before you {verb2} the {b}.", "First {verb} the {a}, and only then {verb2} the {b}."),
    ("don't {verb} the {a} until I say so", "The user's approval is needed to {verb} the {a}."),
    ("The {a} must stay under {number} MB.", "There is a size limit of {number} MB for the {a}."),
    (
        "We use the {a} for every {b} here, not the {c}.",
        "Convention: each {b} goes through the {a} instead of the {c}.",
    ),
    ("From now on, {verb} each {a} only in `{path}`.", "`{path}` is the one place in which to {verb} a {a}."),
    ("Do not {verb} any {a} in {path}, the {b} depends on it.", "No {a} in {path} may change, because of the {b}."),
    ("Let's go with the {a} instead of the {b}.", "The user chose the {a} over the {b}."),
    ("Make sure every {a} always has a {b} and a {c}.", "Requirement: a {b} and a {c} for each {a}."),
    ("I want you to {verb} the {a} so that we can {verb2} the {b}.", "Goal: {verb} the {a}, to {verb2} the {b} later."),
)
REMARKS = (
    "why does the {a} {verb} the {b} twice?",
    "Looks good, thanks.",
    "yes",
    "continue",
    "What happens to the {a} when the {b} is empty?",
    "Hm, the {a} showed {number} rows yesterday. Is that from the {b}?",
    "I just tried it and the {a} looks fine now.",
    "where is `{name}` defined?",
    "Interesting, I thought the {a} came from the {b}. How long did the {c} take?",
    'I got this:\n```\nTraceback (most recent call last):\n  File "{path}", line {number}, in {name}\nKeyError\n```',
)
ASIDES = (
    "I looked at the {a} again and it still seems off.",
    "Last time we had to {verb} the {a} by hand, which took ages.",
    "not sure if that's related but the {a} is a bit slow on my laptop",
    "My guess is that the {a} reads the {b} too early.",
    "Can you check whether `{name}` does the same thing?",
    "The team mostly looks at the {a}, and hardly anyone opens the {b}.",
)
FACTS = (
    "`{name}` now calls `{name2}` to {verb} the {a} (line ~{number}).",
    "The {a} failed because the {b} was missing; fixed in `{path}`.",
    "**{name}**: used to {verb} the {a} and to {verb2} the {b}.",
    "Added a {a} to `{path}`, which lets the {b} {verb} each {c}.",
    "The {a} does not {verb} the {b} when the {c} is empty, so `{name}` returns early.",
    "Moved the {a} next to the {b}; all {number} tests pass.",
    "`{path}` holds the {a}, the {b} and a helper to {verb} them.",
    "It turned out that the {a} should {verb} the {b} first. The {c} was not the cause.",
)
CODE = (
    "    {name} = {name2}(self.{noun}, limit={number})",
    'def {name}({noun}: str = "{verb}") -> None:',
    "    # {verb} the {a} for the {b}",
    '{path}:{number}: warning: unused "{name}"',
    "\tif ({name} !== null) {{ return {name2}[{number}]; }}",
    "  ✓ {verb} {a} ({number} ms)",
)
SPREAD = 1.2
_FIELD = re.compile(r"(?<!\{)\{(\w+)\}")


@dataclass(frozen=True)
class Rule:
    words: str
    paraphrase: str


class Prose:
    def __init__(self, seed: int) -> None:
        self.chance = random.Random(seed)
        compounds = {"".join(self.chance.sample(NOUNS, 2)) for _ in range(4000)}
        self._nouns = [*self.chance.sample(NOUNS, len(NOUNS)), *self.chance.sample(sorted(compounds), len(compounds))]
        # Zipf's law, flattened at the top, since the templates supply the commonest words.
        self._weights = list(accumulate(1 / (rank + 10) for rank in range(len(self._nouns))))
        self._code = "\n".join(f"{row:6}→{self.one_of(CODE)}" for row in range(3000))

    def rule(self) -> Rule:
        words, paraphrase = self.chance.choice(RULES)
        fields = self._fields(words)
        return Rule(words.format_map(fields), paraphrase.format_map(fields))

    def one_of(self, templates: tuple[str, ...]) -> str:
        template = self.chance.choice(templates)
        return template.format_map(self._fields(template))

    def size(self, median: float, spread: float = SPREAD) -> int:
        """A length from a log-normal distribution: most are short, and a few are very long."""
        return int(median * math.exp(self.chance.gauss(0, spread)))

    def sentences(self, characters: int, templates: tuple[str, ...] = FACTS) -> list[str]:
        sentences = []
        while characters > 0:
            sentences.append(self.one_of(templates))
            characters -= len(sentences[-1]) + 1
        return sentences

    def code(self, characters: int) -> str:
        rounds, rest = divmod(characters, len(self._code))
        start = self.chance.randrange(len(self._code) - rest)
        return self._code[start : start + rest] + self._code * rounds

    def output(self, characters: int) -> list[str]:
        """Rows of code or a program's output, as a person would paste them."""
        return self.sentences(characters, CODE)

    def noun(self) -> str:
        return self.chance.choices(self._nouns, cum_weights=self._weights)[0]

    def path(self) -> str:
        return f"src/{self.chance.choice(NOUNS[:30])}/{self.noun()}.{self.chance.choice(['py', 'ts', 'go'])}"

    def _fields(self, template: str) -> dict[str, str]:
        return {field: self._field(field.removesuffix("2")) for field in _FIELD.findall(template)}

    def _field(self, kind: str) -> str:
        match kind:
            case "verb":
                return self.chance.choice(VERBS)
            case "number":
                return str(self.chance.randrange(2, 900))
            case "path":
                return self.path()
            case "name":
                return f"{self.chance.choice(VERBS)}_{self.noun()}"
            case "noun":
                return self.noun()
        return f"{self.chance.choice(ADJECTIVES if self.chance.random() < 0.5 else NOUNS)} {self.noun()}"
