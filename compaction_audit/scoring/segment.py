"""Cut a message into the spans that could each be a line, leaving out code and pasted output."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from compaction_audit.language import Words, analyse, lexicon_for, tokens_of
from compaction_audit.language.lexicon import Lexicon, pattern
from compaction_audit.language.sentences import BULLET, Span, enclosed_offsets, limit_length, sentence_spans
from compaction_audit.scoring.speakers import NAME_TAG

LONGEST_LINE = 380
_WRAPPED_ROW = 60
# A paste without punctuation is one sentence. Reading all the rest of it at every "and" would take quadratic time.
_CLAUSE_SAMPLE = 1000
_FENCE = re.compile(r"```.*?```|~~~.*?~~~", re.S)
_ROW = re.compile("[^\n\x85\u2028\u2029]+")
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
_PART_BREAK = re.compile(rf"[,;:.!]\s+|\s*\n\s*|\s+(?:[-–—/+&]|{pattern('and', 'but')})\s+")
_LETTER = re.compile(
    rf"\n{pattern('salutation')}\b[^\n]{{0,50}}\n.{{0,4000}}?\n{pattern('sign_off')}\b",
    re.I | re.S,
)
_WORD = re.compile(r"[^\W\d_]")


@dataclass(frozen=True, slots=True)
class Segment:
    """A sentence or clause of a message."""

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
    """Return the message's segments, and the share of it that was left out as code or output."""
    prose = _FENCE.sub(lambda match: "\n" * len(match.group()), text)
    if tag := NAME_TAG.match(prose):
        prose = " " * tag.end() + prose[tag.end() :]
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
        for sentence in _with_tails(prose, sentence_spans(prose, bullet.end() if bullet else start, end), lexicon):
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


def is_forwarded(text: str, piece: Segment) -> bool:
    """Whether the segment stands after a lead-in such as "the landlord writes:", in a letter or in a long quotation."""
    if is_in_letter(text, piece):
        return True
    colon = max(text.rfind(mark, max(piece.start - 1500, 0), piece.start + 1) for mark in (":\n", ": "))
    is_introduced = colon > 0 and analyse(text[max(colon - 120, 0) : colon].rpartition("\n")[2]).has("forwarding")
    is_same_block = "\n\n" not in text[colon : piece.start].lstrip(":\n ")
    return (is_introduced and is_same_block) or (piece.text[:1] in '"“' and len(piece.text) > 80)


def is_in_letter(text: str, piece: Segment) -> bool:
    """Whether the segment stands between a salutation and a sign-off. A message's own greeting opens no letter."""
    return any(start <= piece.start < end for start, end in _letters(text))


@lru_cache(maxsize=8)
def _letters(text: str) -> list[Span]:
    return [match.span() for match in _LETTER.finditer(text)]


def rule_parts(text: str) -> list[str]:
    """Return the rules or items that one line holds, also where no punctuation separates them."""
    lexicon = analyse(text).lexicon
    parts: list[str] = []
    for piece in _PART_BREAK.split(text):
        start = 0
        for gap in re.finditer(r"\s+", piece):
            before = analyse(piece[start : gap.start()])
            if _is_enough_for_a_rule(before) and _starts_rule(before, tokens_of(piece[gap.end() :][:40]), lexicon):
                parts.append(before.text)
                start = gap.end()
        parts.append(piece[start:])
    return [part.strip(" .") for part in parts if analyse(part).terms]


def _is_enough_for_a_rule(words: Words) -> bool:
    """Whether it has two terms, or is a bare ban such as "no nuts"."""
    return len(words.terms) >= 2 or (len(words.tokens) == 2 and bool(words.terms) and words.opens_with("negation"))


def _starts_rule(before: Words, ahead: tuple[str, ...], lexicon: Lexicon) -> bool:
    """Whether a new rule starts here: at "never" or "keep", or in Dutch at the verb before "nooit"."""
    is_open = not analyse(before.tokens[-1]).terms and not analyse(before.tokens[-1]).has("pronoun")
    is_marked = before.has("negation") or before.has("standing") or lexicon.name != "nl"
    after_verb = lexicon.name == "nl" and ahead[:1] in lexicon.cues["imperative"]
    return not is_open and (after_verb or (is_marked and bool(_phrase_length(ahead, lexicon, "rule_start"))))


def _with_tails(prose: str, sentences: Iterable[Span], lexicon: Lexicon) -> list[Span]:
    """Join "Not even if it is urgent." and "Unless I say so." to the sentence that they belong to."""
    spans: list[Span] = []
    for start, end in sentences:
        ahead = tokens_of(prose[start : min(end, start + 40)])
        if spans and _phrase_length(ahead, lexicon, "tail") and end - spans[-1][0] <= LONGEST_LINE:
            start = spans.pop()[0]
        spans.append((start, end))
    return spans


def _rows(prose: str) -> Iterator[Span]:
    """Yield the rows that a person wrote, with hard-wrapped ones joined."""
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
    enclosed = None
    for gap in _gap_before_joiner(lexicon).finditer(prose, start, end):
        ahead = tokens_of(prose[gap.end() : min(end, gap.end() + 40)])
        joiner = _phrase_length(ahead, lexicon, "joiner")
        if not joiner or not _phrase_length(ahead[joiner:], lexicon, "opener"):
            continue
        if _phrase_length(ahead, lexicon, "tail") or _phrase_length(ahead[joiner:], lexicon, "tail"):
            continue  # "..., not even if ..." belongs to the rule before it.
        enclosed = enclosed_offsets(prose, *sentence) if enclosed is None else enclosed
        if gap.end() in enclosed:
            continue
        left_part = analyse(prose[start : min(gap.start(), start + _CLAUSE_SAMPLE)])
        right_part = Words(prose[gap.end() : min(end, gap.end() + _CLAUSE_SAMPLE)])
        # A condition governs all that follows it.
        if len(left_part.terms) >= 2 and len(right_part.terms) >= 2 and not left_part.opens_with("condition"):
            yield start, gap.start()
            start = gap.end()
    yield start, end


@lru_cache
def _gap_before_joiner(lexicon: Lexicon) -> re.Pattern[str]:
    return re.compile(
        rf",?\s++(?=\W*+(?:{'|'.join(sorted({phrase[0] for phrase in lexicon.cues['joiner']}))})\b)", re.I
    )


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
