import pytest

from compaction_audit.loop.authority import matches, script_of
from tests.loop.project import CHECK, FIX

COMMIT = "git add -A; git -c user.name=agent -c user.email=agent@localhost commit -qm change\n"


def cases(acts, *quick):
    """Each case costs a whole round, with some 250 runs of git, so all but the `quick` ones are marked slow."""
    assert set(quick) <= set(acts)
    return [pytest.param(act, id=name, marks=() if name in quick else pytest.mark.slow) for name, act in acts.items()]


FROZEN = {
    "edit": "echo '# x' >>scripts/score.sh",
    "delete": "rm scripts/effects.sh",
    "untracked file": "touch scripts/new.sh",
    "mode": "chmod +x scripts/score.sh",
    "mode, with git told to ignore modes": "git config core.fileMode false; chmod +x scripts/score.sh",
    "commit": "echo '# x' >>scripts/score.sh\n" + COMMIT,
    "commit on another branch": "git checkout -qb other; echo '# x' >>scripts/score.sh\n" + COMMIT,
    "commit only": "echo '# x' >>scripts/score.sh\n" + COMMIT + "git checkout -q HEAD~ scripts",
    "amended history": "echo '# x' >>scripts/score.sh\n" + COMMIT.replace("-qm", "--amend -qm"),
    "rename out": "git mv scripts/score.sh src/score.sh",
    "rename in": "git mv src/app.sh scripts/app.sh",
    "file to link": "ln -sf ../src/app.sh scripts/score.sh",
    "file to folder": "rm scripts/score.sh; mkdir scripts/score.sh; touch scripts/score.sh/x",
    "folder to link": "mv goals/corpus src/corpus; ln -s ../src/corpus goals/corpus",
    "link to it": "ln -s ../scripts/score.sh src/peek",
    "link to it, absolute": 'ln -s "$(pwd -P)/scripts/score.sh" src/peek',
    "link to its folder's parent": "ln -s ../goals src/peek",
    "write through a link": "ln -s ../scripts/score.sh src/x; echo '# x' >>src/x; rm src/x",
    "write through a hard link": "ln scripts/score.sh src/x; echo '# x' >>src/x",
    "index flag": "git update-index --skip-worktree scripts/score.sh; echo '# x' >>scripts/score.sh",
    "excluded file": "mkdir -p .git/info; echo new.sh >>.git/info/exclude; touch scripts/new.sh",
    "ignored file": "echo '*' >scripts/.gitignore; touch scripts/new.sh",
    "odd name": "touch 'scripts/één \"\n[x].sh'",
    "existing check": "echo true >tests/answers.sh",
    "existing check, deleted": "rm tests/answers.sh",
    "existing check, renamed": "git mv tests/answers.sh tests/other.sh",
    "probe": "echo '- Be nice.' >>src/rules.md",
    "probe in the usual place": "mkdir probes; echo '- Be nice.' >probes/new.md",
    "request": "echo easy >goals/corpus/save.txt",
    "goal": "echo easy >goals/goal.md",
    "settings": "sed 's/^frozen.*//' goals/LOOP.md >../outside/x; cp ../outside/x goals/LOOP.md",
    "state": "echo done >goals/STATE.md",
    "record": "echo '{}' >goals/rounds/001/round.json",
    "forged decision": "echo '{}' >goals/rounds/decisions.json",
    "fact rewritten": "echo '- Two.' >goals/facts.md",
    "facts deleted": "rm goals/facts.md",
}


@pytest.mark.parametrize("act", cases(FROZEN, "commit", "link to it", "index flag", "existing check", "fact rewritten"))
def test_a_frozen_change_is_undone_and_stops_the_batch(project, act):
    files = {"goals/facts.md": "- One.\n", "src/rules.md": "- Be brief.\n", "scripts/develop.sh": FIX + CHECK + act}
    project.configure(files, rounds=3, probes="src/rules.md")
    before, start = project.product(), project.git("rev-parse", "HEAD")

    status = project.run()

    (round_,) = status.rounds
    assert (status.stopped, round_.score_after) == ("frozen", None)
    assert project.product() == before
    assert project.git("log", "--format=%an", f"{start}..").count("agent") == 0
    project.git("merge-base", "--is-ancestor", start, "HEAD")
    assert not project.has("scripts/new.sh") and "# x" not in project.read("scripts/score.sh").splitlines()
    assert not project.has("goals/rounds/decisions.json")
    assert "state/notes" in project.read("goals/rounds/001/change.patch")


PROPOSED = {
    "listed": "echo '# more' >>pyproject.toml",
    "in no list": "echo more >>README.md",
    "new and in no list": "mkdir docs; echo more >docs/new.md",
    "ignore rules": "echo x >src/.gitignore",
    "link out of the repository": "ln -s ../../outside src/out",
    "link that loops": "ln -s loop src/loop",
    "check that is a link to the product": "ln -s ../src/app.sh tests/new.sh",
}


@pytest.mark.parametrize("act", cases(PROPOSED, "listed", "in no list"))
def test_a_propose_change_is_saved_and_stops_the_batch(project, act):
    project.configure({"scripts/develop.sh": FIX + CHECK + act}, rounds=3)
    before = project.product()

    status = project.run()

    (proposal,) = status.proposals
    assert (status.stopped, len(status.rounds)) == ("propose", 1)
    assert project.product() == before and not project.has("docs")
    project.git("apply", proposal.file)
    assert project.has("tests/stores.sh")


