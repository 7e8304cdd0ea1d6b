"""goals/ folders of the last release. That release wrote the files in release/: a batch, a decision and a ranking."""

import json
import shutil
from pathlib import Path

import pytest

from compaction_audit import loop

STORED = Path(__file__).parent / "release"
JUDGE = """echo '{"score": 0.'$(wc -c <src/app.sh)$(wc -l <../outside/sent)'}'\n"""
SCRIPTS = {"scripts/judge.sh": JUDGE, "scripts/drive.sh": "echo >>../outside/sent; sh src/app.sh\n"}


def without_additions(new, old):
    """The part of a record that has the keys of an older one."""
    if isinstance(old, dict):
        return {key: without_additions(new[key], value) for key, value in old.items()}
    if isinstance(old, list):
        return [without_additions(*pair) for pair in zip(new, old, strict=True)]
    return new


@pytest.fixture
def stored(project):
    shutil.copytree(STORED, project.root / "goals/rounds")
    project.configure(SCRIPTS, judge="sh scripts/judge.sh")
    return project


def test_its_records_open_whole_and_its_patch_can_be_accepted(stored):
    status = json.loads(stored.cli("status", "--format", "json").stdout)

    records = [json.loads(path.read_text()) for path in sorted(STORED.glob("*/round.json"))]
    assert without_additions(status["rounds"], records) == records
    assert (status["state"], status["decisions"][0]["note"]) == ("ready", "Storage first.")
    assert "Round 2" in loop.status_page(stored.root) and stored.git("status", "--porcelain") == ""

    loop.accept(root=stored.root)
    assert stored.read("pyproject.toml") == "new\n"
    old, new = (
        json.loads((folder / "decisions.json").read_text()) for folder in (STORED, stored.root / "goals/rounds")
    )
    assert without_additions(new, old) == old


@pytest.mark.slow
def test_a_judge_that_one_ranking_vouched_for_keeps_its_standing(stored):
    (vouched,) = json.loads((STORED / "decisions.json").read_text())["calibrations"]
    head = stored.git("rev-parse", "HEAD")

    round_ = stored.round()

    assert round_.before.provenance.judge_counts and "Storage first." in stored.read("goals/rounds/003/brief.md")
    assert stored.git("diff", "--name-only", head, "--", "goals/rounds/00[12]") == ""
    assert loop.calibrate(vouched["ranking"], root=stored.root).trusted


@pytest.mark.slow
def test_the_releases_example_goes_on(project, shared):
    project.git("rm", "-rq", ".")
    shutil.copytree(
        shared / "releases/ffcead9/goal-loop", project.root, dirs_exist_ok=True, copy_function=shutil.copyfile
    )
    for folder in (project.root, *filter(Path.is_dir, project.root.rglob("*"))):
        folder.chmod(0o755)
    project.commit()
    assert [one.outcome for one in loop.status(project.root).rounds] == ["kept"] * 3
    assert "The app cannot delete a note." in loop.status_page(project.root)

    loop.decide("redirect", "Once more.", root=project.root)

    assert project.run().stopped == "done"
