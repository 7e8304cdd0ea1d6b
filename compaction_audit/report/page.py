"""Gathering what the HTML report shows, and filling its templates.

Every value is masked and escaped on its way in; only our own files are marked as markup.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from jinja2 import Environment
from markupsafe import Markup, escape

from compaction_audit._version import __version__
from compaction_audit.agents.logs import is_store
from compaction_audit.agents.shared.findings import LintResult
from compaction_audit.core.errors import AuditError
from compaction_audit.core.files import STDIN, StrPath
from compaction_audit.core.html import asset, content_policy, environment, image_url, masked
from compaction_audit.core.result import Audit
from compaction_audit.core.trace import Trace
from compaction_audit.fidelity.gather import Measurement
from compaction_audit.fidelity.model import FidelityData
from compaction_audit.fidelity.plots import plots_as_svg
from compaction_audit.fidelity.text import sections
from compaction_audit.lint import render as lint_text
from compaction_audit.lint.discover import find_targets
from compaction_audit.lint.run import open_configs, run
from compaction_audit.report.grid import FEW, Cards, grids_of
from compaction_audit.report.window import Windows, WindowView
from compaction_audit.run.outcome import Result
from compaction_audit.run.render.digest import why_unknown
from compaction_audit.run.render.findings import spot, title_of
from compaction_audit.run.render.overview import digests, notes, steps_for, summary, survival
from compaction_audit.run.runner import list_logs
from compaction_audit.run.settings import Settings

_LONGEST_INLINE = 12


@dataclass(frozen=True)
class Survey:
    """All that the report shows: the audits, the figures of `fidelity`, and the lint findings."""

    result: Result
    fidelity: FidelityData
    lint: LintResult
    windows: dict[object, dict[int, WindowView]] = field(default_factory=dict)
    """By `audit_key`, and then by compaction."""


def gather_report(
    paths: Sequence[StrPath],
    settings: Settings,
    *,
    window: int | None = None,
    configs: Sequence[StrPath] = (),
    jobs: int | None = 1,
) -> Survey:
    """Audit, measure and lint the logs. Only `configs` and the settings that lie in `paths` are linted."""
    # Before the audit, so that a mistyped name does not cost the whole run.
    for config in configs:
        open_configs([config])
    measurement = Measurement(settings, window, _views_of)
    fidelity, result = measurement.run(paths, jobs)
    lint = _lint([*configs, *_paths_with_settings(paths)], settings)
    return Survey(result, fidelity, lint, measurement.notes)


def _views_of(trace: Trace, audit: Audit, settings: Settings) -> dict[int, WindowView]:
    if not (shown := {report.index for report in audit.compactions} - settings.gate.old(audit)):
        return {}
    windows = Windows(trace, audit)
    return {index: windows.view(index) for index in sorted(shown)}


def render_html(survey: Survey) -> str:
    """Return the report as one HTML page."""
    result = survey.result
    found = digests(result)
    steps, texts = steps_for(result, anywhere=True), _Texts()
    grids = grids_of(found, survey.windows, steps)
    cards = Cards(grids, steps)
    rows = [row for grid in grids for row in grid.rows.values()]
    style, script = asset(__package__, "report.css"), asset(__package__, "report.js")
    return (
        _templates()
        .get_template("page.html")
        .render(
            result=result,
            floor=result.floor,
            summary=summary(result, found),
            notes=notes(result, found, reasons="their cells say why"),
            grids=grids,
            lines=len(rows),
            compactions=sum(len(grid.found.tallies) for grid in grids),
            flags=Counter(flag for row in rows for flag in row.flags),
            kinds=Counter(row.kind for row in rows if row.kind),
            cards=cards,
            settle=steps.settle(result),
            unknown=Counter(why_unknown(line) for one in found for line in one.unjudged),
            survival=survival(found),
            stored=texts.refer,
            texts=texts.numbers,
            sections=sections(survey.fidelity),
            fidelity=survey.fidelity,
            plots={
                name: image_url(svg.encode(), "image/svg+xml") for name, svg in plots_as_svg(survey.fidelity).items()
            },
            lint=survey.lint,
            explaining={(finding.file, finding.rule) for finding in result.findings},
            version=__version__,
            style=style,
            script=script,
            policy=content_policy(style, script),
        )
    )


def summary_of(result: Result) -> str:
    """Return why the floor is what it is, in the words of the page's first line."""
    return summary(result, digests(result))


class _Texts:
    """The texts that the page shows only on request. Each is stored once, and the script fills it in."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}

    def refer(self, text: str) -> Markup:
        if len(text) <= _LONGEST_INLINE:
            return escape(masked(text))
        return Markup(f'<span data-t="{self.numbers.setdefault(text, len(self.numbers))}"></span>')


def _paths_with_settings(paths: Sequence[StrPath]) -> list[str]:
    homes = [log.path for log in list_logs(paths)[0] if log.path != STDIN and _may_be_home(log.path)]
    return [*filter(is_store, homes), *(os.fspath(path) for path in paths if _holds_settings(path))]


def _may_be_home(path: str) -> bool:
    return os.path.isdir(path) or os.path.basename(path) == "state.db"  # noqa: PTH112, PTH119 (long names)


def _holds_settings(path: StrPath) -> bool:
    """Whether this is a folder such as `~/.claude`. A `config.yaml` with no database beside it may be anyone's."""
    if not os.path.isdir(path):  # noqa: PTH112 (pathlib raises on a name that is too long)
        return False
    try:
        return any(target.profile is None for target in find_targets(Path(path), window=None, agent_version=None))
    except AuditError:
        return False


def _lint(paths: Sequence[StrPath], settings: Settings) -> LintResult:
    """Lint without `--window`, which here stands in for a size that a log lacks, but in `lint` overrules settings."""
    try:
        configs, errors = open_configs(paths)
    except AuditError as error:
        return LintResult(errors=[error])
    if settings.profile is not None:
        configs = [config for config in configs if config.target.profile in (None, settings.profile)]
    return run(configs, errors, ())


@cache
def _templates() -> Environment:
    templates = environment(__package__)
    templates.globals.update(few=FEW, spot=spot, title_of=title_of, lint_title=lint_text.title)
    return templates
