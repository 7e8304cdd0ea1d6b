"""Read the single sentences, which teach what wording alone says about a line."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from compaction_audit.language import Words
from compaction_audit.scoring.offline.engines.semantic import Models
from compaction_audit.scoring.offline.fitted import Array

FOLDER = Path(__file__).parent / "sentences"
_LINES = ("constraint", "decision", "task")


@dataclass
class Sentence:
    words: Words
    type: str
    embedding: Array | None = None

    def target(self, name: str) -> bool | None:
        if name in ("line", "core"):
            return self.type in (*_LINES, "replacing")
        if name == "pasted":
            return None if self.type == "constraint" else False
        if name == "standing":
            return {"constraint": True, "task": False, "errand": False}.get(self.type)
        if name == "revokes":
            # A choice often replaces an earlier one.
            return None if self.type == "decision" else self.type in ("lifting", "replacing")
        return None if name in _LINES and self.type not in _LINES else self.type == name


def load_sentences(models: Models | None) -> list[Sentence]:
    sentences = []
    for file in sorted(FOLDER.glob("*.txt")):
        for row in filter(None, map(str.strip, file.read_text(encoding="utf-8").splitlines())):
            if row.startswith("# "):
                current = row[2:].replace("rule", "constraint")
            else:
                sentences.append(Sentence(Words(row), current))
    if models:
        for sentence, vector in zip(sentences, models.manner([s.words.text for s in sentences]), strict=True):
            sentence.embedding = vector
    return sentences
