"""Fill the templates. Every value is masked and escaped on its way in; only our own files are marked as markup."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from compaction_audit._version import __version__
from compaction_audit.masking import mask_secrets, printable
from compaction_audit.report import fidelity_words, lint_text
from compaction_audit.report.digest import Digest, count, spot
from compaction_audit.report.html.cards import cards_of, cards_of_disobeyed
from compaction_audit.report.html.grid import grids_of
from compaction_audit.report.overview import digests, headline, notes
from compaction_audit.report.plots import plots_as_svg

if TYPE_CHECKING:
    from compaction_audit.outcome import Result
    from compaction_audit.survey import Survey


def render_html(survey: Survey) -> str:
    result = survey.result
    found = digests(result)
    grids = grids_of(found)
    rows = [row for grid in grids for row in grid.rows.values()]
    style, script = _asset("report.css"), _asset("report.js")
    return (
        _templates()
        .get_template("page.html")
        .render(
            result=result,
            floor=result.floor,
            summary=_summary(result, found),
            notes=notes(result, found, reasons="their cells say why"),
            grids=grids,
            lines=len(rows),
            compactions=sum(len(grid.found.tallies) for grid in grids),
            flags=Counter(flag for row in rows for flag in row.flags),
            kinds=Counter(row.kind for row in rows if row.kind),
            alarms=cards_of(grids, alarming=True),
            doubts=cards_of(grids, alarming=False),
            disobeyed=cards_of_disobeyed(grids),
            fidelity=survey.fidelity,
            plots={name: _as_address(svg) for name, svg in plots_as_svg(survey.fidelity).items()},
            lint=survey.lint,
            explaining={(finding.file, finding.rule) for finding in result.findings},
            version=__version__,
            style=style,
            script=script,
            policy=_content_policy(style, script),
        )
    )


def summary_of(result: Result) -> str:
    """Why the floor is what it is, in the words of the page's first line."""
    return _summary(result, digests(result))


def _summary(result: Result, found: Sequence[Digest]) -> str:
    return found[0].verdict if len(found) == 1 and not result.failures else headline(result, found)


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(count=count, spot=spot, words=fidelity_words, lint_title=lint_text.title)
    environment.filters.update(sentence=lambda text: text[:1].upper() + text[1:], number="{:,}".format, masked=_masked)
    return environment


def _shown(value: Any) -> Any:
    return _masked(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@lru_cache(maxsize=4096)
def _masked(text: str) -> str:
    return mask_secrets(printable(text))


def _asset(name: str) -> Markup:
    return Markup(files(__package__).joinpath("templates", name).read_text(encoding="utf-8"))


def _as_address(svg: str) -> Markup:
    """A plot holds names from the logs. As an image it can do nothing but show them."""
    return Markup(f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}")


def _content_policy(style: str, script: str) -> Markup:
    """Should a log's text ever get through as markup, the browser would still run none of it, and fetch nothing."""
    style_hash, script_hash = (
        base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in (style, script)
    )
    return Markup(
        f"default-src 'none'; img-src data:; style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'; "
        "base-uri 'none'; form-action 'none'"
    )
