"""A folder of questions and answers, as plain files that anyone can read and write."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from compaction_audit.core.cache import key_of
from compaction_audit.core.files import read_text, write_atomically

FILES = "files"
"""The author of every answer file that this program did not write."""


class Reply(NamedTuple):
    text: str
    author: str = FILES
    """The `identity` of the back end that gave it."""


@dataclass(frozen=True)
class Store:
    """Holds `HASH.question.md`, `HASH.answer.txt`, and for an answer that we fetched `HASH.author.txt`."""

    folder: Path

    def name_of(self, question: str, author: str | None = None) -> str:
        """Return the HASH of a question. With `author`, it is one under which no one else's answer is stored."""
        name = key_of(question).hex()[:16]
        if author is not None and (reply := self.read(name)) and reply.author != author:
            return key_of(question, author).hex()[:16]
        return name

    def read(self, name: str) -> Reply | None:
        answer, author = self.folder / f"{name}.answer.txt", self.folder / f"{name}.author.txt"
        if not answer.exists():
            return None
        return Reply(read_text(answer), read_text(author).strip() if author.exists() else FILES)

    def put_question(self, name: str, question: str) -> None:
        if not (path := self.folder / f"{name}.question.md").exists():
            write_atomically(path, question, private=True)
        # Left by a killed run, or beside a deleted answer, it would vouch for whoever answers next.
        (self.folder / f"{name}.author.txt").unlink(missing_ok=True)

    def put_answer(self, name: str, reply: Reply) -> None:
        write_atomically(self.folder / f"{name}.author.txt", reply.author + "\n", private=True)
        write_atomically(self.folder / f"{name}.answer.txt", reply.text, private=True)
