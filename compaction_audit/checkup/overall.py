"""`checkup` without a path: the hooks, the losses and the settings of every installed agent."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Unpack

from compaction_audit.agents.hermes.home import is_hermes
from compaction_audit.agents.installed import none_found
from compaction_audit.agents.registry import load_agent
from compaction_audit.agents.shared.findings import Finding as Setting
from compaction_audit.checkup.home import HomeCheckup, run_checkup
from compaction_audit.checkup.job_text import lost_facts, snapshot_headline
from compaction_audit.checkup.profiles import select_profiles
from compaction_audit.core.errors import AuditError, ExitStatus, InputError
from compaction_audit.core.files import StrPath, read_text, user_dir, write_atomically
from compaction_audit.core.result import text_key
from compaction_audit.gate.floor import exit_status
from compaction_audit.gate.probes import Rule
from compaction_audit.language import flatten
from compaction_audit.lint import lint
from compaction_audit.repair.install import HookStatus, Target, hooks_here
from compaction_audit.run.batch import Batch
from compaction_audit.run.outcome import LostLine, Result
from compaction_audit.run.render.digest import Digest
from compaction_audit.run.render.findings import Finding, Loss, title_of
from compaction_audit.run.render.overview import digests
from compaction_audit.run.settings import Options, Settings, make_settings

_SEEN_VERSION = 1


@dataclass(frozen=True)
class Remark:
    """Something else that keeps a checkup from passing, such as a log that could not be judged."""

    text: str
    status: ExitStatus
    command: tuple[str, ...]
    """The arguments of the command that tells more."""


@dataclass
class Checkup:
    """What is well and what is not. With `new`, what was reported before is left out, but for the doubts."""

    hooks: list[HookStatus]
    result: Result
    """The audit of the conversations."""
    conversations: list[Digest] = field(default_factory=list)
    settings: list[Setting] = field(default_factory=list)
    """The errors and warnings of `lint`."""
    remarks: list[Remark] = field(default_factory=list)
    errors: list[AuditError] = field(default_factory=list)
    home: HomeCheckup | None = None
    """Of a Hermes home that was named: also its memory, prepared summaries and snapshots."""
    is_new: bool = False
    has_broken_rules: bool = False
    reported: set[str] = field(default_factory=set, repr=False)

    @property
    def lost(self) -> list[LostLine]:
        """Every loss in the conversations, reported before or not."""
        return self.result.lost

    @property
    def findings(self) -> list[Finding]:
        return [finding for one in self.conversations for finding in one.findings if not finding.accepted]

    @property
    def status(self) -> ExitStatus:
        fails = self.settings or any(hook.problem for hook in self.hooks) or any(one.alarm for one in self.findings)
        parts = [one.status for one in self.remarks] + [error.status for error in self.errors]
        parts += [self.home.status] if self.home and not self.is_new else []
        return exit_status([], 0, [*parts, ExitStatus.FAIL if fails else ExitStatus.PASS])

    @property
    def is_well(self) -> bool:
        """Whether there is nothing to act on, and no doubt to settle."""
        return self.status == ExitStatus.PASS and not self.findings and not self.result.settings.rule_warnings

    def mark_reported(self) -> None:
        """Keep a later checkup with `new` from reporting the same again."""
        write_atomically(
            _seen_file(), json.dumps({"version": _SEEN_VERSION, "seen": sorted(self.reported)}), private=True
        )


def check_up(
    path: StrPath | None = None, *, new: bool = False, jobs: int | None = 1, **options: Unpack[Options]
) -> Checkup:
    """Check every installed agent, or the logs or the Hermes home at `path`.

    With `new`, call `mark_reported` once the result has been told.
    """
    path = None if path is None else os.path.expanduser(path)  # noqa: PTH111 (it keeps the path as it was given)
    settings, errors = _settings(options)
    if path is not None and _is_hermes_home(path):
        checkup = _of_hermes(path, settings)
    else:
        checkup = _of_logs(path, settings, jobs)
    checkup.errors[:0] = errors
    checkup.has_broken_rules = bool(errors)
    checkup.conversations = digests(checkup.result)
    checkup.remarks += _remarks(checkup)
    if new:
        _leave_out_reported(checkup)
    _leave_out_settled(checkup, settings)
    return checkup


def _settings(options: Any) -> tuple[Settings, list[AuditError]]:
    """Return the settings, without the rules if their file is broken: all else can still be checked."""
    try:
        return make_settings(**options), []
    except InputError as error:
        return make_settings(**options | {"no_rules": True}), [error]


def _is_hermes_home(path: str) -> bool:
    given = Path(path)
    return (
        is_hermes(path)
        or given.name == "config.yaml"
        or any(map(os.path.exists, (given / "config.yaml", given / "memories")))
    )


def _of_hermes(path: str, settings: Settings) -> Checkup:
    home, agent = run_checkup(path, settings), load_agent("hermes")
    hooks = [Target(agent, "user", one.name, one.folder).status() for one in select_profiles(path, settings.profile)]
    pressing = [one for one in home.lint.findings if one.severity != "info"] if home.lint else []
    return Checkup(hooks, home.audit or Result([], settings), settings=pressing, errors=list(home.errors), home=home)


def _of_logs(path: str | None, settings: Settings, jobs: int | None) -> Checkup:
    batch = Batch(None if path is None else [path], settings, jobs=jobs)
    checkup, targets = Checkup([], Result([], settings)), hooks_here()
    if path is None and not targets and not batch.logs:
        raise none_found("found no agent")
    try:
        batch.finish()
        checkup.result = batch.result() if batch.logs or path is not None else checkup.result
    except AuditError as error:  # Without the models, the hooks and the settings can still be checked.
        checkup.errors.append(error)
    checkup.errors += [failure.as_error() for failure in checkup.result.failures]
    formats = {audit.format for audit in checkup.result.audits}
    targets = [
        one
        for one in targets
        if (path is None or one.agent.name in formats) and settings.profile in (None, one.profile)
    ]
    has_rules = path is None and any(isinstance(probe, Rule) for probe in settings.probes)
    for status in (target.status() for target in targets):
        is_missed = has_rules and not status.installed and not status.problem
        checkup.hooks.append(replace(status, problem="your rules do not reach it") if is_missed else status)
    for agent in dict.fromkeys(target.agent for target in targets if path is None):
        linter, folder = agent.linter(), agent.hook().home()
        if linter and (agent.has_profiles or any((folder / name).is_file() for name in linter.files)):
            _add_lint(checkup, folder)
    return checkup


def _add_lint(checkup: Checkup, folder: Path) -> None:
    try:
        found = lint(folder)
    except AuditError as error:
        checkup.errors += [error] if error.path and Path(error.path).is_file() else []
        return
    wanted = checkup.result.settings.profile
    checkup.settings += [one for one in found.findings if one.severity != "info" and wanted in (None, one.profile)]
    checkup.errors += found.errors


def _remarks(checkup: Checkup) -> Iterator[Remark]:
    for one in checkup.conversations:
        audit, standing = one.audit, one.standing
        if standing.shortfalls or standing.unjudged or standing.damaged:
            status = ExitStatus.FAIL if standing.shortfalls else ExitStatus.NO_SCORE
            yield Remark(f"{title_of(audit)}: {one.brief_verdict}", status, (audit.trace, "--session", audit.session))
    for unmatched in checkup.result.unmatched:
        if unmatched.blocks_pass:
            yield Remark(unmatched.message, ExitStatus.NO_SCORE, ())
    if home := checkup.home:
        for _, line in lost_facts(home.memory.stores) if home.memory else ():
            if line.verdicts[-1].alarm:
                yield Remark(f'Memory lost "{line.text}"', ExitStatus.FAIL, ("memory", home.home))
        if home.snapshot and not home.snapshot.ok:
            yield Remark(f"Backup: {snapshot_headline(home.snapshot)}", ExitStatus.FAIL, ("snapshot", home.home))


def _leave_out_reported(checkup: Checkup) -> None:
    seen = _load_seen()
    checkup.is_new, checkup.reported = True, set(seen)

    def is_news(*what: object) -> bool:
        key = hashlib.sha256(ascii(what).encode()).hexdigest()[:16]
        checkup.reported.add(key)
        return key not in seen

    for one in checkup.conversations:
        # A doubt is noted too: once it is made a rule, the same old loss is an alarm, but no news.
        one.findings = [found for found in one.findings if is_news(*_identity(found)) or not found.alarm]
    checkup.settings = [one for one in checkup.settings if is_news(one.file, one.rule, one.key)]
    checkup.remarks = [one for one in checkup.remarks if is_news(one.text, one.command) or not one.command]


def _leave_out_settled(checkup: Checkup, settings: Settings) -> None:
    """Leave out the doubts that were made a rule in more words: with a list's opening, or as what an answer chose."""
    rules = [flatten(probe.text) for probe in settings.probes if isinstance(probe, Rule)]

    def is_settled(found: Finding) -> bool:
        is_doubt = isinstance(found, Loss) and not found.alarm and not found.line.pinned
        return is_doubt and any(flatten(found.words) in rule for rule in rules)

    for one in checkup.conversations:
        one.findings = [found for found in one.findings if not is_settled(found)]


def _identity(found: Finding) -> Sequence[object]:
    what = found.line.id if isinstance(found, Loss) else text_key(found.words)
    return found.audit.session, found.audit.profile, found.compaction, what


def _seen_file() -> Path:
    return user_dir("data") / "checkup.json"


def _load_seen() -> frozenset[str]:
    path = _seen_file()
    if not path.exists():
        return frozenset()
    try:
        stored = json.loads(read_text(path))
        if stored["version"] == _SEEN_VERSION:
            return frozenset(stored["seen"])
    except (ValueError, LookupError, TypeError):
        pass
    hint = "upgrade compaction-audit, or delete the file to have everything reported again"
    raise InputError("this record of earlier checkups is damaged, or of a newer release", path=path, hint=hint)
