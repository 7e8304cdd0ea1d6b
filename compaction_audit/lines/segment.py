"""Cut a message into the spans that could each be a line, leaving out code and pasted output."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from compaction_audit.language import analyse, lexicon_for, tokens_of
from compaction_audit.language.lexicon import Lexicon
from compaction_audit.language.sentences import BULLET, Span, enclosed_spans, limit_length, sentence_spans

LONGEST_LINE = 380
_WRAPPED_ROW = 60
_FENCE = re.compile(r"```.*?```|~~~.*?~~~", re.S)
_ROW = re.compile(r"[^\n]+")
_OUTPUT = re.compile(
    r"""\s*(?:
        [>$❯➜│┃|┌└├╭╰─═⎿⏺●✓✔✗✘×]                    # a quotation, a prompt, a table or a tool's frame
      | \[?\d{4}[-/]\d\d[-/]\d\d[T\ ]\d | \[?\d\d:\d\d:\d\d # a timestamp
      | \[?(?:ERROR|WARN(?:ING)?|INFO|DEBUG|FATAL|FAIL(?:ED)?|PASS(?:ED)?|TRACE)\b[\]:\ ]
      | (?:error|warning|fatal|hint|panic|npm\ \w+)(?:\[\w+\])?[:!]\ | \w+(?:Error|Exception|Warning):
      | Traceback\ | File\ " | at\ \S+\ \(\S+:\d | \S+\.\w+:\d+(?::\d+)?:\ | diff\ --git | @@\ | \+\+\+\ | ---
      | // | /\* | </?[A-Za-z][\w-]*(?:\ [^>]*)?>\s*$ | "[\w-]+":
      | (?:def|func|fn|class|const|var|import)\ \w.*[({=;:]\s*$
      | \[(?:Image|Pasted)[^\]]*\]\s*$ | ===
      | (?:[-*]\s)?\s*(?:!?\[[^\]]*\]\([^)]*\)[\d\s()]*)+$     # the links of a pasted web page
      | \d+(?:\s{4}|\s*[→│]|\s[+-]\s\s)                     # a numbered row of code
    )""",
    re.X,
)
_CODE_END = re.compile(r"(?:[{}]|\);|\],?|=>)\s*$")
_NOT_PROSE = re.compile(r"`[^`]*`|https?://\S+|[@~]?[\w.-]*/[\w./-]+")
_WORD = re.compile(r"[^\W\d_]")


@dataclass(frozen=True, slots=True)
class Segment:
    start: int
    end: int
    text: str
    paragraph: int
    mark: str = ""
    """The bullet or number of the list item that it is in."""
    lead_in: str = ""
    """The row that introduces its list."""
    is_heading: bool = False
    is_clause: bool = False
    """It is a part of a sentence."""


@lru_cache(maxsize=2048)
def segment(text: str) -> tuple[list[Segment], float]:
    """The message's segments, and the share of it that was left out as code or output."""
    prose = _FENCE.sub(lambda match: "\n" * len(match.group()), text)
    lexicon = lexicon_for(tokens_of(prose[:2000]))
    segments: list[Segment] = []
    paragraph, previous_end, lead_in, kept = 0, 0, "", 0
    for start, end in _rows(prose):
        paragraph += prose.count("\n", previous_end, start) > 1
        previous_end, kept = end, kept + end - start
        bullet = BULLET.match(prose, start, end)
        row = prose[start:end].strip()
        is_heading = row.startswith("#") or (row.startswith("**") and row.rstrip(":").endswith("**"))
        mark = bullet.group().strip() if bullet else ""
        for sentence in sentence_spans(prose, bullet.end() if bullet else start, end):
            clauses = [
                part for span in _clauses(prose, sentence, lexicon) for part in limit_length(prose, span, LONGEST_LINE)
            ]
            for clause in clauses:
                left, right = _trim(prose, clause, lexicon)
                if tokens_of(text[left:right]) and not _is_markup(text[left:right]):
                    own_lead_in = lead_in if bullet else ""
                    segments.append(
                        Segment(
                            left, right, text[left:right], paragraph, mark, own_lead_in, is_heading, len(clauses) > 1
                        )
                    )
        if not bullet:
            lead_in = row[-LONGEST_LINE:] if is_heading or row.endswith(":") else ""
    return segments, 1 - kept / max(len(text), 1)


def _rows(prose: str) -> Iterator[Span]:
    """The rows that a person wrote, with hard-wrapped ones joined."""
    open_row: Span | None = None
    for match in _ROW.finditer(prose):
        row = match.group()
        if not row.strip() or _is_output(row):
            continue
        if open_row and match.start() == open_row[1] + 1 and _continues(prose[open_row[0] : open_row[1]], row):
            open_row = open_row[0], match.end()
            continue
        if open_row:
            yield open_row
        open_row = match.span()
    if open_row:
        yield open_row


def _continues(before: str, row: str) -> bool:
    last_row = before.rpartition("\n")[2].rstrip()
    if len(last_row) < _WRAPPED_ROW or last_row[-1] in ".!?:" or BULLET.match(row) or len(before) > 2000:
        return False
    # People also put one unpunctuated rule on each row, so a lower-case start alone is not enough.
    return row[0] in " \t" or last_row[-1] == "," or not analyse(last_row.rpartition(" ")[2]).terms


def _is_output(row: str) -> bool:
    row = row[:1000]
    if _OUTPUT.match(row):
        return True
    bare = _NOT_PROSE.sub("x", row).strip()
    if _CODE_END.search(bare) and sum(not analyse(word).terms for word in bare.split() if word.isalpha()) < 3:
        return True
    visible = len(bare) - bare.count(" ")
    return visible > 24 and (len(_WORD.findall(bare)) < 0.55 * visible or bare.count("   ") > 3)


def _is_markup(text: str) -> bool:
    return text.count('="') + text.count("><") >= 2


def _clauses(prose: str, sentence: Span, lexicon: Lexicon) -> Iterator[Span]:
    """Split "do this and never do that" where a second rule starts."""
    start, end = sentence
    for gap in _gap_before_joiner(lexicon).finditer(prose, start, end):
        ahead = tokens_of(prose[gap.end() : min(end, gap.end() + 40)])
        joiner = _phrase_length(ahead, lexicon, "joiner")
        if not joiner or not _phrase_length(ahead[joiner:], lexicon, "opener"):
            continue
        if any(left < gap.end() < right for left, right in enclosed_spans(prose, *sentence)):
            continue
        left_part, right_part = analyse(prose[start : gap.start()]), analyse(prose[gap.end() : end])
        # A condition governs all that follows it.
        if len(left_part.terms) >= 2 and len(right_part.terms) >= 2 and not left_part.opens_with("condition"):
            yield start, gap.start()
            start = gap.end()
    yield start, end


@lru_cache
def _gap_before_joiner(lexicon: Lexicon) -> re.Pattern[str]:
    return re.compile(rf",?\s+(?=\W*(?:{'|'.join(sorted({phrase[0] for phrase in lexicon.cues['joiner']}))})\b)", re.I)


def _phrase_length(tokens: tuple[str, ...], lexicon: Lexicon, cue: str) -> int:
    return next((length for length in (3, 2, 1) if len(tokens) >= length and tokens[:length] in lexicon.cues[cue]), 0)


def _trim(prose: str, span: Span, lexicon: Lexicon) -> Span:
    """Drop the space, heading marks and "oh and" around a line."""
    start, end = span
    while end > start and (prose[end - 1].isspace() or prose[end - 1] in ",;"):
        end -= 1
    while True:
        while start < end and (prose[start].isspace() or prose[start] in "#,"):
            start += 1
        words = prose[start:end].split(None, 6)
        length = _phrase_length(tuple(word.lower().rstrip(",:") for word in words[:3]), lexicon, "filler")
        if not length or len(words) < length + 3:
            return start, end
        for word in words[:length]:
            start = prose.index(word, start) + len(word)
