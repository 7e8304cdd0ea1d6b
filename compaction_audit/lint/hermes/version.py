"""Which Hermes reads this config: 0.19, or a later build."""

from __future__ import annotations

import re
from dataclasses import dataclass

from compaction_audit.errors import InputError

_RELEASE = (0, 19, 0)
_RELEASE_DATE = (2026, 7, 20)


@dataclass(frozen=True)
class Version:
    is_later: bool
    source: str
    given: str | None = None

    @property
    def name(self) -> str:
        return self.given or ("later than 0.19" if self.is_later else "0.19")


def parse_version(text: str) -> Version:
    word = text.strip().lower()
    if word in ("later", "latest", "main"):
        return Version(True, "from --agent-version")
    match = re.fullmatch(r"v?((\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?)(?:[-+.a-z][\w.+-]*)?", word)
    if match is None:
        hint = "give the number that `hermes --version` prints, such as 0.19.0, or `later`"
        raise InputError("--agent-version is no version number", hint=hint)
    number = (int(match[2]), int(match[3]), int(match[4] or 0))
    return Version(number > (_RELEASE_DATE if number[0] > 2000 else _RELEASE), "from --agent-version", match[1])
