import json
import os
import signal
import sys

import pytest

from tests.loop.project import CHECK, FILES, FIX, GAP, PERFECT, REQUEST, RULE, as_jsonl, counter, is_gone, wait_for


def score_of(score, *gaps):
    return f"echo '{json.dumps({'score': score, 'gaps': list(gaps)})}'"


def by_sample(*commands):
    """A script that does the next of these at each call, and the last from then on."""
    cases = "".join(f"{number}) {command};; " for number, command in enumerate(commands[:-1], 1))
    return counter() + f"case $n in {cases}*) {commands[-1]};; esac\n"


def test_a_round_closes_a_gap_with_the_contracts_settings_alone(project):
    project.configure(samples=3, rounds=3)

    result = project.cli("run", "--format", "json")

    document = json.loads(result.stdout)
    (round_,) = document["rounds"]
    assert (result.exit_code, document["stopped"]) == (0, "done")
    assert (round_["score_before"], round_["score_after"], round_["gap"]["class"]) == (0.5, 1, "contract")
    assert round_["harness"] == []
    assert project.git("status", "--porcelain") == ""
    assert project.git("show", "--name-only", "--format=", round_["revision"]).split() == [
        *("src/app.sh", "tests/stores.sh")
    ]
    assert json.loads(project.read("goals/rounds/001/round.json")) == round_


def test_only_four_commands_are_needed(project):
    project.configure(
        {"tests/answers.sh": "true\n", "scripts/develop.sh": "echo 'echo good' >src/app.sh\n"},
        reset=None,
        preflight=None,
        effects=None,
        score=f"grep -q good && echo '{PERFECT}' || echo '{GAP}'",
        develop="sh scripts/develop.sh; echo 'grep -q good src/app.sh' >tests/good.sh",
    )

    assert project.round().outcome == "kept"


def test_the_steps_run_in_order(project):
    names = ["reset", "preflight", "floor", "drive", "effects", "score", "develop"]
    project.script(**{name: f"echo {name} >>../outside/calls\n" + FILES[f"scripts/{name}.sh"] for name in names})

    project.run()

    floor, sample = ["reset", "preflight", "floor"], ["reset", "preflight", "effects", "drive", "effects", "score"]
    assert (project.outside / "calls").read_text().split() == [*floor, *sample, "develop", *floor * 5, *sample]


@pytest.mark.parametrize(
    ("script", "text"),
    [
        ("reset", "exit 1"),
        ("preflight", "echo 'no database' >&2; exit 1"),
        ("floor", "no-such-command"),
        ("drive", "no-such-command"),
        ("effects", "no-such-command"),
        ("score", "exit 1"),
        ("score", "echo fine"),
        ("score", """echo '{"score": NaN}'"""),
        ("score", """echo '{"score": null}'"""),
        ("drive", "rm -r state; exit 1"),
    ],
)
def test_an_unhealthy_environment_records_no_score(project, script, text):
    project.script(**{script: text}, develop="touch ../outside/developed")

    status = project.run()

    (round_,) = status.rounds
    assert (status.stopped, status.status) == ("unhealthy", 3)
    assert (round_.score_before, round_.score_after) == (None, None)
    assert not (project.outside / "developed").exists()


def test_a_product_that_crashes_or_stores_nothing_is_scored(project):
    project.script(drive="exit 4", effects="cat state/missing", score="cat >../outside/evidence; " + score_of(0, {}))

    assert project.round().score_before == 0
    evidence = json.loads((project.outside / "evidence").read_text())
    assert (evidence["exit_status"], evidence["effects"], evidence["effects_status"]) == (4, "", 1)


def test_a_red_floor_is_the_rounds_task(project):
    project.configure({"src/app.sh": "echo broken\n"})
    project.script(develop="cat >../outside/brief; echo 'echo saved' >src/app.sh", drive="touch ../outside/driven")

    status = project.run()

    (round_,) = status.rounds
    assert (round_.regression, round_.outcome, round_.score_before, status.status) == (True, "kept", None, 0)
    assert "The floor is red" in (project.outside / "brief").read_text()
    assert not (project.outside / "driven").exists()


def test_a_floor_that_stays_red_fails_the_run(project):
    project.configure({"src/app.sh": "echo broken\n", "scripts/develop.sh": "echo 'echo worse' >src/app.sh"})

    assert project.cli("run").exit_code == 1
    assert project.read("src/app.sh") == "echo broken\n"


def test_a_floor_that_is_red_once_is_not_reproducible(project):
    project.script(floor=by_sample("exit 1", "exit 0"))

    assert project.run().stopped == "not-reproducible"


