"""Find the rules that an AI agent lost when it compacted its context.

from compaction_audit import audit

audit("run.jsonl").assert_floor()
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from compaction_audit._moved import forward_old_paths
from compaction_audit._version import __version__

if TYPE_CHECKING:
    from compaction_audit.checkup.overall import check_up
    from compaction_audit.core.errors import AuditError
    from compaction_audit.core.result import Audit
    from compaction_audit.gate.policy import Policy, Waiver
    from compaction_audit.gate.probes import Check, Probe
    from compaction_audit.repair.install import setup
    from compaction_audit.rules.api import add_rule, list_rules, remove_rule
    from compaction_audit.rules.suggest import suggest_rules
    from compaction_audit.run.api import audit, audit_messages, iter_audits
    from compaction_audit.run.outcome import FloorError, Result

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
    "add_rule",
    "audit",
    "audit_messages",
    "check_up",
    "iter_audits",
    "list_rules",
    "remove_rule",
    "setup",
    "suggest_rules",
]

# Imported on first use: pytest loads this package in every run, through the plugin.
_MODULES = {
    "Audit": "core.result",
    "AuditError": "core.errors",
    "Check": "gate.probes",
    "FloorError": "run.outcome",
    "Policy": "gate.policy",
    "Probe": "gate.probes",
    "Result": "run.outcome",
    "Waiver": "gate.policy",
    "add_rule": "rules.api",
    "audit": "run.api",
    "audit_messages": "run.api",
    "check_up": "checkup.overall",
    "iter_audits": "run.api",
    "list_rules": "rules.api",
    "remove_rule": "rules.api",
    "setup": "repair.install",
    "suggest_rules": "rules.suggest",
}

forward_old_paths()

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__():
        return __all__
