"""Patience with a server: retries, simpler requests for those that need them, and giving up on one that is down."""

from __future__ import annotations

from time import sleep
from typing import Any

from compaction_audit.judge.endpoint import BusyError, Endpoint, MisconfiguredError, RejectedError, UnavailableError

_PAUSES = (1.0, 4.0, 15.0)
_LONGEST_PAUSE = 60.0
_MOST_FAILURES = 3
_MOST_TOKENS = 2048  # Room for a model that thinks aloud first.


class Client:
    """Lives for one run, so that a dead server costs a few requests and not one a line."""

    def __init__(self, endpoint: Endpoint, model: str, timeout: float) -> None:
        self._endpoint = endpoint
        self._model = model
        self._timeout = timeout
        self._dialect = 0
        self._failures = 0
        self._given_up: str | None = None

    def chat(self, messages: list[dict[str, str]], schema: dict[str, Any]) -> str:
        """Raises UnavailableError."""
        if self._given_up:
            raise UnavailableError(self._given_up)
        try:
            reply = self._in_any_dialect(messages, schema)
        except UnavailableError as error:
            self._failures += 1
            # To send the next line at once would go against a Retry-After.
            told_to_wait = isinstance(error, BusyError) and error.wait is not None
            if isinstance(error, MisconfiguredError) or told_to_wait or self._failures >= _MOST_FAILURES:
                self._given_up = str(error)
            raise
        self._failures = 0
        return reply

    def _in_any_dialect(self, messages: list[dict[str, str]], schema: dict[str, Any]) -> str:
        """Some servers refuse a schema, and some models a temperature or a token limit."""
        steady = {"temperature": 0, "max_tokens": _MOST_TOKENS}
        form = {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}
        dialects: list[dict[str, Any]] = [steady | form, steady, {}]
        dialect = self._dialect
        while True:
            try:
                reply = self._patiently({"model": self._model, "messages": messages, **dialects[dialect]})
            except RejectedError:
                dialect += 1
                if dialect == len(dialects):
                    raise
            else:
                self._dialect = dialect
                return reply

    def _patiently(self, request: dict[str, Any]) -> str:
        for pause in _PAUSES:
            try:
                return self._endpoint.complete(request, self._timeout)
            except BusyError as error:
                if error.wait is not None and error.wait > _LONGEST_PAUSE:
                    raise
                sleep(pause if error.wait is None else error.wait)
        return self._endpoint.complete(request, self._timeout)
