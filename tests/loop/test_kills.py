"""Real signals to a real `loop run`, and what the next run makes of the remains."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import time

import pytest

from compaction_audit import loop
from compaction_audit.core.errors import InputError
from tests.loop.project import CHECK, FILES, FIX, counter, is_gone, wait_for

pytestmark = pytest.mark.slow

COMMIT = "git add -A; git -c user.name=agent -c user.email=agent@localhost commit -qm half\n"
HALF = "echo half >src/app.sh; echo half >src/new.sh\n"


def pause_in(project, name, call=1, first="", flags=()):
    """Make a command do `first` and hang at its `call`th run. Returns the loop's process once it hangs there."""
    pause = f"{first}\necho $$ >../outside/new; mv ../outside/new ../outside/paused; exec sleep 300\n"
    project.script(**{name: f"{counter(name)}if test $n = {call}; then {pause}fi\n" + FILES[f"scripts/{name}.sh"]})
    process = project.spawn(*flags)
    wait_for(lambda: (project.outside / "paused").exists() or process.poll() is not None)
    assert process.poll() is None
    return process


def kill(project, process, number=signal.SIGKILL):
    time.sleep(0.05)
    process.send_signal(number)
    process.wait()
    wait_for(lambda: is_gone(project.outside / "paused"))
    wait_for(lambda: project.has(".git/goal-loop/ended"))
    time.sleep(0.1)


def assert_finishes(project):
    assert_finished(project, project.run())


def assert_finished(project, status):
    (round_,) = status.rounds
    assert (status.stopped, round_.number, round_.score_before, round_.score_after) == ("done", 1, 0.5, 1)
    assert "state/notes" in project.read("src/app.sh") and not project.has("src/new.sh")
    assert "Trial" not in project.git("log", "--format=%s")
    assert project.git("log", "--format=%s").count("record the result") == 1


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("reset", 1),
        ("preflight", 1),
        ("floor", 1),
        ("drive", 1),
        ("effects", 2),
        ("score", 1),
        ("develop", 1),
        pytest.param("floor", 2, id="floor-on-new-code"),
        pytest.param("floor", 4, id="floor-on-old-code"),
        pytest.param("floor", 6, id="floor-with-old-checks"),
        pytest.param("drive", 2, id="drive-again"),
        pytest.param("score", 2, id="score-again"),
    ],
)
def test_after_a_kill_in_any_command_it_goes_on(project, name, call):
    project.configure(
        develop=counter("developed") + "sh scripts/develop.sh", drive=counter("sent") + "sh scripts/drive.sh"
    )
    kill(project, pause_in(project, name, call, first=HALF if name == "develop" else "echo x >litter"))
    assert loop.status(project.root).state == "open"

    assert_finishes(project)

    assert (project.outside / "developed").read_text().count("\n") == (2 if name == "develop" else 1)
    was_sending = name in ("drive", "effects", "score")
    assert (project.outside / "sent").read_text().count("\n") == (3 if was_sending else 2)
    assert ("+half" if name == "develop" else "litter") in project.saved()


def test_a_kill_during_a_held_out_wording_commits_nothing_of_it(project):
    project.configure({"goals/variants/save/a": "Save quinces\n"})
    kill(project, pause_in(project, "drive", 2, first="cat >litter"))
    assert project.read("litter") == "Save quinces\n"

    assert_finishes(project)

    assert project.git("grep", "-l", "quinces") == "goals/variants/save/a"


def test_after_a_killed_dry_run_a_batch_starts_afresh(project):
    kill(project, pause_in(project, "drive", first="echo x >litter", flags=["--dry-run"]))
    assert loop.status(project.root).state == "new"

    assert_finishes(project)

    assert not project.has("litter") and project.saved() == ""


@pytest.mark.parametrize("share", [1, 2, 3])
def test_after_a_kill_at_each_of_its_own_moves_it_goes_on(project, monkeypatch, share):
    """A `git` on the PATH kills the loop as it is about to change files, the index or the branch.

    Each case takes every third move, and kills the next run too, early in its recovery.
    """
    shim = project.outside / "git"
    shim.write_text(
        '#!/bin/sh\ncase "$*" in *checkout-index*|*update-ref*|*"read-tree --reset"*)\n'
        + counter("moves")
        + 'if test $n = "$KILL_AT"; then kill -9 $PPID; exit 1; fi;; esac\n'
        + f'exec {shutil.which("git")} "$@"\n'
    )
    shim.chmod(0o755)
    project.configure(repeats=1)
    pristine = project.root.with_name("pristine")
    shutil.copytree(project.root, pristine)
    path = f"{project.outside}:{os.environ['PATH']}"

    def is_killed_at(move):
        (project.outside / "moves").write_text("")
        with monkeypatch.context() as patch:
            patch.setenv("PATH", path)
            patch.setenv("KILL_AT", str(move))
            # A fork, since starting Python anew each time would take most of the test's time.
            process = multiprocessing.get_context("fork").Process(target=loop.run, args=(project.root,))
            process.start()
            process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        return process.exitcode != 0

    for move in range(share, 200, 3):
        if not is_killed_at(move):
            break
        if is_killed_at(share):
            project.run()
        assert_finished(project, loop.status(project.root))
        shutil.rmtree(project.root)
        shutil.copytree(pristine, project.root)
    assert 10 < move < 190


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_other_signals_end_the_agent_too(project, number):
    kill(project, pause_in(project, "develop", first=HALF + COMMIT), number)

    assert_finishes(project)
    assert "agent" not in project.git("log", "--format=%an")


