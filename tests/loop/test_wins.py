"""A change may not break a request that passed, and has to mend more than one wording."""

import subprocess

import pytest

from compaction_audit import loop
from compaction_audit.core.errors import InputError
from compaction_audit.loop.package import Package
from tests.loop.project import SHOP, counter, teach

HELLO = {"goals/corpus/hello.txt": "hello there\n"}
SECRET = "quinces"
VARIANT = {"goals/variants/save/one.txt": f"store {SECRET}\n"}


def failing_at(*calls):
    """A `drive` that fails at these calls, whatever the code."""
    cases = "|".join(map(str, calls))
    return counter() + f"case $n in {cases}) cat >>../outside/sent; echo Cannot;; *) {SHOP['scripts/drive.sh']};; esac"


def test_a_change_that_breaks_a_request_is_rolled_back_and_the_next_brief_says_how(shop):
    develop = counter() + f"test $n = 1 && {{ {teach('save')} }}; true"
    shop.configure({**HELLO, "goals/corpus/wipe.txt": "wipe all\n", "scripts/develop.sh": develop}, samples=2, rounds=2)

    status = shop.run()

    first, second = status.rounds
    assert (first.outcome, first.score_after, shop.read("src/words")) == ("rolled-back", 1, "hello\n")
    assert [(one.request, one.how) for one in first.broke] == [("hello.txt", "It scores 0. Cannot hello there")]
    assert len(first.rechecked[0].samples) == 2
    assert {item.request: item.state for item in status.queue}["hello.txt"] == "passes"
    brief = shop.read("goals/rounds/002/brief.md")
    assert second.request == "wipe.txt" and "broke hello.txt" in brief and "answer: Cannot hello there" in brief
    assert shop.has(f"goals/rounds/{first.broke[0].run}/evidence.json")
    assert "hello.txt: It scores 0" in shop.cli("status").stdout


def test_a_request_that_still_passes_costs_one_sample(shop):
    shop.configure({**HELLO, "scripts/develop.sh": teach("hello", "save")}, samples=2)

    assert shop.run().stopped == "done"
    assert shop.sent() == ["hello"] * 2 + ["save"] * 4 + ["hello"]


@pytest.mark.slow
def test_a_break_that_crashes_the_score_command_is_a_break_too(shop):
    score = f"tee ../outside/seen | {SHOP['scripts/score.sh']}; ! grep -q 'Cannot hello' ../outside/seen"
    shop.configure({**HELLO, "scripts/develop.sh": teach("save"), "scripts/score.sh": score})

    status = shop.run()

    assert (status.stopped, status.rounds[0].outcome) == ("budget", "rolled-back")
    assert status.rounds[0].broke[0].how.startswith("It cannot be scored: `score` ended with status 1")


@pytest.mark.slow
def test_one_bad_sample_does_not_undo_a_change_and_is_not_done(shop):
    shop.configure(
        {**HELLO, "scripts/develop.sh": teach("hello", "save"), "scripts/drive.sh": failing_at(10)}, samples=3
    )

    status = shop.run()

    assert (status.stopped, status.rounds[0].outcome) == ("budget", "kept")
    assert [sample.score for sample in status.rounds[0].rechecked[0].samples] == [0, 1, 1]
    assert (status.queue[0].request, status.queue[0].state, status.queue[0].won) == ("hello.txt", "open", True)


@pytest.mark.slow
@pytest.mark.parametrize(("words", "outcome"), [(["save"], "rolled-back"), (["hello", "save"], "kept")])
def test_a_request_that_was_never_sent_is_guarded_too(shop, words, outcome):
    shop.configure({"goals/corpus/z.txt": "hello there\n", "scripts/develop.sh": teach(*words)})

    status = shop.run()

    assert (status.rounds[0].outcome, status.stopped) == (outcome, "budget")


@pytest.mark.slow
@pytest.mark.parametrize(("left", "outcome"), [("hello\n", "rolled-back"), ("", "kept")])
def test_a_pass_of_an_earlier_batch_counts_if_it_holds_on_the_old_code(shop, left, outcome):
    shop.configure({**HELLO, "scripts/develop.sh": ""})
    shop.run()
    loop.decide("continue", root=shop.root)
    shop.configure({"src/words": left, "scripts/develop.sh": teach("save")})

    status = shop.run()

    assert (status.rounds[0].outcome, status.stopped) == (outcome, "budget")
    assert ("old code too" in " ".join(status.rounds[0].notes)) == (outcome == "kept")


@pytest.mark.slow
def test_mending_the_floor_may_not_break_a_request_either(shop):
    shop.configure({**HELLO, "scripts/develop.sh": ""})
    shop.run()
    loop.decide("continue", root=shop.root)
    shop.configure({"tests/red.sh": "grep -q green src/words", "scripts/develop.sh": "echo green >src/words"})

    round_ = shop.round()

    assert (round_.regression, round_.outcome, round_.broke[0].request) == (True, "rolled-back", "hello.txt")


