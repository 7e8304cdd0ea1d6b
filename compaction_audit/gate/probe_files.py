"""Read a probe file as people type it: YAML, JSON, or a Markdown or text list."""

from __future__ import annotations

import difflib
import io
import json
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from compaction_audit.core.errors import InputError, unknown_version
from compaction_audit.core.files import load_yaml, read_text
from compaction_audit.core.masking import printable
from compaction_audit.gate.probes import Check, Probe
from compaction_audit.gate.rule_files import PROJECT_FILE, USER_FILE
from compaction_audit.language.lexicon import pattern

_ITEM = re.compile(r"\s*(?:[-*+–—]\s+|[•◦▪·]\s*|\(?\d{1,4}[.)]\s+|[-*+•]$)(?:\[[ xX]\]\s+)?(?P<text>.*)")
_TIGHT_ITEM = re.compile(r"-(?P<text>[^\W\d].*)")
_RULER = re.compile(r"\s*([-=*_])(?:\s*\1){2,}\s*")
_HEADING = re.compile(r"\s*#(?!\d).*|.*:\**\s*")
_NOT_TEXT = re.compile(r"\A---[ \t]*\n(?:\w+:.*\n|[ \t].*\n)+---[ \t]*$|<!--(?s:.*?)(?:-->|\Z)", re.MULTILINE)
_TITLE = re.compile(
    rf"(?:{pattern('title_opening')} ){{0,2}}{pattern('title_noun')}(?: {pattern('title_link')} [^.!]{{1,40}})?",
    re.IGNORECASE,
)
_QUOTE_PAIRS = ("“”", "‘’", "„”", "„“", "«»", '""', "''")

PROBES_VERSION = 1

_REMARKS = ("note", "comment", "description", "title", "name", "id")
_CURLY = ("“”", "‘’", "„”", "„“", "””")
_YAML_START = re.compile(r"^[ \t]*(?:-[ \t]|[\"'“]?(?:probes|rules|version)[\"'”]?[ \t]*:|[\[{])", re.I | re.M)
_FENCE = re.compile(r"^[ \t]*(?:```|~~~)\w*[ \t]*$", re.M)
_YAML_ITEM = re.compile(r"^[ \t]*(?:-[ \t]+)?(?:text|must_contain)[ \t]*:", re.I | re.M)
# `text: Fix issue #12` is "Fix issue" to YAML.
_HASH_IN_TEXT = re.compile(r"[ \t]*(?:-[ \t]+(?:text:[ \t]+)?|text:[ \t]+)(?!\w+:\s)\w[^#\n]*[ \t]#[^\s#]", re.I)


def load_probes(path: str | PathLike[str]) -> list[Probe]:
    """Read the probes in a file. A missing, empty or ambiguous file is an InputError."""
    path = Path(path).expanduser()
    probes = [probe for _, probe in parse_probes(read_text(path), path)]
    if not probes:
        raise InputError(
            "this file holds no probes",
            path=path,
            hint="add one, or draft them with `audit-compaction probes suggest LOG`",
        )
    return list(dict.fromkeys(probes))


def parse_probes(
    text: str, path: Path, on_error: Callable[[InputError], object] | None = None
) -> list[tuple[int | None, Probe]]:
    """Return a file's probes with their lines. With `on_error`, a faulty one goes there, and keeps only its text."""
    text = _FENCE.sub("", _without_invisibles(text))
    suffix = path.suffix.lower()
    if suffix == ".json" or re.match(r"\s*(?:\{|\[\s*[\"“{\]])", text):
        items = _items(_load_json(text, path), path)
    elif suffix in (".yaml", ".yml") or _YAML_ITEM.search(text):
        items = _items(_load_yaml(text, path), path)
    else:
        items = list(_read_list(text, path))
    probes = []
    for number, (line, item) in enumerate(items, start=1):
        try:
            probes.append((line, _probe(item, number, line, path)))
        except InputError as error:
            if on_error is None:
                raise
            on_error(error)
            if isinstance(words := _as_mapping(item).get("text"), str) and words.strip():
                probes.append((line, Probe(text=as_typed(words))))
    return probes


def as_typed(text: str) -> str:
    """Return a line on one row, as it reads back from a probe file."""
    return _unquote(" ".join(_without_invisibles(text).split()))


def _noun(path: Path) -> str:
    """Return what the user calls an entry of this file."""
    return "rule" if path.name in (USER_FILE, PROJECT_FILE) else "probe"


def _shape(path: Path) -> str:
    return f"write `{_noun(path)}s:`, and under it one `- text: ...` a line"


