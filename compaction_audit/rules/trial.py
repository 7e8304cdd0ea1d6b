"""Try a rule's guard on the tool calls of the user's past conversations."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from compaction_audit.agents.installed import installed_logs
from compaction_audit.agents.logs import read_traces
from compaction_audit.checks.actions import actions_of
from compaction_audit.checks.ban_kinds import Ban, PatternBan
from compaction_audit.checks.calls import Call
from compaction_audit.core.errors import AuditError
from compaction_audit.core.masking import mask_secrets
from compaction_audit.core.progress import Progress

MOST_LOGS = 300
"""The newest. More would keep the user waiting, and tell them little more."""


@dataclass(frozen=True)
class DeniedCall:
    """A past tool call that the guard would have denied."""

    trace: str
    session: str
    at: int
    tool: str
    text: str


@dataclass
class Trial:
    """What a guard would have done."""

    calls: int = 0
    conversations: int = 0
    logs_left_out: int = 0
    """Older than the newest `MOST_LOGS`, or unreadable."""
    denied: list[DeniedCall] = field(default_factory=list)


def try_on_history(bans: Sequence[Ban | PatternBan]) -> Trial:
    """Return the calls in the installed agents' newest logs that break one of the bans."""
    logs = installed_logs()
    trial, progress = Trial(logs_left_out=len(logs[MOST_LOGS:])), Progress(len(logs[:MOST_LOGS]))
    try:
        for log in logs[:MOST_LOGS]:
            progress.working_on(log.path.name)
            try:
                for trace in read_traces(log.path):
                    trial.conversations += 1
                    for action in filter(lambda action: action.tool, actions_of(trace)):
                        trial.calls += 1
                        if text := next(filter(None, (ban.breach_in(action) for ban in bans)), None):
                            place = (trace.path, trace.session, action.message.at)
                            trial.denied.append(
                                DeniedCall(*place, str(action.tool), mask_secrets(_telling_part(text, bans)))
                            )
            except (AuditError, TimeoutError):
                trial.logs_left_out += 1
            progress.log_done()
    finally:
        progress.clear()
    return trial


def _telling_part(text: str, bans: Sequence[Ban | PatternBan]) -> str:
    """Return the link of a long chain of commands that breaks a ban by itself, else the whole."""
    links = (Call("shell", {"command": link.strip()}) for link in re.split(r"&&|\|\||[;\n]", text))
    return next((link.text for link in links if any(ban.breach_in(link) for ban in bans)), text)
