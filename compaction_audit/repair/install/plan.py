"""What installing or removing a hook would change, for any agent."""

from __future__ import annotations

import sys
import sysconfig
from dataclasses import dataclass, replace
from pathlib import Path

from compaction_audit.errors import InputError
from compaction_audit.policy import Policy
from compaction_audit.repair.install import hermes, session_start
from compaction_audit.repair.install.change import Change, apply
from compaction_audit.repair.options import HookOptions
from compaction_audit.settings import make_settings

_GRACE_SECONDS = 10
"""The agent's own limit lies this far past our deadline, so that the hook gets to log why it gave up."""

NEXT_STEPS = {
    "claude-code": "It takes effect in the next session of Claude Code.",
    "codex": "Codex skips a new hook until you trust it: start Codex and review it under /hooks.",
    "hermes": "It takes effect when Hermes next starts. For a gateway and its cron jobs: hermes gateway restart",
}


@dataclass(frozen=True)
class Target:
    agent: str
    path: Path
    """A settings file, or the folder of a Hermes profile."""

    @classmethod
    def of(cls, agent: str, *, project: bool, profile: str | None) -> Target:
        if agent == "hermes" and project:
            raise InputError("--project is for Claude Code and Codex", hint="Hermes has --profile NAME")
        if agent != "hermes" and profile:
            raise InputError("--profile is for Hermes", hint="--project limits the hook to this folder")
        if agent == "hermes":
            return cls(agent, hermes.profile_folder(profile))
        return cls(agent, session_start.settings_file(agent, project=project))

    def installing(self, options: HookOptions) -> list[Change]:
        # A hook fails in silence, so a bad probe file has to be refused now.
        make_settings(probes=options.probes, pins=options.pins, only_probes=options.only_probes, policy=Policy())
        if "-" in options.probes:
            raise InputError("a hook cannot read its probes from standard input", hint="name a file")
        options = replace(options, probes=[str(Path(path).absolute()) for path in options.probes])
        command = [*_own_command(), "hook", self.agent, *options.flags()]
        module = hermes if self.agent == "hermes" else session_start
        changes: list[Change] = module.install(self.path, command, options.seconds + _GRACE_SECONDS)
        return changes

    def uninstalling(self) -> list[Change]:
        return hermes.uninstall(self.path) if self.agent == "hermes" else session_start.uninstall(self.path)

    def apply(self, changes: list[Change]) -> None:
        apply(changes)
        if self.agent == "hermes" and any(change.after is None for change in changes):
            hermes.remove_empty_folder(self.path)


def _own_command() -> list[str]:
    """By its whole path: an agent that a desktop or a service started does not have the shell's PATH."""
    script = Path(
        sysconfig.get_path("scripts"), "audit-compaction.exe" if sys.platform == "win32" else "audit-compaction"
    )
    return [str(script)] if script.is_file() else [sys.executable, "-P", "-m", "compaction_audit"]
