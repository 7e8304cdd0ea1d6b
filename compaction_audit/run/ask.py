"""Turn `--ask` and its companions into a `Chat`."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

from compaction_audit.agents.registry import AGENTS, all_agents, joined, load_agent
from compaction_audit.core.asking.chat import Backend, Chat, Tally
from compaction_audit.core.asking.program import Command, Program
from compaction_audit.core.asking.store import FILES, Store
from compaction_audit.core.errors import InputError
from compaction_audit.core.files import StrPath, cache_dir

if TYPE_CHECKING:
    from compaction_audit.scoring.judge.consult import Judge

AUTO = "auto"
DEFAULT_BUDGET = 1_000_000
DEFAULT_JOBS = 4
DEFAULT_TIMEOUT = 600.0

_JUDGE_TIMEOUT = 120.0
_LONGEST_TIMEOUT = 86_400


class AskOptions(TypedDict, total=False):
    """Each is the flag of the same name."""

    ask: str | None
    ask_command: str | None
    ask_model: str | None
    answers: StrPath | None
    ask_budget: int | None
    ask_jobs: int | None
    ask_timeout: float | None


@dataclass(eq=False, repr=False)
class Asking:
    """Whom a run asks. Its chats share one budget."""

    who: str | None
    command: str | None
    model: str | None
    answers: Path | None
    jobs: int
    timeout: float
    tally: Tally
    _chats: dict[str | None, Chat] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """Who is asked, for a signature. A URL or a command may hold a key, so it is given as a hash."""
        is_plain = self.who in (AUTO, FILES, *AGENTS)
        who = self.who if is_plain else f"{'server' if self.who else 'command'}@{self.chat().identity[:8]}"
        return f"{who}/{self.model}" if self.model else str(who)

    def chat(self, agent: str | None = None) -> Chat:
        """Return the chat. `agent` is the format of the log in hand, which decides for `auto`."""
        who = agent if self.who == AUTO else self.who
        if self.who == AUTO and agent not in askable_agents():
            cause = f"the agent of a {agent} log cannot be asked" if agent else "there is no log to tell it from"
            raise InputError(f"--ask auto finds no agent: {cause}", hint=_choices())
        if who not in self._chats:
            backend = self._backend(who)
            folder = self.answers or cache_dir() / "answers" / (backend.identity if backend else FILES)
            self._chats[who] = Chat(backend, Store(folder), self.tally, self.jobs)
        return self._chats[who]

    def judge(self) -> Judge:
        """Return the model as one that is asked about single lines, with its standing against the user's labels."""
        from compaction_audit.scoring.judge.consult import Judge

        return Judge.of(self.chat(), self.model)

    def _backend(self, who: str | None) -> Backend | None:
        if who is None:
            return Command(self.command or "", self.model, self.timeout)
        if who == FILES:
            return None
        if who in AGENTS:
            agent = load_agent(who)
            return Program(agent.title, agent.ask, self.model, self.timeout)
        from compaction_audit.core.asking.server import Server

        if not self.model:
            hint = "for Ollama: --ask http://localhost:11434/v1 --ask-model NAME"
            raise InputError("a server needs --ask-model", hint=hint)
        return Server.at(who, self.model, self.timeout)


def make_asking(**options: Unpack[AskOptions]) -> Asking | None:
    """Check the options, and return whom they name, or None for nobody. Nothing is sent yet."""
    who, command = options.get("ask"), options.get("ask_command")
    if who is None and command is None:
        if given := [name for name in AskOptions.__annotations__ if options.get(name) is not None]:
            raise InputError(f"--{given[0].replace('_', '-')} needs --ask or --ask-command", hint=_choices())
        return None
    if who is not None and command is not None:
        raise InputError("--ask and --ask-command exclude each other", hint="give one of them")
    if command is not None and not command.strip():
        raise InputError("--ask-command is empty", hint="give a command that reads a question and prints the answer")
    if who is not None and not is_who(who := who.strip()):
        raise InputError("--ask names nobody who can be asked", hint=_choices())
    budget, jobs, timeout = options.get("ask_budget"), options.get("ask_jobs"), options.get("ask_timeout")
    if (budget or 0) < 0 or (jobs is not None and jobs < 1):
        raise InputError("--ask-budget cannot be negative, and --ask-jobs has to be 1 or more")
    _check_timeout(timeout, "--ask-timeout")
    answers = Path(folder) if (folder := options.get("answers")) else None
    if answers and answers.exists() and not answers.is_dir():
        raise InputError("this is no folder", path=answers, hint="give --answers a folder, or a new name")
    model = (options.get("ask_model") or "").strip() or None
    tally = Tally(DEFAULT_BUDGET if budget is None else budget)
    asking = Asking(who, command, model, answers, jobs or DEFAULT_JOBS, timeout or DEFAULT_TIMEOUT, tally)
    if who != AUTO:
        asking.chat()
    return asking


def choose_judge(url: str | None, model: str | None, timeout: float | None = None) -> Judge | None:
    """Return the server that the `--judge-*` flags name: `--ask`, but for the doubtful losses alone."""
    if url is None and model is None and timeout is None:
        return None
    if not url or not model or not model.strip():
        hint = "for Ollama: --judge-url http://localhost:11434/v1 --judge-model NAME"
        raise InputError("a judge needs both --judge-url and --judge-model", hint=hint)
    _check_timeout(timeout, "--judge-timeout")
    if not _is_url(url.strip()):
        raise InputError("--judge-url is no http or https URL", hint="give one such as http://localhost:11434/v1")
    return Asking(url, None, model.strip(), None, 1, timeout or _JUDGE_TIMEOUT, Tally(sys.maxsize)).judge()


def is_who(text: str) -> bool:
    """Whether `--ask` takes this."""
    return text in (AUTO, FILES, *askable_agents()) or _is_url(text)


def askable_agents() -> list[str]:
    return [agent.name for agent in all_agents() if agent.can_be_asked]


def _is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def _check_timeout(timeout: float | None, flag: str) -> None:
    if timeout is not None and not 0 < timeout <= _LONGEST_TIMEOUT:
        raise InputError(f"{flag} is out of range", hint=f"give seconds, above 0 and up to {_LONGEST_TIMEOUT}")


def _choices() -> str:
    return f"give --ask {joined([*askable_agents(), AUTO, FILES, 'the base URL of a server'], 'or')}"
