"""Import paths of earlier releases, which forward to where their names live now."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

_PACKAGE = "compaction_audit"

MOVED: dict[str, tuple[str, ...]] = {
    "limits": ("core.limits",),
    "pytest_plugin": ("adapters.pytest_plugin",),
    "readers": (
        "agents.logs:find_logs",
        "agents.logs:read_traces",
        "agents.neutral.messages:trace_from_messages",
        "agents.neutral.writer:neutral_lines",
    ),
    "readers.claude_code": ("agents.claude_code.reader:read", "agents.claude_code.reader:recognises"),
    "readers.codex": ("agents.codex.reader:read", "agents.codex.reader:recognises"),
    "readers.hermes": (
        "agents.hermes.home:Profile",
        "agents.hermes.home:is_hermes",
        "agents.shared.database:open_database",
        "agents.hermes.home:profiles",
        "agents.hermes.reader:is_export",
        "agents.hermes.reader:read_export",
        "agents.hermes.reader:read_hermes",
    ),
    "readers.neutral": (
        "agents.neutral.reader:read",
        "agents.neutral.reader:recognises",
        "agents.neutral.writer:neutral_lines",
    ),
    "readers.pi": ("agents.pi.reader:read", "agents.pi.reader:recognises"),
    "report.html": ("report.page:render_html", "report.page:summary_of"),
    "report.plots": ("fidelity.plots",),
    "survival": ("scoring.offline.scorer:OfflineScorer as Scorer", "scoring.scorer:load_scorer"),
}
"""Each old module with what it holds: `module` for all of its public names, `module:name`, or `module:name as old`."""


class _Forwarder:
    """An import hook that builds each old module from its row of `MOVED`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        if package != _PACKAGE or old not in MOVED:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]  # importlib.abc is slow to import

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        names: dict[str, object] = {}
        for entry in MOVED[module.__name__.partition(".")[2]]:
            place, _, wanted = entry.partition(":")
            source = vars(importlib.import_module(f"{_PACKAGE}.{place}"))
            if wanted:
                name, _, old_name = wanted.partition(" as ")
                names[old_name or name] = source[name]
            else:
                names |= {name: value for name, value in source.items() if not name.startswith("_")}
        vars(module).update(names, __all__=sorted(names))


def forward_old_paths() -> None:
    """Make the modules of `MOVED` importable."""
    sys.meta_path.append(_Forwarder())
