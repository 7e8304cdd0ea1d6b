"""The size of an install, added up from this environment's copies of the dependencies, so that nothing is fetched."""

from __future__ import annotations

import tomllib
from collections.abc import Iterable
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]


def installed_megabytes() -> dict[str, float]:
    """The package and all that it requires without extras, by name. Bytecode counts, as pip writes it."""
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    waiting = [(Requirement(text), {""}) for text in wanted]
    sizes = {"compaction-audit": _megabytes((ROOT / "compaction_audit").rglob("*"))}
    seen = set()
    while waiting:
        one, extras = waiting.pop()
        if one.marker and not any(one.marker.evaluate({"extra": extra}) for extra in extras):
            continue
        found = distribution(one.name)
        if (key := (found.name, frozenset(one.extras))) not in seen:
            seen.add(key)
            sizes[found.name] = _megabytes(Path(file.locate()) for file in found.files or ())
            waiting += [(Requirement(text), {"", *one.extras}) for text in found.requires or ()]
    return sizes


def _megabytes(paths: Iterable[Path]) -> float:
    return sum(path.stat().st_size for path in paths if path.is_file()) / 1e6
