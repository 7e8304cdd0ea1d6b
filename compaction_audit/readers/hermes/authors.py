"""Telling the human's words from the text that Hermes puts in the same rows."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from compaction_audit.readers.hermes.rows import as_object
from compaction_audit.trace import Channel, Origin, split_repair_blocks


class Part(NamedTuple):
    origin: Origin
    text: str
    channel: Channel = "prompt"
    answers: str | None = None


# All that follows one of these is the host's.
_EVENT = re.compile(
    r"\[IMPORTANT: (?:Background process|MCP servers)|\[ASYNC DELEGATION|\[Cron delivery:|Cronjob Response:"
    r"|\[Continuing toward|\[Session was just handed off|\[Delivered from |\[STILL IN PROGRESS"
    r"|\[Planning state preserved|Continue from the compressed conversation context above\."
    r"|You've reached the maximum number of tool-calling iterations|You just executed tool calls but returned an empty"
    r"|\(The user sent a message with no text content\)"
)
# A note in brackets, which the human's text may follow.
_NOTE = re.compile(
    r"\[(?:System:|System note:|Note: model was just switched|The user sent|The user attached|User sent "
    r"|If you need a closer look|Triggering message id:|Voice input —|voice message could not"
    r"|[A-Z][a-z]{2} \d{4}-\d\d-\d\d \d\d:\d\d:\d\d|\d{4}-\d\d-\d\dT\d\d:)"
)
_QUOTE = re.compile(r'\[Replying to[^\n"]{0,80}".*?"\](?=\n\n|\s*\Z)', re.DOTALL)
_BACKGROUND = re.compile(
    r"\[(?:Recent channel messages|Observed \w+ group context|Thread context)[^\]\n]*\].*?"
    r"^\[(?:New message|Current addressed message|End of thread context)[^\]\n]*\]",
    re.DOTALL | re.MULTILINE,
)
# Nothing marks the end of an inlined document. Its caption, if it has one, comes last.
_DOCUMENT = re.compile(r"\[Content of [^\]\n]+\]:\n(?:.*\n\n|.*)", re.DOTALL)
_TODO = re.compile(r"(?:\A|(?<=\n))\[Your active task list was preserved across context compression\](?:\n.+)*")
_APPENDED = re.compile(
    r"\n\n(?:--- (?:Attached Context|Context Warnings) ---\n|\[Planning state preserved|\[STILL IN PROGRESS)"
)

_SKILL = re.compile(r"\[IMPORTANT: The (?:user has invoked the|following skill\(s\) were listed|\".+\" skill is auto)")
_SKILL_INSTRUCTION = "The user has provided the following instruction alongside the skill invocation: "
_BUNDLE_INSTRUCTION = re.compile(r"\nUser instruction: (.*?)(?=\n\n\[Loaded as part of the |\Z)", re.DOTALL)
_SKILL_FOOTER = re.compile(r"^(?:\[Skill (?:directory|config|setup note)|Load any of these with).*(?:\n.+)*", re.M)

_CRON = "[IMPORTANT: You are running as a scheduled cron job."
_CRON_DATA = re.compile(r"## (?:Script Output|Script Error|Output from job '[^'\n]*')\n.*\n\n```\n")
_FENCE = re.compile(r"^```.*", re.MULTILINE)
_CUT_DATA = "[... output truncated ...]\n"

_STEER_OPEN = re.compile(r"(?:\A|\n)\[OUT-OF-BAND USER MESSAGE[^\]\n]*\]\n")
_STEER_CLOSE = "[/OUT-OF-BAND USER MESSAGE]"
_NO_ANSWER = ("The user did not provide a response", "[user did not respond", "[clarify prompt", "[oneshot mode")
_RECALLED = re.compile(r"<memory-context>.*?</memory-context>", re.DOTALL)


def user_parts(text: str, job_prompt: str | None = None) -> list[Part]:
    """Split a user row by author. `job_prompt` is today's prompt of the cron job that this is a run of."""
    parts = []
    start = 0
    for todo in _TODO.finditer(text):
        parts += [*_split(text[start : todo.start()], job_prompt), Part("host", todo[0])]
        start = todo.end()
    parts += _split(text[start:], job_prompt)
    return _tidy(parts)


def _split(text: str, job_prompt: str | None) -> Iterator[Part]:
    text = text.strip()
    position = 0
    while end := _note_end(text, position):
        position = end
        while position < len(text) and text[position].isspace():
            position += 1
    yield Part("host", text[:position])
    text = text[position:]
    if _EVENT.match(text):
        yield Part("host", text)
    elif text.startswith(_CRON) or (_SKILL.match(text) and _SKILL_INSTRUCTION + _CRON in text):
        start = _job_prompt_start(text, job_prompt)
        yield Part("host", text[:start])
        yield from _human(text[start:], "prompt")
    elif _SKILL.match(text):
        start, end = _skill_instruction(text)
        yield Part("host", text[:start])
        yield from _human(text[start:end], "command")
        yield Part("host", text[end:])
    else:
        yield from _human(text, "prompt")


