"""What a person does between batches: try the settings, steer, and answer proposals."""

import json

import pytest

from compaction_audit import loop
from compaction_audit.core.errors import InputError
from tests.loop.project import CHECK, FILES, FIX, PERFECT, REQUEST, teach

TWO_GAPS = json.dumps(
    {"score": 0, "gaps": [{"class": "surface", "claim": "Ugly.", "size": 2}, {"class": "domain", "claim": "No Undo."}]}
)


@pytest.fixture
def ended(shop):
    """After one idle round on a.txt. All three requests have two gaps."""
    shop.git("rm", "-q", "goals/corpus/save.txt")
    requests = {f"goals/corpus/{name}.txt": f"{name} it\n" for name in "abc"}
    shop.configure({**requests, "scripts/develop.sh": "", "scripts/score.sh": f"echo '{TWO_GAPS}'"})
    shop.run()
    return shop


def order(status):
    return "".join(item.request[0] for item in status.queue if item.is_due)


def test_a_redirect_orders_chooses_and_parks(ended):
    def redirect(**steering):
        return order(loop.decide("redirect", root=ended.root, **steering))

    assert redirect() == "bca"
    assert redirect(first=["c", "goals/corpus/a.txt"]) == "cab"
    assert redirect(park=["b.txt"]) == "ca"
    assert order(loop.decide("continue", root=ended.root)) == "ca"
    assert redirect(unpark=["b"], first=["no undo"]) == "abc"
    assert redirect(park=["a:surface"]) == "abc"
    assert redirect(park=["domain"]) == "bc"
    assert redirect(only=["c"]) == "c"
    assert order(loop.decide("continue", root=ended.root)) == "bc"

    head = ended.git("rev-parse", "HEAD")
    for arguments, message in (
        ("redirect --first d.txt", "no request and no gap"),
        ("redirect --park a:slow", "no request and no gap"),
        ("redirect --park a:", "no request and no gap"),
        ("redirect --unpark b", "not parked"),
        ("redirect --first b --park b", "both parked and chosen"),
        ("continue --park b", "does not steer"),
    ):
        refused = ended.cli("decide", *arguments.split())
        assert refused.exit_code == 2 and message in refused.stderr
    assert ended.git("rev-parse", "HEAD") == head


@pytest.mark.slow
@pytest.mark.parametrize(
    ("steering", "worked_on"),
    [
        ("--first c --first a", "c:surface a:surface c:surface"),
        ("--only a:domain", "a:domain a:domain a:domain"),
        ("--park b --park surface", "c:domain a:domain c:domain"),
        ("--first undo", "a:domain a:domain a:domain"),
    ],
)
def test_the_next_batch_follows(ended, steering, worked_on):
    assert ended.cli("decide", "redirect", *steering.split()).exit_code == 0
    ended.configure(rounds=3)

    rounds = ended.run().rounds

    assert [f"{one.request[0]}:{one.gap.gap_class}" for one in rounds] == worked_on.split()
    assert set(ended.sent()[1:]) == {name[0] for name in worked_on.split()}


@pytest.mark.slow
def test_a_batch_with_only_parked_gaps_left_is_not_done(ended):
    loop.decide("redirect", park=["surface", "domain"], root=ended.root)

    status = ended.run()

    assert (status.stopped, status.status, status.rounds[0].gap) == ("parked", 0, None)
    assert [one.request for one in status.rounds[0].skipped] == ["b.txt", "c.txt"]
    assert "| a.txt | has a gap, set aside |" in ended.read("goals/STATE.md")


@pytest.mark.slow
def test_a_request_that_is_set_aside_keeps_what_it_has_won(shop):
    shop.configure({"goals/corpus/hello.txt": "hello there\n", "scripts/develop.sh": ""})
    shop.run()
    loop.decide("redirect", only=["save"], root=shop.root)
    shop.script(develop=teach("save"))

    assert shop.round().broke[0].request == "hello.txt"


