"""`fidelity` as JSON, as CSV, and as a folder of files."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import product
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compaction_audit._version import __version__
from compaction_audit.agents.neutral.writer import neutral_lines
from compaction_audit.core.errors import InputError
from compaction_audit.core.files import StrPath, refuse_to_replace, write_atomically
from compaction_audit.core.formats import SCHEMA, dump_json
from compaction_audit.core.text_page import clean
from compaction_audit.core.trace import Trace
from compaction_audit.fidelity.model import CheckReport, FidelityData, Repeater, Spend
from compaction_audit.fidelity.plots import as_image, figures

if TYPE_CHECKING:
    from compaction_audit.run.outcome import Result

Row = dict[str, Any]

_COLUMNS = {
    "survival": ["by", "name", "window", "kept", "total", "share", "low", "high", "runs"],
    "adherence": ["line", "start", "end", "obeyed", "broken", "total", "share", "low", "high", "runs"],
    "shape": ["shape", "breakpoint", "low", "high", "before", "after", "start", "end", "more_runs", "reason"],
    "checks": list(CheckReport.model_fields),
    "budget": ["window", *Spend.model_fields, *Spend.model_computed_fields],
    "repeaters": list(Repeater.model_fields),
}
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def render_json(fidelity: FidelityData, result: Result) -> str:
    stamp = {"schema": SCHEMA, "tool_version": __version__, "probes_hash": result.settings.probes_hash}
    errors = [asdict(failure) for failure in result.failures]
    return dump_json({**stamp, "floor": result.floor, **fidelity.model_dump(), "errors": errors})


def render_csv(fidelity: FidelityData) -> str:
    """Return every table as one CSV. The first column says to which table a row belongs."""
    columns = dict.fromkeys(["table", *(name for names in _COLUMNS.values() for name in names)])
    rows = (
        {"table": name, **{key: row.get(key) for key in _COLUMNS[name]}}
        for name, rows in _tables(fidelity).items()
        for row in rows
    )
    return _csv(list(columns), rows)


def make_folder(folder: StrPath) -> None:
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        why = "a file has that name" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"cannot make this folder: {why}", path=folder, hint="give --out another one") from None


def write_log(path: Path, trace: Trace) -> None:
    """Write a conversation that a command made up. Like `convert`, it masks nothing."""
    write_atomically(path, neutral_lines(trace), private=True)


def own_logs(folder: StrPath, names: str, what: str) -> list[Path]:
    """Return the files with these names, a regular expression. Raises InputError if `write_log` did not write one."""
    found = [path for path in Path(folder).iterdir() if re.fullmatch(names, path.name)]
    for path in found:
        refuse_to_replace(path, what, re.compile(rb'\{"type": "session", "version": \d+, "converted": true').match)
    return found


def prepare_folder(folder: StrPath) -> None:
    """Create the output folder. Raises InputError if it cannot be made, or holds other files under our names."""
    make_folder(folder)
    what, figures_file = "output of `fidelity`", Path(folder, "fidelity.json")
    refuse_to_replace(figures_file, what, lambda start: b'"tool_version":' in start and b'"compacted_runs":' in start)
    for name, columns in _COLUMNS.items():
        refuse_to_replace(Path(folder, f"{name}.csv"), what, methodcaller("startswith", ",".join(columns[:4]).encode()))
    # A plot carries no mark of ours, but is never written without the JSON.
    for name, kind in product(("survival", "adherence", "budget"), ("png", "svg")):
        refuse_to_replace(Path(folder, f"{name}.{kind}"), what, lambda _: figures_file.is_file())


def write_files(fidelity: FidelityData, result: Result, folder: StrPath) -> None:
    """Write the JSON, tables and plots. The set of files is fixed, so none is left over from an earlier run."""
    write_atomically(Path(folder, "fidelity.json"), render_json(fidelity, result) + "\n")
    for name, rows in _tables(fidelity).items():
        write_atomically(Path(folder, f"{name}.csv"), _csv(_COLUMNS[name], rows))
    for name, figure in figures(fidelity).items():
        for kind in ("png", "svg"):
            write_atomically(Path(folder, f"{name}.{kind}"), as_image(figure, kind))


def _tables(fidelity: FidelityData) -> dict[str, list[Row]]:
    adherence, budget = fidelity.adherence, fidelity.budget
    curves = [("all", "all", fidelity.survival), *((one.by, one.name, one.survival) for one in fidelity.survival_by)]
    seen = dict(zip(("start", "end"), adherence.fill_range or (), strict=False))
    return {
        "survival": [
            {"by": by, "name": name, **dict(row), **_ends(row.interval)} for by, name, curve in curves for row in curve
        ],
        "adherence": [
            {"line": line, "start": one.start, "end": one.end, **dict(rate), **_ends(rate.interval)}
            for one in adherence.bins
            for line, rate in (("in_context", one), ("after_loss", one.after_loss))
            if rate.total
        ],
        "shape": [{**dict(adherence), **_ends(adherence.breakpoint_interval), **seen}],
        "checks": [dict(check) for check in adherence.checks],
        "budget": [spend.model_dump() for spend in budget.windows],
        "repeaters": [dict(repeater) for repeater in budget.repeaters],
    }


def _ends(interval: tuple[float, float] | None) -> Row:
    return dict(zip(("low", "high"), interval or (), strict=False))


def _csv(columns: Sequence[str], rows: Iterable[Row]) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return output.getvalue()


def _cell(value: Any) -> Any:
    """Return a value as a CSV cell that no spreadsheet runs as a formula."""
    if isinstance(value, float):
        return round(value, 6)
    if not isinstance(value, str):
        return value
    # Where the list separator is a semicolon, as in Dutch, a spreadsheet starts a new cell after each one.
    parts = clean(value).split(";")
    return ";".join(f"'{part}" if part.lstrip(' "').startswith(_FORMULA_STARTS) else part for part in parts)