def test_the_product_gets_the_request_unchanged_and_nothing_else(project, monkeypatch):
    request = "\ufeffSave één  ding\r\n\r\n$HOME `x`".encode()
    monkeypatch.setenv("GOAL_OUT", "/inherited")
    project.configure({"goals/corpus/save.txt": request}, samples=2)
    project.script(
        drive=counter() + 'cat >../outside/stdin$n; env >../outside/env$n; ls -A "$GOAL_OUT" >>../outside/found\n'
        'echo "$GOAL_OUT" >>../outside/folders; touch "$GOAL_OUT/left"',
        develop='ls -A "$GOAL_OUT" >>../outside/found; echo "$GOAL_OUT" >>../outside/folders\n' + FIX + CHECK,
    )

    project.run()

    assert [path.read_bytes() for path in project.outside.glob("stdin*")] == [request] * 4
    assert (project.outside / "found").read_text() == ""
    folders = (project.outside / "folders").read_text().split()
    assert len(set(folders)) == 5
    assert not any(str(project.root) in folder for folder in folders)
    variables = (project.outside / "env4").read_text()
    assert RULE not in variables and "Nothing is stored" not in variables
    assert [line.split("=")[0] for line in variables.splitlines() if line.startswith("GOAL")] == ["GOAL_OUT"]


def test_the_evidence_holds_all_that_happened(project):
    calls = [{"id": "a", "name": "save", "arguments": {"text": "milk"}}, {"id": "b", "name": "wipe", "arguments": {}}]
    log = [
        {"type": "message", "id": "m1", "role": "user", "content": REQUEST},
        {"type": "message", "id": "m2", "role": "assistant", "content": "", "tool_calls": calls},
        {"type": "message", "id": "m3", "role": "tool", "content": "ok", "tool_call_id": "a"},
        {"type": "message", "id": "m4", "role": "tool", "content": "denied", "tool_call_id": "b", "is_error": True},
    ]
    (project.outside / "log.jsonl").write_text(as_jsonl(log))
    (project.outside / "screen.png").write_bytes(b"\x89PNG\0\1")
    project.script(
        drive='cp ../outside/log.jsonl ../outside/screen.png "$GOAL_OUT"; echo half >state/notes; echo saved',
        score="cat >../outside/evidence; " + score_of(1),
    )
    project.configure(scorer="lexical")

    assert "scorer:lexical" in project.round().before.provenance.audit

    evidence = json.loads((project.outside / "evidence").read_text())
    assert (evidence["request"], evidence["answer"]) == (REQUEST, "saved\n")
    assert (evidence["effects_before"], evidence["effects"]) == ("", "half\n")
    assert [call["name"] for call in evidence["tool_calls"]] == ["save", "wipe"]
    assert [call["name"] for call in evidence["rejected_actions"]] == ["wipe"]
    assert evidence["files"] == ["screen.png"]
    assert (project.root / "goals/rounds/001/before-1/files/screen.png").read_bytes() == b"\x89PNG\0\1"
    assert "log.jsonl" not in project.git("ls-files")
    assert project.has(".git/goal-loop/logs/001/before-1/log.jsonl")


def test_no_secret_is_committed(project):
    secret = "ghp_" + "a1B2" * 9
    (project.outside / "secret").write_text(secret)
    project.script(
        drive='cat ../outside/secret | tee "$GOAL_OUT/screen.txt" state/notes; cat ../outside/secret >&2; exit 1',
        develop='echo "Lesson: use $(cat ../outside/secret)"',
    )

    project.run()

    history = project.git("log", "-p")
    assert "[secret]" in history and secret not in history


@pytest.mark.parametrize(
    ("gaps", "chosen"),
    [
        ([{"class": "surface", "claim": "a", "size": 0.1}, {"class": "domain", "claim": "b", "size": 0.4}], "domain"),
        ([{"class": "steering", "claim": "a"}, {"class": "world", "claim": "b"}], "steering"),
        ([{"class": "luck", "claim": "a"}, {"class": "Harness", "claim": "b"}], "harness"),
    ],
)
def test_the_largest_gap_is_the_only_one_in_the_brief(project, gaps, chosen):
    project.script(score="echo checking; " + score_of(0.5, *gaps), develop="cat >../outside/brief")

    assert project.round().gap.gap_class == chosen
    brief = (project.outside / "brief").read_text()
    assert brief.count("claim: ") == 1 and f"class: {chosen}" in brief


