"""The calls that Codex's `exec` tool makes from JavaScript, added as calls of their own so that checks see them."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from typing import Any

from compaction_audit.agents.shared.builder import Builder
from compaction_audit.agents.shared.values import as_dict, as_list, as_name, as_text, tool_call

_SCRIPT_TOOL = "exec"
_SHELL = "shell"
"""The tool name that a probe's check gives for a script's commands, whichever function ran them."""

_STRING = r"""(?:"(?:\\.|[^"\\\n])*+"?+|'(?:\\.|[^'\\\n])*+'?+|`(?:\\.|[^`\\])*+`?+)"""
_KEY = r"""["']?\b(?:cmd|command)["']?\s*+:\s*+"""
# Strings and comments are matched too, so that a call which they only mention is passed over.
_CALLS = re.compile(
    rf"""\btools\.(?:exec_command|shell_command)\(\s*+\{{(?:(?!{_KEY})(?:{_STRING}|[^{{}}"'`]))*+"""
    rf"""{_KEY}(?P<command>{_STRING})(?=\s*+[,}}])"""
    rf"""|\btools\.apply_patch\(\s*+(?P<patch>{_STRING})"""
    rf"""|{_STRING}|//[^\n]*+|/\*.*?(?:\*/|\Z)""",
    re.DOTALL,
)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "\n": ""}
_NOT_THE_AGENTS_COMMAND = ("user_shell", "unified_exec_interaction")


class Scripts:
    """Adds each script's calls. Only some rollouts report what a script ran; in others its text has to do."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._direct: set[str | None] = set()
        """The ids of the calls that the agent made itself, which are reported as well."""
        self._has_scripts = False
        self._spelt_out: list[tuple[str, str, int]] = []
        """The calls in the latest script's text that have no report yet: the command if any, the id, the place."""
        self._has_reports = False

    def called(self, item: dict[str, Any]) -> None:
        """Take in any call of the agent."""
        call_id = as_name(item.get("call_id"))
        self._direct.add(call_id)
        if item.get("name") != _SCRIPT_TOOL or not isinstance(script := item.get("input"), str):
            return
        self._has_scripts, self._has_reports, self._spelt_out = True, False, []
        for number, match in enumerate(found for found in _CALLS.finditer(script) if found.lastgroup):
            key, text = f"{call_id}.{number}", _unquoted(match["command"] or match["patch"])
            name, arguments = (_SHELL, {"cmd": text}) if match["command"] else ("apply_patch", {"input": text})
            place = self._builder.reply("", [tool_call(name, arguments, key)])
            self._spelt_out.append((text if match["command"] else "", key, place))

    def completed(self, item: dict[str, Any]) -> None:
        """Take in a report of something that was run."""
        key = as_name(item.get("id"))
        if not self._has_scripts or key in self._direct or item.get("source") in _NOT_THE_AGENTS_COMMAND:
            return
        for name, arguments in _reported_calls(item):
            self._has_reports = True
            same = next((one for one in self._spelt_out if one[0] and one[0] == arguments.get("cmd")), None)
            if same:
                self._spelt_out.remove(same)
            else:
                self._builder.reply("", [tool_call(name, arguments, key)])
            # A command that ran counts whatever its exit status, as it does when the agent calls it directly.
            is_refused = item.get("status") == "declined"
            self._builder.result(as_text(item.get("aggregated_output")), same[1] if same else key, is_error=is_refused)

    def answered(self) -> None:
        """Take in any call's output. Where a script's calls are reported, the rest of its text was not run."""
        if self._has_reports:
            self._builder.remove(place for _, _, place in self._spelt_out)
            self._spelt_out = []


def _reported_calls(item: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    kind = item.get("type")
    if kind == "CommandExecution":
        words = [as_text(word) for word in as_list(item.get("command"))]
        is_wrapped = len(words) > 2 and words[-2] in ("-lc", "-c", "-Command")
        yield _SHELL, {"cmd": words[-1] if is_wrapped else shlex.join(words)}
    elif kind == "FileChange":
        yield from (("apply_patch", {"path": path}) for path in as_dict(item.get("changes")))
    elif kind == "McpToolCall":
        yield f"mcp__{as_text(item.get('server'))}__{as_text(item.get('tool'))}", as_dict(item.get("arguments"))


def _unquoted(literal: str) -> str:
    return _ESCAPE.sub(lambda escape: _ESCAPED.get(escape[1], escape[1]), literal[1:-1])
