"""Logs -> all that the HTML report shows: the audits, the figures of `fidelity`, and the lint findings."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from compaction_audit.errors import AuditError
from compaction_audit.fidelity.measure import measure_logs
from compaction_audit.fidelity.model import Fidelity
from compaction_audit.files import STDIN, StrPath
from compaction_audit.lint.discover import find_targets
from compaction_audit.lint.findings import LintResult
from compaction_audit.lint.run import open_configs, run
from compaction_audit.outcome import Result
from compaction_audit.readers.hermes import is_hermes
from compaction_audit.runner import list_logs
from compaction_audit.settings import Settings


@dataclass(frozen=True)
class Survey:
    result: Result
    fidelity: Fidelity
    lint: LintResult


def survey(
    paths: Sequence[StrPath], settings: Settings, *, window: int | None = None, configs: Sequence[StrPath] = ()
) -> Survey:
    """`configs` are linted along with the settings that lie in `paths`. No others are read."""
    # Before the audit, so that a mistyped name does not cost the whole run.
    for config in configs:
        open_configs([config])
    fidelity, result = measure_logs(paths, settings, window)
    return Survey(result, fidelity, _lint([*configs, *_with_settings(paths)], settings))


def _with_settings(paths: Sequence[StrPath]) -> list[str]:
    homes = [log.path for log in list_logs(paths)[0] if log.path != STDIN and _may_be_home(log.path)]
    return [*filter(is_hermes, homes), *(os.fspath(path) for path in paths if _holds_settings(path))]


def _may_be_home(path: str) -> bool:
    return os.path.isdir(path) or os.path.basename(path) == "state.db"  # noqa: PTH112, PTH119 (long names)


def _holds_settings(path: StrPath) -> bool:
    """A folder such as `~/.claude`. A `config.yaml` without a database beside it may be anyone's."""
    if not os.path.isdir(path):  # noqa: PTH112 (pathlib raises on a name that is too long)
        return False
    try:
        return any(target.profile is None for target in find_targets(Path(path), window=None, agent_version=None))
    except AuditError:
        return False


def _lint(paths: Sequence[StrPath], settings: Settings) -> LintResult:
    """Without `--window`: here it stands in for a size that a log lacks, while in `lint` it overrules the settings."""
    try:
        configs, errors = open_configs(paths)
    except AuditError as error:
        return LintResult(errors=[error])
    if settings.profile is not None:
        configs = [config for config in configs if config.target.profile in (None, settings.profile)]
    return run(configs, errors, ())
