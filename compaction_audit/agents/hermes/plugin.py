"""A Hermes Agent plugin that delivers the user's rules, puts their lines back after each compaction, and guards calls.

`audit-compaction setup` copies this file into Hermes's home. It runs in Hermes's own Python, so it uses
the standard library alone and leaves the work to the command in `settings.json` beside it.

Hermes does not store what middleware adds to a request. So the block is added to every request, always in the same
place, and a receipt tells a later audit that the model got it.
"""

from __future__ import annotations

import functools
import importlib
import inspect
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
        raise ValueError("settings.json is of another version: run `audit-compaction setup` again")
    plugin = Plugin(settings["command"], settings["seconds"], folder.parent.parent)
    ctx.register_middleware("llm_request", plugin.add_block)
    ctx.register_hook("pre_api_request", plugin.check_request)
    ctx.register_hook("post_api_request", plugin.write_receipt)
    ctx.register_hook("pre_tool_call", plugin.guard)
    try:
        plugin.steer(importlib.import_module("agent.context_compressor").ContextCompressor)
    except (ImportError, AttributeError, TypeError):
        logger.warning("compaction-audit cannot reach the summariser of this Hermes; lines are still put back")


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
        if not session_id or not isinstance(messages, list):
            return None
        summaries = tuple(summary for _, summary in found)
        marks = [hash(summaries), *(hash(text.value) for text in texts if found and text.role == "assistant")]
        window = self._window(session_id, marks, len(messages))
        is_due = window.answer is None or window.answer.get("is_partial")
        if is_due and turn_id not in window.asked_in and len(window.asked_in) < _MOST_TRIES:
            window.asked_in.append(turn_id)
            window.answer = self._ask("llm_request" if found else "on_session_start", session_id)
        block = (window.answer or {}).get("context")
        if not block or not _insert(block, texts, found[-1][0] if found else 0):
            return None
        # Changed in place: Hermes hands each middleware the same request, and keeps the last one's result.
        return {"request": request, "source": "compaction-audit"}

    def guard(self, tool_name: str = "", args: object = None, session_id: str = "", **_: Any) -> Any:
        return self._ask("pre_tool_call", session_id, tool_name=tool_name, tool_input=args) or None

    def steer(self, compressor: Any) -> None:
        """Pass the lines to the summariser, as text to preserve.

        Hermes takes such text only from the memory provider, and there can be just one. So this wraps a private method.
        """
        summarise = getattr(compressor._generate_summary, "without_lines", compressor._generate_summary)
        signature = inspect.signature(summarise)
        signature.bind_partial(memory_context="")

        @functools.wraps(summarise)
        def with_lines(*args: Any, **kwargs: Any) -> Any:
            with suppress(Exception):  # A fault here must not cost the summary.
                bound = signature.bind(*args, **kwargs)
                given = bound.arguments.get("memory_context") or ""
                lines = (self._ask("pre_compress", getattr(args[0], "_session_id", "")) or {}).get("context", "")
                if lines not in given:
                    bound.arguments["memory_context"] = f"{lines}\n\n{given}".strip()
                    args, kwargs = bound.args, bound.kwargs
            return summarise(*args, **kwargs)

        vars(with_lines)["without_lines"] = summarise
        compressor._generate_summary = with_lines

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

    def _ask(self, name: str, session: str, **fields: object) -> dict[str, Any] | None:
        event = {"hook_event_name": name, "session_id": session, "home": str(self._home), **fields}
        with suppress(OSError):
            event["cwd"] = str(Path(os.environ.get("TERMINAL_CWD") or ".").expanduser().absolute())
        try:
            done = subprocess.run(
                self._command,
                input=json.dumps(event, default=str).encode(),
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                timeout=self._seconds,
                env={name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")},
                check=True,
            )
            answer = json.loads(done.stdout or b"{}")
        except (OSError, subprocess.SubprocessError) as error:
            logger.warning("compaction-audit could not be run (%s): run its `setup` again", type(error).__name__)
            return None
        except ValueError:
            logger.warning("compaction-audit gave no answer: its `checkup` says why")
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
