"""Answers to the multiple-choice forms that agents show. The agent wrote the questions and the options."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from compaction_audit.readers.builder import Builder
from compaction_audit.readers.values import as_dicts, as_text


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    options: tuple[tuple[str, str], ...] = ()
    """Label and description."""

    @classmethod
    def parse(cls, question: dict[str, Any]) -> Question:
        options = as_dicts(question.get("options"))
        pairs = ((_one_line(option.get("label")), _one_line(option.get("description"))) for option in options)
        return cls(as_text(question.get("question")), tuple(pair for pair in pairs if pair[0]))

    def __str__(self) -> str:
        return "\n".join([self.text, *(f"- {label}: {detail}".rstrip() for label, detail in self.options)])

    def split(self, answer: str) -> tuple[str, str]:
        """The picked labels that open an answer, joined by commas as the forms do, and the typed rest."""
        labels = sorted((label for label, _ in self.options), key=len, reverse=True)
        picked: list[str] = []
        rest = answer.strip()
        while label := next((label for label in labels if rest == label or rest.startswith(f"{label}, ")), None):
            picked.append(label)
            labels.remove(label)
            rest = rest[len(label) + 2 :]
        return ", ".join(picked), rest


def add_answers(builder: Builder, question: Question, answers: Iterable[str]) -> None:
    """One message for what was picked, and one for each text that was typed."""
    picks, typed = [], []
    for answer in dict.fromkeys(answer.strip() for answer in answers):
        picked, rest = question.split(answer)
        if rest:
            typed.append(answer)  # "Yes, but not on Fridays" is no pick of "Yes".
        elif picked:
            picks.append(picked)
    builder.say("user", ", ".join(picks), "picked", str(question))
    for text in typed:
        builder.say("user", text, "answer", str(question))


def _one_line(value: Any) -> str:
    return as_text(value).replace("\n", " ").strip()