def test_a_proposed_request_waits_until_a_person_accepts_it(project):
    said = ["New request: Wipe all my notes", f"New request: {REQUEST.strip()}", "- **New request:** Sing ../../x"]
    project.script(develop="".join(f"echo '{line}'\n" for line in said))

    status = project.run()

    assert [(one.id, one.text) for one in status.waiting] == [("1.1", "Wipe all my notes"), ("1.2", "Sing ../../x")]
    assert [item.request for item in status.queue] == ["save.txt"]
    assert "1.1, 1.2" in project.cli("accept").stderr

    assert project.cli("reject", "1.2", "-m", "Out of scope.").exit_code == 0
    assert project.cli("accept", "1.2").exit_code == 2
    loop.decide("continue", root=project.root)
    status = project.run()
    assert [one.id for one in status.waiting] == ["1.1"] and status.rounds[0].request == "save.txt"
    assert "Sing ../../x Out of scope." in project.read("goals/rounds/002/brief.md")

    status = loop.accept(root=project.root)
    assert project.git("show", "HEAD:goals/corpus/wipe-all-my-notes.txt") == "Wipe all my notes"
    assert (status.queue[0].request, status.waiting) == ("wipe-all-my-notes.txt", [])
    assert project.git("status", "--porcelain") == ""


@pytest.fixture
def proposed(project):
    project.script(develop=FIX + CHECK + "echo new >pyproject.toml; chmod +x src/app.sh; git rm -q README.md")
    assert "accept|reject 1.1" in project.run().next_action
    return project


def test_one_command_accepts_a_patch_and_overwrites_nothing(proposed):
    for name in ("pyproject.toml", "tests/stores.sh"):
        proposed.write(name, "mine\n")
        refused = proposed.cli("accept")
        assert refused.exit_code == 2 and name in refused.stderr and proposed.read(name) == "mine\n"
        proposed.git("stash", "-uq")
    proposed.write("unrelated", "mine\n")

    assert proposed.cli("accept").exit_code == 0

    revision = loop.status(proposed.root).rounds[0].revision
    assert proposed.git("diff", "--name-only", revision, "HEAD", "--", ":!goals") == ""
    assert proposed.git("status", "--porcelain") == "?? unrelated"
    assert "no proposal waits" in proposed.cli("accept").stderr


def test_a_patch_that_does_not_fit_can_only_be_rejected(proposed):
    proposed.configure({"pyproject.toml": "other\n"})
    before = proposed.product()

    assert "does not fit" in proposed.cli("accept").stderr
    assert proposed.cli("reject").exit_code == 0

    assert proposed.product() == before
    assert "1.1 change, rejected" in proposed.cli("status").stdout


def test_a_dry_run_prints_the_first_brief_and_changes_nothing(project):
    names = ["reset", "preflight", "floor", "drive", "score", "develop"]
    scripts = {f"scripts/{name}.sh": f"echo {name} >>../outside/calls\n{FILES[f'scripts/{name}.sh']}" for name in names}
    project.configure({**scripts, ".gitignore": "", "goals/variants/save/a": "Store it"}, samples=3)
    head = project.git("rev-parse", "HEAD")

    result = project.cli("run", "--dry-run")

    assert result.exit_code == 0 and "# Round 1" in result.stdout and "claim: Nothing is stored." in result.stdout
    calls = (project.outside / "calls").read_text().split()
    assert calls == ["reset", "preflight", "floor", "reset", "preflight", "drive", "score"]
    assert (project.git("rev-parse", "HEAD"), project.git("status", "--porcelain", "--ignored")) == (head, "")
    assert loop.status(project.root).state == "new"
    assert project.has(".git/goal-loop/dry-run/before-1/evidence.json") and not project.has(".git/goal-loop/saved")


@pytest.mark.parametrize(
    ("settings", "status", "said"),
    [
        ({"preflight": "echo no database; false"}, 3, "no database"),
        ({"floor": "false"}, 1, "The floor is red"),
        ({"score": f"echo '{PERFECT}'"}, 0, "No request shows a gap"),
        ({"develop": "A=1 ./no-such-agent -p"}, 0, "./no-such-agent, which the shell does not find"),
        ({"free": ["scr/**"]}, 0, "scr/** matches no committed file"),
        ({"probes": "gone.yaml"}, 2, "gone.yaml"),
    ],
)
def test_a_dry_run_says_what_is_wrong(project, settings, status, said):
    project.configure(**settings)

    result = project.cli("run", "--dry-run", "--format", "json")

    assert result.exit_code == status and said in result.output


def test_a_dry_run_needs_no_decision_and_makes_none(ended):
    dry = loop.dry_run(ended.root)

    assert (dry.rounds[0].number, dry.rounds[0].request) == (2, "b.txt")
    with pytest.raises(InputError, match="needs a person's decision"):
        ended.run()
