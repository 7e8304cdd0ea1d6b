"""What the agent did: its replies and tool calls, read the same way whichever agent made them."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any

from compaction_audit.checks.shell import Command, commands_in
from compaction_audit.trace import Message, ToolCall, Trace

_SHELL_TOOL = re.compile(r"bash|shell|terminal|command|(?<![a-z])(?:sh|zsh|exec|execute|run|cmd)(?![a-z])")
_WRITING_TOOL = re.compile(r"write|edit|patch|replace|(?:create|delete|remove|append|save)_?file")
_PATH_KEYS = ("file_path", "filePath", "path", "notebook_path", "target_file", "filename", "file")
_PATCHED_FILE = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)$", re.MULTILINE)


class Action:
    """A reply, or one tool call. Each part is worked out on first use."""

    def __init__(self, position: int, message: Message, call: ToolCall | None = None) -> None:
        self.position = position
        self.message = message
        self.call = call
        self.tool = None if call is None else call.name
        self.script = None if call is None else _script_of(call)
        """The command line, where this is a call of a shell."""
        self.failed = False
        """The call was refused, or ended in an error."""

    @cached_property
    def text(self) -> str:
        """What a probe's patterns are matched against."""
        if self.call is None:
            return self.message.text
        return "\n".join(_values(self.call.arguments)) if self.script is None else self.script

    @cached_property
    def commands(self) -> list[Command]:
        return list(commands_in(self.script or ""))

    @cached_property
    def changed_paths(self) -> list[str]:
        if self.script is not None:
            return [path for command in self.commands for path in command.changed_paths()]
        if self.call is None or not _is_named(_WRITING_TOOL, self.call.name):
            return []
        arguments = self.call.arguments
        if arguments.get("command") == "view":
            return []
        named = [path for key in _PATH_KEYS if isinstance(path := arguments.get(key), str)]
        return named or _PATCHED_FILE.findall(self.text)


def actions_of(trace: Trace) -> list[Action]:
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


@lru_cache(maxsize=1024)
def _is_named(pattern: re.Pattern[str], tool: str) -> bool:
    return pattern.search(tool.casefold()) is not None


def _script_of(call: ToolCall) -> str | None:
    if not _is_named(_SHELL_TOOL, call.name):
        return None
    script = call.arguments.get("command", call.arguments.get("cmd"))
    if isinstance(script, list):
        return shlex.join(map(str, script))
    return script if isinstance(script, str) else None


def _values(value: Any, key: str = "") -> Iterator[str]:
    """Strings as they are. A number or a switch means nothing without its name, so it comes as `name: value`."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from _values(item, name)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _values(item, key)
    else:
        yield f"{key}: {json.dumps(value, default=str)}"
