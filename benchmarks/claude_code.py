"""Write a made-up conversation as Claude Code would log it."""

from __future__ import annotations

import json
import math
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TextIO

from benchmarks.conversation import Shape, windows
from benchmarks.prose import SPREAD, Prose

_OPENING = (
    "This session is being continued from a previous conversation that ran out of context. "
    "The summary below covers the earlier portion of the conversation.\n\nSummary:\n"
)


def write_log(path: Path, shape: Shape, seed: int = 0) -> Path:
    prose = Prose(seed)
    with path.open("w", encoding="utf-8", newline="\n") as file:
        log = _Log(file, prose)
        for window in windows(shape, prose):
            for turn, message in enumerate(window.messages):
                log.add("user", message={"role": "user", "content": message})
                for _ in range(turn, shape.calls, shape.messages):
                    log.call(shape.output)
                log.reply({"type": "text", "text": " ".join(prose.sentences(900))})
            if window.summary:
                log.compact(window.summary)
    return path


class _Log:
    def __init__(self, file: TextIO, prose: Prose) -> None:
        self._file = file
        self._prose = prose
        self._chance = prose.chance
        self._session = self._new_id()
        self._parent: str | None = None
        self._time = datetime(2026, 1, 5, tzinfo=UTC)
        self._tokens = 30_000

    def add(self, kind: str, **keys: Any) -> None:
        name = self._new_id()
        self._time += timedelta(seconds=3)
        record = {
            "parentUuid": self._parent,
            "isSidechain": False,
            "userType": "external",
            "cwd": "/home/dev/code/shop",
            "sessionId": self._session,
            "version": "2.1.74",
            "gitBranch": "main",
            "slug": "made-up-session",
            "type": kind,
            **keys,
            "uuid": name,
            "timestamp": f"{self._time:%Y-%m-%dT%H:%M:%S}.000Z",
        }
        self._parent = name
        self._file.write(json.dumps(record, ensure_ascii=False, separators=(",", ":")) + "\n")

    def reply(self, *blocks: dict[str, Any]) -> None:
        """One response, which takes a record for each of its blocks."""
        name = self._new_id()[-12:]
        self._tokens += 800
        usage = {
            "input_tokens": 3,
            "cache_creation_input_tokens": 800,
            "cache_read_input_tokens": self._tokens,
            "cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 800},
            "output_tokens": 90,
            "service_tier": "standard",
        }
        for block in blocks:
            message = {"model": "claude-opus-4-6", "id": f"msg_{name}", "type": "message", "role": "assistant"}
            message |= {"content": [block], "stop_reason": None, "stop_sequence": None, "usage": usage}
            self.add("assistant", message=message, requestId=f"req_{name}")

    def call(self, mean_output: int) -> None:
        prose, name = self._prose, f"toolu_{self._new_id()[-12:]}"
        size = prose.size(mean_output / math.exp(SPREAD**2 / 2))
        output, path = prose.code(size), prose.path()
        tool, arguments, details = self._chance.choice(
            [
                ("Read", {"file_path": path}, {"type": "text", "file": {"filePath": path, "content": output}}),
                ("Bash", {"command": f"pytest -q {path}"}, {"stdout": output, "stderr": "", "interrupted": False}),
                (
                    "Edit",
                    {"file_path": path, "old_string": prose.code(200), "new_string": prose.code(400)},
                    {"filePath": path, "originalFile": output},
                ),
            ]
        )
        remark = [{"type": "text", "text": " ".join(prose.sentences(100))}] if self._chance.random() < 0.3 else []
        self.reply(*remark, {"type": "tool_use", "id": name, "name": tool, "input": arguments})
        for data in (
            {"type": "hook_progress", "hookEvent": "PreToolUse", "hookName": f"PreToolUse:{tool}"},
            {"type": "bash_progress", "output": output[-size // 10 :], "fullOutput": output[: size * 2 // 3]},
            {"type": "hook_progress", "hookEvent": "PostToolUse", "hookName": f"PostToolUse:{tool}"},
        ):
            self.add("progress", data=data, parentToolUseID=name, toolUseID=name)
        result = {"tool_use_id": name, "type": "tool_result", "content": output}
        self.add("user", message={"role": "user", "content": [result]}, toolUseResult=details)

    def compact(self, summary: str) -> None:
        last, self._parent = self._parent, None
        metadata = {"trigger": "auto", "preTokens": self._tokens}
        self.add("system", subtype="compact_boundary", logicalParentUuid=last, compactMetadata=metadata)
        message = {"role": "user", "content": _OPENING + summary}
        self.add("user", message=message, isVisibleInTranscriptOnly=True, isCompactSummary=True)
        self._tokens = 30_000

    def _new_id(self) -> str:
        return str(uuid.UUID(int=self._chance.getrandbits(128), version=4))
