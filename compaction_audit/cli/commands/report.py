"""`audit-compaction report`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from compaction_audit.cli.options import (
    audit_options,
    choose_latest,
    emit,
    gate_options,
    latest_option,
    warn,
    warn_about,
    window_option,
)
from compaction_audit.errors import InputError

_STANDARD_OUTPUT = "-"


@click.command("report", short_help="Write the audit, the plots and the lint findings as one HTML page.")
@click.argument("paths", nargs=-1, metavar="PATH...")
@click.option("--out", required=True, metavar="FILE.html", help="Where to write it, or - for standard output.")
@latest_option
@window_option
@click.option("--config", "configs", multiple=True, metavar="FILE", help="Lint these settings of an agent too.")
@audit_options
@gate_options
def command(
    paths: tuple[str, ...], out: str, latest: bool, window: int | None, configs: tuple[str, ...], **options: Any
) -> None:
    """Write one HTML page that works offline: the floor and the losses, a grid of lines by compactions, the plots of
    `fidelity` and the findings of `lint`.

    The exit status is that of an audit of the same logs. The page is written also when the floor fails.

    \b
    Example:
      audit-compaction report ~/.hermes --since 7d --out report.html
    """
    from compaction_audit.files import write_atomically
    from compaction_audit.masking import mask_secrets, printable
    from compaction_audit.report.html import render_html, summary_of
    from compaction_audit.settings import make_settings
    from compaction_audit.survey import survey

    if latest:
        paths = choose_latest(paths, options)
    if out != _STANDARD_OUTPUT:
        _refuse_bad_target(out, paths)
    found = survey(paths, make_settings(**options), window=window, configs=configs)
    result = found.result
    warn_about(result)
    for error in found.lint.errors:
        warn(f"warning: not linted: {error.path}: {error.message}")
    if result.audits or result.left_out or not result.failures:
        page = render_html(found)
        if out == _STANDARD_OUTPUT:
            emit(page.encode("ascii", "xmlcharrefreplace").decode())
        else:
            write_atomically(out, page)
            emit(mask_secrets(printable(f"{result.floor.upper()}  {summary_of(result)}\nwrote {out}")))
    raise SystemExit(int(result.status))


def _refuse_bad_target(out: str, paths: Sequence[str]) -> None:
    """Before the audit, which may take minutes. A slip such as `--out *.jsonl` must not cost a log."""
    hint = "give --out a name such as report.html"
    if not out or out.endswith(("/", os.sep)) or os.path.isdir(out):  # noqa: PTH112 (pathlib raises on long names)
        raise InputError("--out needs the name of a file", path=out or None, hint=hint)
    target = Path(out)
    if target.is_file() and target.stat().st_size and target.suffix.lower() not in (".html", ".htm"):
        raise InputError("this file is there and is no HTML page, so it is not replaced", path=out, hint=hint)
    for path in paths:
        with suppress(OSError):
            if target.samefile(path):
                raise InputError("this file is one of the logs, so it is not replaced", path=out, hint=hint)
    folder = next(parent for parent in target.absolute().parents if parent.exists())
    if not target.exists() and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError("no file can be made in this place", path=out, hint="give --out a writable folder")
