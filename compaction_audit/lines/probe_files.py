"""Read a probe file as people type it: YAML, JSON, or a Markdown or text list."""

from __future__ import annotations

import difflib
import io
import json
import re
import unicodedata
from collections.abc import Collection, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from compaction_audit.errors import InputError
from compaction_audit.files import load_yaml, read_text
from compaction_audit.lines.probe_lists import read_list, unquote
from compaction_audit.lines.probe_model import Check, Probe
from compaction_audit.masking import printable

PROBES_VERSION = 1

_REMARKS = ("note", "comment", "description", "title", "name", "id")
_CURLY = ("“”", "‘’", "„”", "„“", "””")
_SHAPE = "write `probes:`, and under it one `- text: ...` a line"
_YAML_START = re.compile(r"^[ \t]*(?:-[ \t]|[\"'“]?(?:probes|version)[\"'”]?[ \t]*:|[\[{])", re.I | re.M)
_FENCE = re.compile(r"^[ \t]*(?:```|~~~)\w*[ \t]*$", re.M)
_YAML_ITEM = re.compile(r"^[ \t]*(?:-[ \t]+)?(?:text|must_contain)[ \t]*:", re.I | re.M)
# `text: Fix issue #12` is "Fix issue" to YAML.
_HASH_IN_TEXT = re.compile(r"[ \t]*(?:-[ \t]+(?:text:[ \t]+)?|text:[ \t]+)(?!\w+:\s)\w[^#\n]*[ \t]#[^\s#]", re.I)


def load_probes(path: str | PathLike[str]) -> list[Probe]:
    """The probes in a file. A missing, empty or ambiguous file is an InputError."""
    path = Path(path)
    text = _FENCE.sub("", _plain(read_text(path)))
    suffix = path.suffix.lower()
    if suffix == ".json" or re.match(r"\s*(?:\{|\[\s*[\"“{\]])", text):
        items = _items(_load_json(text, path), path)
    elif suffix in (".yaml", ".yml") or _YAML_ITEM.search(text):
        items = _items(_load_yaml(text, path), path)
    else:
        items = list(read_list(text, path))
    probes = [_probe(item, number, line, path) for number, (line, item) in enumerate(items, start=1)]
    if not probes:
        raise InputError(
            "this file holds no probes",
            path=path,
            hint="add one, or draft them with `audit-compaction probes suggest LOG`",
        )
    return list(dict.fromkeys(probes))


def _plain(text: str) -> str:
    """Without what pasting from a page or a terminal brings along unseen."""
    return re.sub("[\u00ad\u200b\ufeff]", "", re.sub("[\u00a0\u2007\u2009\u202f]", " ", printable(text)))


def _load_json(text: str, path: Path) -> Any:
    if not text.strip():
        return None
    try:
        return json.loads(text, parse_float=str, object_pairs_hook=lambda pairs: _once_each(pairs, path))
    except RecursionError:
        raise InputError("this file is nested too deeply", path=path, hint=_SHAPE) from None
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


def _once_each(pairs: list[tuple[str, Any]], path: Path) -> dict[str, Any]:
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
        raise InputError("expected a list of probes", path=path, hint=_SHAPE)
    return [(_line_of(document, index), item) for index, item in enumerate(document) if item is not None]


def _list_in(document: Mapping[Any, Any], path: Path) -> Any:
    fields = {_key(key): value for key, value in document.items()}
    if "text" in fields:
        return [document]
    version = _string(fields.pop("version", PROBES_VERSION))
    if version not in ("1", "1.0"):
        raise InputError(
            f"this probe file has version {version}, and this compaction-audit reads version {PROBES_VERSION}",
            path=path,
            hint="upgrade compaction-audit",
        )
    names = [name for name in fields if name not in _REMARKS]
    if len(names) > 1:
        stray = next(key for key in document if _key(key) in names and _key(key) != "probes")
        raise InputError(f"unknown key `{str(stray)[:40]}`", path=path, line=_line_of(document, stray), hint=_SHAPE)
    return fields[names[0]] if names else None


def _probe(item: Any, number: int, line: int | None, path: Path) -> Probe:
    try:
        return Probe.model_validate(_fields(_as_mapping(item), Probe.model_fields))
    except ValidationError as error:
        problem = _explain(error)
    except ValueError as error:
        problem = str(error)
    message, _, hint = problem.partition("\n")
    raise InputError(f"probe {number}: {message}", path=path, line=line, hint=hint or None)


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
    text = _plain(_scalar(name, value))
    return unicodedata.normalize("NFKC", text).lower().rstrip(".") if name == "kind" else text


def _scalar(name: str, value: Any) -> str:
    if isinstance(value, Mapping | list):
        raise ValueError(f"`{name}` has to be one value\nput it in quotes if it holds a colon or brackets")
    return _string(value)


def _string(value: Any) -> str:
    """A value as it was typed: `1.10` is not 1.1."""
    if isinstance(value, str):
        return unquote(str(value), _CURLY)
    if type(value) is int:
        return str(value)
    from ruamel.yaml import YAML

    typed = io.StringIO()
    YAML().dump([value], typed)
    return typed.getvalue().removeprefix("- ").strip()


def _key(key: Any) -> str:
    name = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|[\s-]+", "_", unquote(str(key)))
    return name.lower()


def _line_of(container: Any, key: Any) -> int | None:
    place = (getattr(getattr(container, "lc", None), "data", None) or {}).get(key)
    return place[0] + 1 if place else None


def _explain(error: ValidationError) -> str:
    first = error.errors()[0]
    name = ".".join(map(str, first["loc"]))
    if first["type"] == "missing":
        return "it has no `text`\nadd `text:` with the line to pin"
    if name == "kind":
        return "unknown `kind`\nuse task, constraint or decision, or leave it out"
    if name == "at":
        return "`at` has to be a whole number\ngive the line of the log, or the row, where the user said it"
    return f"`{name}` {first['msg'].removeprefix('Value error, ')}"
