"""What an agent's hook is built from: its flags, the `Hook` base class, and changes to settings files.

The hook's front process imports this module, so it stays light.
"""

from __future__ import annotations

import hashlib
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from compaction_audit.core.errors import AuditError, InputError
from compaction_audit.core.files import cache_dir, unreadable, write_atomically

if TYPE_CHECKING:
    from compaction_audit.core.trace import Trace


COMPACTED = "The context was compacted."
"""How the block after a compaction begins."""

LEXICAL_SECONDS = 15.0
MODEL_SECONDS = 90.0
"""The default deadline with any scorer but the lexical one."""
LONGEST_SECONDS = 600

Event = dict[str, Any]

Moment = Literal["start", "turn", "before", "after", "call"]
"""When a hook runs: at the start of a conversation, before or after a compaction, or before a tool call.

At `turn`, a later prompt or a resumed conversation, it delivers whatever the context lacks.
"""

Scope = Literal["user", "project", "local"]
"""Where a hook is installed. `project` is for a team to commit, `local` for one user in one folder."""

MakeBlock = Callable[["Trace", "HookOptions"], tuple[str, str]]
"""Takes a trace and the flags. Returns the text for this event, empty if none, and a note for the log."""

PROGRAM = "audit-compaction"


class HookOptions(NamedTuple):
    """A hook's flags, as they pass from the installer to the agent's settings, and from the hook to its worker."""

    probes: Sequence[str] = ()
    pins: Sequence[str] = ()
    only_probes: bool = False
    no_rules: bool = False
    agent_decisions: bool = False
    scorer: str = "lexical"
    timeout: float | None = None

    @property
    def seconds(self) -> float:
        """The deadline."""
        return self.timeout or (LEXICAL_SECONDS if self.scorer == "lexical" else MODEL_SECONDS)

    def flags(self) -> list[str]:
        """Return these options as command-line arguments."""
        flags = [word for path in self.probes for word in ("--probes", path)]
        flags += [word for pin in self.pins for word in ("--pin", pin)]
        flags += [flag for flag, name in _SWITCHES.items() if getattr(self, name)]
        flags += ["--scorer", self.scorer] if self.scorer != "lexical" else []
        return flags + (["--timeout", f"{self.timeout:g}"] if self.timeout else [])

    @classmethod
    def from_flags(cls, flags: Sequence[str]) -> HookOptions | None:
        """Read what `flags` wrote. None for anything else."""
        values: dict[str, list[str]] = {"--probes": [], "--pin": [], "--scorer": ["lexical"], "--timeout": ["0"]}
        switches: dict[str, Any] = {}
        words = (part for word in flags for part in (word.split("=", 1) if word.startswith("--") else [word]))
        try:
            for word in words:
                if word in _SWITCHES:
                    switches[_SWITCHES[word]] = True
                else:
                    values[word].append(next(words))
            timeout, scorer = float(values["--timeout"][-1]), values["--scorer"][-1]
        except (KeyError, StopIteration, ValueError):
            return None
        if not 0 <= timeout <= LONGEST_SECONDS or scorer not in ("lexical", "semantic"):
            return None
        return cls(
            tuple(values["--probes"]), tuple(values["--pin"]), **switches, scorer=scorer, timeout=timeout or None
        )


_SWITCHES = {"--only-probes": "only_probes", "--no-rules": "no_rules", "--agent-decisions": "agent_decisions"}


class Change(NamedTuple):
    """A change to one file: shown first, and made only if the file is still what it was."""

    path: Path
    before: str | None
    after: str | None
    """None: there is no such file."""
    shown: str
    """The change in words and our own values. A diff would show the rows around it, and settings hold keys."""
    without_hook: str | None = None
    """What undoing it has to bring back, where `is_undoable`."""
    is_undoable: bool = False


