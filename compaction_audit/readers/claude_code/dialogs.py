"""The human's words inside tool results: answers to forms, approved plans and refusals."""

from __future__ import annotations

import re
from typing import Any

from compaction_audit.readers.builder import Builder
from compaction_audit.readers.claude_code.wording import CLARIFY_TEMPLATES, refusal_words
from compaction_audit.readers.forms import Question, add_answers
from compaction_audit.readers.values import as_dict, as_dicts, as_text, text_blocks

ASK = "AskUserQuestion"
TOOLS = (ASK, "ExitPlanMode")
OPENINGS = ("User has a", "Your questions have been answered", "User responses:")
"""How the results of those two tools begin."""

_NUMBERED = re.compile(r"^(\d{1,3})\. ", re.MULTILINE)
_ANSWERS_END = re.compile(r'"(?:, "|\. You can now continue| user notes: |\.?$)')


def add_refusal(builder: Builder, result: str, arguments: dict[str, Any]) -> None:
    words = refusal_words(result)
    if not words.startswith(CLARIFY_TEMPLATES):
        builder.say("user", words, "refusal")
        return
    # The human put the form aside. The text is the host's, but for the answers given so far.
    for question in map(Question.parse, as_dicts(arguments.get("questions"))):
        answer = words.partition(f'- "{question.text}"\n  Answer: ')[2].partition('\n- "')[0]
        add_answers(builder, question, [answer])


def add_plan(builder: Builder, result: str, details: dict[str, Any], arguments: dict[str, Any]) -> None:
    if result.startswith("User has approved"):
        shown = result.partition("## Approved Plan")[2].partition("\n")[2]
        builder.say("plan", as_text(details.get("plan")) or as_text(arguments.get("plan")) or shown)


def add_form(builder: Builder, result: str, details: dict[str, Any], arguments: dict[str, Any]) -> None:
    asked = [Question.parse(item) for item in as_dicts(details.get("questions") or arguments.get("questions"))]
    questions = {question.text: question for question in asked}
    answers = as_dict(details.get("answers"))
    if not answers and result.startswith("User responses:"):
        _add_numbered_answers(builder, result.removeprefix("User responses:"), asked)
        return
    answers = answers or _quoted_answers(result, asked)
    notes = as_dict(details.get("annotations"))
    for text in dict.fromkeys([*answers, *notes]):
        given = [*text_blocks(answers.get(text)), as_text(as_dict(notes.get(text)).get("notes"))]
        add_answers(builder, questions.get(text, Question(text)), given)


def _add_numbered_answers(builder: Builder, text: str, asked: list[Question]) -> None:
    """Some hosts return the answers as a list: `1. answer`."""
    before, *rest = _NUMBERED.split(text)
    if [int(number) for number in rest[::2]] == list(range(1, len(asked) + 1)) and not before.strip():
        for question, answer in zip(asked, rest[1::2], strict=True):
            add_answers(builder, question, [answer])
    elif len(asked) == 1:
        add_answers(builder, asked[0], [text])
    else:
        builder.say("user", text.strip(), "answer", "\n".join(map(str, asked)) or None)


def _quoted_answers(result: str, asked: list[Question]) -> dict[str, Any]:
    """From the text for the model, `"question"="answer"`, where the log has nothing better."""
    rests = {question.text: result.partition(f'"{question.text}"="')[2] for question in asked}
    return {text: _ANSWERS_END.split(rest, maxsplit=1)[0] for text, rest in rests.items() if rest}
