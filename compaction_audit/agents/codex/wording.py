"""Telling who wrote each block of a Codex message: by the kind that the log gives it, else by its opening."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from compaction_audit.agents.shared.builder import Question, without_repair_blocks
from compaction_audit.agents.shared.values import (
    as_dict,
    as_dicts,
    as_list,
    as_text,
    joined_text,
    json_value,
    text_blocks,
)
from compaction_audit.core.trace import Origin, Role

Piece = tuple[Role, Origin, str]

SUMMARY_OPENING = "Another language model started"

_REQUEST = "## My request for Codex:"
_INSTRUCTION_OPENINGS = ("# AGENTS.md instructions", "<user_instructions>")
_HOST_OPENINGS = (
    "<environment_context>",
    "<skill>",
    "<turn_aborted>",
    "<user_shell_command>",
    "<user_action>",
    "<subagent_notification>",
    "<codex_internal_context",
    "<goal_context>",
    "<external_",
    "<recommended_plugins>",
    "Warning: The maximum number of unified exec processes",
    "Warning: apply_patch was requested via",
    "Warning: Your account was flagged for",
    SUMMARY_OPENING,
)
_IMAGE_WRAPPER = re.compile(r"</?image(?: [^\n>]*+)?>")
_REBUILT = re.compile(r"\s*+<(?:permissions instructions|collaboration_mode|app-context|\w+_instructions)>")
_REBUILT_KINDS = ("model.base_instructions", "generic.developer_instructions", "permissions.instructions")
_HOST_NOTICE = re.compile(r"\s*+(?:<(?!compaction-audit)[\w -]+>|Approved command prefix saved)")
_ANSWERS = re.compile(r"\s*+<(send_user_message_question_reply)>(.*)</\1>\s*+", re.DOTALL)


def pieces(item: dict[str, Any]) -> Iterator[Piece]:
    """Yield each block of a user or developer message with its author, since one message can hold several."""
    blocks = [(kind, block) for kind, block in _blocks(item) if block.strip()]
    return _user_pieces(blocks) if item.get("role") == "user" else _developer_pieces(blocks)


def history_pieces(item: dict[str, Any]) -> Iterator[Piece]:
    """Yield the pieces of an item that a compaction kept, each repair block apart."""
    if item.get("role") == "assistant":
        yield "assistant", "agent", joined_text(item.get("content"))
    elif "role" in item:
        for role, origin, whole in pieces(item):
            text, repairs = (whole, []) if role == "system" else without_repair_blocks(whole)
            yield from ([(role, origin, text)] if text.strip() else [])
            yield from ((role, "reinjected", block) for block in repairs)


def async_questions(form: dict[str, Any]) -> Iterator[Question]:
    """Yield the questions of a call that does not wait for its answers."""
    for asked in as_dicts(form.get("questions")):
        options = [{"label": one} if isinstance(one, str) else one for one in as_list(asked.get("options"))]
        yield Question.parse({"question": asked.get("title") or asked.get("question"), "options": options})


def async_answers(text: str) -> list[tuple[str, str]]:
    """Return the (question, answer) pairs if the text is a reply to such a call. The agent wrote the questions."""
    envelope = _ANSWERS.fullmatch(text)
    replies = json_value(envelope[2].strip()) if envelope else None
    listed = as_dicts([replies] if isinstance(replies, dict) else replies)
    return [(as_text(one.get("question")), one["answer"]) for one in listed if isinstance(one.get("answer"), str)]


def _blocks(item: dict[str, Any]) -> list[tuple[str, str]]:
    """Return each text with its kind, such as `user.text`. The kind is empty where the log does not give it."""
    content = item.get("content")
    kinds = as_list(as_dict(item.get("internal_chat_message_metadata_passthrough")).get("content_item_kinds"))
    if not kinds or len(kinds) != len(as_list(content)):
        return [("", text) for text in text_blocks(content)]
    return [
        ("" if kind == "unknown" else as_text(kind), text)
        for kind, block in zip(kinds, as_list(content), strict=True)
        for text in text_blocks([block])
    ]


def _user_pieces(blocks: list[tuple[str, str]]) -> Iterator[Piece]:
    for kind, block in blocks:
        bare = block.strip()
        if _IMAGE_WRAPPER.fullmatch(bare):
            continue
        if kind == "agents_md.instructions" or bare.startswith(_INSTRUCTION_OPENINGS):
            yield "system", "instructions", block
        elif kind.startswith("hooks.") or bare.startswith("<hook_prompt"):
            yield "user", "reinjected", block
        elif (kind and not kind.startswith("user.")) or bare.startswith(_HOST_OPENINGS):
            yield "user", "host", block
        elif bare.startswith("#") and _REQUEST in bare:
            context, _, request = bare.partition(_REQUEST)
            yield "user", "host", context
            yield "user", "user", request.strip()
        else:
            yield "user", "user", block


def _developer_pieces(blocks: list[tuple[str, str]]) -> Iterator[Piece]:
    """The opening context is rebuilt after each compaction. A hook's output comes once, untagged."""
    is_rebuilt = any(kind in _REBUILT_KINDS or _REBUILT.match(block) for kind, block in blocks)
    for kind, block in blocks:
        if kind.startswith("hooks."):
            yield "user", "reinjected", block
        elif is_rebuilt:
            yield "system", "host", block
        else:
            yield "user", "host" if kind or _HOST_NOTICE.match(block) else "reinjected", block
