"""The fixes as a unified diff. Nothing is written, and no line that may hold a secret is shown."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from compaction_audit.agents.shared.config import Config
from compaction_audit.agents.shared.document import Edit, edited
from compaction_audit.agents.shared.findings import Finding
from compaction_audit.agents.shared.syntax import parse
from compaction_audit.core.errors import InputError
from compaction_audit.lint.discover import read_source
from compaction_audit.lint.privacy import Guard
from compaction_audit.lint.run import check, finding_of

_CONTEXT = 3
_MOST_FIXES = 200

_Change = tuple[int, int, int, int]


@dataclass
class Patch:
    """A unified diff, and the findings that it does not fix."""

    folder: Path
    """The diff's paths start here."""
    diff: str = ""
    by_hand: list[tuple[Finding, str]] = field(default_factory=list)
    """Errors and warnings that it leaves, each with the reason."""
    lacks_context: bool = False
    """`git apply` takes it only with `--unidiff-zero`."""


def make_patch(configs: Sequence[Config], ignore: Collection[str]) -> Patch:
    """Return the patch that fixes the errors and warnings of these configs."""
    folders = [config.target.file.absolute().parent for config in configs]
    patch = Patch(Path(os.path.commonpath(folders)))
    for config in configs:
        file, guard = config.target.file, Guard(config)
        saved, encoding = read_source(file) if file.is_file() else (config.document.text, None)
        if encoding or not _is_showable(saved, config.document.text, guard):
            reason = "the file has to be saved again first"
            hits = [(name, hit) for name, hit in check(config) if hit.severity != "info" and name not in ignore]
            patch.by_hand += [(finding_of(config, name, hit, guard), reason) for name, hit in hits]
            continue
        text = _fixed(config, saved, guard, ignore, patch)
        if text != saved:
            name = file.absolute().relative_to(patch.folder).as_posix()
            name += "\t" if " " in name else ""
            patch.diff += f"--- {f'a/{name}' if file.exists() or str(file) == '-' else '/dev/null'}\n+++ b/{name}\n"
            patch.diff += "".join(_hunks(_lines(saved), _lines(text), guard, patch))
    return patch


def _fixed(original: Config, saved: str, guard: Guard, ignore: Collection[str], patch: Patch) -> str:
    """Fix one finding at a time and lint again: a key that is spelt right at last may have a bad value."""
    config = original.with_document(original.document)
    seen = {config.document.text}
    while True:
        left = []
        for name, hit in check(config):
            if hit.severity == "info" or name in ignore:
                continue
            after = _apply(config, hit.edits) if len(seen) < _MOST_FIXES else None
            if after is None or after.document.text in seen:
                reason = "no automatic fix"
            elif not _is_showable(saved, after.document.text, guard):
                reason = "a line to change may hold a secret"
            else:
                config = after
                seen.add(after.document.text)
                break
            left.append((finding_of(original, name, hit, guard), reason))
        else:
            patch.by_hand += left
            return config.document.text


def _apply(config: Config, edits: Sequence[Edit]) -> Config | None:
    for edit in edits:
        text = edited(config.document, edit)
        if text == config.document.text:
            return None
        try:
            config = config.with_document(parse(text, config.syntax, config.target.file))
        except InputError:
            return None
    return config


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _changes(old: list[str], new: list[str]) -> list[_Change]:
    opcodes = difflib.SequenceMatcher(None, old, new, autojunk=len(old) > 2000).get_opcodes()
    return [(start, end, new_start, new_end) for tag, start, end, new_start, new_end in opcodes if tag != "equal"]


def _is_showable(before: str, after: str, guard: Guard) -> bool:
    old, new = _lines(before), _lines(after)
    changed = (old[start:end] + new[new_start:new_end] for start, end, new_start, new_end in _changes(old, new))
    return all(guard.may_change(line) for lines in changed for line in lines)


def _hunks(old: list[str], new: list[str], guard: Guard, patch: Patch) -> Iterator[str]:
    groups: list[list[_Change]] = []
    for change in _changes(old, new):
        gap = old[groups[-1][-1][1] : change[0]] if groups else None
        if gap is not None and len(gap) <= 2 * _CONTEXT and all(map(guard.may_surround, gap)):
            groups[-1].append(change)
        else:
            groups.append([change])
    for group in groups:
        (start, _, new_start, _), (_, end, _, new_end) = group[0], group[-1]
        above = _safe_run(old[max(0, start - _CONTEXT) : start][::-1], guard)
        below = _safe_run(old[end : end + _CONTEXT], guard)
        # To `patch` and `git apply`, context that is shorter on one side says that the file ends there.
        if end + below < len(old):
            above = min(above, below)
        if start - above == 0 and end + below < len(old):
            below = min(below, max(above, 1))
        patch.lacks_context |= (below == 0 and end < len(old)) or (start - above == 1 and start == end + below)
        yield f"@@ -{_range(start - above, end + below)} +{_range(new_start - above, new_end + below)} @@\n"
        position = start - above
        for old_from, old_to, new_from, new_to in group:
            yield from _marked(" ", old[position:old_from])
            yield from _marked("-", old[old_from:old_to])
            yield from _marked("+", new[new_from:new_to])
            position = old_to
        yield from _marked(" ", old[end : end + below])


def _safe_run(lines: list[str], guard: Guard) -> int:
    return next((length for length, line in enumerate(lines) if not guard.may_surround(line)), len(lines))


def _range(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield mark + line + ("" if line.endswith("\n") else "\n\\ No newline at end of file\n")
