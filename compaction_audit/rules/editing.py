"""Change a rules file row by row, so that its comments and layout stay. Each change is read back before it is saved."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from compaction_audit.core.errors import InputError
from compaction_audit.core.files import read_text, write_atomically
from compaction_audit.gate.probe_files import parse_probes
from compaction_audit.gate.probes import Check, Probe

_HEADER = "# Rules that hold in every conversation. Edit them here, or with `audit-compaction rules`.\n"
_LOCK_SECONDS = 20
_DASH = re.compile(r"[ \t]*-(?:[ \t]+|$)")
_LIST_KEY = re.compile(r"""(?P<key>["']?(?:rules|probes)["']?[ \t]*:)(?:[ \t]*\[[ \t]*\])?(?P<rest>[ \t]*(?:#.*)?)""")


class RulesFile:
    """The rows of a rules file, and the rules in them."""

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self._rows = text.rstrip("\n").split("\n")
        self._entries = parse_probes(text, path)

    @property
    def text(self) -> str:
        return "\n".join(self._rows) + "\n"

    @property
    def rules(self) -> list[Probe]:
        return [probe for _, probe in self._entries]

    def append(self, rule: Probe) -> None:
        """Add a rule, of which only the text and `guard` are written, after the last one."""
        if self._entries:
            start, end = self._extent(len(self._entries) - 1)
            margin = self._rows[start].partition("-")[0]
        else:
            end, margin = self._open_list(), "  "
        self._rows[end:end] = _rows_of(rule, margin)
        self._expect([*self.rules, rule])

    def remove(self, index: int) -> None:
        """Remove a rule. A comment on a row of its own stays."""
        start, end = self._extent(index)
        self._rows[start:end] = filter(_is_remark, self._rows[start:end])
        self._expect([rule for number, rule in enumerate(self.rules) if number != index])

    def put(self, index: int, key: str, value: bool | Check) -> None:
        """Turn a rule's guard on, or give it a check."""
        start, end = self._extent(index)
        rows = [row for row in self._rows[start:end] if not re.match(rf"[ \t]*{key}[ \t]*:", row)]
        margin = rows[0][: len(rows[0]) - len(_DASH.sub("", rows[0], count=1))]
        if not any(re.match(r"""[ \t-]*["']?text["']?[ \t]*:""", row) for row in rows):
            rows = [f"{margin}text: {rows[0][len(margin) :]}", *(f"  {row}" for row in rows[1:])]
        added = [f"{key}: {json.dumps(value)}"] if isinstance(value, bool) else [f"{key}:", *_check_rows(value)]
        self._rows[start:end] = [*rows, *(margin.replace("-", " ") + row for row in added)]
        rules = self.rules
        rules[index] = rules[index].model_copy(update={key: value})
        self._expect(rules)

    def _extent(self, index: int) -> tuple[int, int]:
        """Return the rows of a rule, from its dash to its last value."""
        start = (self._entries[index][0] or 0) - 1
        if start < 0 or not _DASH.match(self._rows[start]):
            raise self._refusal()
        end, depth = start + 1, _depth(self._rows[start])
        for number, row in enumerate(self._rows[end:], start=end):
            if not _is_remark(row):
                if _depth(row) <= depth:
                    break
                end = number + 1
        return start, end

    def _open_list(self) -> int:
        """Return the row at which the first rule goes."""
        for number, row in enumerate(self._rows):
            if key := _LIST_KEY.fullmatch(row):
                self._rows[number] = key["key"] + key["rest"]
                return number + 1
        self._rows = [*(self._rows if any(self._rows) else []), "rules:"]
        return len(self._rows)

    def _expect(self, rules: list[Probe]) -> None:
        try:
            self._entries = parse_probes(self.text, self.path)
        except InputError:
            raise self._refusal() from None
        if self.rules != rules:
            raise self._refusal()

    def _refusal(self) -> InputError:
        hint = "edit it by hand, or write it as `rules:` with one `- text: ...` a row"
        return InputError("this file cannot be changed without touching its other rules", path=self.path, hint=hint)


@contextmanager
def editing(path: Path) -> Iterator[RulesFile]:
    """Yield the file's rules while no other writer can, and save what was changed."""
    with _locked(Path(os.path.realpath(path))):
        exists = os.path.lexists(path)
        file = RulesFile(path, read_text(path) if exists else f"{_HEADER}version: 1\nrules:\n")
        before = file.text
        yield file
        if file.text != before:
            if exists and not path.stat().st_mode & 0o222:
                raise InputError("this file is read-only, so it is left as it is", path=path, hint="make it writable")
            is_crlf = exists and b"\r" in path.read_bytes()
            write_atomically(path, file.text.replace("\n", "\r\n" if is_crlf else "\n"))


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    from filelock import SoftFileLock, Timeout

    # The other kind of lock leaves its file behind, which would litter a project.
    lock = SoftFileLock(path.with_name(f".{path.name}.lock"), timeout=_LOCK_SECONDS)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        hint = f"try again; if none is running, delete {lock.lock_file}"
        raise InputError("another command is changing this file; nothing was changed", path=path, hint=hint) from None
    except OSError as error:
        hint = "make the folder writable, or point XDG_CONFIG_HOME at one that is; --project uses the project's folder"
        raise InputError(f"cannot write this: {error.strerror}; nothing was changed", path=path, hint=hint) from None
    try:
        yield
    finally:
        lock.release()


def _rows_of(rule: Probe, margin: str) -> list[str]:
    is_plain = re.fullmatch(r"[^\W\d_][\w,.'/`()!?*-]*(?: [\w,.'/`()!?*-]+)+", rule.text)
    text = rule.text if is_plain else json.dumps(rule.text, ensure_ascii=False)
    return [f"{margin}- text: {text}", *([f"{margin}  guard: true"] if rule.guard else [])]


def _check_rows(check: Check) -> Iterator[str]:
    for key, value in check.model_dump(exclude_none=True).items():
        # Between single quotes, a backslash stands for itself.
        is_plain = value.isprintable() and "'" not in value
        yield f"  {key}: " + (f"'{value}'" if is_plain else json.dumps(value, ensure_ascii=False))


def _is_remark(row: str) -> bool:
    return not row.strip() or row.lstrip().startswith("#")


def _depth(row: str) -> int:
    return len(row.expandtabs(2)) - len(row.expandtabs(2).lstrip())
