"""One chat model, with stored answers, a budget and a bounded number of calls at a time."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from compaction_audit.core.asking.errors import NoAnswerError, UnavailableError, WaitingError
from compaction_audit.core.asking.program import end_programs
from compaction_audit.core.asking.store import FILES, Reply, Store
from compaction_audit.core.errors import InputError
from compaction_audit.core.masking import MASK, mask_secrets, printable
from compaction_audit.core.progress import with_bar
from compaction_audit.core.tokens import tokens_for_size

KEY_VARIABLES = ("COMPACTION_AUDIT_ASK_KEY", "COMPACTION_AUDIT_JUDGE_KEY")

_MOST_FAILURES = 3
_SHORTEST_KEY = 8  # Local servers take a dummy such as "ollama", which is also a word in logs.
_LOCK = threading.Lock()


class Backend(Protocol):
    """Whoever answers. It is called from several threads."""

    @property
    def title(self) -> str:
        """What messages and signatures call it."""

    @property
    def identity(self) -> str:
        """A hash of all that selects the model."""

    def send(self, question: str) -> str:
        """Return the answer, or raise NoAnswerError."""


@dataclass
class Tally:
    """What one run has asked, of all its models together."""

    budget: int
    """The most tokens of questions that it may send."""
    tokens: int = 0
    asked: int = 0
    waiting: set[str] = field(default_factory=set)

    def counts(self) -> dict[str, int]:
        """Return the `questions` of the JSON."""
        return {"waiting": len(self.waiting), "asked": self.asked, "tokens": self.tokens}


def tokens_of(question: str) -> int:
    """Estimate a question's tokens, alike on every machine."""
    return tokens_for_size(len(question.encode("utf-8", "replace")))


def safe_to_send(text: str) -> str:
    """Return a text as a model gets it: without secrets or control codes."""
    return mask_secrets(without_keys(printable(text)))


def without_keys(text: str) -> str:
    """Return the text with a server's key masked, whatever its shape."""
    for name in KEY_VARIABLES:
        if len(key := os.environ.get(name, "").strip()) >= _SHORTEST_KEY:
            text = text.replace(key, MASK)
    return text


class Chat:
    """Text in, text out. Without a back end, questions are written to the store, and wait there."""

    def __init__(self, backend: Backend | None, store: Store, tally: Tally, jobs: int = 1) -> None:
        self.store, self.tally = store, tally
        self.title = backend.title if backend else FILES
        self.identity = backend.identity if backend else FILES
        self.backend, self._jobs = backend, jobs
        self._is_announced = self._has_answered = False
        self._failures = 0
        self._given_up: UnavailableError | None = None

    def ask(self, question: str, *, fresh: bool = False) -> str:
        """Return the answer, or raise NoAnswerError. A `fresh` one is neither looked up nor stored."""
        [reply] = self.ask_all([question], fresh=fresh)
        if isinstance(reply, NoAnswerError):
            raise reply
        return reply.text

    def ask_all(
        self, questions: Sequence[str], *, fresh: bool = False, author: str | None = None
    ) -> list[Reply | NoAnswerError]:
        """Return each question's reply, or why it has none. With `author`, no one else's stored answer will do."""
        questions = [safe_to_send(question) for question in questions]
        if fresh:
            if self.backend is None:
                raise InputError("--ask files cannot give fresh answers", hint="name an agent, a URL or a command")
            return self._send_all([(None, question) for question in questions])
        names = [self.store.name_of(question, author) for question in questions]
        replies: dict[str, Reply | NoAnswerError] = {name: one for name in names if (one := self.store.read(name))}
        missing = {name: question for name, question in zip(names, questions, strict=True) if name not in replies}
        replies.update(zip(missing, self._send_all(list(missing.items())), strict=True))
        return [replies[name] for name in names]

    def stored(self, question: str, author: str | None = None) -> Reply | None:
        """Return the stored answer to a question, and ask nobody."""
        return self.store.read(self.store.name_of(safe_to_send(question), author))

    def announce(self, tokens: int, about: str = "") -> None:
        """Say who is about to be asked, and how much. If the caller does not, the first call does."""
        if self.backend and not self._given_up:
            self._is_announced = True
            subject = f" about {printable(about)}" if about else ""
            print(f"Asking {self.title}{subject}: about {max(round(tokens, -2), 100):,} tokens", file=sys.stderr)

    def _send_all(self, questions: Sequence[tuple[str | None, str]]) -> list[Reply | NoAnswerError]:
        if questions and not self._is_announced:
            self.announce(sum(tokens_of(question) for _, question in questions))
        if len(questions) <= 1 or self.backend is None:
            return [self._send(one) for one in questions]
        from multiprocessing.pool import ThreadPool  # Its threads do not hold up the exit after Ctrl-C.

        with ThreadPool(self._jobs) as pool:
            try:
                replies = pool.imap(self._one_until_answered(), questions)
                return list(with_bar(replies, len(questions), f"Asking {self.title}"))
            except BaseException:
                self._given_up = UnavailableError("the run was interrupted")
                end_programs()
                raise

    def _one_until_answered(self) -> Callable[[tuple[str | None, str]], Reply | NoAnswerError]:
        """Return `_send`, one call at a time until one has worked, so that a missing login costs one call."""
        turn = threading.Lock()

        def send(named: tuple[str | None, str]) -> Reply | NoAnswerError:
            with turn:
                if not self._has_answered:
                    return self._send(named)
            return self._send(named)

        return send

    def _send(self, named: tuple[str | None, str]) -> Reply | NoAnswerError:
        name, question = named
        if name:
            self.store.put_question(name, question)
        if self.backend is None:
            self.tally.waiting.add(name or "")
            return WaitingError(f"questions wait for their answers in the folder {self.store.folder}")
        if refusal := self._charge(tokens_of(question)):
            return refusal
        try:
            reply = Reply(self.backend.send(question), self.identity)
        except NoAnswerError as error:
            self._note_failure(error)
            return error
        self._failures, self._has_answered = 0, True
        if name:
            self.store.put_answer(name, reply)
        return reply

    def _charge(self, tokens: int) -> UnavailableError | None:
        """Count a question against the budget, or return why it may not be sent."""
        with _LOCK:
            if not self._given_up and self.tally.tokens + tokens > self.tally.budget:
                message = f"the budget of {self.tally.budget:,} tokens is spent"
                self._given_up = UnavailableError(message, hint="raise --ask-budget")
            if not self._given_up:
                self.tally.tokens += tokens
                self.tally.asked += 1
            return self._given_up

    def _note_failure(self, error: NoAnswerError) -> None:
        with _LOCK:
            self._failures += 1
            if isinstance(error, UnavailableError) or self._failures >= _MOST_FAILURES:
                self._given_up = self._given_up or UnavailableError(error.message, hint=error.hint)