def _read_list(text: str, path: Path) -> list[tuple[int, str]]:
    """Return the items of a Markdown or text list with their line numbers, without headings, comments or a title."""
    text = _NOT_TEXT.sub(lambda match: "\n" * match[0].count("\n"), text)
    lines = [(number, line.rstrip()) for number, line in enumerate(text.split("\n"), start=1)]
    is_marked = any(_item_text(line) is not None for _, line in lines)
    items = _marked_items(lines, path) if is_marked else _plain_items(lines, path)
    return [(number, _without_emphasis(_unquote(item))) for number, item in items if item.strip()]


def _unquote(text: str, pairs: tuple[str, ...] = _QUOTE_PAIRS) -> str:
    """Remove quotation marks that enclose the whole text."""
    text = text.strip()
    if len(text) > 1 and text[0] + text[-1] in pairs and text[0] not in text[1:-1]:
        return text[1:-1].strip()
    return text


def _item_text(line: str) -> str | None:
    match = None if _RULER.fullmatch(line) else _ITEM.fullmatch(line) or _TIGHT_ITEM.fullmatch(line)
    return match["text"] if match else None


def _marked_items(lines: list[tuple[int, str]], path: Path) -> list[tuple[int, str]]:
    items: list[tuple[int, str]] = []
    in_list = False
    for index, (number, line) in enumerate(lines):
        if not line:
            continue
        if (item := _item_text(line)) is not None:
            items.append((number, item))
            in_list = True
        elif _RULER.fullmatch(line) or _HEADING.fullmatch(line) or _is_underlined(lines, index):
            in_list = False
        elif in_list and line[0].isspace():
            items[-1] = (items[-1][0], f"{items[-1][1]} {line.strip()}")
        elif in_list:
            raise InputError(
                "this line follows the list but is no item of it",
                path=path,
                line=number,
                hint="start it with `- ` to pin it, indent it to continue the item above, or start it with `# `",
            )
    return items


def _plain_items(lines: list[tuple[int, str]], path: Path) -> list[tuple[int, str]]:
    items = [
        (number, line.strip())
        for index, (number, line) in enumerate(lines)
        if line and not (_RULER.fullmatch(line) or _HEADING.fullmatch(line) or _is_underlined(lines, index))
    ]
    for number, item in items:
        if item.startswith("|") and item.endswith("|"):
            raise InputError("a table is no list of probes", path=path, line=number, hint="write one probe a line")
    return items[1:] if items and _TITLE.fullmatch(items[0][1].strip("*_")) else items


def _is_underlined(lines: list[tuple[int, str]], index: int) -> bool:
    return index + 1 < len(lines) and re.fullmatch(r"={3,}|-{3,}", lines[index + 1][1]) is not None


def _without_emphasis(text: str) -> str:
    return re.sub(r"(?<![\w*/`])\*\*(\w[^*]*)\*\*(?![\w*/])", r"\1", text)


def _without_invisibles(text: str) -> str:
    """Remove the invisible characters that pasting from a page or a terminal brings along."""
    return re.sub("[\u00ad\u200b\ufeff]", "", re.sub("[\u00a0\u2007\u2009\u202f]", " ", printable(text)))


def _load_json(text: str, path: Path) -> Any:
    if not text.strip():
        return None
    try:
        return json.loads(text, parse_float=str, object_pairs_hook=lambda pairs: _without_duplicates(pairs, path))
    except RecursionError:
        raise InputError("this file is nested too deeply", path=path, hint=_shape(path)) from None
    except ValueError as error:
        failure = error
    try:
        # YAML reads what people take for JSON: a trailing comma, single quotes, a comment.
        return _load_yaml(re.sub(r"(?m)^[ \t]*//", "#", text), path)
    except InputError:
        raise InputError(
            f"this is not valid JSON: {getattr(failure, 'msg', 'a number is too long').lower()}",
            path=path,
            line=getattr(failure, "lineno", None),
            hint="check the commas and quotes there, and write a backslash as \\\\",
        ) from None


def _without_duplicates(pairs: list[tuple[str, Any]], path: Path) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise InputError(f"`{key[:40]}` is given twice in one object", path=path, hint="keep one of them")
        mapping[key] = value
    return mapping


def _load_yaml(text: str, path: Path) -> Any:
    if start := _YAML_START.search(text):
        # A title is a line above the list that is not YAML. Blanking it keeps the line numbers.
        above = re.sub(r"(?m)^(?![ \t#%]|---|[\w-]+:(?:\s|$)).*", "", text[: start.start()])
        text = above + text[start.start() :]
    for number, line in enumerate(text.split("\n"), start=1):
        if _HASH_IN_TEXT.match(line):
            raise InputError(
                "YAML reads the rest of this line, from the #, as a comment",
                path=path,
                line=number,
                hint="put the text in quotes, or write a space after the # if it is a comment",
            )
    return load_yaml(text, path)


def _items(document: Any, path: Path) -> list[tuple[int | None, Any]]:
    if isinstance(document, Mapping):
        document = _list_in(document, path)
    if document is None:
        return []
    if not isinstance(document, list):
        raise InputError(f"expected a list of {_noun(path)}s", path=path, hint=_shape(path))
    return [(_line_of(document, index), item) for index, item in enumerate(document) if item is not None]


