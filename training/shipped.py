"""Run the evaluation's own script on the installed command, and print the table that docs/accuracy.md shows.

python -m training.shipped semantic ../shared/eval
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from compaction_audit.scoring.offline.scorer import NAMES
from training.labelled import held_out_cases
from training.measure import Tally, render


def score(scorer: str, folder: Path) -> dict[str, Tally]:
    with tempfile.TemporaryDirectory() as scratch:
        rows_of = {name: [name] for name in ("real", "hermes", "long", "reported")} | {"real:unquoted": ["unquoted"]}
        rows_of |= _split_cases(folder, Path(scratch))
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
        command = [sys.executable, str(folder / "score.py"), *rows_of, "--json", "--", "--scorer", scorer]
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=os.environ | {"PATH": path}).stdout
    rows: dict[str, Tally] = defaultdict(Tally)
    for name, figures in json.loads(output).items():
        for row in rows_of[name]:
            for figure, (hits, total) in figures.items():
                rows[row].hits[figure] += hits
                rows[row].totals[figure] += total
    return dict(rows)


def _split_cases(folder: Path, scratch: Path) -> dict[str, list[str]]:
    """A folder for each kind of case, with the rows that it counts in."""
    held_out, rows_of = held_out_cases(folder), {}
    for labels in sorted((folder / "cases").glob("*.labels.json")):
        language = "nl" if labels.name.startswith("nl-") else "en"
        rows = ["cases", f"cases, {language}", *["cases, held out"] * (labels in held_out)]
        target = scratch / f"{language}-{len(rows)}"
        target.mkdir(exist_ok=True)
        for file in (labels, labels.with_name(json.loads(labels.read_text(encoding="utf-8"))["log"])):
            shutil.copy(file, target)
        rows_of[str(target)] = rows
    return rows_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scorer", choices=NAMES)
    parser.add_argument("folder", type=Path, help="the labelled sets")
    options = parser.parse_args()
    print(render(score(options.scorer, options.folder)))


if __name__ == "__main__":
    main()
