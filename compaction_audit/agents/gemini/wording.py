"""Telling the user's words from those that Gemini CLI sends in the user's role."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from compaction_audit.agents.shared.values import as_dict, as_list, as_text, inside, split_tags, tag_pattern
from compaction_audit.core.trace import Channel, Origin

_ACKNOWLEDGEMENT = "Got it. Thanks for the additional context!"
_SUMMARY_OPENINGS = ("<state_snapshot>", "<scratchpad>", "<intent_summary>", "### [System Note: Conversation History")
_FILES_START, _FILES_END = "--- Content from referenced files ---", "--- End of content ---"
_STEERING = ("User steering update:\n<user_input>", "User hints:\n<user_input>")
_NUDGES = ("[System: ", "System: Potential loop detected", "System: Please continue.")
_HOST_OPENINGS = (
    "I ran the following shell command:",
    "Here is the user's editor context",
    "Here is a summary of changes in the user's editor context",
    "Background execution update:",
)
_BLOCKS = tag_pattern("session_context", "hook_context")


def parts_of(content: Any) -> list[dict[str, Any]]:
    """Return a message's content, which is a text, a part or a list of both, as parts."""
    items = as_list(content) if isinstance(content, list) else [content]
    return [{"text": item} if isinstance(item, str) else as_dict(item) for item in items]


def texts_of(record: dict[str, Any]) -> list[str]:
    """Return each text of a user's message, or the one text, perhaps empty, of the model's. Thoughts are left out."""
    texts = [as_text(part.get("text")) for part in parts_of(record.get("content")) if not part.get("thought")]
    if record.get("type") == "gemini":
        return ["".join(texts).strip()]
    return [text.strip() for text in texts if text.strip()]


def is_environment(record: dict[str, Any]) -> bool:
    """Whether this is the message that opens every history: the date, the folders, and the project's GEMINI.md."""
    texts = texts_of(record)
    return bool(texts) and all(text.startswith("<session_context>") for text in texts)


def is_acknowledgement(record: dict[str, Any]) -> bool:
    """Whether this is the reply to a summary that the host puts in the model's mouth."""
    return record.get("type") == "gemini" and not record.get("model") and texts_of(record) == [_ACKNOWLEDGEMENT]


def is_summary(record: dict[str, Any], following: dict[str, Any]) -> bool:
    """Whether a message opens with a summary. The model may leave out the tags, but the acknowledgement follows."""
    texts = texts_of(record) if record.get("type") == "user" else []
    return bool(texts) and (texts[0].startswith(_SUMMARY_OPENINGS) or is_acknowledgement(following))


def was_typed(record: dict[str, Any]) -> bool:
    """Whether a message holds a prompt. One that opens with `/` or `?` does not count: every resume drops it."""
    if record.get("type") != "user":
        return False
    return any(origin == "user" and not text.startswith(("/", "?")) for origin, text, _ in split_by_author(record))


def split_by_author(record: dict[str, Any]) -> Iterator[tuple[Origin, str, Channel]]:
    """Split a message in the user's role. The host's fixed wording is left out, so that it is never evidence."""
    shown = "".join(texts_of({"content": record.get("displayContent")}))
    is_command = shown.startswith("/") and not any(text.startswith(shown.split()[0]) for text in texts_of(record))
    follows_tool = any("functionResponse" in part for part in parts_of(record.get("content")))
    in_files = False
    if is_command:
        yield "user", shown, "command"
    for text in texts_of(record):
        if text in (_FILES_START, _FILES_END):
            in_files = text == _FILES_START
        elif in_files or text.startswith((*_HOST_OPENINGS, *_SUMMARY_OPENINGS)):
            yield "host", text, "prompt"
        elif text.startswith(_STEERING):
            yield "user", inside(text, "user_input"), "queued"
        elif text != "Please continue." and not text.startswith(_NUDGES):
            for tag, piece in split_tags(text, _BLOCKS):
                if tag == "session_context":
                    yield from (("instructions", loaded, "prompt") for loaded in _loaded_files(piece))
                elif tag:
                    yield "reinjected", inside(piece, tag), "prompt"
                else:
                    yield "host" if is_command or follows_tool else "user", piece, "prompt"


def _loaded_files(environment: str) -> list[str]:
    loaded = inside(environment, "loaded_context")
    return list(filter(None, (inside(loaded, tag) for tag in ("extension_context", "project_context"))))
