"""The product loop's queue, the harness loop's lessons, and the person's direction."""

import json

import pytest

from compaction_audit import loop
from compaction_audit.core.errors import InputError
from compaction_audit.loop.decisions import Direction
from compaction_audit.loop.direction import weigh_ranking
from tests.loop.project import CHECK, FIX, GAP, PERFECT, counter


def says(*lines):
    """A developing agent that only talks: one line a round."""
    cases = "".join(f"{number}) echo '{line}';; " for number, line in enumerate(lines, 1))
    return counter() + f"case $n in {cases}esac\n"


def test_a_batch_is_three_rounds_and_a_failing_request_does_not_starve_the_others(project):
    project.configure({"goals/corpus/wipe.txt": "Wipe", "scripts/develop.sh": ""}, rounds=None)

    status = project.run()

    assert status.stopped == "budget"
    assert [round_.request for round_ in status.rounds] == ["save.txt", "wipe.txt", "save.txt"]
    state = project.read("goals/STATE.md")
    assert "| wipe.txt | has a gap | 0.5 | 1 |\n| save.txt | has a gap | 0.5 | 2 |" in state
    assert "Round 3: The developing agent changed nothing." in state and "loop decide" in state
    assert "goals/rounds/001/" in project.read("goals/rounds/003/brief.md")


def test_done_means_that_every_request_passes_on_the_final_code(project):
    score = f"""grep -q -e '"effects": "Save' -e Hello && echo '{PERFECT}' || echo '{GAP}'"""
    project.configure({"goals/corpus/hello.txt": "Hello", "scripts/score.sh": score}, rounds=3)

    status = project.run()

    (only,) = status.rounds
    assert ([measured.request for measured in only.passed], only.request) == (["hello.txt"], "save.txt")
    assert [(one.request, one.provenance.revision) for one in only.rechecked] == [("hello.txt", only.revision)]
    assert status.stopped == "done"
    assert [item.state for item in status.queue] == ["passes", "passes"]


@pytest.mark.slow
def test_a_lesson_is_kept_and_becomes_one_proposal_when_it_repeats(project):
    lessons = (
        "The test database has to be started by hand before any run.",
        "Nobody wrote down which Python version is used.",
        "Before any run the test database had to be started by hand!",
        "The test database has to be started by hand before any run.",
    )
    project.configure({"scripts/develop.sh": says(*(f"Lesson: {text}" for text in lessons))}, rounds=4)

    status = project.run()

    assert tuple(lesson.text for round_ in status.rounds for lesson in round_.lessons) == lessons
    (proposal,) = status.proposals
    assert (proposal.kind, proposal.rounds) == ("add-rule", [1, 3])
    assert "started by hand" in project.read(proposal.file)


@pytest.mark.slow
def test_a_proposal_may_be_to_remove_a_check_and_removes_none(project):
    answers = says(
        "Lesson: remove check tests/answers.sh, because it is slow",
        "Lesson: remove check tests/other.sh, because it is slow",
        "- Lesson: Remove the check tests/answers.sh: it only repeats what the score tells us.",
        "Lesson: none",
    )
    project.configure({"scripts/develop.sh": answers}, rounds=4)

    status = project.run()

    assert [(proposal.kind, proposal.rounds) for proposal in status.proposals] == [("remove-check", [1, 3])]
    assert status.rounds[3].lessons == []
    assert project.has("tests/answers.sh")


def test_the_loop_draws_lessons_of_its_own_across_batches(project):
    project.script(develop=FIX)
    assert project.run().proposals == []
    loop.decide("continue", root=project.root)

    assert [proposal.text for proposal in project.run().proposals] == ["Write the failing check before the fix."]


def test_no_batch_starts_without_a_decision(project):
    project.script(develop="")
    with pytest.raises(InputError, match="no batch has ended"):
        loop.decide("continue", root=project.root)
    project.run()

    refused = project.cli("run")
    assert refused.exit_code == 2 and "loop decide" in refused.stderr
    assert not project.has("goals/rounds/002")

    assert project.cli("decide", "stop").exit_code == 0
    assert "a person stopped the loop" in project.cli("run").stderr

    project.cli("decide", "continue")
    status = project.run()
    assert (status.batch, status.rounds[0].number) == (2, 2)
    assert [decision.choice for decision in status.decisions] == ["stop", "continue"]
    assert project.cli("run").exit_code == 2


