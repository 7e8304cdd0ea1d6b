"""A hook's flags, as they pass from the installer to the agent's settings, and from the hook to its worker."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

AGENTS = ("claude-code", "codex", "hermes")

SECONDS = {"lexical": 15.0, "semantic": 90.0}
"""The default deadline, by scorer."""


@dataclass(frozen=True)
class HookOptions:
    probes: Sequence[str] = ()
    pins: Sequence[str] = ()
    only_probes: bool = False
    agent_decisions: bool = False
    scorer: str = "lexical"
    timeout: float | None = None

    @property
    def seconds(self) -> float:
        return self.timeout or SECONDS[self.scorer]

    def flags(self) -> list[str]:
        flags = [word for path in self.probes for word in ("--probes", path)]
        flags += [word for pin in self.pins for word in ("--pin", pin)]
        flags += ["--only-probes"] if self.only_probes else []
        flags += ["--agent-decisions"] if self.agent_decisions else []
        flags += ["--scorer", self.scorer] if self.scorer != "lexical" else []
        return flags + (["--timeout", f"{self.timeout:g}"] if self.timeout else [])
