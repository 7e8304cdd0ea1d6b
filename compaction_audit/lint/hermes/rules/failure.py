"""Rules about a summary call that fails."""

from __future__ import annotations

from collections.abc import Iterator

from compaction_audit.lint.editing import Set
from compaction_audit.lint.hermes.config import HermesConfig
from compaction_audit.lint.rule import Hit, count, listing, rule


@rule("summary-failure-drops-middle")
def summary_failure_drops_middle(config: HermesConfig) -> Iterator[Hit]:
    """One failed summary call loses the middle of the conversation."""
    if config.other_engine or config["compression.abort_on_summary_failure"]:
        return
    key = ("compression", "abort_on_summary_failure")
    if config.reading(key).from_environment:
        return
    default = "" if config.document.get(key) else " (the default)"
    earlier = "" if config.version.is_later else ", with all earlier summaries"
    message = (
        f"`abort_on_summary_failure` is false{default}: one failed summary call, such as a 429 or a 500, drops the "
        f"middle of the conversation for good{earlier}."
    )
    if history := config.home.history:
        happened = f"happened {count(len(history.fallbacks), 'time')}" if history.fallbacks else "not happened yet"
        message += f" That has {happened} in this home, in {count(history.compactions, 'compaction')}."
    fix = "Set it to true. Nothing is then dropped, and the context grows until a retry works."
    yield Hit("warning", key, message, fix, (Set(key, True),))


@rule("fallback-summary")
def fallback_summary(config: HermesConfig) -> Iterator[Hit]:
    """A summary call has failed in this home, and content was lost."""
    fallbacks = config.home.history.fallbacks if config.home.history else []
    parts = []
    if fallbacks:
        places = listing([f"session {session}, compaction {index}" for session, index in fallbacks])
        parts.append(f"Hermes has written {count(len(fallbacks), 'fallback')} in place of a summary ({places}).")
    if config.home.failing_sessions:
        sessions = count(config.home.failing_sessions, "session")
        parts.append(f"The latest compaction fell back in {sessions}; two in a row stop automatic compaction.")
    if parts:
        yield Hit(
            "info",
            ("auxiliary", "compression"),
            " ".join([*parts, "What was said before is no longer in the context."]),
            "Restate your rules there: `audit-compaction repair HOME --session ID` prints them. "
            "The summariser's error is in logs/agent.log.",
        )
