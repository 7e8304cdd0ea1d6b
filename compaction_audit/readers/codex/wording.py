"""Codex's own wording, which it sends in the user's and the developer's role."""

from __future__ import annotations

import re
from collections.abc import Iterator

from compaction_audit.trace import Origin, Role

Piece = tuple[Role, Origin, str]

SUMMARY_OPENING = "Another language model started"
TRUNCATED = re.compile(r"\d tokens truncated")

_REQUEST = "## My request for Codex:"
_INSTRUCTIONS = ("# AGENTS.md instructions", "<user_instructions>")
_HOST = (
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
_HOST_NOTICE = re.compile(r"\s*+(?:<(?!compaction-audit)[\w -]+>|Approved command prefix saved)")


def user_pieces(blocks: list[str]) -> Iterator[Piece]:
    """Each block on its own, since one message can hold several authors."""
    for block in blocks:
        bare = block.strip()
        if not bare or _IMAGE_WRAPPER.fullmatch(bare):
            continue
        if bare.startswith(_INSTRUCTIONS):
            yield "system", "instructions", block
        elif bare.startswith("<hook_prompt"):
            yield "user", "reinjected", block
        elif bare.startswith(_HOST):
            yield "user", "host", block
        elif bare.startswith("#") and _REQUEST in bare:
            context, _, request = bare.partition(_REQUEST)
            yield "user", "host", context
            yield "user", "user", request.strip()
        else:
            yield "user", "user", block


def developer_pieces(blocks: list[str]) -> Iterator[Piece]:
    """The opening context is rebuilt after each compaction. A hook's output comes once, untagged."""
    is_rebuilt = any(map(_REBUILT.match, blocks))
    for block in filter(str.strip, blocks):
        if is_rebuilt:
            yield "system", "host", block
        else:
            yield "user", "host" if _HOST_NOTICE.match(block) else "reinjected", block


def unframe_summary(message: str) -> str:
    return message.partition("\n")[2].strip() if message.startswith(SUMMARY_OPENING) else message
