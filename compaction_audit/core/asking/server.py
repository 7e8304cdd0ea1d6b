"""The back end for an OpenAI-compatible chat server.

A server's error texts are never shown: they may echo the key or the log.
"""

from __future__ import annotations

import ipaddress
import json
import logging
import os
import re
import time
from dataclasses import dataclass
from functools import cache
from time import sleep
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from compaction_audit.core.asking.chat import KEY_VARIABLES, without_keys
from compaction_audit.core.asking.errors import NoAnswerError, UnavailableError
from compaction_audit.core.cache import key_of
from compaction_audit.core.errors import InputError

if TYPE_CHECKING:
    from ssl import SSLContext

    from tenacity import RetryCallState

KEY_VARIABLE = KEY_VARIABLES[0]

_PATH = "/chat/completions"
_MOST_REPLY_BYTES = 2**20
_VISIBLE_ASCII = re.compile(r"[!-~]+")
_PAUSES = (1.0, 4.0, 15.0)
_LONGEST_PAUSE = 60.0


class _BusyError(NoAnswerError):
    """The same request may work in a moment."""

    def __init__(self, message: str, wait: float | None = None, *, is_limit: bool = False) -> None:
        super().__init__(message)
        self.wait, self.is_limit = wait, is_limit


@dataclass(frozen=True, repr=False)
class Server:
    """A model at a URL. The key is read from the environment at each request, so it is never pickled or stored."""

    url: str
    """The full URL, ending in `/chat/completions`."""
    model: str
    timeout: float

    @classmethod
    def at(cls, given: str, model: str, timeout: float) -> Server:
        """Return the server for a base URL as a user types it. Raises InputError for a bad URL or key."""
        hint = "give the server's base URL, such as http://localhost:11434/v1"
        try:
            parts = urlsplit(given.strip())
            is_valid = parts.scheme in ("http", "https") and (parts.hostname or "").encode("idna") and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or not _VISIBLE_ASCII.fullmatch(given.strip()):
            raise InputError("the server's address is no http or https URL", hint=hint)
        if "@" in parts.netloc:
            raise InputError("the server's URL holds a user name or password", hint=f"put the key in {KEY_VARIABLE}")
        base = parts.path.rstrip("/")
        path = base if base.endswith(_PATH) else (base or "/v1") + _PATH
        server = cls(parts._replace(netloc=parts.netloc.lower(), path=path, fragment="").geturl(), model, timeout)
        server._key()
        return server

    @property
    def title(self) -> str:
        return f"{self.model} at {self.base_url}"

    @property
    def identity(self) -> str:
        return key_of(self.url, self.model, "1").hex()[:16]  # Stored calibrations go by this name.

    @property
    def base_url(self) -> str:
        """Return the base URL without its query, in which some services want their key."""
        return self.url.partition("?")[0].removesuffix(_PATH)

    def send(self, question: str) -> str:
        from tenacity import Retrying, retry_if_exception, stop_after_attempt

        busy = retry_if_exception(lambda error: isinstance(error, _BusyError) and (error.wait or 0) <= _LONGEST_PAUSE)
        stop = stop_after_attempt(len(_PAUSES) + 1)
        try:
            return without_keys(
                Retrying(retry=busy, wait=_pause, stop=stop, sleep=sleep, reraise=True)(self._post, question)
            )
        except NoAnswerError as error:
            # To send the next question at once would go against a rate limit or a Retry-After.
            must_wait = isinstance(error, _BusyError) and (error.is_limit or error.wait is not None)
            kind = UnavailableError if must_wait or isinstance(error, UnavailableError) else NoAnswerError
            raise kind(f"{self.title}: {error.message}", hint="run this again later" if must_wait else None) from None

    def _key(self) -> str:
        """Return the API key, or an empty string.

        OpenAI's own variable is set in many shells, so it goes to OpenAI alone.
        """
        names = [*KEY_VARIABLES, *(["OPENAI_API_KEY"] if self.url.startswith("https://api.openai.com/") else [])]
        for name in names:
            if key := os.environ.get(name, "").strip():
                if not _VISIBLE_ASCII.fullmatch(key):
                    raise InputError(f"{name} holds a space or a special character", hint="set it to the key alone")
                return key
        return ""

    def _post(self, question: str) -> str:
        """Send one request and return the text of the model's reply.

        No redirect is followed, so neither the key nor the log reaches a host that the user did not name.
        """
        import httpx2

        logging.getLogger("httpx2").addFilter(_has_no_query)
        headers = {"Accept": "application/json", "Accept-Encoding": "identity", "User-Agent": "compaction-audit"}
        headers["Content-Type"] = "application/json"
        if key := self._key():
            headers["Authorization"] = f"Bearer {key}"
        # No temperature and no token limit: reasoning models refuse the first, and use up the second.
        request, timeout = {"model": self.model, "messages": [{"role": "user", "content": question}]}, self.timeout
        deadline, body = time.monotonic() + timeout, b""
        try:
            tls = _tls_context()
            # A client that is given a transport ignores the environment's proxies.
            direct = httpx2.HTTPTransport(verify=tls) if _is_loopback(urlsplit(self.url).hostname or "") else None
            with (
                httpx2.Client(transport=direct, verify=tls, timeout=timeout, follow_redirects=False) as client,
                client.stream("POST", self.url, content=json.dumps(request), headers=headers) as response,
            ):
                if response.status_code != 200:
                    raise _status_error(response.status_code, response.headers.get("Retry-After"))
                for piece in response.iter_raw():
                    body += piece
                    if len(body) > _MOST_REPLY_BYTES:
                        raise NoAnswerError("its reply is larger than 1 MiB")
                    if time.monotonic() > deadline:
                        raise TimeoutError
        except (httpx2.TimeoutException, TimeoutError):
            raise NoAnswerError(f"it did not answer within {timeout:g} s (--ask-timeout sets that)") from None
        except (httpx2.HTTPError, OSError) as error:
            raise _connection_error(error) from None
        except (httpx2.InvalidURL, ValueError, ImportError):  # A SOCKS proxy needs a further package.
            raise UnavailableError("its URL or proxy cannot be used (check the URL and *_PROXY)") from None
        return _content(body)


