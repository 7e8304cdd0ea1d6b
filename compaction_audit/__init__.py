"""Find the rules that an AI agent lost when it compacted its context.

from compaction_audit import audit

audit("run.jsonl").assert_floor()
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from compaction_audit._version import __version__

if TYPE_CHECKING:
    from compaction_audit.api import audit, audit_messages, iter_audits
    from compaction_audit.errors import AuditError
    from compaction_audit.lines.probe_model import Check, Probe
    from compaction_audit.outcome import FloorError, Result
    from compaction_audit.policy import Policy, Waiver
    from compaction_audit.result import Audit

__all__ = [
    "Audit",
    "AuditError",
    "Check",
    "FloorError",
    "Policy",
    "Probe",
    "Result",
    "Waiver",
    "__version__",
    "audit",
    "audit_messages",
    "iter_audits",
]

# Imported on first use: pytest loads this package in every run, through the plugin.
_MODULES = {
    "Audit": "result",
    "AuditError": "errors",
    "Check": "lines.probe_model",
    "FloorError": "outcome",
    "Policy": "policy",
    "Probe": "lines.probe_model",
    "Result": "outcome",
    "Waiver": "policy",
    "audit": "api",
    "audit_messages": "api",
    "iter_audits": "api",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__():
        return __all__
