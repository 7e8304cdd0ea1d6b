"""A scorer for Inspect, which audits the compactions of each sample."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Unpack

from compaction_audit.agents.neutral.messages import Step, trace_from_steps
from compaction_audit.run.api import audit_conversation
from compaction_audit.run.settings import Options, make_settings

try:
    from inspect_ai.log import transcript
    from inspect_ai.scorer import CORRECT, INCORRECT, Score, accuracy, scorer, stderr
except ImportError as error:
    raise ImportError("this needs Inspect: pip install 'compaction-audit[inspect]'") from error


@scorer(metrics=[accuracy(), stderr()])
def compaction_floor(**options: Unpack[Options]) -> Any:
    """Score a sample correct when the floor holds. It takes the options of `compaction_audit.audit`.

    A sample without a compaction, or with one that cannot be judged, is unscored. Its metadata may add `pins`.
    """
    make_settings(**options)  # A wrong option should fail before the evaluation is paid for.

    async def score(state: Any, target: Any) -> Any:
        trace = trace_from_steps(_steps(state.messages, transcript().events))
        if not trace.compactions:
            return Score.unscored(explanation="The conversation was not compacted.")
        pins = [*_listed(options.get("pins")), *_listed(state.metadata.get("pins"))]
        result = audit_conversation(trace, make_settings(**options | {"pins": pins}))
        told = {"explanation": str(result), "metadata": result.audits[0].model_dump(mode="json")}
        if result.floor == "unknown":
            return Score.unscored(**told)
        return Score(value=CORRECT if result.floor == "pass" else INCORRECT, **told)

    return score


def _listed(pins: Any) -> list[str]:
    return [pins] if isinstance(pins, str) else list(pins or ())


def _steps(history: Sequence[Any], events: Sequence[Any]) -> Iterator[Step]:
    """Inspect keeps the whole history, and shows what a compaction left only in the request after it."""
    said = [message for message in history if not _is_summary(message)]
    places = {message.id: place for place, message in enumerate(said)}
    start, waiting = 0, {}
    for event in events:
        if event.event == "compaction" and "error" not in (event.metadata or {}):
            waiting[event.span_id] = event.type
        elif event.event == "model" and event.span_id in waiting and event.output.choices:
            kind = waiting.pop(event.span_id)
            # The reply of a sub-agent is not in the history.
            if (end := places.get(event.output.message.id)) is not None:
                is_opaque = kind == "summary" and not any(map(_is_summary, event.input))
                after = [*map(_plain, event.input), *([{"type": "compaction"}] if is_opaque else [])]
                yield list(map(_plain, said[start:end])), after
                start = end
    yield list(map(_plain, said[start:])), None


def _is_summary(message: Any) -> bool:
    return bool((message.metadata or {}).get("summary"))


def _plain(message: Any) -> dict[str, Any]:
    calls = getattr(message, "tool_calls", None) or ()
    text = message.text
    if _is_summary(message) and text.startswith("[CONTEXT COMPACTION SUMMARY]"):
        # Two paragraphs before it and one after are Inspect's own, and give orders.
        text = "\n\n".join(text.split("\n\n")[2:-1])
    return {
        "role": message.role,
        "content": text,
        "tool_calls": [{"id": call.id, "name": call.function, "arguments": call.arguments} for call in calls],
        "tool_call_id": getattr(message, "tool_call_id", None),
    }
