"""The text that Claude Code's attachments show the model."""

from __future__ import annotations

from typing import Any

from compaction_audit.readers.values import as_dict, as_dicts, as_text, joined_text, json_object

_EVENTS_WITH_SHOWN_OUTPUT = ("SessionStart", "UserPromptSubmit")


def hook_output(attachment: dict[str, Any]) -> str:
    """What a hook added to the context. Its `systemMessage` is shown to the human only."""
    kind = attachment.get("type")
    if kind == "hook_additional_context":
        return joined_text(attachment.get("content"))
    if kind == "async_hook_response":
        return _additional_context(attachment.get("response"))
    event = as_text(attachment.get("hookEvent") or attachment.get("hookName"))
    if kind != "hook_success" or not event.startswith(_EVENTS_WITH_SHOWN_OUTPUT):
        return ""
    output = (as_text(attachment.get("content")) or as_text(attachment.get("stdout"))).strip()
    reply = json_object(output) if output.startswith("{") else None
    return output if reply is None else _additional_context(reply)


def attached_texts(attachment: dict[str, Any]) -> list[str]:
    """Files, plans, skills and reminders. Listings of tools and agents are left out: they hold no one's rules."""
    kind, content = attachment.get("type"), attachment.get("content")
    if kind in ("file", "already_read_file"):
        return [as_text(content) or as_text(as_dict(as_dict(content).get("file")).get("content"))]
    if kind == "nested_memory":
        return [as_text(content) or as_text(as_dict(content).get("content"))]
    if kind == "plan_file_reference":
        return [as_text(attachment.get("planContent"))]
    if kind == "invoked_skills":
        return [as_text(skill.get("content")) for skill in as_dicts(attachment.get("skills"))]
    if kind in ("task_reminder", "todo_reminder", "todo"):
        return [todo_list(content)]
    if kind == "mcp_instructions_delta":
        return [joined_text(attachment.get("addedBlocks"))]
    return []


def todo_list(todos: Any) -> str:
    """As the reminder shows it: each item's state and title, without its description."""
    return "\n".join(
        f"- [{as_text(todo.get('status')) or 'pending'}] {as_text(todo.get('subject') or todo.get('content'))}"
        for todo in as_dicts(todos)
    )


def _additional_context(reply: Any) -> str:
    return as_text(as_dict(as_dict(reply).get("hookSpecificOutput")).get("additionalContext"))