def test_the_brief_holds_goal_facts_procedure_and_evidence(project):
    project.configure({"goals/facts.md": "- The store is one file.\n", "goals/plan.md": "Storage comes first.\n"})
    project.script(develop="cat >../outside/brief; git status --porcelain >../outside/dirt")

    project.run()

    brief = (project.outside / "brief").read_text()
    for text in (RULE, "The store is one file.", "Storage comes first.", "Work in small steps.", "Nothing is stored."):
        assert text in brief
    assert REQUEST in brief and "`src/**`" in brief and "What cost time that a rule or check could have" in brief
    assert brief == project.read("goals/rounds/001/brief.md")
    assert (project.outside / "dirt").read_text() == ""


@pytest.mark.parametrize(
    ("scores", "stop"),
    [
        ([f"echo '{GAP}'", score_of(1), score_of(1)], "not-reproducible"),
        ([score_of(0.5)], "not-attributable"),
        ([score_of(0.5, {"class": "luck", "claim": "x"})], "not-attributable"),
        ([score_of(0, {"class": name, "claim": "x"}) for name in ("world", "domain", "surface")], "not-attributable"),
    ],
)
def test_a_failure_without_a_steady_cause_stops_the_batch(project, scores, stop):
    project.configure({"scripts/score.sh": by_sample(*scores), "scripts/develop.sh": "exit 9"}, samples=3, rounds=3)

    status = project.run()

    assert (status.stopped, len(status.rounds), status.rounds[0].revision) == (stop, 1, None)


@pytest.mark.parametrize("stop", ["frozen", "not-reproducible", "not-attributable"])
def test_the_agent_can_say_that_it_is_blocked(project, stop):
    project.configure({"scripts/develop.sh": f"echo '**Blocked:** {stop} - the scorer is wrong'"}, rounds=3)

    status = project.run()

    assert status.stopped == stop
    assert status.rounds[0].reason.endswith(": the scorer is wrong")


def test_an_agent_that_echoes_its_brief_says_nothing(project):
    project.script(develop="cat\n" + FIX + CHECK)

    round_ = project.round()

    assert (round_.outcome, round_.lessons) == ("kept", [])


FLAKY = "echo 'echo >>../outside/flips; test $(($(wc -l <../outside/flips))) -ne 2' >tests/flaky.sh\n"


@pytest.mark.parametrize(
    ("develop", "reason", "score_after"),
    [
        (FIX, "adds no new check", None),
        (FIX + "echo true >tests/new.sh", "passes on the old code", None),
        (FIX + "echo false >tests/new.sh", "broke the floor", None),
        (CHECK + "echo 'cat >>state/notes' >src/app.sh", "broke the floor", None),
        (FIX + FLAKY, "not deterministic", None),
        ("echo '# tidy' >>src/app.sh; echo 'grep -q tidy src/app.sh' >tests/new.sh", "did not improve", 0.5),
        (FIX + CHECK + "exit 3", "status 3", None),
    ],
)
def test_a_bad_round_is_rolled_back_with_its_patch_kept(project, develop, reason, score_after):
    project.script(develop=develop)
    before = project.product()

    status = project.run()

    (round_,) = status.rounds
    assert (status.stopped, round_.outcome, round_.score_after) == ("budget", "rolled-back", score_after)
    assert reason in round_.reason and reason in project.read("goals/STATE.md")
    assert project.product() == before
    project.git("apply", "goals/rounds/001/change.patch")
    assert project.read("src/app.sh") != FILES["src/app.sh"]


def test_a_new_check_may_not_switch_an_old_one_off(project):
    project.script(
        floor='for check in tests/*.sh; do . "./$check" || exit 1; done',
        develop="echo 'cat >>state/notes' >src/app.sh; echo 'grep -q notes src/app.sh; exit' >tests/a.sh",
    )

    assert "green only with the new check" in project.round().reason


def test_old_and_new_python_are_told_apart_within_a_second(project):
    check = f'{sys.executable} -S -c "from src.flag import ON; assert ON"'
    project.configure({"src/flag.py": "ON = 0\n"})
    project.script(develop=f"{FIX}echo 'ON = 1' >src/flag.py; echo '{check}' >tests/flag.sh")

    assert project.round().outcome == "kept"


def test_a_reset_that_uses_git_does_not_undo_the_change_on_trial(project):
    project.script(reset="git reset -q --hard && git clean -qfd && mkdir -p state && : >state/notes")

    assert project.round().score_after == 1


