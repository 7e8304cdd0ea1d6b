"""Tell a summary that is none: empty, cut off, an error text, a tool call, or a reply to the last message."""

from __future__ import annotations

import re

from compaction_audit.core.trace import Compaction, Defect, Trace
from compaction_audit.language import analyse, term_set_of
from compaction_audit.language.lexicon import is_word, pattern
from compaction_audit.scoring.passages import passages_of

NOT_SUMMARIES: tuple[Defect, ...] = ("error_text", "fallback", "tool_call", "reply")
"""With these, no model summarised the conversation, and the compaction counts as failed."""

_LONGEST_ERROR = 500
_LONGEST_SKELETON = 2000
_LONGEST_REPLY = 1500
_LONGEST_PREAMBLE = 300
_MOST_RECALLED = 0.3
_ERROR = re.compile(pattern("summary_error"), re.I)
_PLACEHOLDER = re.compile(rf"\W*{pattern('placeholder')}?\W*", re.I)
_ENDS_PROPERLY = re.compile(r"""[.!?)\]>`"'”*|]\s*\Z""")
_TOOL_CALL = re.compile(
    r"""^[\s`]*(?:json\s+)?(?:
        <[|｜]?[\w:]*(?:tool[_▁ -]?(?:calls?|use|code)|function(?:_calls?|=)|invoke\b) | \[TOOL_CALLS?\] | tool_code\b
      | \[?\s*\{[^{}]{0,120}"(?:name|tool|function|tool_calls|type)"\s*:
        .{0,200}?"(?:arguments|parameters|input|args)"\s*:
      | (?:assistant\ )?to=functions\. | functions\.\w+[:(]
    )""",
    re.I | re.M | re.S | re.X,
)
_SPEAKS_OF_USER = re.compile(rf"\b{pattern('user')}", re.I)


def defect_of(trace: Trace, compaction: Compaction) -> Defect | None:
    """Return what is wrong with the compaction's summary as a whole, or None."""
    summary = compaction.summary
    if compaction.defect or summary is None:
        return compaction.defect
    if len(summary) <= _LONGEST_ERROR and _ERROR.search(summary):
        return "error_text"
    if len(summary) <= _LONGEST_SKELETON and all(_PLACEHOLDER.fullmatch(one.text) for one in passages_of(summary)):
        return "empty"
    if (call := _TOOL_CALL.search(summary, 0, 3 * _LONGEST_PREAMBLE)) and _is_no_summary(summary[: call.start()]):
        return "tool_call"
    if len(summary) <= _LONGEST_REPLY and _is_no_summary(summary) and _answers_last_message(trace, compaction):
        return "reply"
    return "cut_off" if _is_cut_off(summary) else None


def _is_no_summary(text: str) -> bool:
    """Whether the text has none of a summary's headings, and does not speak of the user."""
    return not _SPEAKS_OF_USER.search(text) and all(one.section in ("", "code") for one in passages_of(text))


def _answers_last_message(trace: Trace, compaction: Compaction) -> bool:
    """Whether the summary takes up the user's last question or request, and recalls none of their earlier messages."""
    said = [message.text for message in trace.messages[: compaction.position] if message.origin == "user"]
    if len(said) < 3:
        return False
    summary, last = analyse(compaction.summary or ""), analyse(said[-1][-_LONGEST_PREAMBLE:])
    is_asked = "?" in last.text or last.opens_with("asking") or last.has("request")
    is_addressed = summary.has("you") or any(summary.opens_with(cue) for cue in ("yes", "no", "me", "chat"))
    is_answer = (is_asked and bool(last.term_set & summary.term_set)) or (
        is_addressed and (is_asked or summary.has("me"))
    )
    earlier = (terms for text in said[:-1] if len(terms := term_set_of(text[:_LONGEST_PREAMBLE]) - last.term_set) >= 3)
    return is_answer and all(len(terms & summary.term_set) <= _MOST_RECALLED * len(terms) for terms in earlier)


def _is_cut_off(summary: str) -> bool:
    """Whether it stops in mid-sentence. A missing full stop counts only where earlier rows have theirs."""
    *earlier, last = [row.strip() for row in summary.splitlines() if row.strip()]
    if _ENDS_PROPERLY.search(last):
        return False
    if last.endswith((",", ":", "(", " -")) or last.count("(") > last.count(")") or last.count("**") % 2:
        return True
    tail = passages_of(summary)[-1].words if passages_of(summary) else None
    if tail is None or len(tail.tokens) < 3 or re.search(r"\S*[/.]\S+$", last):
        return False
    if is_word(last.rpartition(" ")[2].lower(), "dangling"):
        return True
    sentences = [row for row in earlier[-8:] if len(row.split()) >= 6]
    return len(sentences) >= 2 and all(map(_ENDS_PROPERLY.search, sentences)) and not last.startswith(("-", "*", "#"))
