"""A rehearsal as JSON, as JUnit XML, and as a folder of neutral logs with the plot."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from compaction_audit._version import __version__
from compaction_audit.core.errors import InputError
from compaction_audit.core.files import StrPath, refuse_to_replace, write_atomically
from compaction_audit.core.formats import SCHEMA, JUnitCase, dump_json, render_cases
from compaction_audit.core.trace import Trace
from compaction_audit.fidelity.export import make_folder, own_logs, write_log
from compaction_audit.fidelity.plots import as_image
from compaction_audit.rehearsal.model import RehearsalData
from compaction_audit.rehearsal.text import Rehearsal

_LOGS = r"(?:variant|hook)-\d+\.\d+\.jsonl"
_WHAT = "output of `rehearse`"


def render_json(rehearsal: RehearsalData) -> str:
    return dump_json({"schema": SCHEMA, "tool_version": __version__, **rehearsal.model_dump(mode="json")})


def render_junit(rehearsal: RehearsalData) -> str:
    """Return a case for each variant, and an error where something else keeps the rehearsal from passing."""
    cases = []
    for variant in rehearsal.variants:
        lost = "\n".join(f"{one.verdict} at compaction {one.compaction}: {one.text}" for one in variant.lost)
        if variant.floor == "unknown":
            cases.append(JUnitCase("rehearse", variant.name, "error", "; ".join(variant.errors) or "no score"))
        elif variant.floor == "fail":
            cases.append(JUnitCase("rehearse", variant.name, "failure", "the floor fails", lost))
        else:
            cases.append(JUnitCase("rehearse", variant.name, details=lost))
    if rehearsal.floor == "unknown" and rehearsal.notices:
        cases.append(JUnitCase("rehearse", "inputs", "error", "no score", "\n".join(rehearsal.notices)))
    return render_cases(cases)


def prepare_folder(folder: StrPath, logs: Sequence[Trace]) -> None:
    """Create the folder. Raises InputError if writing there would cost a file that no rehearsal wrote, or an input."""
    make_folder(folder)
    figures = Path(folder, "rehearsal.json")
    refuse_to_replace(figures, _WHAT, lambda start: b'"tool_version":' in start and b'"variants":' in start)
    refuse_to_replace(figures.with_suffix(".png"), _WHAT, lambda _: figures.is_file())
    read = {os.path.realpath(log.path) for log in logs}
    for path in own_logs(folder, _LOGS, _WHAT):
        if os.path.realpath(path) in read:
            raise InputError("this would overwrite the input", path=path, hint="give --out another folder")


def write_files(rehearsal: Rehearsal, traces: Sequence[tuple[list[Trace], list[Trace]]], folder: StrPath) -> None:
    """Write each variant's logs without and with the hook, in place of an earlier rehearsal's."""
    for path in own_logs(folder, _LOGS, _WHAT):
        path.unlink()
    for number, pair in enumerate(traces, start=1):
        for kind, own in zip(("variant", "hook"), pair, strict=True):
            for run, trace in enumerate(own, start=1):
                write_log(Path(folder, f"{kind}-{number}.{run}.jsonl"), trace)
    write_atomically(Path(folder, "rehearsal.json"), render_json(rehearsal) + "\n")
    write_atomically(Path(folder, "rehearsal.png"), as_image(rehearsal.plot()))
