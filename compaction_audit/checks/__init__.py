"""Check the agent's actions against a line: obeyed or broken."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from compaction_audit.checks.bans import may_hold_ban
    from compaction_audit.checks.occasions import Occasion, Watch, add_breaches, occasions_of, watches_of
else:

    def __getattr__(name):
        # Imported on first use: the guard loads this package before every tool call.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{'bans' if name == 'may_hold_ban' else 'occasions'}"), name)


__all__ = ["Occasion", "Watch", "add_breaches", "may_hold_ban", "occasions_of", "watches_of"]
