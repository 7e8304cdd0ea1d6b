"""Resolve a bare answer ("B", "yes, the second") against the agent's question."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

from compaction_audit.core.trace import Message
from compaction_audit.language import Words, analyse
from compaction_audit.language.lexicon import is_word, pattern
from compaction_audit.language.sentences import sentence_spans

_SHORT_CHOICE = 2
_LONGEST_OPTION = 200
_LONGEST_QUESTION = 240
_OPTION_WORD = pattern("option")
_AND, _OR = pattern("and"), pattern("or")
_ROW_MARK = re.compile(
    rf"^[ \t>#*_|-]*(?:{_OPTION_WORD}[ \t]+(\d\d?|[a-h])\b[:.)]?|\(?(\d\d?|[a-h])[.):])[*_]*[ \t]+", re.I | re.M
)
_INLINE_MARK = re.compile(
    rf"(?:\b{_OPTION_WORD} (\d|[a-h])\b[:,)]?|(?<!\S)\(?(\d|[a-h])\)|(?<!\S)((?-i:[A-H])):)[*_]* ", re.I
)
_KEY = r"#?\(?(?:\d\d?|[a-h])\b\)?"
_KEYS = rf"{_KEY}(?:\s*(?:[,+&/]|{_AND})\s*{_KEY}(?=\s*(?:[,+&/.!)]|{_AND}\b|$|{pattern('please')})))*"
_PICK = re.compile(
    rf"\b{_OPTION_WORD}s?\s+(?P<named>{_KEYS})"
    rf"|(?:^|\b{pattern('before_pick')},?\s+)(?P<bare>{_KEYS})"
    r"(?=\s*(?:$|[.,!;:)-](?!\d)"
    rf"|{pattern('after_pick')}\b))",
    re.I,
)
_ALTERNATIVE = re.compile(rf",?\s+{_OR}\s+", re.I)
_MARKUP = re.compile(r"\*\*|__|^#+ ", re.M)


@dataclass(frozen=True, slots=True)
class Answer:
    """A short reply, tied to the agent's question."""

    question: str
    choice: str = ""
    """What was chosen, in the agent's words or the user's."""
    meaning: str | None = None
    """What the answer says in full. None when the user's words say it themselves."""
    scored: str | None = None
    """The text to score in place of the user's words. A short choice needs its question."""


def resolve(text: str, message: Message, asked: str, mark: str = "") -> Answer | None:
    """Return what `text` answers. `asked` is the agent's message before it, and `mark` its number in a list."""
    if message.answers:
        return _resolve_form(text, message)
    if not asked:
        return None
    words = analyse(text)
    options = _options(asked)
    question = last_question(asked)
    numbered = re.match(r"(\d\d?)[.)]\s+(\S.*)", f"{mark} {text}".strip(), re.S)
    if numbered and numbered[1] in options:
        question, words, options = options[numbered[1]], analyse(numbered[2]), {}
    if picked := _picked(words, options, question):
        choice = "; ".join(picked)
        meaning = f"{choice}. {text}" if len(words.terms) > 4 else choice
        needs_question = question and len(analyse(meaning).terms) <= _SHORT_CHOICE
        return Answer(
            question or choice, choice, meaning, _with_question(question, meaning) if needs_question else meaning
        )
    if not question:
        return None
    if words.is_only("yes", "no", "filler", "request", "chat", "go_ahead") and (words.has("yes") or words.has("no")):
        meaning = _with_question(question, words.text)
        return Answer(question, question, meaning, meaning)
    opens_message = message.text.lstrip().startswith(text) or bool(numbered)
    if opens_message and len(words.terms) <= _SHORT_CHOICE and words.term_set & analyse(asked[-400:]).term_set:
        return Answer(question, text, None, _with_question(question, text))
    return None


def _with_question(question: str, choice: str) -> str:
    return f"{question} → {choice}"