def _human(text: str, channel: Channel) -> Iterator[Part]:
    appended = _APPENDED.search(text)
    end = appended.start() if appended else len(text)
    words, blocks = split_repair_blocks(text[:end])
    yield Part("user", words, channel)
    yield from (Part("reinjected", block) for block in blocks)
    yield Part("host", text[end:])


def _note_end(text: str, start: int) -> int | None:
    for pattern in (_QUOTE, _BACKGROUND, _DOCUMENT):
        if match := pattern.match(text, start):
            return match.end()
    if not _NOTE.match(text, start) and not text.startswith("[Replying to", start):
        return None
    depth = 0
    for bracket in re.compile(r"[\[\]]").finditer(text, start):
        depth += 1 if bracket[0] == "[" else -1
        if depth == 0:
            return bracket.end()
    unbalanced = text.find("]\n\n", start)
    return unbalanced + 1 if unbalanced >= 0 else len(text)


def _skill_instruction(text: str) -> tuple[int, int]:
    """Where the human's words are in an expanded skill."""
    first_line = text.partition("\n")[0]
    if "skill bundle," in first_line:
        bundle = _BUNDLE_INSTRUCTION.search(text)
        return bundle.span(1) if bundle else (len(text), len(text))
    if "is auto-loaded" in first_line:
        return max((footer.end() for footer in _SKILL_FOOTER.finditer(text)), default=len(text)), len(text)
    # A skill's own text may quote the marker, so the last one counts.
    marker = text.rfind(_SKILL_INSTRUCTION)
    if marker < 0:
        return len(text), len(text)
    note = text.find("\n\n[Runtime note:", marker)
    return marker + len(_SKILL_INSTRUCTION), note if note >= 0 else len(text)


def _job_prompt_start(text: str, job_prompt: str | None) -> int:
    """A cron row is skills, boilerplate, fenced output of other jobs and of a script, and last the job's prompt."""
    if job_prompt and job_prompt.strip() and text.endswith(f"\n```\n\n{job_prompt.strip()}"):
        return len(text) - len(job_prompt.strip())
    boilerplate = 0 if text.startswith(_CRON) else text.index(_SKILL_INSTRUCTION + _CRON)
    gap = text.find("\n\n", boilerplate)
    start = gap + 2 if gap >= 0 else len(text)
    while data := _CRON_DATA.match(text, start):
        start = _data_end(text, data.end())
    return start


def _data_end(text: str, start: int) -> int:
    """Both the output and the prompt can hold fences. The closing one leaves each side with whole pairs."""
    fences = list(_FENCE.finditer(text, start))
    closers = [
        (count, fence)
        for count, fence in enumerate(fences)
        if fence[0] == "```" and text[fence.end() : fence.end() + 2] in ("\n\n", "")
    ]
    for count, fence in closers:
        if text.endswith(_CUT_DATA, 0, fence.start()) or (count % 2 == 0 and (len(fences) - count) % 2 == 1):
            return min(fence.end() + 2, len(text))
    return min(closers[-1][1].end() + 2, len(text)) if closers else len(text)


def added_parts(content: str, sent: str) -> list[Part]:
    """What the model was sent beyond a row's content: the host's notes before it, memory and plugin text after."""
    before, found, after = sent.partition(content.strip()) if content.strip() else ("", "", sent)
    if not found and content.strip():
        return _tidy([Part("host", sent)])
    plugin_text, blocks = split_repair_blocks(_RECALLED.sub("", after))
    parts = [Part("host", text) for text in (before, *_RECALLED.findall(after))]
    return _tidy(parts + [Part("reinjected", text) for text in (plugin_text, *blocks)])


def split_tool_result(text: str, tool: str | None) -> tuple[str, list[Part]]:
    """A tool's result, and what the human said in it: an answer to `clarify`, or messages sent in mid-turn."""
    parts: list[Part] = []
    # Only at the very end: elsewhere the marker is part of something that the tool read.
    if text.rstrip().endswith(_STEER_CLOSE):
        for opening in reversed(list(_STEER_OPEN.finditer(text))):
            message = text[opening.end() :].rstrip()
            if not message.endswith(_STEER_CLOSE):
                break
            parts[:0] = _human(message.removesuffix(_STEER_CLOSE), "queued")
            text = text[: opening.start()].removesuffix("\n")
    if tool == "clarify":
        parts[:0] = _clarification(text)
    return text, _tidy(parts)


def _clarification(result: str) -> list[Part]:
    form = as_object(result)
    answer, choices = form.get("user_response"), form.get("choices_offered")
    if not isinstance(answer, str) or answer.startswith(_NO_ANSWER):
        return []
    offered = [str(choice) for choice in choices] if isinstance(choices, list) else []
    question = "\n".join([str(form.get("question") or ""), *(f"- {choice}" for choice in offered)])
    return [Part("user", answer, "picked" if answer in offered else "answer", question)]


def _tidy(parts: list[Part]) -> list[Part]:
    return [part._replace(text=part.text.strip()) for part in parts if part.text.strip()]
