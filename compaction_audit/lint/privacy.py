"""Keep a config's secrets out of findings and patches.

Findings name keys and models, and quote no other text. A patch has to quote lines, so it quotes only those that are
plainly harmless: a mask would stop it from applying.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from compaction_audit.agents.shared.config import Config
from compaction_audit.agents.shared.guess import near_miss
from compaction_audit.core.masking import MASK, mask_secrets, printable

_SECRET_NAME = re.compile(
    r"(?i)secret|passw|passphrase|wachtwoord|sleutel|geheim|credential|bearer|cookie|authoriz|api.?key"
    r"|(?<![a-z])(?:key|token|pin|pwd|pass|pw|auth)(?![a-z])"
)
_PAIR = re.compile(r"""\s*["']?(?P<name>[\w.-]+)["']?\s*[:=]\s*(?P<value>[^#]*?)[\s,]*(?:#(?P<comment>.*))?""")
_EMPTY_VALUE = re.compile(r"(?i)|[{\[][}\]]?|true|false|yes|no|on|off|null|~")
_PUNCTUATION = re.compile(r"[\s{}\[\],-]*|\s*\[[a-z_.]+\]\s*")
_HARMLESS_WORD = re.compile(r"(?:[^\W\d_]?[a-zà-ÿ]{0,19}|[A-Z]{1,12})|\d{1,8}|[A-Za-z]{0,5}\d{1,4}[A-Za-z]?")
_LONGEST_LINE = 400


class Guard:
    """Masks the secrets of one config, and says which of its lines a patch may show."""

    def __init__(self, config: Config) -> None:
        schema = config.schema
        self._names = {name for key in schema.settings for name in key}
        secrets = set(self._secrets_in(config.document.root.value, labelled=False))
        self._secrets = sorted(secrets, key=len, reverse=True)

    def scrub(self, value: Any) -> Any:
        """Return a text, or the texts in JSON-like data, fit to print."""
        if isinstance(value, dict):
            return {self.scrub(name): self.scrub(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.scrub(item) for item in value]
        if not isinstance(value, str):
            return value
        for secret in self._secrets:
            value = value.replace(secret, MASK)
        return mask_secrets(printable(value))

    def may_change(self, line: str) -> bool:
        """Whether a patch may show this line because it has to."""
        line = line.strip("\ufeff\r\n")
        if len(line) > _LONGEST_LINE or self.scrub(line) != line or re.search(r"://\S*[@?]", line):
            return False
        rest = re.sub(r"\w+", lambda word: "" if self._is_setting(word[0]) else word[0], line)
        words = re.findall(r"[^\W_]+", rest)
        return not _SECRET_NAME.search(rest) and all(map(_HARMLESS_WORD.fullmatch, words))

    def may_surround(self, line: str) -> bool:
        """Whether a patch may show this line as context, which it can do without."""
        line = line.strip("\ufeff\r\n")
        if not self.may_change(line) or "://" in line:
            return False
        if _PUNCTUATION.fullmatch(line) or line.lstrip().startswith("#"):
            return True
        pair = _PAIR.fullmatch(line)
        return pair is not None and (pair["name"] in self._names or _EMPTY_VALUE.fullmatch(pair["value"]) is not None)

    def _is_setting(self, word: str) -> bool:
        return word in self._names or near_miss(word, self._names) is not None

    def _secrets_in(self, value: Any, *, labelled: bool) -> Iterator[str]:
        if isinstance(value, dict):
            for name, item in value.items():
                is_secret = name not in self._names and _SECRET_NAME.search(str(name)) is not None
                yield from self._secrets_in(item, labelled=is_secret)
        elif isinstance(value, list):
            for item in value:
                yield from self._secrets_in(item, labelled=labelled)
        elif labelled and isinstance(value, str) and not re.fullmatch(r".{0,5}|[a-z]{1,10}", value.strip()):
            # Local servers take a plain word as their key, such as "ollama", and that word has other uses.
            yield value.strip()
