"""One request to an OpenAI-compatible server. Its error texts are never shown: they may echo the key or the log."""

from __future__ import annotations

import ipaddress
import json
import os
import re
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from compaction_audit.errors import InputError
from compaction_audit.masking import MASK

if TYPE_CHECKING:
    from http.client import HTTPResponse
    from urllib.request import OpenerDirector

KEY_VARIABLE = "COMPACTION_AUDIT_JUDGE_KEY"

_PATH = "/chat/completions"
_MOST_REPLY_BYTES = 2**20
_SHORTEST_SECRET = 8  # Local servers take a dummy such as "ollama", which is also a word in logs.
_VISIBLE_ASCII = re.compile(r"[!-~]+")


class NoAnswerError(Exception):
    """The judge gave no usable answer. The text is ours, and safe to print."""


class UnavailableError(NoAnswerError):
    """The server did not answer this request."""


class BusyError(UnavailableError):
    """The same request may work in a moment."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait


class RejectedError(UnavailableError):
    """The server takes requests, but not this one."""


class MisconfiguredError(UnavailableError):
    """No request will work."""


@dataclass(frozen=True, repr=False)
class Endpoint:
    """It holds no key: that is read from the environment at each request, so it is never pickled or stored."""

    url: str
    """Of the chat completions themselves."""

    @classmethod
    def at(cls, given: str) -> Endpoint:
        hint = "give the server's base URL, such as http://localhost:11434/v1"
        try:
            parts = urlsplit(given.strip())
            is_valid = parts.scheme in ("http", "https") and (parts.hostname or "").encode("idna") and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or not _VISIBLE_ASCII.fullmatch(given.strip()):
            raise InputError("--judge-url is no http or https URL", hint=hint)
        if "@" in parts.netloc:
            raise InputError("--judge-url holds a user name or password", hint=f"put the key in {KEY_VARIABLE}")
        base = parts.path.rstrip("/")
        path = base if base.endswith(_PATH) else (base or "/v1") + _PATH
        endpoint = cls(parts._replace(netloc=parts.netloc.lower(), path=path, fragment="").geturl())
        endpoint.key()
        return endpoint

    def __repr__(self) -> str:
        """Without the query, in which some services want their key."""
        return self.url.partition("?")[0].removesuffix(_PATH)

    def key(self) -> str:
        """OpenAI's own variable is set in many shells, so it goes to OpenAI alone."""
        names = [KEY_VARIABLE, *(["OPENAI_API_KEY"] if self.url.startswith("https://api.openai.com/") else [])]
        for name in names:
            if key := os.environ.get(name, "").strip():
                if not _VISIBLE_ASCII.fullmatch(key):
                    raise InputError(f"{name} holds a space or a special character", hint="set it to the key alone")
                return key
        return ""

    def without_key(self, text: str) -> str:
        key = self.key()
        return text.replace(key, MASK) if len(key) >= _SHORTEST_SECRET else text

    def complete(self, request: dict[str, Any], timeout: float) -> str:
        """The text of the model's reply. Raises UnavailableError."""
        from http.client import HTTPException
        from urllib.request import Request

        headers = {"Content-Type": "application/json", "Accept": "application/json", "User-Agent": "compaction-audit"}
        if key := self.key():
            headers["Authorization"] = f"Bearer {key}"
        deadline = time.monotonic() + timeout
        try:
            sent = Request(self.url, json.dumps(request).encode(), headers)
            with self._opener().open(sent, timeout=timeout) as response:
                if response.status != 200:
                    raise _refusal(response.status, response.headers.get("Retry-After"))
                return _content(_read(response, deadline))
        except (OSError, HTTPException) as error:
            raise _failure(getattr(error, "reason", None) or error, timeout) from None

    def _opener(self) -> OpenerDirector:
        """It follows no redirect, so neither the key nor the log reaches a host that the user did not name."""
        from urllib import request

        opener = request.OpenerDirector()
        if not _is_loopback(urlsplit(self.url).hostname or ""):
            opener.add_handler(request.ProxyHandler())
        for handler in (request.HTTPHandler(), request.HTTPSHandler(), request.UnknownHandler()):
            opener.add_handler(handler)
        return opener


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _read(response: HTTPResponse, deadline: float) -> bytes:
    body = b""
    while piece := response.read1(65536):
        body += piece
        if len(body) > _MOST_REPLY_BYTES:
            raise UnavailableError("its reply is larger than 1 MiB")
        if time.monotonic() > deadline:
            raise TimeoutError
    return body


def _content(body: bytes) -> str:
    try:
        content = json.loads(body)["choices"][0]["message"].get("content") or ""
        return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise UnavailableError("its reply is no chat completion (check --judge-url)") from None


def _refusal(status: int, retry_after: str | None) -> UnavailableError:
    if status == 429:
        return BusyError("it limits the rate of requests (HTTP 429)", _seconds(retry_after))
    if status == 408 or status >= 500:
        return BusyError(f"the server failed (HTTP {status})", _seconds(retry_after))
    if status in (400, 413, 422):
        return RejectedError(
            f"it rejects the request (HTTP {status}; check --judge-model, and that its context holds 4,096 tokens)"
        )
    if status in (401, 403):
        return MisconfiguredError(f"it refuses access (HTTP {status}; check the key in {KEY_VARIABLE})")
    if 300 <= status < 400:
        return MisconfiguredError(f"it redirects, which is never followed (HTTP {status}; give the final URL)")
    return MisconfiguredError(f"it answers HTTP {status} (check --judge-url and --judge-model)")


def _seconds(retry_after: str | None) -> float | None:
    from email.utils import parsedate_to_datetime

    if retry_after is None:
        return None
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after.strip()):
        return float(retry_after)
    try:
        return max(parsedate_to_datetime(retry_after).timestamp() - time.time(), 0)
    except (ValueError, OverflowError):
        return None


def _failure(cause: object, timeout: float) -> UnavailableError:
    import socket
    import ssl

    if isinstance(cause, TimeoutError):
        return UnavailableError(f"it did not answer within {timeout:g} s (--judge-timeout sets that)")
    if isinstance(cause, ConnectionRefusedError):
        return MisconfiguredError("nothing listens there (start the server, or check --judge-url)")
    if isinstance(cause, socket.gaierror):
        return MisconfiguredError("its host name is not found (check --judge-url)")
    if isinstance(cause, ssl.SSLCertVerificationError):
        return MisconfiguredError("its certificate is not trusted (name your authority's in SSL_CERT_FILE)")
    if isinstance(cause, ssl.SSLError):
        return BusyError("the secure connection failed (is the URL http, not https?)")
    return BusyError("the connection failed")
