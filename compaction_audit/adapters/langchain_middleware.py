"""Middleware that records a LangChain agent's conversation, so that its compactions can be audited."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Unpack

from compaction_audit.agents.neutral.messages import trace_from_steps
from compaction_audit.run.api import audit_conversation
from compaction_audit.run.outcome import Result
from compaction_audit.run.settings import Options, make_settings

try:
    from langchain.agents.middleware import AgentMiddleware
except ImportError as error:
    raise ImportError("this needs LangChain: pip install 'compaction-audit[langchain]'") from error


class CompactionRecorder(AgentMiddleware):
    """Records one conversation. List it last in `middleware`, where it sees each request as the model gets it."""

    def __init__(self) -> None:
        super().__init__()
        self._steps: list[tuple[list[Any], list[Any]]] = []
        self._added: list[Any] = []
        self._seen: set[str] = set()
        self._in_context: set[str] = set()

    def audit(self, **options: Unpack[Options]) -> Result:
        """Audit every compaction so far. The options are those of `compaction_audit.audit`."""
        return audit_conversation(trace_from_steps([*self._steps, (self._added, None)]), make_settings(**options))

    def before_agent(self, state: Any, runtime: Any) -> None:
        self._add(state["messages"])  # Before a summary can take the newest away.

    def after_model(self, state: Any, runtime: Any) -> None:
        self._add(state["messages"])

    def wrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        self._note(request)
        return handler(request)

    async def awrap_model_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        self._note(request)
        return await handler(request)

    def _add(self, messages: Iterable[Any]) -> None:
        for message in messages:
            is_summary = message.additional_kwargs.get("lc_source") == "summarization"
            if (key := _key(message)) not in self._seen and not is_summary:
                self._seen.add(key)
                self._in_context.add(key)
                self._added.append(message)

    def _note(self, request: Any) -> None:
        """Close a step if the request lacks a message that the model would have seen."""
        system = [request.system_message] if request.system_message else []
        if not self._steps and not any(message.type == "system" for message in self._added):
            self._added[:0] = system
        self._add(request.state["messages"])
        present = set(map(_key, request.messages))
        if self._in_context - present:
            self._steps.append((self._added, [*system, *request.messages]))
            self._added = []
        self._in_context = present


def _key(message: Any) -> str:
    return str(message.id or f"{message.type}:{message.content}")
