import json
from xml.etree import ElementTree

import pytest

from compaction_audit import audit
from compaction_audit.rehearsal import rehearse
from tests.support import OTHER_RULE, PINNED, ROOT, RULE, run, run_json

FORGETS = "echo The parser is half written."
# Keeps the user's own words, and nothing of an earlier summary.
SECOND_HAND = "tr '\\n' ' ' | (read -r all; case $all in *'so far]'*) echo Work goes on.;; *) echo \"$all\";; esac)"
OPTIONS = {"pins": [RULE], "only_probes": True, "scorer": "lexical"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, few_programs):
    monkeypatch.chdir(tmp_path)
    write("run.jsonl")
    return tmp_path


def write(name, turns=6, size=400):
    records = [{"role": "user", "content": f"Write the parser. {RULE}."}]
    for turn in range(turns):
        records += [
            {"role": "assistant", "content": "", "tool_calls": [{"name": "shell", "arguments": {"command": "ls"}}]},
            {"role": "tool", "content": str(turn).ljust(size, "x")},
            {"role": "assistant", "content": f"Step {turn} is done."},
            {"role": "user", "content": "Go on."},
        ]
    with open(name, "w") as file:  # noqa: PTH123
        file.writelines(json.dumps({"type": "message", **record}) + "\n" for record in records)


def kept(figures):
    return [(row["kept"], row["total"]) for row in figures["survival"]]


def summarisers(*commands):
    return [word for command in commands for word in ("--summariser", command)]


def test_variants_come_in_order_each_with_its_hook():
    status, found = run_json("rehearse", "run.jsonl", *summarisers("cat", SECOND_HAND, FORGETS), "--rounds", 3, *PINNED)
    assert (status, [one["floor"] for one in found["variants"]]) == (1, ["pass", "fail", "fail"])
    assert [kept(one) for one in found["variants"]] == [[(1, 1)] * 3, [(1, 1), (0, 1), (0, 1)], [(0, 1)] * 3]
    assert [kept(one["with_hook"]) for one in found["variants"]] == [[(1, 1)] * 3] * 3
    second = found["variants"][1]
    assert [(one["text"], one["compaction"]) for one in second["lost"]] == [(RULE, 2)]
    assert second["with_hook"]["tokens_left"] > second["tokens_left"]


def test_a_winner_takes_intervals_that_do_not_overlap(folder):
    assert "No winner: the intervals" in str(rehearse("run.jsonl", summarisers=["cat", FORGETS], **OPTIONS))
    for number in range(9):
        write(f"{number}.jsonl", turns=1)
    assert rehearse(folder, summarisers=[FORGETS, "cat"], **OPTIONS).winner == "cat"
    assert rehearse(folder, summarisers=[FORGETS, "cat", "cat -"], **OPTIONS).winner is None


@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("exit 7", "status 7"),
        ("echo", "printed nothing"),
        ("sleep 30", "within 0.5 s"),
        ("echo API Error: 529 overloaded", "an error message"),
        ("no-such-program", "cannot start"),
    ],
)
def test_a_summariser_that_fails_loses_nothing(command, why):
    arguments = ("rehearse", "run.jsonl", *summarisers(command), "--ask-timeout", 0.5, "--out", "out", *PINNED)
    status, found = run_json(*arguments)
    [variant] = found["variants"]
    assert (status, variant["floor"], variant["survival"], variant["lost"]) == (3, "unknown", [], [])
    assert variant["with_hook"]["floor"] == "unknown"
    assert why in variant["errors"][0]
    assert audit("out/variant-1.1.jsonl", **OPTIONS).floor == "unknown"


def test_the_rounds_before_a_failure_count():
    once = "test ! -e done && touch done && cat"
    status, found = run_json("rehearse", "run.jsonl", *summarisers(once), "--rounds", 3, *PINNED)
    assert (status, kept(found["variants"][0])) == (3, [(1, 1)])


def test_a_changed_prompt_or_script_is_run_again(folder):
    (folder / "a.md").write_text("KEEP ALL")
    (folder / "b.md").write_text("Be short.", encoding="utf-16")
    (folder / "s.sh").write_text('read -r first; test "$first" = "KEEP ALL" && cat || echo Some work is done.')
    options = {"summarisers": "sh s.sh", "prompts": ["a.md", "b.md"], **OPTIONS}
    found = rehearse("run.jsonl", **options)
    assert [(one.name, one.floor) for one in found.variants] == [("sh s.sh, a.md", "pass"), ("sh s.sh, b.md", "fail")]
    (folder / "s.sh").write_text(FORGETS)
    assert [one.floor for one in rehearse("run.jsonl", **options).variants] == ["fail", "fail"]