def test_a_gain_that_fits_one_wording_does_not_close_the_gap(shop):
    shop.configure({**VARIANT, "scripts/develop.sh": teach("save")})

    status = shop.run()

    (round_,) = status.rounds
    assert (round_.score_after, round_.carried_over, round_.outcome) == (1, False, "rolled-back")
    assert "did not carry over" in shop.read("goals/STATE.md")
    assert (status.stopped, status.queue[0].state) == ("budget", "open")
    assert shop.git("grep", "-l", SECRET) == "goals/variants/save/one.txt"


@pytest.mark.slow
def test_a_gain_that_carries_over_in_part_is_kept_and_the_rest_is_the_next_gap(shop):
    develop = counter() + f"if test $n = 1; then {teach('save', 'store')} else {teach('save', 'store', 'keep')} fi"
    shop.configure({**VARIANT, "goals/variants/save/two.txt": "keep it\n", "scripts/develop.sh": develop}, rounds=3)

    status = shop.run()

    first, second = status.rounds
    assert (first.outcome, first.carried_over, first.stopped) == ("kept", True, None)
    assert (second.score_before, second.gap.gap_class, second.outcome, status.stopped) == (1, "domain", "kept", "done")
    brief = shop.read("goals/rounds/002/brief.md")
    assert "another wording" in brief and "keep it" not in brief


@pytest.mark.slow
def test_a_change_may_not_break_a_held_out_wording_of_another_request(shop):
    files = {"goals/variants/hello.txt/a": f"hi {SECRET}\n", "src/words": "hello\nhi\n"}
    shop.configure({**HELLO, **files, "scripts/develop.sh": teach("hello", "save")}, rounds=2)

    first, _ = shop.run().rounds

    assert [(one.request, one.how) for one in first.broke] == [("hello.txt", "Held-out wording 1 fails.")]
    assert "broke hello.txt" in shop.read("goals/rounds/002/brief.md")
    assert shop.git("grep", "-l", SECRET) == "goals/variants/hello.txt/a"


LEAKS = """\
request=$(cat); echo "$request" | tee state/notes "$GOAL_OUT/screen.txt" "$GOAL_OUT/$request" "left $request" >&2
printf '{"type": "message", "id": "1", "role": "user", "content": "Never %s."}\\n' "$request" >"$GOAL_OUT/log.jsonl"
echo '{"type": "compaction", "id": "c", "summary": "Some files were read.", "kept": []}' >>"$GOAL_OUT/log.jsonl"
echo "$request" | tee -a ../outside/sent | sh src/app.sh; exit 1
"""


@pytest.mark.slow
@pytest.mark.parametrize("score", [SHOP["scripts/score.sh"], "grep -o 'quinc.s' && exit 1; echo '{\"score\": 0}'"])
def test_nothing_that_the_loop_keeps_shows_a_variant_from_outside(shop, monkeypatch, score):
    (shop.outside / "held/save").mkdir(parents=True)
    (shop.outside / f"held/save/{SECRET}.txt").write_text(f"store {SECRET}\n")
    monkeypatch.setenv("HELD", str(shop.outside / "held"))
    develop = f"grep -r 'quinc[e]s' . --exclude-dir=undone >../outside/found; {teach('save')}"
    scripts = {"scripts/drive.sh": LEAKS, "scripts/score.sh": score, "scripts/develop.sh": develop}
    shop.configure(scripts, variants="$HELD", scorer="lexical")

    result = shop.cli("run", "--format", "json")

    assert "store" in shop.sent()
    assert SECRET not in result.output + shop.git("log", "-p", "--invert-grep", "--grep=person")
    assert SECRET not in loop.status_page(shop.root)
    found = subprocess.run(["grep", "-rl", SECRET, "."], cwd=shop.root, capture_output=True, text=True).stdout.split()
    assert all(path.startswith("./.git/goal-loop/undone/") for path in found)
    if "exit 1" in score:
        assert loop.status(shop.root).rounds[0].reason == "`score` failed on held-out wording 1 of save.txt"
    else:
        assert (shop.outside / "found").read_text() == ""


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["goals/variants", "src/held"])
def test_variants_in_the_repository_are_frozen(shop, folder):
    files = {f"{folder}/save/a": "store it\n", "scripts/develop.sh": f"echo 'hello' >{folder}/save/a; {teach('save')}"}
    shop.configure(files, free=["**"], variants=folder)

    assert shop.run().stopped == "frozen"


@pytest.mark.parametrize(
    ("files", "folder", "message"),
    [
        ({"goals/variants/sav/a": "x"}, None, "belongs to no request"),
        ({"goals/variants/save.txt": "x"}, None, "belongs to no request"),
        ({"goals/variants/save/a": " "}, None, "is empty"),
        ({}, "$NOT_SET/held", "no variant here"),
        ({"goals/corpus/held/save/a": "x"}, "goals/corpus/held", "lies in the corpus"),
    ],
)
def test_a_misplaced_variant_is_an_error_but_status_works(project, files, folder, message):
    project.configure(files, variants=folder)

    with pytest.raises(InputError, match=message):
        Package.load(project.root).runnable()
    assert loop.status(project.root).state == "new"
