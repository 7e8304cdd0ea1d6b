"""OpenCode."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compaction_audit.agents.registry import Agent, Selection, folder_from

if TYPE_CHECKING:
    from compaction_audit.agents.shared.hooks import Hook
    from compaction_audit.agents.shared.records import Records
    from compaction_audit.core.asking.program import Call
    from compaction_audit.core.files import StrPath
    from compaction_audit.core.trace import Trace


class OpenCode(Agent):
    name = "opencode"
    title = "OpenCode"
    hook_help = "Answer our plugin in OpenCode."
    store_title = "the opencode.db of OpenCode"
    can_be_asked = True

    def recognises(self, record: dict[str, Any]) -> bool:
        from compaction_audit.agents.opencode.reader import recognises

        return recognises(record)

    def read(self, records: Records) -> Iterator[Trace]:
        from compaction_audit.agents.opencode.reader import read

        return read(records)

    def is_store(self, path: StrPath) -> bool:
        from compaction_audit.agents.opencode.store import is_store

        return is_store(path)

    def read_store(self, path: StrPath, selection: Selection) -> Iterator[Trace]:
        from compaction_audit.agents.opencode.store import read_store

        return read_store(path, selection)

    def hook(self) -> Hook:
        from compaction_audit.agents.opencode.hook import OpenCodeHook

        return OpenCodeHook()

    def ask(self, call: Call) -> str:
        from compaction_audit.agents.opencode.ask import ask

        return ask(call)

    def log_folders(self) -> list[Path]:
        data = folder_from("XDG_DATA_HOME", ".local/share") / "opencode"
        if (named := os.environ.get("OPENCODE_DB")) and named != ":memory:":
            return [data / named]
        return [data / "opencode.db", *sorted(data.glob("opencode-*.db"))]  # A preview channel has its own.


AGENT = OpenCode()
