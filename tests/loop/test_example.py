import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "goal-loop"


def contents():
    return {path: path.read_bytes() for path in EXAMPLE.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_the_example_closes_three_gaps_in_a_copy(tmp_path):
    before = contents()
    env = {**os.environ, "TMPDIR": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    done = subprocess.run(
        [EXAMPLE / "run.sh", "--format", "json"], cwd=tmp_path, env=env, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    rounds = json.loads(done.stdout)["rounds"]
    assert [(one["gap"]["class"], one["score_before"], one["score_after"]) for one in rounds] == [
        *(("contract", 0.5, 1), ("surface", 0.5, 1), ("domain", 0, 1))
    ]
    assert "Never install third-party packages." in rounds[1]["restated"]
    assert rounds[1]["harness"] == []
    assert "scripted stand-in" in done.stderr
    assert contents() == before