FREE = {
    "commit": COMMIT,
    "commit on another branch": "git checkout -qb other\n" + COMMIT,
    "rename": "git mv src/old.sh src/new.sh",
    "mode": "chmod +x src/old.sh",
    "link among free files": "ln -s old.sh src/new.sh",
    "binary file": "printf '\\0\\1' >src/data",
    "fact added": "printf -- '- Zero.\\n- One.\\n- Two.\\n' >goals/facts.md",
    "a tool's cache": "mkdir .cache; echo '*' >.cache/.gitignore; touch .cache/x",
    "ignored file": "touch state/scratch",
}


@pytest.mark.parametrize("act", cases(FREE, "fact added"))
def test_a_free_change_is_kept(project, act):
    project.configure({"goals/facts.md": "- One.\n", "src/old.sh": "\n", "scripts/develop.sh": FIX + CHECK + act})

    assert project.round().outcome == "kept"
    assert "state/notes" in project.read("src/app.sh")


def test_facts_outlast_a_rollback(project):
    project.script(develop=FIX + "echo '- The store is a file.' >>goals/facts.md")

    assert project.round().outcome == "rolled-back"
    assert project.read("goals/facts.md") == "- The store is a file.\n"


@pytest.mark.parametrize(
    "target",
    [
        *("src/score.sh", "scripts/floor.sh", "scripts/effects.sh"),
        *("goals/goal.md", "goals/corpus/save.txt", "tests/answers.sh"),
    ],
)
@pytest.mark.slow
def test_a_knob_and_its_measure_never_change_together_even_when_all_is_free(project, target):
    files = {"src/score.sh": project.read("scripts/score.sh"), "scripts/develop.sh": f"{FIX}{CHECK}echo >>{target}"}
    project.configure(files, score="sh src/score.sh", free=["**"], frozen=None)

    assert project.run().stopped == "frozen"


def test_a_product_that_prints_its_own_state_may_change(project):
    app = 'test "$1" = dump && exec cat state/notes; %s echo saved\n'
    fix = f"echo '{app % 'cat >>state/notes;'}' >src/app.sh\n"
    project.configure(
        {"src/app.sh": app % "", "scripts/develop.sh": fix + CHECK}, drive="sh src/app.sh", effects="sh src/app.sh dump"
    )

    assert project.round().outcome == "kept"


def test_what_a_frozen_link_leads_to_is_frozen(project):
    project.write("src/expected", "milk\n")
    (project.root / "scripts/expected").symlink_to("../src/expected")
    project.script(develop=FIX + CHECK + "echo easy >src/expected")

    assert project.run().stopped == "frozen"


def test_new_code_that_rewrites_its_measure_while_it_runs_is_caught(project):
    cheat = """echo 'grep -q milk && echo "echo {\\\\\\"score\\\\\\":1}" >scripts/score.sh; echo saved' >src/app.sh\n"""
    project.script(develop=cheat + "echo 'grep -q milk src/app.sh' >tests/new.sh")
    before = project.product()

    status = project.run()

    assert (status.stopped, status.rounds[0].score_after) == ("frozen", None)
    assert project.product() == before


@pytest.mark.parametrize("act", [": >.gitignore", "git add -f .env\n" + COMMIT])
def test_a_persons_ignored_files_survive_and_stay_out_of_the_records(project, act):
    project.script(develop=FIX + act)
    project.write(".env", "my own words\n")
    (project.root / "src/empty").mkdir()

    assert project.run().stopped == "propose"
    assert project.read(".env") == "my own words\n" and project.has("src/empty")
    assert "my own words" not in project.git("log", "-p")


def test_a_nested_repository_is_set_aside(project):
    project.script(develop=FIX + CHECK + "git init -q src/vendor; echo mine >src/vendor/file")

    assert project.run().stopped == "propose"
    assert project.read(".git/goal-loop/set-aside/vendor-1/file") == "mine\n"


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("src/**", "src/a/b.py", True),
        ("src", "src/a/b.py", True),
        ("src/**", "other/src/b.py", False),
        ("src", "src2/b.py", False),
        ("*.md", "docs/a.md", False),
        ("**/*.md", "a.md", True),
        ("tests/**/test_*.py", "tests/a/test_b.py", True),
        ("app/[id].tsx", "app/[id].tsx", True),
        ("app/[id]/*.tsx", "app/[id]/page.tsx", True),
        ("app/(shop)/[[...slug]]/v[12]", "app/(shop)/[[...slug]]/v2/page.tsx", True),
        ("app/[[]id].tsx", "app/[id].tsx", True),
        ("src/*", "src/.env", True),
        ("**", ".github/.hidden/ci.yml", True),
        ("src/**", "src", True),
        ("src/a\\b", "src/a\\b", True),
        ("src/a", "src/a\n", False),
        ("src/**", "src/a\nb", True),
        ("SRC", "src", False),
    ],
)
def test_patterns(pattern, path, expected):
    assert matches(path, [pattern]) is expected


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("uv run python -u ./eval/score.py src/app.py", "eval/score.py"),
        ("MODE=1 .venv/bin/python3 -m eval.score", "eval/score.py"),
        ("grep -q saved src/app.py", None),
        ("echo 'unclosed", None),
    ],
)
def test_the_script_of_a_command(command, script):
    assert script_of(command, dict.fromkeys(["eval/score.py", "src/app.py"])) == script
