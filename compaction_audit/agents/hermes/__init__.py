"""Hermes Agent."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compaction_audit.agents.registry import Agent, Selection

if TYPE_CHECKING:
    from compaction_audit.agents.shared.config import Linter
    from compaction_audit.agents.shared.hooks import Hook
    from compaction_audit.agents.shared.records import Records
    from compaction_audit.core.asking.program import Call
    from compaction_audit.core.files import StrPath
    from compaction_audit.core.trace import Trace


class Hermes(Agent):
    name = "hermes"
    title = "Hermes"
    store_title = "the state.db of Hermes"
    hook_help = "Answer the Hermes plugin, or a shell hook of Hermes."
    has_rows = True
    has_profiles = True
    can_be_asked = True

    def recognises(self, record: dict[str, Any]) -> bool:
        if "messages" not in record:  # Every log is offered here first, and the reader is slow to import.
            return False
        from compaction_audit.agents.hermes.reader import is_export

        return is_export(record)

    def read(self, records: Records) -> Iterator[Trace]:
        from compaction_audit.agents.hermes.reader import read_export
        from compaction_audit.agents.shared.records import OBJECTS

        # A line is a whole session, so a damaged line may belong to any conversation: read all before giving one out.
        numbered = [(records.at, record) for record in records.decode(OBJECTS)]
        problems = records.take_problems()
        for trace in read_export(records.path, numbered):
            yield replace(trace, problems=trace.problems + problems)

    def is_store(self, path: StrPath) -> bool:
        from compaction_audit.agents.hermes.home import is_hermes

        return is_hermes(path)

    def read_store(self, path: StrPath, selection: Selection) -> Iterator[Trace]:
        from compaction_audit.agents.hermes.reader import read_hermes

        return read_hermes(path, session=selection.session, profile=selection.profile, source=selection.source)

    def log_folders(self) -> list[Path]:
        from compaction_audit.agents.hermes.home import default_home

        return [default_home()]

    def files_of(self, log: Path) -> list[Path]:
        return [*log.glob("state.db*"), *log.glob("profiles/*/state.db*")] if log.is_dir() else [log]

    def settings_beside(self, log: Path, profile: str | None) -> list[Path]:
        from compaction_audit.agents.hermes.home import profiles

        found = profiles(log.resolve() if log.is_file() else log)
        return [one.folder / "config.yaml" for one in found if len(found) == 1 or one.name == profile]

    def ask(self, call: Call) -> str:
        from compaction_audit.agents.hermes.ask import ask

        return ask(call)

    def linter(self) -> Linter:
        from compaction_audit.agents.hermes.lint.linter import LINTER

        return LINTER

    def hook(self) -> Hook:
        from compaction_audit.agents.hermes.hook import PluginHook

        return PluginHook()


AGENT = Hermes()
