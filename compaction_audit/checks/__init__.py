"""A line and the agent's later actions -> obeyed or broken."""

from compaction_audit.checks.derive import may_hold_ban
from compaction_audit.checks.occasions import Occasion, Watch, add_breaches, occasions_of, watches_of

__all__ = ["Occasion", "Watch", "add_breaches", "may_hold_ban", "occasions_of", "watches_of"]
