"""Telling the human's words from the summaries and other text that Hermes puts in the same rows."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from compaction_audit.agents.hermes.rows import as_object
from compaction_audit.core.trace import Channel, Origin, split_repair_blocks

_SUMMARY_START = re.compile(r"\s*(?:\[CONTEXT COMPACTION(?: [—–-]+ REFERENCE ONLY)?\][^\n]*|\[CONTEXT SUMMARY\]:)")
_SUMMARY_END = re.compile(r"^--- END OF CONTEXT SUMMARY [^\n]*?---", re.MULTILINE)
_MERGED_START = re.compile(r"\s*\[PRIOR CONTEXT [—–-][^\]\n]*\]")
_MERGED_END = re.compile(r"^\[END OF PRIOR CONTEXT [—–-][^\]\n]*\]", re.MULTILINE)
_HEADING = re.compile(r"^## (.+?)\s*$", re.MULTILINE)
_FALLBACK = re.compile(r"^(?:Recovered from a deterministic fallback|## Last Dropped Turns)", re.MULTILINE)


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


class Part(NamedTuple):
    """One author's text within a row."""

    origin: Origin
    text: str
    channel: Channel = "prompt"
    answers: str | None = None


def split_summaries(text: str, *, flagged: bool = False) -> tuple[list[str], str]:
    """Return a row's summaries, newest first, and its own text. `flagged` is later builds' summary column."""
    summaries: list[str] = []
    trailing: list[str] = []
    # A row that took in one summary can take in the next as well.
    while start := _MERGED_START.match(text):
        ends = [end for end in _MERGED_END.finditer(text) if _SUMMARY_START.match(text, end.end())]
        if not ends:
            break
        summary, rest = _unframe(text[ends[-1].end() :])
        summaries.append(summary)
        trailing.insert(0, rest)
        text = text[start.end() : ends[-1].start()].strip()
    if _SUMMARY_START.match(text) or (flagged and not summaries):
        summary, text = _unframe(text)
        summaries.append(summary)
    if not summaries:
        return [], text
    return summaries, "\n\n".join(part for part in (text, *trailing) if part)


def is_fallback(summary: str) -> bool:
    """Whether Hermes wrote a summary without a model. One that only mentions an earlier fallback is none."""
    return bool(_FALLBACK.search(summary)) and "User asked (deterministic, from compacted turns)" not in summary


def is_rolling(summary: str) -> bool:
    """Whether a summary has the shape that micro-compaction gives it: free text under one heading."""
    return _HEADING.findall(summary) == ["Historical Task Snapshot"] and "User asked" not in summary


def user_parts(text: str, job_prompt: str | None = None) -> list[Part]:
    """Split a user row by author. For a cron run, `job_prompt` is the job's current prompt."""
    parts = []
    start = 0
    for todo in _TODO.finditer(text):
        parts += [*_split(text[start : todo.start()], job_prompt), Part("host", todo[0])]
        start = todo.end()
    parts += _split(text[start:], job_prompt)
    return _without_blanks(parts)


def added_parts(content: str, sent: str) -> list[Part]:
    """Return what the model was sent beyond a row's content: host notes before it, memory and plugin text after."""
    before, found, after = sent.partition(content.strip()) if content.strip() else ("", "", sent)
    if not found and content.strip():
        return _without_blanks([Part("host", sent)])
    plugin_text, blocks = split_repair_blocks(_RECALLED.sub("", after))
    parts = [Part("host", text) for text in (before, *_RECALLED.findall(after))]
    return _without_blanks(parts + [Part("reinjected", text) for text in (plugin_text, *blocks)])


def split_tool_result(text: str, tool: str | None) -> tuple[str, list[Part]]:
    """Return a tool's result, and what the human said in it: an answer to `clarify`, or mid-turn messages."""
    parts: list[Part] = []
    # Only at the very end: elsewhere the marker is part of something that the tool read.
    if text.rstrip().endswith(_STEER_CLOSE):
        for opening in reversed(list(_STEER_OPEN.finditer(text))):
            message = text[opening.end() :].rstrip()
            if not message.endswith(_STEER_CLOSE):
                break
            parts[:0] = _human_parts(message.removesuffix(_STEER_CLOSE), "queued")
            text = text[: opening.start()].removesuffix("\n")
    if tool == "clarify":
        parts[:0] = _clarification(text)
    return text, _without_blanks(parts)


def _unframe(text: str) -> tuple[str, str]:
    """Return a summary without Hermes's framing, and the text that follows it."""
    prefix = _SUMMARY_START.match(text)
    body = text[prefix.end() :] if prefix else text
    end = _SUMMARY_END.search(body)
    return (body[: end.start()].strip(), body[end.end() :].strip()) if end else (body.strip(), "")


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
        yield from _human_parts(text[start:], "prompt")
    elif _SKILL.match(text):
        start, end = _skill_instruction(text)
        yield Part("host", text[:start])
        yield from _human_parts(text[start:end], "command")
        yield Part("host", text[end:])
    else:
        yield from _human_parts(text, "prompt")


def _human_parts(text: str, channel: Channel) -> Iterator[Part]:
    appended = _APPENDED.search(text)
    end = appended.start() if appended else len(text)
    words, blocks = split_repair_blocks(text[:end])
    yield Part("user", words, channel)
    yield from (Part("reinjected", block) for block in blocks)
    yield Part("host", text[end:])


def _note_end(text: str, start: int) -> int | None:
    """Return where the host's note at `start` ends, or None if there is none."""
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
    """Return the span of the human's words in an expanded skill."""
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
    """Return where the job's prompt starts in a cron row.

    It comes last, after skills, boilerplate, and the fenced output of other jobs and of a script.
    """
    if job_prompt and job_prompt.strip() and text.endswith(f"\n```\n\n{job_prompt.strip()}"):
        return len(text) - len(job_prompt.strip())
    boilerplate = 0 if text.startswith(_CRON) else text.index(_SKILL_INSTRUCTION + _CRON)
    gap = text.find("\n\n", boilerplate)
    start = gap + 2 if gap >= 0 else len(text)
    while data := _CRON_DATA.match(text, start):
        start = _data_end(text, data.end())
    return start


def _data_end(text: str, start: int) -> int:
    """Return where fenced output ends.

    Output and prompt can both hold fences, so the closing one is the one that leaves each side with whole pairs.
    """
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


def _clarification(result: str) -> list[Part]:
    form = as_object(result)
    answer, choices = form.get("user_response"), form.get("choices_offered")
    if not isinstance(answer, str) or answer.startswith(_NO_ANSWER):
        return []
    offered = [str(choice) for choice in choices] if isinstance(choices, list) else []
    question = "\n".join([str(form.get("question") or ""), *(f"- {choice}" for choice in offered)])
    return [Part("user", answer, "picked" if answer in offered else "answer", question)]


def _without_blanks(parts: list[Part]) -> list[Part]:
    return [part._replace(text=part.text.strip()) for part in parts if part.text.strip()]
