"""Say what an agent's compaction settings really do. See docs/lint.md."""

from compaction_audit.agents.shared.findings import Effective, Finding, LintResult
from compaction_audit.lint.run import compression_settings, explain_losses, lint

__all__ = ["Effective", "Finding", "LintResult", "compression_settings", "explain_losses", "lint"]
