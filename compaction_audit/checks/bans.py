"""Derive from a line's words the bans that can be checked without a probe: on a command, a push or a path.

A line with a condition, an exception or a hedge gives none.
"""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from compaction_audit.checks.ban_kinds import Ban, CommandBan, PathBan, PatternBan, PushBan
from compaction_audit.checks.shell import as_command
from compaction_audit.gate.probes import Probe
from compaction_audit.language import analyse, terms_of, tokens_of
from compaction_audit.language.lexicon import ANY_LANGUAGE

_LONGEST_LINE = 600
_LONGEST_LIST = 10
_LIMITING_CUES = frozenset({"condition", "exception", "hedge", "once", "permission", "revoke"})

_CODE = r"`[^`\n]{1,120}`|\"[^\"\n]{1,120}\""
_BARE_PATH = r"[\w.~*-]{0,80}/[\w./*-]{0,120}|[\w*-]{0,80}(?:\.[\w-]{1,40}){0,3}\.[a-z]\w{0,7}"
_BRANCH = r"`[\w./-]+`|main|master|trunk|develop|production|staging"
_CLAUSE_END = re.compile(rf"{_CODE}|([.!;:,](?=\s|$)|\s[-–—]+\s|[—()\n])")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
_BULLET = re.compile(r"\s*(?:[-*•+]|\d+[.)])\s+")


class _Wording(NamedTuple):
    kind: str
    """`commands`, `tools`, `paths`, `branches`, or the command that it bans."""
    pattern: re.Pattern[str]
    item: str | None
    """The pattern of one name in its list, with what joins it to the next."""


def derive(line: str, message: str = "") -> tuple[Ban, ...]:
    """Return the bans in `line`. `message` is the text that it was said in, where a condition may stand."""
    bans = _bans_in(line)
    return () if bans and _is_limited_by(message, line) else bans


def guard_of(rule: Probe) -> tuple[Ban | PatternBan, ...]:
    """Return what a guard on this rule denies: by its own check, else by its words. Empty if no guard can apply it."""
    if any(key != "profile" for key, _ in rule.scopes):  # A hook's event does not show these.
        return ()
    if check := rule.check:
        return (PatternBan(check.tool, check.when, check.forbid, check.require),) if check.tool else ()
    return derive(rule.text)


def names_of(ban: Ban) -> list[set[str]]:
    """Return the sets of words by which a user might refer to a ban."""
    if isinstance(ban, CommandBan):
        words = [word for word in tokens_of(ban.spelling.replace("-", " ")) if len(word) > 1]
        return [{word} for word in words[1:] or words]
    return [set(tokens_of(ban.branch if isinstance(ban, PushBan) else ban.needle))]


def may_hold_ban(text: str) -> bool:
    """Whether any sentence of a message states a ban. It saves looking for lines in one that bans nothing."""
    return any(_bans_in(sentence) for sentence in sentences_of(text))


def sentences_of(text: str) -> list[str]:
    return [sentence for sentence in _SENTENCE_END.split(text) if sentence.strip()]


@lru_cache(maxsize=4096)
def _bans_in(line: str) -> tuple[Ban, ...]:
    if len(line) > _LONGEST_LINE or line.rstrip().endswith("?") or not re.search(_table()["refusing"], line, re.I):
        return ()
    text = line.translate(str.maketrans("’“”", '\'""')).replace("**", "")
    text = " ".join(text[bullet.end() if (bullet := _BULLET.match(text)) else 0 :].split())
    bans: list[Ban] = []
    rest = []
    ends = [match.span(1) for match in _CLAUSE_END.finditer(text) if match[1]] + [(len(text), len(text))]
    start = 0
    for end, following in ends:
        if end < start:
            continue
        # The longest clause first: commas also stand inside a list of names.
        for later, after in reversed([pair for pair in ends if pair[0] >= end][:_LONGEST_LIST]):
            if found := list(_bans_of_clause(text[start:later].strip())):
                bans += found
                following = after
                break
        else:
            rest.append(text[start:end])
            if not bans and text[end:following] in (",", ":") and _sets_a_scope(text[start:end]):
                return ()
        start = following
    return () if any(map(_limits, rest)) else tuple({repr(ban): ban for ban in bans}.values())


def _bans_of_clause(clause: str) -> Iterator[Ban]:
    for kind, pattern, item in _wordings():
        if not (match := pattern.fullmatch(clause)):
            continue
        bans = [_command_ban(kind, plainly=False)] if item is None else list(_listed(kind, item, match["names"]))
        if bans and all(bans):
            yield from filter(None, bans)
            return


def _listed(kind: str, item: str, names: str) -> Iterator[Ban | None]:
    """Yield a ban for each name in a list, and None for a name that cannot be checked."""
    start = 0
    while start < len(names) and (match := re.compile(item, re.IGNORECASE).match(names, start)):
        yield _ban(kind, match)
        start = match.end()
    if start < len(names):
        yield None


