"""Settings -> findings: what an agent's compaction settings really do. See docs/lint.md."""

from compaction_audit.lint.api import compression_settings, explain_losses, lint
from compaction_audit.lint.findings import Effective, Finding, LintResult

__all__ = ["Effective", "Finding", "LintResult", "compression_settings", "explain_losses", "lint"]
