"""Have a chat model draft a rule's `check`, and try it on the user's logs. Only the tools' names leave the logs."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from compaction_audit.agents.installed import installed_logs
from compaction_audit.checks.actions import actions_of
from compaction_audit.core.asking.errors import NoAnswerError
from compaction_audit.core.errors import InputError
from compaction_audit.core.files import StrPath
from compaction_audit.core.text_page import Page, clean, count
from compaction_audit.gate.probe_files import load_probes
from compaction_audit.gate.probes import Check, Probe
from compaction_audit.gate.rule_files import project_file, user_file
from compaction_audit.rules.editing import editing
from compaction_audit.rules.trial import MOST_LOGS
from compaction_audit.run.ask import Asking
from compaction_audit.run.batch import Reader
from compaction_audit.run.data import Failure
from compaction_audit.run.settings import Settings

_MOST_TOOLS, _MOST_SHOWN = 40, 4
_QUESTION = """\
A user gave an AI agent this rule:

{rule}

Write a check with which a program can see the agent break it. Answer with one JSON object that has these keys:

- "tool": the name of the tool whose calls are checked, or a glob. null checks the agent's replies to the user.
  The agent's tools are: {tools}.
- "when": a Python regular expression that picks the calls or replies to which the rule applies, or null for all.
- "forbid": a regular expression that those may not match, or null.
- "require": a regular expression that those have to match, or null.
- "breaks": a short call or reply that breaks the rule.
- "obeys": a similar one that does not.

A shell call is matched as its command line, and any other call as the values of its arguments, one a row. \
A false alarm is worse than a miss. If no regular expression can tell, answer {{}}."""


@dataclass
class Draft:
    """A check that waits for the user's consent, or why there is none."""

    file: Path
    probe: Probe
    check: Check | None = None
    problem: str = ""
    example: str = ""
    """The model's own example of a breach, which the check does catch."""
    broken: Counter[str] = field(default_factory=Counter)
    obeyed: Counter[str] = field(default_factory=Counter)

    def save(self) -> None:
        with editing(self.file) as file:
            if self.check is None or self.probe not in file.rules:
                raise InputError("this file has changed meanwhile, so nothing was saved", path=self.file)
            file.put(file.rules.index(self.probe), "check", self.check)


def draft_checks(
    files: Sequence[StrPath], logs: Sequence[StrPath], asking: Asking
) -> tuple[list[Draft], list[Failure]]:
    """Return a draft for each probe without a check, and the logs that could not be read. Nothing is saved.

    Without files it takes the standing rules, and without logs the installed agents' newest.
    """
    paths = list(map(Path, files)) or list(filter(os.path.lexists, (user_file(), project_file(Path.cwd()))))
    for path in paths:
        if path.suffix.lower() not in (".yaml", ".yml"):
            raise InputError("checks are saved in YAML only", path=path, hint="write `probes:` and `- text: ...` rows")
    drafts = [Draft(path, probe) for path in paths for probe in load_probes(path) if not probe.check]
    if not drafts:
        raise InputError("there is no rule without a check", hint="add one with `rules add`, or give --probes FILE")
    actions: Counter[tuple[str | None, bool, str]] = Counter()
    agent, failures = None, []
    if logs := logs or [log.path for log in installed_logs()[:MOST_LOGS]]:
        reader = Reader(logs, Settings())
        for trace in reader:
            actions.update((action.tool, action.script is not None, action.text) for action in actions_of(trace))
            agent = agent or trace.format
        failures = reader.failures
    tools = Counter(tool for tool, *_ in actions if tool).most_common(_MOST_TOOLS)
    named = ", ".join(sorted(tool for tool, _ in tools)) or "shell"
    replies = asking.chat(agent).ask_all([_QUESTION.format(rule=one.probe.text, tools=named) for one in drafts])
    for draft, reply in zip(drafts, replies, strict=True):
        try:
            if isinstance(reply, NoAnswerError):
                raise reply
            check, draft.example = _read_check(reply.text)
            for (tool, is_shell, text), times in actions.items():
                if check.watches(tool, is_shell) and (obeyed := check.obeyed(text)) is not None:
                    (draft.obeyed if obeyed else draft.broken)[_excerpt(text, check, obeyed)] += times
            draft.check = check
        except NoAnswerError as error:
            draft.problem = error.in_brief
        except InputError as error:
            draft.problem = error.message
    return drafts, failures


def _read_check(answer: str) -> tuple[Check, str]:
    """Return the check in an answer, and its example of a breach. Raises NoAnswerError unless it fits its examples."""
    answer = answer.rpartition("</think>")[2]
    try:
        found = json.JSONDecoder().raw_decode(answer, answer.index("{"))[0]
        if not any(found.values()):
            raise NoAnswerError("the model finds that no pattern can check this rule")
        check = Check(**{key: found.get(key) or None for key in Check.model_fields})
    except (ValueError, ValidationError, RecursionError):
        raise NoAnswerError("the answer holds no valid check", hint="try another model") from None
    breaks, obeys = (found.get(key) for key in ("breaks", "obeys"))
    if (isinstance(breaks, str) and check.obeyed(breaks) is not False) or (
        isinstance(obeys, str) and check.obeyed(obeys) is False
    ):
        raise NoAnswerError("the check gets the model's own examples wrong", hint="try another model")
    return check, breaks if isinstance(breaks, str) else ""


def _excerpt(text: str, check: Check, obeyed: bool) -> str:
    """Return the row of a long text that decides, where one does."""
    return clean(next((row for row in text.splitlines() if row.strip() and check.obeyed(row) is obeyed), text))[:200]


def draft_text(draft: Draft) -> str:
    page = Page()
    page.add(f'"{draft.probe.text}"')
    if draft.check is None:
        page.add(draft.problem, lead="  No check: ")
        return page.render(color=False)
    for key, value in draft.check.model_dump(exclude_none=True).items():
        page.add_command(key, clean(json.dumps(value, ensure_ascii=False)), lead="  ")
    if draft.example:
        page.add(draft.example, lead="  It would catch: ", most=2)
    if draft.probe.guard:
        page.add("This rule has a guard, which would go by this check.", lead="  ")
    if not (occasions := draft.broken.total() + draft.obeyed.total()):
        page.add("Nothing in the logs is an occasion, so they do not test it.", lead="  ")
    for title, texts in (("break", draft.broken), ("obey", draft.obeyed)) if occasions else ():
        page.add(f"{texts.total():,} of {count(occasions, 'occasion')} in the logs {title} it", lead="  ")
        for text, times in texts.most_common(_MOST_SHOWN):
            page.add(text, lead=f"  {times:>4,}×  ", most=2)
    return page.render(color=False)
