"""Which of a conversation's own lines are worth their room in a hook's block."""

from __future__ import annotations

import re
from collections.abc import Callable

from compaction_audit.agents.registry import load_agent
from compaction_audit.core.result import Kind, Line
from compaction_audit.core.trace import Trace
from compaction_audit.language import Words, analyse
from compaction_audit.scoring.model import is_worded_as_rule

# A line's weight is how surely it binds, times how surely it outlives its task.
_LEAST_WEIGHT = 0.15
_LEAST_IF_SAFE: dict[Kind, float] = {"constraint": 0.35, "decision": 0.67, "task": 0.25}
"""For a line that the summary will likely keep, where a stale quote is the greater risk."""
_LEAST_FOR_AN_OLD_TASK = 0.55
"""A task from an earlier window is most often done."""
_SURE = 0.8
"""Any other line that binds this surely goes in, whatever its weight."""
_RECENT_MESSAGES = 3
"""What these ask for is still in hand, so it need not outlive its task."""
_LEAST_IF_RECENT = 0.3
_ORDERS = {"negation", "obligation", "should", "imperative", "errand", "withholding", "standing", "work_habit"}
_WISHES = {"request", "proposal", "wish", "hedge", "choice", "permission", "rethink", "revoke"}
_FORCE = {*_ORDERS, *_WISHES, "limit", "condition", "exception"}
"""Small talk has none of these cues, and no figure or date."""
_LEAST_WITHOUT_FORCE = 0.5
_SHORTEST_DATA = 200


def worth_its_room(trace: Trace) -> Callable[[Line], bool]:
    """Return a test of whether a line likely still binds, and may be lost."""
    spoken = [message.at for message in trace.messages if message.origin == "user"]
    recent = min(spoken[-_RECENT_MESSAGES:], default=0)
    # The compaction that the block is for may be in the log already: no reply has followed that one.
    replied = max((message.at for message in trace.messages if message.role == "assistant"), default=0)
    opened = max((one.at for one in trace.compactions if one.at < replied), default=0)
    carries_window = load_agent(trace.format).carries_prompts

    def is_worth(line: Line) -> bool:
        if line.pinned or line.origin != "user":
            return True
        words, at = analyse(line.text), line.at or 0
        asks = line.text.endswith("?") and not (words.has("request") or words.has("proposal") or line.question)
        if asks or line.text.endswith(":") or _is_pasted(line.text):
            return False
        if not (line.question or _has_force(words) or line.binding >= _LEAST_WITHOUT_FORCE):
            return False
        if at >= recent:
            return line.binding >= _LEAST_IF_RECENT or is_worded_as_rule(line.text, line.kind)
        if line.kind != "task" and words.has("once") and not words.has("meanwhile"):
            return False  # An exception that is said again would be taken again.
        weight = line.binding * line.standing
        if at < opened and line.kind == "task":
            return weight >= _LEAST_FOR_AN_OLD_TASK
        is_safe = carries_window and at > opened and not is_worded_as_rule(line.text, line.kind)
        return weight >= (_LEAST_IF_SAFE[line.kind] if is_safe else _LEAST_WEIGHT) or line.binding >= _SURE

    return is_worth


def _has_force(words: Words) -> bool:
    return bool(_FORCE & words.cues.keys() or words.dates) or any(map(str.isdigit, words.text))


def _is_pasted(text: str) -> bool:
    """Whether it is someone else's words in quotation marks, or data."""
    is_data = len(text) >= _SHORTEST_DATA and sum(map(str.isalpha, text)) < len(text) / 2
    return is_data or re.fullmatch(r'["“][^"“”]+["”]', text) is not None
