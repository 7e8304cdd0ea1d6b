"""The note in the git folder that says where an open round stands, and the patches of all that the loop undid."""

from __future__ import annotations

import json
from pathlib import Path

from pydantic import Field

from compaction_audit.files import write_atomically
from compaction_audit.loop.git import Repo
from compaction_audit.loop.records import Round, Stored, read_record
from compaction_audit.loop.worktree import Surroundings


class Journal(Stored):
    """It exists only while a run is going on, or after one was cut short."""

    branch: str | None
    head: str
    """The commit to come back to."""
    trials: list[str] = Field(default_factory=list)
    """Other commits of the loop's own, whose files may be lying in the work tree."""
    surroundings: Surroundings = Surroundings()
    expected: list[str] = Field(default_factory=list)
    """Patterns of the paths that the running step is likely to write."""
    round: Round | None = None
    """As it stood before the running step."""
    attempt: str | None = None
    """The tree that an interrupted developing agent left."""


class Private:
    """The loop's folder inside the git folder, where no diff and no `git clean` reaches."""

    def __init__(self, repo: Repo) -> None:
        self.folder = repo.git_dir / "goal-loop"
        self.drafts = self.folder / "round"
        self.saved = self.folder / "saved"
        self.logs = self.folder / "logs"
        self._journal = self.folder / "journal.json"

    def read_journal(self) -> Journal | None:
        hint = "check the work tree with `git status`, then delete this file"
        return read_record(Journal, self._journal, hint=hint) if self._journal.exists() else None

    def write_journal(self, journal: Journal) -> None:
        # Not masked, since its paths have to be exact.
        write_atomically(self._journal, json.dumps(journal.model_dump(), default=str))

    def drop_journal(self) -> None:
        self._journal.unlink(missing_ok=True)

    def save(self, label: str, patch: bytes) -> Path:
        """Keep a patch until the round's records are committed. The same patch is kept once."""
        number = 1
        while (path := self.saved / f"{label}-{number}.patch").exists() and path.read_bytes() != patch:
            number += 1
        write_atomically(path, patch)
        return path

    def set_aside(self, folder: Path) -> Path:
        """Move a nested repository out of the work tree."""
        number = 1
        while (place := self.folder / "set-aside" / f"{folder.name}-{number}").exists():
            number += 1
        place.parent.mkdir(exist_ok=True)
        return folder.rename(place)
