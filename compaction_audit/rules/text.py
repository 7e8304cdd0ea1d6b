"""What the `rules` commands print."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.text import Text

from compaction_audit.core.text_page import Page, clean, count, quote
from compaction_audit.gate.rule_files import user_file
from compaction_audit.rules.api import StandingRule
from compaction_audit.rules.trial import Trial

if TYPE_CHECKING:
    from compaction_audit.rules.suggest import SuggestedRule

_MOST_CALLS = 5
_HOW_TO_GUARD = """\
No guard: no check can be derived from these words, so no call will be denied.
The rule is still delivered and audited. To guard it, word it as a plain ban,
  Never run `make deploy`     Never push to main     Don't touch vendor/
or have `audit-compaction probes check --ask WHO` draft its check,
or write it under the rule in {file}:
    guard: true
    check:
      tool: shell                # a glob on the tool's name
      when: 'git commit'         # optional: only calls that match this
      forbid: '--no-verify'      # a regular expression; or `require`
"""


def rules_text(rules: Sequence[StandingRule], *, color: bool) -> str:
    if not rules:
        return f'No rules yet: they go in {clean(str(user_file()))}\nAdd one: audit-compaction rules add "..."\n'
    page = Page()
    for file in dict.fromkeys(rule.file for rule in rules):
        own = [rule for rule in rules if rule.file == file]
        page.gap()
        title = "Your rules" if own[0].scope == "user" else "This project's rules"
        page.lines.append(Text.assemble((title, "bold"), (f": {clean(file)}", "dim")))
        for rule in own:
            page.add(rule.text, lead=Text(f"  {rule.id}  ", style="dim"))
            if rule.guard:
                page.add(f"denies {'; '.join(rule.denies)}", lead=" " * 14, style="dim")
    return page.render(color=color)


def suggestion_text(rule: SuggestedRule, *, color: bool) -> str:
    said = f"said {_times(rule.times_said)} in {count(rule.conversations, 'conversation')}"
    page = Page()
    page.add(quote(rule.text), lead=Text(f"{rule.id}  ", style="dim"))
    page.add(said + (f", lost {_times(rule.times_lost)}" if rule.times_lost else ""), lead=" " * 12, style="dim")
    for other in rule.wordings[:1]:
        page.add(Text.assemble("also as ", quote(other), style="dim"), lead=" " * 12, most=1)
    return page.render(color=color)


def _times(number: int) -> str:
    return "once" if number == 1 else count(number, "time")


def guard_text(rule: StandingRule, trial: Trial | None) -> str:
    """Return what a rule's guard denies and would have denied, or how to give it one."""
    if not rule.guard or trial is None:
        return _HOW_TO_GUARD.format(file=clean(rule.file))
    page = Page()
    page.add(f"{'; '.join(rule.denies)}, and nothing else.", lead="The guard denies ")
    if not trial.calls:
        page.add("There are no past tool calls here to try it on.")
        return page.render(color=False)
    calls = f"{count(trial.calls, 'tool call')} in {count(trial.conversations, 'past conversation')}"
    page.add(f"Of {calls}, it would have denied {f'{len(trial.denied):,}:' if trial.denied else 'none.'}")
    texts = Counter(clean(call.text) for call in trial.denied)
    for text, times in texts.most_common(_MOST_CALLS):
        page.add(text, lead=f"  {times:>3,}×  ", most=2)
    if len(texts) > _MOST_CALLS:
        page.add(f"and {len(texts) - _MOST_CALLS:,} others; --format json lists them", lead="  ")
    if trial.logs_left_out:
        page.add(f"Not tried: {count(trial.logs_left_out, 'older or unreadable log')}.")
    return page.render(color=False)