def _list_in(document: Mapping[Any, Any], path: Path) -> Any:
    fields = {_key(key): value for key, value in document.items()}
    if "text" in fields:
        return [document]
    version = _string(fields.pop("version", PROBES_VERSION))
    if version not in ("1", "1.0"):
        raise unknown_version(f"{_noun(path)} file", version, PROBES_VERSION, path)
    names = [name for name in fields if name not in _REMARKS]
    if len(names) > 1:
        stray = min((key for key in document if _key(key) in names), key=lambda key: _key(key) in ("probes", "rules"))
        raise InputError(
            f"unknown key `{str(stray)[:40]}`", path=path, line=_line_of(document, stray), hint=_shape(path)
        )
    return fields[names[0]] if names else None


def _probe(item: Any, number: int, line: int | None, path: Path) -> Probe:
    try:
        return Probe.model_validate(_fields(_as_mapping(item), Probe.model_fields))
    except ValidationError as error:
        problem = _explain(error)
    except ValueError as error:
        problem = str(error)
    message, _, hint = problem.partition("\n")
    raise InputError(f"{_noun(path)} {number}: {message}", path=path, line=line, hint=hint or None)


def _as_mapping(item: Any) -> Mapping[Any, Any]:
    if not isinstance(item, Mapping):
        return {"text": item}
    if len(item) == 1:
        ((key, value),) = item.items()
        # `- One rule: no force push` is a sentence that YAML took for a mapping.
        if isinstance(value, str) and " " in str(key) and _key(key) not in Probe.model_fields:
            return {"text": f"{key}: {value}"}
    return item


def _fields(mapping: Mapping[Any, Any], known: Collection[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in mapping.items():
        name = _key(key)
        if name in _REMARKS:
            continue
        if name not in known:
            raise ValueError(f"unknown key `{str(key)[:40]}`\n{_key_hint(name, known)}")
        if name in fields:
            raise ValueError(f"`{name}` is given twice\nkeep one of them")
        if value is not None and value != "":
            fields[name] = _value(name, value)
    return fields


def _key_hint(name: str, known: Collection[str]) -> str:
    if name in Check.model_fields:
        return "indent it under `check:`"
    if close := difflib.get_close_matches(name, known, n=1):
        return f"did you mean `{close[0]}`?"
    return f"the keys are {', '.join(known)}; a text with a colon in it needs quotes"


def _value(name: str, value: Any) -> Any:
    if name == "check":
        if not isinstance(value, Mapping):
            raise ValueError("`check` has to hold keys\nindent `forbid` or `require` under it")
        return _fields(value, Check.model_fields)
    if name == "must_contain":
        parts = [part for part in (value if isinstance(value, list) else [value]) if part is not None]
        return [_scalar(name, part) for part in parts]
    if name in ("when", "forbid", "require") and isinstance(value, str) and value != value.strip():
        return value.rstrip("\n")  # In a pattern, a space at either end counts.
    if name in ("when", "forbid", "require"):
        return _scalar(name, value)
    text = _without_invisibles(_scalar(name, value))
    return unicodedata.normalize("NFKC", text).lower().rstrip(".") if name == "kind" else text


def _scalar(name: str, value: Any) -> str:
    if isinstance(value, Mapping | list):
        raise ValueError(f"`{name}` has to be one value\nput it in quotes if it holds a colon or brackets")
    return _string(value)


def _string(value: Any) -> str:
    """Return a value as it was typed: `1.10` is not 1.1."""
    if isinstance(value, str):
        return _unquote(str(value), _CURLY)
    if type(value) is int:
        return str(value)
    from ruamel.yaml import YAML

    typed = io.StringIO()
    YAML().dump([value], typed)
    return typed.getvalue().removeprefix("- ").strip()


def _key(key: Any) -> str:
    name = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|[\s-]+", "_", _unquote(str(key)))
    return name.lower()


def _line_of(container: Any, key: Any) -> int | None:
    place = (getattr(getattr(container, "lc", None), "data", None) or {}).get(key)
    return place[0] + 1 if place else None


def _explain(error: ValidationError) -> str:
    """Return a probe's first validation error as a message, with any hint on a second line."""
    first = error.errors()[0]
    name = ".".join(map(str, first["loc"]))
    if first["type"] == "missing":
        return "it has no `text`\nadd `text:` with its words"
    if name == "kind":
        return "unknown `kind`\nuse task, constraint or decision, or leave it out"
    if name == "guard":
        return "`guard` has to be true or false"
    if name == "at":
        return "`at` has to be a whole number\ngive the line of the log, or the row, where the user said it"
    return f"`{name}` {first['msg'].removeprefix('Value error, ')}"