def test_a_change_that_breaks_the_preflight_is_rolled_back_and_the_batch_goes_on(project):
    project.script(preflight="! grep -q notes src/app.sh")

    status = project.run()

    assert (status.stopped, status.rounds[0].outcome, status.rounds[0].score_after) == ("budget", "rolled-back", None)


def test_an_environment_that_fails_after_the_change_keeps_neither_change_nor_score(project):
    project.script(preflight="test ! -e ../outside/down", develop=FIX + CHECK + "touch ../outside/down")
    before = project.product()

    status = project.run()

    assert (status.stopped, status.rounds[0].score_after) == ("unhealthy", None)
    assert project.product() == before and project.has("goals/rounds/001/change.patch")


def test_a_developing_agent_that_cannot_work_stops_the_batch(project):
    project.configure({"scripts/develop.sh": "echo 'not logged in' >&2; exit 1"}, rounds=3)

    status = project.run()

    assert status.stopped == "unhealthy" and "not logged in" in status.rounds[0].reason


def test_every_score_says_what_it_rests_on(project):
    project.configure({"fixture/seed": "1"}, fixture=["fixture"], contract=["src/app.sh"], model="model-a", rounds=2)

    round_ = project.round()

    before, after = round_.before.provenance, round_.after.provenance
    assert after.revision == round_.revision
    assert project.git("show", f"{before.revision}:src/app.sh") == "echo saved"
    assert (before.fixture, before.scorer, before.model) == (after.fixture, after.scorer, "model-a")
    assert before.contract != after.contract

    project.cli("decide", "continue")
    project.configure({"fixture/seed": "2", "scripts/score.sh": score_of(1)})
    later = project.round().before.provenance
    assert later.contract == after.contract
    assert later.fixture != after.fixture and later.scorer != after.scorer


def test_samples_report_their_spread_and_only_steer(project):
    gap = {"class": "contract", "claim": "x"}
    scores = [score_of(score, gap) for score in (0.2, 0.6, 0.4, 0.5, 0.9, 0.7)]
    project.configure({"scripts/score.sh": by_sample(*scores)}, samples=3)

    status = project.run()

    (round_,) = status.rounds
    assert (round_.score_before, round_.before.spread) == (0.4, (0.2, 0.6))
    assert (round_.score_after, round_.after.spread) == (0.7, (0.5, 0.9))
    assert (round_.outcome, status.status) == ("kept", 0)
    assert "may be noise" in round_.notes[0]
    assert "0.40 (0.20 to 0.60 in 3 samples)" in project.cli("status").stdout


HANG = "(trap '' TERM; exec sleep 300) & echo $! >../outside/child; sleep 300\n"


@pytest.mark.parametrize(("name", "stop"), [("preflight", "unhealthy"), ("score", "unhealthy"), ("develop", "budget")])
@pytest.mark.slow
def test_a_time_limit_kills_the_whole_process_group(project, name, stop):
    project.configure({f"scripts/{name}.sh": FIX + CHECK + HANG}, timeout={name: 1})
    before = project.product()

    status = project.run()

    assert status.stopped == stop and "ran out of time" in status.rounds[0].reason
    assert project.product() == before
    wait_for(lambda: is_gone(project.outside / "child"), 10)


@pytest.mark.slow
def test_a_product_that_hangs_is_killed_and_scored(project):
    project.configure({"scripts/drive.sh": HANG, "scripts/develop.sh": ""}, timeout={"drive": 1})

    assert project.round().before.samples[0].exit_status is None
    wait_for(lambda: is_gone(project.outside / "child"), 10)


def test_an_agent_leaves_no_process_behind_but_reset_may(project):
    project.script(
        develop=FIX + CHECK + "sleep 300 & echo $! >../outside/agent",
        reset=FILES["scripts/reset.sh"] + "test -e ../outside/server || { sleep 300 & echo $! >../outside/server; }",
        preflight="kill -0 $(cat ../outside/server)",
    )
    try:
        assert project.round().outcome == "kept"
        assert not is_gone(project.outside / "server")
        wait_for(lambda: is_gone(project.outside / "agent"), 10)
    finally:
        os.kill(int((project.outside / "server").read_text()), signal.SIGKILL)


def test_files_that_the_commands_leave_are_no_ones_change(project):
    project.configure({".gitignore": "", "scripts/develop.sh": FIX + CHECK + "sh scripts/reset.sh"})

    round_ = project.round()

    assert (round_.outcome, round_.by_products) == ("kept", ["state/notes"])
    assert "state/notes" not in project.git("ls-files").split()