def test_a_redirect_reaches_the_next_brief_and_commits_only_itself(project):
    project.script(develop="")
    project.run()
    project.write("goals/goal.md", "Another goal.\n")
    project.git("add", "goals/goal.md")

    project.cli("decide", "redirect", "-m", "Storage first.")

    assert project.git("status", "--porcelain") == "M  goals/goal.md"
    project.commit()
    project.run()
    brief = project.read("goals/rounds/002/brief.md")
    assert "Storage first." in brief and "Another goal." in brief


def test_status_shows_the_evidence_and_changes_nothing(project):
    claim = "Nothing \\u001b[31mis stored. " + "Really. " * 40
    project.script(score=f"printf %s '{GAP.replace('Nothing is stored.', claim)}'", develop=FIX + CHECK)
    ran = project.cli("run", "--format", "json").stdout
    head = project.git("rev-parse", "HEAD")

    text = project.cli("status").stdout

    for expected in ("stopped: budget", "save.txt: rolled back", "contract: Nothing is stored", "001/change.patch"):
        assert expected in text
    assert "\x1b" not in text and max(map(len, text.splitlines())) <= 80
    assert json.loads(project.cli("status", "--format", "json").stdout) == json.loads(ran)
    assert (project.git("rev-parse", "HEAD"), project.git("status", "--porcelain")) == (head, "")


RUNS = ["001/after-2", "001/after-1", "001/before-2", "goals/rounds/001/before-1/"]


@pytest.fixture
def judged(project):
    """The judge likes each run better than the last, and the score command sees no difference."""
    judge = counter() + 'echo "{\\"score\\": 0.$n}"'
    change = 'echo x >>src/n; echo "test \\$(wc -l <src/n) -ge $(wc -l <src/n)" >tests/n$$.sh'
    files = {"src/n": "", "scripts/judge.sh": judge, "scripts/develop.sh": change}
    project.configure(files, judge="sh scripts/judge.sh", samples=2)
    first = project.round()
    assert [sample.judge for sample in first.after.samples] == [0.3, 0.4]
    assert (first.score_after, first.outcome) == (0.5, "rolled-back")
    assert "evidence only" in project.cli("status").stdout
    loop.decide("continue", root=project.root)
    return project


@pytest.mark.slow
def test_a_judge_counts_once_two_rankings_agree_with_it(judged):
    first = judged.cli("calibrate", *RUNS).stdout
    assert "6 of 6 pairs" in first and "evidence only" in first
    assert "Its score counts" in " ".join(judged.cli("calibrate", *RUNS).stdout.split())

    second = judged.round()

    assert (second.score_before, second.score_after, second.outcome) == (0.525, 0.625, "kept")
    assert second.before.provenance.judge_counts


@pytest.mark.slow
def test_a_judge_that_disagrees_stays_evidence(judged):
    assert not loop.calibrate(RUNS[::-1], root=judged.root).trusted
    assert judged.round().score_after == 0.5


@pytest.mark.slow
def test_a_changed_judge_needs_a_new_ranking(judged):
    assert [loop.calibrate(RUNS, root=judged.root).trusted for _ in range(2)] == [False, True]
    judged.script(judge="""echo '{"score": 1}'""")

    assert judged.round().score_before == 0.5


@pytest.mark.parametrize(
    ("rankings", "counts"),
    [
        ("abcd", False),
        ("abcd abcd", True),
        ("abcd abdc", True),
        ("abcde abcdf", True),
        pytest.param("bacd abdc", False, id="each agrees with the judge, but not with the other"),
        pytest.param("dcba dcba", False, id="they agree with each other, but not with the judge"),
        pytest.param("abcd efgh", False, id="no run is ranked twice"),
        pytest.param("abcd dcba abcd", False, id="the person wavers"),
        pytest.param("abcd efgh abcd", True, id="another ranking lies between"),
        pytest.param("abcd abcd efgh", True, id="a new ranking that agrees keeps the standing"),
        pytest.param("abcd abcd hgfe", False, id="one that disagrees ends it"),
    ],
)
def test_when_a_judge_counts(rankings, counts):
    direction, scores = Direction(), {name: -place for place, name in enumerate("abcdefgh")}
    for ranking in rankings.split():
        direction.calibrations.append(weigh_ranking("judge", list(ranking), scores, direction))

    assert direction.trusts("judge") == counts


def test_a_ranking_needs_enough_known_runs(judged):
    for ranking, message in ((RUNS[:3], "4 or more"), (RUNS[:2] * 2, "4 or more"), (["009/x", *RUNS], "no run named")):
        with pytest.raises(InputError, match=message):
            loop.calibrate(ranking, root=judged.root)
