"""The latest batch as one HTML page, for the person who decides on it. It has no script, and works offline."""

from __future__ import annotations

import hashlib
import json
import mimetypes
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from compaction_audit._version import __version__
from compaction_audit.core.files import StrPath, refuse_to_replace, write_atomically
from compaction_audit.core.masking import mask_secrets, printable
from compaction_audit.loop import package, text
from compaction_audit.loop.direction import status
from compaction_audit.loop.driver import EVIDENCE
from compaction_audit.loop.gaps import fails
from compaction_audit.loop.git import Repo
from compaction_audit.loop.records import Measurement, Round, Sample
from compaction_audit.loop.workspace import PrivateFolder

_MOST_CHARACTERS = 3000
_MOST_PATCH_CHARACTERS = 200_000
_MOST_PICTURE_BYTES = 30 * 1024 * 1024
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml")
_GENERATOR = b'<meta name="generator" content="compaction-audit'
_LINE_KINDS = (
    ("file", "diff --git "),
    ("meta", ("@@", "index ", "+++ b/", "--- a/", "+++ /dev/", "--- /dev/")),
    ("added", "+"),
    ("removed", "-"),
)


@dataclass
class _Shown:
    """What the page shows of one run."""

    sample: Sample
    texts: dict[str, str] = field(default_factory=dict)
    pictures: dict[str, str] = field(default_factory=dict)
    others: list[str] = field(default_factory=list)


class _Evidence:
    """Reads the files of goals/rounds/, and none that a link or a record's path would lead out of it."""

    def __init__(self, root: Path) -> None:
        self._rounds = (root / package.ROUNDS).resolve()
        self._room = _MOST_PICTURE_BYTES

    def runs(self, measured: Measurement) -> list[_Shown]:
        """Return the samples, the worst first. A picture that they share is shown once."""
        seen: set[bytes] = set()
        samples = sorted(measured.samples, key=lambda sample: sample is not measured.worst)
        return [self._run(sample, seen) for sample in samples]

    def request(self, measured: Measurement) -> str:
        return _cut(self._read(f"{measured.worst.run}/request.txt").decode("utf-8-sig", "replace"))

    def answer(self, round_: Round) -> str:
        return _cut(self._read(f"{round_.name}/develop/answer.txt").decode(errors="replace"))

    def patch(self, round_: Round) -> list[tuple[str, str]]:
        """Return the lines of a round's patch, each with its kind."""
        data = self._read(f"{round_.name}/{package.PATCH}") or self._read(f"{round_.name}/{package.PROPOSAL}")
        patch = re.sub(r"(?ms)^GIT binary patch$.*?(?=^diff --git |\Z)", "(binary)\n", data.decode(errors="replace"))
        return [
            (next((kind for kind, start in _LINE_KINDS if line.startswith(start)), ""), line)
            for line in _cut(patch, _MOST_PATCH_CHARACTERS).splitlines()
        ]

    def _run(self, sample: Sample, seen: set[bytes]) -> _Shown:
        from compaction_audit.core.html import image_url

        shown, evidence = _Shown(sample), {}
        with suppress(ValueError):  # An open round's evidence is not in goals/ yet.
            evidence = json.loads(self._read(f"{sample.run}/{EVIDENCE}"))
        calls = "\n".join(json.dumps(call, ensure_ascii=False) for call in evidence.get("tool_calls", []))
        parts = {"Answer": evidence.get("answer"), "Tool calls": calls, "Stored afterwards": evidence.get("effects")}
        shown.texts = {title: _cut(part) for title, part in parts.items() if part}
        for name in evidence.get("files", []):
            kind = mimetypes.guess_type(name)[0] or ""
            data = self._read(f"{sample.run}/files/{name}") if kind in _PICTURES else b""
            if (mark := hashlib.sha256(data).digest()) in seen:
                shown.others.append(f"{name} (as above)")
            elif 0 < len(data) <= self._room:
                seen.add(mark)
                self._room -= len(data)
                shown.pictures[name] = image_url(data, kind)
            else:
                shown.others.append(name)
        return shown

    def _read(self, name: str) -> bytes:
        path = (self._rounds / name).resolve()
        return path.read_bytes() if path.is_relative_to(self._rounds) and path.is_file() else b""


def status_page(root: StrPath = ".") -> str:
    """Return the latest batch as an HTML page: each round with its evidence, then the decision that is due."""
    from compaction_audit.core.html import asset, content_policy, environment

    folder = package.find_root(root)
    now, style = status(folder), asset(__package__, "page.css")
    target = package.read_loop_file(folder / package.LOOP)[0].target
    return (
        environment(__package__)
        .get_template("page.html")
        .render(
            status=now,
            project=folder.name,
            evidence=_Evidence(folder),
            fails=lambda sample: fails(sample, target),
            text=text,
            quote=shlex.quote,
            version=__version__,
            style=style,
            policy=content_policy(style),
        )
    )


def write_page(root: StrPath, out: StrPath | None, warn: Callable[[str], None]) -> Path:
    """Write the page and return its path. Without `out` it goes where git does not see it."""
    page, repo = status_page(root), Repo(Path(root))
    path = PrivateFolder(repo).folder / "status.html" if out is None else Path(out).resolve()
    refuse_to_replace(path, "page of this program", lambda start: _GENERATOR in start)
    write_atomically(path, page)
    if path.is_relative_to(repo.root) and repo.ask("status", "--porcelain", "--", str(path)):
        warn(f"warning: git sees {path.name}, and a batch needs a clean work tree; use --out without a name")
    return path


def _cut(whole: str, most: int = _MOST_CHARACTERS) -> str:
    """Mask a text before it is cut, or half a secret would show."""
    safe = mask_secrets(printable(whole)).strip("\n")
    return safe if len(safe) <= most else f"{safe[:most]}\n[{len(safe) - most:,} more characters, in {package.ROUNDS}/]"