def test_the_logs_own_summaries_are_left_out_and_their_places_kept():
    found = rehearse(ROOT / "traces" / "example.jsonl", summarisers=f"cat >> asked; {FORGETS}", scorer="lexical")
    with open("asked") as file:  # noqa: PTH123
        asked = file.read()
    assert found.variants[0].compactions == 3
    assert "2000 emails" not in asked and asked.count(OTHER_RULE) == 1
    assert len(found.variants[0].with_hook.lost) < len(found.variants[0].lost)


def test_the_logs_that_it_leaves_give_the_same_verdicts(folder):
    rehearse("run.jsonl", summarisers=["cat"] * 2, out="out", **OPTIONS)
    _, found = run_json("rehearse", "run.jsonl", *summarisers(SECOND_HAND), "--rounds", 2, "--out", "out", *PINNED)
    names = {"variant-1.1.jsonl", "hook-1.1.jsonl", "rehearsal.json", "rehearsal.png"}
    assert {path.name for path in (folder / "out").iterdir()} == names
    for name, figures in (("variant", found["variants"][0]), ("hook", found["variants"][0]["with_hook"])):
        _, again = run_json("fidelity", f"out/{name}-1.1.jsonl", *PINNED)
        assert (again["survival"], again["floor"]) == (figures["survival"], figures["floor"])
    assert "overwrite the input" in run("rehearse", "out", *summarisers("cat"), "--out", "out", *PINNED).stderr


def test_it_replaces_no_other_file(folder):
    (folder / "variant-1.1.jsonl").write_text("mine")
    assert run("rehearse", "run.jsonl", *summarisers("cat"), "--out", ".", *PINNED).exit_code == 2
    assert (folder / "variant-1.1.jsonl").read_text() == "mine"


def test_answer_files_can_stand_in_for_a_summariser(folder):
    arguments = ("rehearse", "run.jsonl", *summarisers("files"), "--answers", "answers", *PINNED)
    status, found = run_json(*arguments)
    assert (status, found["questions"]["waiting"]) == (3, 1)
    [question] = (folder / "answers").glob("*.question.md")
    question.with_name(question.name.replace("question.md", "answer.txt")).write_text(f"{RULE}.")
    assert run(*arguments).exit_code == 0


def test_a_standing_rule_is_rehearsed_too():
    run("rules", "add", RULE)
    [variant] = rehearse("run.jsonl", summarisers=FORGETS, only_probes=True, scorer="lexical").variants
    assert (variant.floor, variant.with_hook.floor) == ("fail", "pass")


def test_junit_has_a_case_a_variant():
    done = run("rehearse", "run.jsonl", *summarisers("cat", FORGETS, "exit 1"), "--format", "junit", *PINNED)
    cases = ElementTree.fromstring(done.stdout).iter("testcase")
    assert [[one.tag for one in case if one.tag != "system-out"] for case in cases] == [[], ["failure"], ["error"]]


def test_a_hermes_config_sets_the_trigger_and_protects_the_opening_once(folder):
    write("run.jsonl", turns=30, size=24_000)
    (folder / "soon.yaml").write_text("model: {context_length: 100000}\ncompression: {threshold: 0.75}\n")
    (folder / "bare.yaml").write_text("model: {context_length: 100000}\ncompression: {protect_first_n: 0}\n")
    (folder / "late.yaml").write_text("model: {context_length: 1000000}\ncompression: {threshold: 0.9}\n")
    configs = [word for name in ("soon", "bare", "late") for word in ("--config", f"{name}.yaml")]
    _, found = run_json("rehearse", "run.jsonl", *summarisers(FORGETS), *configs, *PINNED)
    assert [kept(one) for one in found["variants"]] == [[(1, 1), (0, 1)], [(0, 1), (0, 1)], []]
    untested = run("rehearse", "run.jsonl", *summarisers(FORGETS), *configs[-2:], *PINNED)
    assert untested.exit_code == 3 and "nothing was compacted" in untested.stderr
    forced = rehearse("run.jsonl", summarisers=FORGETS, configs="late.yaml", rounds=1, **OPTIONS)
    assert forced.variants[0].compactions == 1


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        (["--rounds", 0], "--rounds"),
        (["--prompt", "absent.md"], "absent.md"),
        (["--config", "no-window.yaml"], "--window"),
        (["--config", "broken.yaml"], "broken.yaml"),
        (["--summariser", " "], "needs a summariser"),
        (["--summariser", "auto"], "finds no agent"),
    ],
)
def test_wrong_usage_is_refused_before_anyone_is_asked(folder, arguments, why):
    (folder / "no-window.yaml").write_text("compression: {threshold: 0.8}\n")
    (folder / "broken.yaml").write_text("compression:\n  threshold: [\n")
    done = run("rehearse", "run.jsonl", *summarisers("touch asked"), *arguments, *PINNED)
    assert (done.exit_code, (folder / "asked").exists()) == (2, False)
    assert why in done.stderr
