"""The agent's replies and tool calls in a log."""

from __future__ import annotations

from compaction_audit.checks.calls import Call
from compaction_audit.core.trace import Message, ToolCall, Trace


class Action(Call):
    """A reply or one tool call, with its place in the conversation."""

    def __init__(self, position: int, message: Message, call: ToolCall | None = None) -> None:
        super().__init__(call.name if call else None, call.arguments if call else {"reply": message.text})
        self.position = position
        self.message = message
        self.call = call
        self.failed = False
        """The call was refused, or ended in an error."""


def actions_of(trace: Trace) -> list[Action]:
    """Return the agent's replies and tool calls in order, with the failed calls marked."""
    actions = []
    waiting: list[Action] = []
    for position, message in enumerate(trace.messages):
        if message.role == "assistant":
            if message.text.strip():
                actions.append(Action(position, message))
            if message.tool_calls:
                calls = [Action(position, message, call) for call in message.tool_calls]
                actions += calls
                if not position or trace.messages[position - 1].role != "assistant":
                    waiting = []
                elif message.prompt_tokens:
                    # A new request: a result without an id is for its calls, not for those whose result is not logged.
                    waiting = [one for one in waiting if one.call and one.call.id]
                waiting += calls
        elif message.role == "tool":
            answered = (one for one in waiting if one.call and message.tool_call_id in (None, one.call.id))
            if action := next(answered, None):
                action.failed = message.is_error
                waiting.remove(action)
    return actions
