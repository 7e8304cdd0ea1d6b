"""A Hermes Agent plugin that puts the user's lines back after each compaction, also in the middle of a turn.

`audit-compaction hook install hermes` copies this file into Hermes's home. It runs in Hermes's own Python, so it uses
the standard library alone and leaves the work to the command in `settings.json` beside it.

Hermes does not store what middleware adds to a request. So the block is added to every request, always in the same
place, and a receipt tells a later audit that the model got it.
"""

from __future__ import annotations

import json
import logging
import os
import re
import subprocess
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

SETTINGS_VERSION = 1

_SUMMARY = re.compile(r"^\[CONTEXT (?:COMPACTION|SUMMARY)\b.*?(?:^--- END OF CONTEXT SUMMARY|\Z)", re.M | re.S)
_MOST_SESSIONS = 256
_MOST_TRIES = 3

logger = logging.getLogger(__name__)


def register(ctx: Any) -> None:
    folder = Path(__file__).absolute().parent
    settings = json.loads((folder / "settings.json").read_text(encoding="utf-8"))
    if settings["version"] != SETTINGS_VERSION:
        raise ValueError("settings.json is of another version: run `audit-compaction hook install hermes` again")
    plugin = Plugin(settings["command"], settings["seconds"], folder.parent.parent)
    ctx.register_middleware("llm_request", plugin.add_block)
    ctx.register_hook("pre_api_request", plugin.check_request)
    ctx.register_hook("post_api_request", plugin.write_receipt)


class _Text(NamedTuple):
    """A string of the user's or the assistant's in a request, and where to replace it."""

    role: str
    holder: dict[str, Any]
    key: str

    @property
    def value(self) -> str:
        return str(self.holder[self.key])


class _Window:
    """What is known of a session since its last compaction."""

    def __init__(self) -> None:
        self.marks: list[int] = []
        """Hashes of the last request's summaries and replies. Until a compaction, each request only adds to them."""
        self.length = 0
        self.answer: dict[str, Any] | None = None
        self.asked_in: list[object] = []
        """The turns in which the command was run."""
        self.carried_by: object = None
        """The id of the request that went out with the block."""


class Plugin:
    """Hermes catches and logs what a callback raises, and then sends the request as it was."""

    def __init__(self, command: list[str], seconds: float, home: Path) -> None:
        self._command, self._seconds, self._home = command, seconds, home
        self._windows: dict[str, _Window] = {}
        self._lock = threading.Lock()

    def add_block(self, request: dict[str, Any], session_id: str = "", turn_id: object = None, **_: Any) -> Any:
        messages = request.get("messages") or request.get("input")
        texts = list(_texts(messages))
        found = [(index, summary) for index, text in enumerate(texts) for summary in _SUMMARY.findall(text.value)]
        if not found or not session_id or not isinstance(messages, list):
            return None
        summaries = tuple(summary for _, summary in found)
        marks = [hash(summaries), *(hash(text.value) for text in texts if text.role == "assistant")]
        window = self._window(session_id, marks, len(messages))
        if window.answer is None and turn_id not in window.asked_in and len(window.asked_in) < _MOST_TRIES:
            window.asked_in.append(turn_id)
            window.answer = self._ask(session_id)
        block = (window.answer or {}).get("context")
        if not block or not _insert(block, texts, found[-1][0]):
            return None
        # Changed in place: Hermes hands each middleware the same request, and keeps the last one's result.
        return {"request": request, "source": "compaction-audit"}

    def check_request(self, session_id: str = "", api_request_id: object = "", **sent: Any) -> None:
        """Another plugin may have replaced the request, and then no receipt is due."""
        window = self._windows.get(session_id)
        if window and window.answer and "receipt" in window.answer:
            if any(window.answer["context"] in text.value for text in _texts(sent.get("request_messages"))):
                window.carried_by = api_request_id
            else:
                del window.answer["receipt"]

    def write_receipt(self, session_id: str = "", api_request_id: object = "", **_: Any) -> None:
        """The model has answered a request that held the block."""
        window = self._windows.get(session_id)
        if window and window.answer and "receipt" in window.answer and window.carried_by == api_request_id:
            receipt, path = window.answer.pop("receipt"), Path(window.answer["receipts"])
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
                # The first newline ends a row that a full disk may have cut off.
                file.write(f"\n{json.dumps(receipt)}\n".encode())

    def _window(self, session: str, marks: list[int], length: int) -> _Window:
        with self._lock:
            window = self._windows.pop(session, None)
            if window is None or marks[: len(window.marks)] != window.marks or length < window.length:
                window = _Window()
            window.marks, window.length = marks, length
            self._windows[session] = window
            if len(self._windows) > _MOST_SESSIONS:
                del self._windows[next(iter(self._windows))]
        return window

    def _ask(self, session: str) -> dict[str, Any] | None:
        event = {"hook_event_name": "llm_request", "session_id": session, "home": str(self._home)}
        with suppress(OSError):
            event["cwd"] = str(Path.cwd())
        try:
            done = subprocess.run(
                self._command,
                input=json.dumps(event).encode(),
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                timeout=self._seconds,
                env={name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")},
                check=True,
            )
            answer = json.loads(done.stdout)
        except (OSError, subprocess.SubprocessError) as error:
            name = type(error).__name__
            logger.warning("compaction-audit could not be run (%s): run its `hook install hermes` again", name)
            return None
        except ValueError:
            logger.warning("compaction-audit gave no block: hook.log in its cache folder says why")
            return None
        return answer if isinstance(answer, dict) else None


def _texts(messages: object) -> Iterator[_Text]:
    """The same in the shapes of Chat Completions, Responses, Anthropic and Bedrock. Tool results are left out."""
    for message in messages if isinstance(messages, list) else ():
        if isinstance(message, dict) and message.get("role") in ("user", "assistant"):
            content = message.get("content")
            if isinstance(content, str):
                yield _Text(message["role"], message, "content")
            for part in content if isinstance(content, list) else ():
                if isinstance(part, dict) and isinstance(part.get("text"), str):
                    yield _Text(message["role"], part, "text")


def _insert(block: str, texts: list[_Text], summary: int) -> bool:
    """Into the user text next to the summary: the roles still alternate, and all that the user says later follows."""
    users = [index for index, text in enumerate(texts) if text.role == "user"]
    if not users:
        return False
    index = max((index for index in users if index <= summary), default=users[0])
    text = texts[index]
    if block not in text.value:
        text.holder[text.key] = f"{text.value}\n\n{block}" if index < summary else f"{block}\n\n{text.value}"
    return True
