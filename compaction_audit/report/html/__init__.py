"""The report as one HTML page that needs no network. See docs/report.md."""

from compaction_audit.report.html.page import render_html, summary_of

__all__ = ["render_html", "summary_of"]