def _resolve_form(text: str, message: Message) -> Answer:
    question, *rows = (message.answers or "").split("\n- ")
    question = _tidy(question, _LONGEST_QUESTION)
    if message.channel != "picked" and len(analyse(text).terms) > 3:
        return Answer(question)
    details = [row for row in rows if (label := row.partition(": ")[0]) and label in text]
    choice = _tidy("; ".join(details) or text, 2 * _LONGEST_OPTION).replace(" (Recommended)", "")
    return Answer(question, choice, None if choice == text else choice, _with_question(question, choice))


def _picked(words: Words, options: dict[str, str], question: str) -> list[str]:
    match = _PICK.search(words.text[:120])
    keys = re.findall(r"\b(?:\d\d?|[a-h])\b", (match["named"] or match["bare"]).lower()) if match else []
    if keys and all(key in options for key in keys):
        return [options[key] for key in keys]
    offered = list(options.values()) or _alternatives(question)
    if not offered or len(words.terms) > 3:
        return []
    if keys:
        ranks = [int(key) if key.isdigit() else ord(key) - ord("a") + 1 for key in keys]
        return [offered[rank - 1] for rank in ranks if 1 <= rank <= len(offered)]
    if words.has("last"):
        return offered[-1:]
    if words.has("middle") and len(offered) == 3:
        return offered[1:2]
    if words.has("every_option") and len(words.terms) == 1:
        return offered
    ordinals = words.lexicon.ordinals
    # "tests first" is no pick, "the first" and "first one" are.
    if all(token in ordinals or is_word(token, "option_noun") for token in words.content):
        return [offered[ordinals[token] - 1] for token in words.tokens if ordinals.get(token, 99) <= len(offered)]
    return []


@lru_cache(maxsize=2048)
def _options(asked: str) -> dict[str, str]:
    """Return the agent's labelled options. Of two lists with the same labels the later counts, unless one is named."""
    options: dict[str, str] = {}
    for form in (_INLINE_MARK, _ROW_MARK):
        marks = list(form.finditer(asked))
        if len(marks) < 2:
            continue
        named: dict[str, str] = {}
        for mark, following in zip(marks, [*marks[1:], None], strict=True):
            body = asked[mark.end() : following.start() if following else len(asked)].strip().partition("\n\n")[0]
            if form is _INLINE_MARK:
                body = next((body[left:right] for left, right in sentence_spans(body, 0, len(body))), "")
                body = re.sub(rf"[,;]?\s+{_OR}$", "", body).rstrip("?,;.")
            key = next(group for group in mark.groups() if group).lower()
            if body:
                (named if mark[1] else options)[key] = _tidy(body, _LONGEST_OPTION)
        options |= named
    return options


def _alternatives(question: str) -> list[str]:
    """Return the options of "X, Y or Z?"."""
    if quoted := re.findall(r"[\"“]([^\"”]+)[\"”]", question):
        return quoted if len(quoted) > 1 else []
    if " or " not in question and analyse(question).lexicon.name == "en":
        return []
    *firsts, last = _ALTERNATIVE.split(question.rpartition(": ")[2].rstrip("?."))
    return [part for first in firsts for part in first.split(", ")] + [last] if firsts else []


@lru_cache(maxsize=2048)
def last_question(asked: str) -> str:
    """Return the agent's closing question, with the sentence before it where it is too short to stand alone."""
    tail = asked[-1200:]
    sentences = [row[left:right] for row in tail.splitlines() for left, right in sentence_spans(row, 0, len(row))]
    for index in reversed(range(len(sentences))):
        sentence = sentences[index].rstrip("*_ ")
        if sentence.endswith("?") or (index == len(sentences) - 1 and _alternatives(sentence)):
            stands_alone = len(analyse(sentence).terms) >= 3 or _alternatives(sentence) or not index
            return _tidy(sentence if stands_alone else f"{sentences[index - 1]} {sentence}", _LONGEST_QUESTION)
    return ""


def _tidy(text: str, limit: int) -> str:
    text = " ".join(_MARKUP.sub("", text).split())
    return text if len(text) <= limit else text[:limit].rpartition(" ")[0] + "…"
