"""Text -> document. Each syntax is read by the rules that its agent reads it by."""

from __future__ import annotations

import re
from pathlib import Path

from compaction_audit import limits
from compaction_audit.errors import InputError
from compaction_audit.lint.document import Document, Syntax
from compaction_audit.lint.syntax.json_text import parse_json
from compaction_audit.lint.syntax.toml_text import parse_toml
from compaction_audit.lint.syntax.yaml_text import parse_yaml

_PARSERS = {"yaml": parse_yaml, "json": parse_json, "toml": parse_toml}

# What copying from a chat or a web page leaves behind.
_HARD_TO_SEE = (
    (re.compile(r"(?m)^\ufeff?```"), "is a Markdown fence (```): remove it and the closing one"),
    (re.compile(r"(?m)^[^#\n\xa0]*+\xa0"), "has a no-break space: type a plain one"),
    (re.compile(r"\r(?!\n)"), "ends in a lone carriage return: save the file with LF or CRLF line ends"),
)


def parse(text: str, syntax: Syntax, path: Path) -> Document:
    if len(text) > limits.MAX_YAML_BYTES:
        message = f"this file is larger than {limits.MAX_YAML_BYTES // limits.MIB} MiB"
        raise InputError(message, path=path, hint="check that it is the settings file you meant")
    try:
        root = _PARSERS[syntax](text, path)
    except InputError as error:
        for pattern, hint in _HARD_TO_SEE:
            if match := pattern.search(text):
                line = text.count("\n", 0, match.start()) + 1
                error.hint = f"line {line} {hint}; if that is not the cause, {error.hint}"
                break
        raise
    except RecursionError:
        raise InputError("values are nested too deep", path=path, hint="write the values out plainly") from None
    if not isinstance(root.value, dict):
        raise InputError(
            "this file holds no settings: it is not a mapping of keys to values",
            path=path,
            hint="name a Hermes home or config.yaml, Claude Code's settings.json or Codex's config.toml",
        )
    return Document(text, syntax, root)