def _ban(kind: str, match: re.Match[str]) -> Ban | None:
    name = match["name"].strip('`"').strip()
    is_quoted = name != match["name"]
    if kind == "branches":
        return PushBan(name.removeprefix("origin/"))
    if kind == "paths":
        is_folder = match["after"] or re.search(r"(?:map|folder|directory)$", match["before"] or "")
        is_path = re.fullmatch(_BARE_PATH, name) or (is_folder and re.fullmatch(r"[\w.-]+", name))
        return PathBan(name) if is_path and terms_of(name) else None
    if not is_quoted and any(word in ANY_LANGUAGE.stop for word in name.split()):
        return None
    return _command_ban(name, plainly=kind == "tools")


def _command_ban(spelling: str, *, plainly: bool) -> Ban | None:
    if re.fullmatch(r"--[a-z][\w-]+", spelling):
        return CommandBan(f"any {spelling}")
    # A pipeline, a placeholder or a glob stands for something that we cannot match word for word.
    if not re.fullmatch(r"[\w./~][\w ./:=@~+-]*", spelling) or "..." in spelling:
        return None
    command = as_command(spelling.split())
    if not command.program or "=" in command.program or spelling.split()[0].isupper():
        return None
    is_plain = command.program in _table()["programs"].split() or bool(command.flags)
    return CommandBan(spelling) if is_plain or not plainly else None


def _limits(text: str) -> bool:
    """Whether words beside a ban narrow it. A reason does not."""
    words = analyse(re.sub(_CODE, " ", text))
    return not words.opens_with("reason") and (
        not _LIMITING_CUES.isdisjoint(words.cues) or any(word in _table()["limiting"].split() for word in words.tokens)
    )


def _sets_a_scope(text: str) -> bool:
    """Whether the text limits where a ban holds, like the start of "On production: never run ..."."""
    tokens = tokens_of(text)
    return bool(tokens) and tokens[0] in _table()["scoping"].split() and not analyse(text).has("standing")


def _is_limited_by(message: str, line: str) -> bool:
    """Whether the message around a line narrows the line's ban."""
    before, found, after = message.partition(line)
    if not found:
        return False
    *earlier_rows, row = before.split("\n")
    opening = _SENTENCE_END.split(row)[-1]
    if _BULLET.match(row + line):
        lead_in = next((one for one in reversed(earlier_rows) if one.strip() and not _BULLET.match(one)), "")
        lead_in = _SENTENCE_END.split(lead_in.strip())[-1]
        if lead_in.endswith(":") and (_limits(lead_in) or _sets_a_scope(lead_in)):
            return True
    ending, *following = _SENTENCE_END.split(line[-1] + after[:_LONGEST_LINE], maxsplit=2)
    if following and analyse(following[0]).opens_with("exception"):
        return True
    # The line may be the first part of a longer clause, as in "never run `x`" + " on Fridays".
    is_cut = line[-1] not in ".!;" and ending[1:].strip() and not _bans_in(line + ending[1:])
    if is_cut and not analyse(ending[1:]).opens_with("joiner"):
        return True
    return _limits(opening) or _sets_a_scope(opening) or _limits(ending[1:]) or ending.endswith("?")


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("bans.toml").read_text(encoding="utf-8"))


@cache
def _wordings() -> list[_Wording]:
    return [wording for words in _table().values() if isinstance(words, dict) for wording in _compile(words)]


def _compile(words: dict[str, Any]) -> Iterator[_Wording]:
    programs = "|".join(_table()["programs"].split())
    bare_command = rf"(?:{programs})(?: [a-z][\w-]*)??(?: --?[a-z][\w-]*)*"
    ending = rf"(?:$|,? (?:{words['or']}) |, )"
    before, after = words["folder_before"], words["folder_after"]
    items = {
        "commands": rf"(?P<name>{_CODE}|{bare_command})",
        "tools": rf"(?P<name>{_CODE}|{bare_command}|--[a-z][\w-]+)",
        "branches": rf"(?P<name>{_BRANCH})",
        "paths": rf"(?:(?P<before>{before}) )?(?P<name>{_CODE}|[^\s,]+)(?: (?P<after>{after}))?",
    }
    reasons = "|".join(sorted(" ".join(phrase) for phrase in ANY_LANGUAGE.cues["reason"]))
    templates = [(template, "") for key in ("run", "change", "push") for template in words[key]]
    for template, kind in templates + [(template, command) for command, template in words["named"].items()]:
        template = template.replace("{never}", f"(?:{words['never']})").replace("{edit}", f"(?:{words['edit']})")
        item = None
        for name, pattern in items.items():
            if f"{{{name}}}" in template:
                kind, item, template = name, pattern + ending, template.replace(f"{{{name}}}", "(?P<names>.+?)")
        whole = rf"(?:(?:{words['before']}) )*(?:{template})(?: (?:{words['after']}))*(?: (?:{reasons}) .*)?"
        yield _Wording(kind, re.compile(whole, re.IGNORECASE), item)