class Hook(ABC):
    """Installs an agent's hooks and answers them. Events and answers have Claude Code's shape unless it says otherwise.

    The front process loads it before every tool call, so it imports heavy modules on use.
    """

    program: str
    """The agent's own command."""
    next_steps: str
    """What the user is told after installing it."""
    first_step = "start a new session"
    """The same in a few words, for a hook that has never run."""
    events: ClassVar[Mapping[str, Moment]]
    """The events that it answers, by `hook_event_name`."""

    @abstractmethod
    def home(self) -> Path:
        """Return the folder that shows that the agent has been used here."""

    @abstractmethod
    def places(self, scope: Scope) -> dict[str | None, Path]:
        """Return each file or folder that it goes into, by profile. Empty if the agent has none of this scope."""

    @abstractmethod
    def install(self, place: Path, command: Sequence[str], seconds: float) -> list[Change]:
        """Return the changes that make the agent run `command` and wait `seconds` for it. Nothing is written."""

    @abstractmethod
    def uninstall(self, place: Path) -> list[Change]:
        """Return the changes that remove it. Nothing is written."""

    @abstractmethod
    def installed(self, place: Path) -> list[str] | None:
        """Return the command that the agent runs, or None if there is no hook of ours."""

    def is_complete(self, place: Path, command: Sequence[str], seconds: float) -> bool:
        """Whether what is installed does all that this release would install."""
        return not self.install(place, command, seconds)

    def for_one_run(self, command: Sequence[str], seconds: float, folder: Path) -> list[str]:
        """Return the flags that make one run of the agent use `command`, if it has any. Files go in `folder`."""
        return []

    def project_folder(self, scope: Scope) -> Path:
        """Return the root of the current repository, or for a `local` hook the current folder."""
        folders = (Path.cwd(), *(Path.cwd().parents if scope == "project" else ()))
        return next((folder for folder in folders if os.path.lexists(folder / ".git")), folders[0])

    def obstacle(self, place: Path) -> str | None:
        """Return the setting that keeps the agent from running it, with the fix."""
        return None

    def clean_up(self, place: Path) -> None:  # noqa: B027 - optional
        """Remove the folders that are left empty once its files are gone."""

    def active_profile(self) -> str | None:
        """Return the profile that the agent would start with."""
        return None

    def profile_of(self, event: Event) -> str | None:
        return None

    def moment(self, event: Event) -> Moment | None:
        """Return when this event comes, or None if it needs no answer."""
        name = str(event.get("hook_event_name", "SessionStart"))
        if name == "SessionStart" and name in self.events:
            return _SOURCES.get(str(event.get("source")), "turn")
        return self.events.get(name)

    def example(self, moment: Moment) -> Event | None:
        """Return the fields that make an event one of this moment, if it has any such event."""
        sources = ("startup", "resume", "compact")
        events = ({"hook_event_name": name, "source": source} for name in self.events for source in sources)
        return next((event for event in events if self.moment(event) == moment), None)

    def conversation(self, event: Event) -> Trace:
        """Return the conversation so far."""
        from compaction_audit.agents.logs import read_traces

        path = Path(required(event, "transcript_path")).expanduser().absolute()
        trace = next(read_traces(path), None)
        if trace is None:
            raise InputError("this log holds no conversation", path=path)
        return trace

    def answer(self, event: Event, options: HookOptions, make_block: MakeBlock) -> tuple[Event, str]:
        """Return the `context` to deliver, with any further keys for `reply`, and a note for the log."""
        trace = self.conversation(event)
        if event.get("agent_id") or trace.source == "subagent":
            # The log may be the parent's, and a subagent must not take up the user's tasks.
            options = options._replace(only_probes=True)
        block, note = make_block(trace, options)
        return {"context": block}, note

    def reply(self, event: Event, answer: Event, warning: str | None = None) -> str:
        """Return what to print for an answer. The user is shown the `warning`, where the agent can do that."""
        if self.moment(event) == "before":
            return str(answer["context"])
        output = {"hookEventName": event.get("hook_event_name", "SessionStart"), "additionalContext": answer["context"]}
        fields = {"hookSpecificOutput": answer["context"] and output, "systemMessage": warning}
        given = {key: value for key, value in fields.items() if value}
        return json.dumps(given, ensure_ascii=False) if given else ""

    def denial(self, reason: str) -> Event:
        """Return the answer that stops a tool call."""
        output = {"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason}
        return {"hookSpecificOutput": output}


_SOURCES: dict[str, Moment] = {"startup": "start", "clear": "start", "compact": "after"}


def required(event: Event, key: str) -> str:
    """Return a text field of the event, or raise InputError."""
    value = event.get(key)
    if not isinstance(value, str) or not value:
        raise InputError(f"the event has no `{key}`")
    return value


def current_text(path: Path) -> str | None:
    """Return a file's text with its byte order mark and line ends, so that writing it back changes neither."""
    try:
        return path.read_bytes().decode("utf-8")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise unreadable(path, error) from None
    except UnicodeDecodeError:
        raise InputError("this file is not UTF-8, so it is left as it is", path=path, hint="save it as UTF-8") from None


def apply(changes: Sequence[Change]) -> None:
    """Make the changes, or none of them if a file has changed since they were planned."""
    for change in changes:
        if current_text(change.path) != change.before:
            raise InputError("this file changed in the meantime", path=change.path, hint="run the command again")
    for change in changes:
        if change.after is None:
            change.path.unlink(missing_ok=True)
        else:
            write_atomically(change.path, change.after, private=True)
        with suppress(AuditError, OSError):  # Without its note, an undo still works, though not byte for byte.
            _keep_note(change)


def original_text(path: Path, text: str) -> str | None:
    """Return what the file held before we changed it, if nothing else has changed it since. Else `text`."""
    try:
        note = json.loads(_note_path(path).read_bytes())
        if note["digest"] != _digest(text):
            return text
        return str(text[: note["start"]] + note["removed"] + text[note["end"] :]) if note["existed"] else None
    except (OSError, ValueError, LookupError, TypeError):
        return text


def _keep_note(change: Change) -> None:
    """Note how to undo a change. Only the part that differs is kept: a whole copy would spread the file's keys."""
    from rapidfuzz.distance import Postfix, Prefix

    if not change.is_undoable or change.after is None:
        _note_path(change.path).unlink(missing_ok=True)
        return
    old, new = change.without_hook or "", change.after
    start = Prefix.similarity(old, new)
    tail = Postfix.similarity(old[start:], new[start:])
    note = {"digest": _digest(new), "existed": change.without_hook is not None, "start": start, "end": len(new) - tail}
    note["removed"] = old[start : len(old) - tail]
    write_atomically(_note_path(change.path), json.dumps(note), private=True)


def _note_path(path: Path) -> Path:
    return cache_dir() / "undo" / f"{_digest(os.path.realpath(path))[:16]}.json"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()