@cache
def _tls_context() -> SSLContext:
    """Return the system's trust settings, loaded once: that takes longer than a local request."""
    import ssl

    return ssl.create_default_context()


def _has_no_query(record: logging.LogRecord) -> bool:
    """Whether httpx2 may log this. It logs whole URLs, and a query may hold a key."""
    return f"{_PATH}?" not in record.getMessage()


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _content(body: bytes) -> str:
    try:
        choice = json.loads(body)["choices"][0]
        content = choice["message"].get("content") or ""
        text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise NoAnswerError("its reply is no chat completion (check the URL)") from None
    if not text.strip() and choice.get("finish_reason") == "length":
        raise NoAnswerError("it ran out of tokens before it answered (raise the server's limit, or its window)")
    return text


def _status_error(status: int, retry_after: str | None) -> NoAnswerError:
    if status == 429:
        return _BusyError("it limits the rate of requests (HTTP 429)", _seconds(retry_after), is_limit=True)
    if status == 408 or status >= 500:
        return _BusyError(f"the server failed (HTTP {status})", _seconds(retry_after))
    if status in (400, 413, 422):
        return NoAnswerError(
            f"it rejects the request (HTTP {status}; check the model's name, and the size of its window)"
        )
    if status in (401, 403):
        return UnavailableError(f"it refuses access (HTTP {status}; check the key in {KEY_VARIABLE})")
    if 300 <= status < 400:
        return UnavailableError(f"it redirects, which is never followed (HTTP {status}; give the final URL)")
    return UnavailableError(f"it answers HTTP {status} (check the URL and the model's name)")


def _seconds(retry_after: str | None) -> float | None:
    """Return the seconds that a `Retry-After` header asks for, as a number or a date."""
    from email.utils import parsedate_to_datetime

    if retry_after is None:
        return None
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after.strip()):
        return float(retry_after)
    try:
        return max(parsedate_to_datetime(retry_after).timestamp() - time.time(), 0)
    except (ValueError, OverflowError):
        return None


def _connection_error(error: BaseException) -> NoAnswerError:
    """Return our error for a failed connection, by the system error that caused it."""
    import socket
    import ssl

    while not isinstance(error, OSError) and (cause := error.__cause__ or error.__context__):
        error = cause
    if isinstance(error, ConnectionRefusedError):
        return UnavailableError("nothing listens there (start the server, or check the URL)")
    if isinstance(error, socket.gaierror):
        return UnavailableError("its host name is not found (check the URL)")
    if isinstance(error, ssl.SSLCertVerificationError):
        return UnavailableError("its certificate is not trusted (name your authority's in SSL_CERT_FILE)")
    if isinstance(error, ssl.SSLError):
        return _BusyError("the secure connection failed (is the URL http, not https?)")
    return _BusyError("the connection failed")


def _pause(state: RetryCallState) -> float:
    """Return the seconds before the next attempt: the server's `Retry-After`, else our own."""
    asked: float | None = getattr(state.outcome and state.outcome.exception(), "wait", None)
    return _PAUSES[min(state.attempt_number, len(_PAUSES)) - 1] if asked is None else asked