@pytest.mark.parametrize(("name", "call", "first"), [("develop", 1, HALF + COMMIT + "touch src/x"), ("floor", 4, "")])
def test_ctrl_c_leaves_the_old_code_and_a_clean_work_tree(project, name, call, first):
    kill(project, pause_in(project, name, call, first), signal.SIGINT)

    assert project.git("status", "--porcelain") == ""
    assert project.git("log", "-1", "--format=%s") == "Round 1: record the gap"
    assert_finishes(project)


@pytest.mark.parametrize(("agent_dies", "beat_is_old"), [(True, False), (False, False), (True, True)])
def test_it_goes_on_when_the_watchdog_is_killed_too(project, agent_dies, beat_is_old):
    process = pause_in(project, "develop", first=HALF + "touch .git/index.lock")
    agent = os.getpgid(int((project.outside / "paused").read_text()))
    process.send_signal(signal.SIGSTOP)
    table = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True).stdout
    for pid, parent in (map(int, row.split()) for row in table.splitlines()):
        if parent == process.pid and (agent_dies or pid != agent):
            os.killpg(pid, signal.SIGKILL)
    process.kill()
    process.wait()
    if beat_is_old:
        last_head = project.git("rev-parse", "HEAD~", "--symbolic-full-name", "HEAD")
        project.write(".git/goal-loop/last-head", last_head)

    assert_finishes(project)
    assert is_gone(project.outside / "paused")


def test_a_kill_does_not_excuse_a_frozen_change(project):
    kill(project, pause_in(project, "develop", first="echo broken >goals/LOOP.md; echo '# x' >>scripts/score.sh"))

    assert project.run().stopped == "frozen"
    assert project.read("scripts/score.sh") == FILES["scripts/score.sh"]


PLACES = [("develop", 1, HALF), ("floor", 4, ""), ("drive", 1, "")]


@pytest.mark.parametrize(("name", "call", "first"), PLACES, ids=[place[0] for place in PLACES])
def test_a_persons_edits_after_a_kill_stay_where_they_are(project, name, call, first):
    project.configure({"src/other.sh": "\n", "docs/old.md": "\n"})
    kill(project, pause_in(project, name, call, first))
    mine = {"src/other.sh": "mine\n", "src/mine.sh": "mine\n", "goals/goal.md": "Mine.\n"}
    for path, text in mine.items():
        project.write(path, text)
    project.git("add", "src/mine.sh")
    (project.root / "docs/old.md").unlink()

    for _ in range(2):
        with pytest.raises(InputError, match="changed since the loop was interrupted"):
            loop.run(project.root)
        assert {path: project.read(path) for path in mine} == mine
        assert set(project.git("status", "--porcelain").splitlines()) == {
            *("D docs/old.md", " M goals/goal.md", "A  src/mine.sh", " M src/other.sh")
        }

    project.commit()
    assert_finishes(project)
    assert {path: project.read(path) for path in mine} == mine


def test_a_file_that_both_changed_is_the_persons(project):
    kill(project, pause_in(project, "develop", first=HALF))
    project.write("src/app.sh", "half\nand mine\n")

    with pytest.raises(InputError, match=r"src/app\.sh"):
        loop.run(project.root)
    assert project.read("src/app.sh") == "half\nand mine\n"

    project.git("stash")
    assert_finishes(project)
    assert "and mine" in project.git("stash", "show", "-p")


@pytest.mark.parametrize(
    ("name", "call", "first"),
    [("develop", 1, HALF), ("develop", 1, HALF + COMMIT), ("drive", 2, "")],
    ids=["loose files", "the agent's commit", "a trial"],
)
def test_a_persons_commit_after_a_kill_stays_and_nothing_unverified_does(project, name, call, first):
    kill(project, pause_in(project, name, call, first))
    project.write("README.md", "mine\n")
    project.git("commit", "-qm", "Mine", "README.md")
    mine = project.git("rev-parse", "HEAD")

    assert_finishes(project)

    project.git("merge-base", "--is-ancestor", mine, "HEAD")
    assert project.read("README.md") == "mine\n"


def test_a_persons_new_branch_after_a_kill_is_left_checked_out(project):
    kill(project, pause_in(project, "drive"))
    main = project.git("rev-parse", "main")
    project.git("checkout", "-qb", "mine")

    assert loop.run(project.root).stopped == "done"
    assert (project.git("branch", "--show-current"), project.git("rev-parse", "main")) == ("mine", main)


def test_an_edit_made_while_it_runs_is_saved(project):
    project.script(drive="echo 'typed meanwhile' >>README.md; sh src/app.sh")

    round_ = project.round()

    assert "+typed meanwhile" in project.saved()
    assert "README.md" in round_.notes[0]


def test_a_clone_goes_on_from_the_committed_files(project):
    project.configure(drive=counter("sent") + "sh scripts/drive.sh")
    kill(project, pause_in(project, "develop", first=HALF))
    project.git("clone", "-q", ".", "../clone")
    project.root = project.root.with_name("clone")

    assert_finishes(project)
    assert (project.outside / "sent").read_text().count("\n") == 2


def test_a_kill_in_a_later_round_keeps_the_earlier_ones_and_the_budget(project):
    project.configure(rounds=2)
    project.script(develop=counter() + "test $n = 2 && kill -9 $(cat ../outside/loop); echo $n >src/n")
    process = project.spawn()
    (project.outside / "loop").write_text(str(process.pid))
    assert process.wait() == -signal.SIGKILL

    status = project.run()

    assert (status.stopped, [round_.number for round_ in status.rounds]) == ("budget", [1, 2])


def test_only_one_loop_runs_at_a_time(project):
    process = pause_in(project, "develop", first=FIX + CHECK)
    try:
        with pytest.raises(InputError, match="already running"):
            loop.run(project.root)
        assert project.has("tests/stores.sh")
    finally:
        kill(project, process)
