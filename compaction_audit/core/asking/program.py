"""Back ends that are programs on this machine: a shell command, or an agent run headless."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from compaction_audit.core import limits
from compaction_audit.core.asking.errors import NoAnswerError, UnavailableError
from compaction_audit.core.cache import key_of
from compaction_audit.core.masking import mask_secrets, printable

_NO_LOGIN = re.compile(
    r"not logged in|/login|log ?in (?:again|first|required)|\b40[13]\b|unauthori[sz]ed|authenticat|auth method"
    r"|api[ _-]?key|no (?:\w+ )?provider|credentials",
    re.IGNORECASE,
)
_LIMITED = re.compile(
    r"\b429\b|rate.?limit|usage limit|hit your .{0,20}limit|too many requests|quota|credit balance", re.IGNORECASE
)
_CANNOT_START = (126, 127)
_LONGEST_COMPLAINT = 200

_running: set[subprocess.Popen[bytes]] = set()


@dataclass(frozen=True)
class Call:
    """One question on its way to an agent's program. The agent decides how to start it, and how to read its output."""

    question: str
    model: str | None
    title: str
    timeout: float
    scratch: Path
    """A folder that is deleted afterwards. The program starts in an empty folder inside it."""

    def model_flag(self, flag: str = "--model") -> list[str]:
        return [flag, self.model] if self.model else []

    def run(
        self, arguments: Sequence[str | Path], env: Mapping[str, str] | None = None, *, stdin: str | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run a program with the question on its standard input, and return how it ended."""
        if (program := shutil.which(arguments[0])) is None:
            hint = "install it, or give --ask another agent"
            raise UnavailableError(f"{self.title} is not installed: `{arguments[0]}` is not on the PATH", hint=hint)
        (folder := self.scratch / "empty").mkdir(exist_ok=True)
        command = [str(Path(program).absolute()), *map(str, arguments[1:])]
        text = self.question if stdin is None else stdin
        return _run(command, text, self.title, self.timeout, folder, {"PWD": str(folder), **(env or {})})

    def failure(self, complaint: str) -> NoAnswerError:
        """Return the error for what the program said in place of an answer."""
        return _failure(self.title, complaint, self.question)


@dataclass(frozen=True)
class Program:
    """An agent's own model, under its own login."""

    agent: str
    ask: Callable[[Call], str]
    model: str | None
    timeout: float

    @property
    def title(self) -> str:
        return f"{self.agent} ({self.model})" if self.model else self.agent

    @property
    def identity(self) -> str:
        return key_of("agent", self.agent, self.model or "").hex()[:16]

    def send(self, question: str) -> str:
        with tempfile.TemporaryDirectory(prefix="compaction-audit-", ignore_cleanup_errors=True) as scratch:
            return self.ask(Call(question, self.model, self.agent, self.timeout, Path(scratch)))


@dataclass(frozen=True, repr=False)
class Command:
    """A shell command, run in the current folder. It is never shown, since it may hold a key."""

    command: str
    model: str | None
    timeout: float

    @property
    def title(self) -> str:
        return f"the command ({self.model})" if self.model else "the command"

    @property
    def identity(self) -> str:
        return key_of("command", self.command, self.model or "").hex()[:16]

    def send(self, question: str) -> str:
        env = {"COMPACTION_AUDIT_ASK_MODEL": self.model or ""}
        done = _run(self.command, question, "the command", self.timeout, None, env)
        if done.returncode in _CANNOT_START:
            raise UnavailableError("the shell cannot start the command", hint="check its name and its permissions")
        if done.returncode:
            raise _failure("the command", done.stderr.strip() or done.stdout, question, done.returncode)
        return done.stdout


def link_entries(real: Path, lent: Path, names: Iterable[str]) -> None:
    """Create a folder with links to those of these entries that the real one has."""
    lent.mkdir(parents=True, exist_ok=True)
    for name in names:
        if (real / name).exists():
            (lent / name).symlink_to((real / name).absolute())


def end_programs() -> None:
    """End every program that is still working on a question."""
    for process in list(_running):
        _end(process)


def _run(
    command: str | list[str], stdin: str, title: str, timeout: float, folder: Path | None, env: Mapping[str, str]
) -> subprocess.CompletedProcess[str]:
    # Files, not pipes: a process that is left behind cannot keep us waiting.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        given.write(stdin.encode("utf-8", "replace"))
        given.seek(0)
        try:
            process = subprocess.Popen(
                command,
                shell=isinstance(command, str),
                cwd=folder,
                env={**os.environ, **env},
                stdin=given,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        except OSError as error:
            raise UnavailableError(f"{title} cannot be started: {error.strerror}") from None
        _running.add(process)
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise NoAnswerError(f"{title} did not answer within {timeout:g} s", hint="raise --ask-timeout") from None
        finally:
            _end(process)
        stdout.seek(0)
        stderr.seek(0)
        out, err = (file.read(limits.MAX_TEXT_BYTES // 4).decode("utf-8-sig", "replace") for file in (stdout, stderr))
        return subprocess.CompletedProcess(command, status, out, err)


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()
        process.wait()
    _running.discard(process)


def _failure(title: str, complaint: str, question: str, status: int | None = None) -> NoAnswerError:
    # Some programs echo the question, which must be neither shown nor mistaken for their complaint.
    rows = [row for row in map(str.strip, printable(complaint).splitlines()) if row not in question]
    if any(map(_LIMITED.search, rows)):
        return UnavailableError(f"{title} has reached a rate or usage limit", hint="run this again later")
    if any(map(_NO_LOGIN.search, rows)):
        return UnavailableError(f"{title} is not logged in", hint="start it once yourself, and log in")
    ending = f"{title} ended with status {status}" if status else f"{title} gave no answer"
    return NoAnswerError(f"{ending}: {mask_secrets(rows[-1])[:_LONGEST_COMPLAINT]}" if rows else ending)
