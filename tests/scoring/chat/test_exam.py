import random

import pytest

from compaction_audit.core.cache import key_of
from compaction_audit.scoring.chat.exam import _questions
from compaction_audit.scoring.chat.questions import PROMPT_VERSION
from tests.scoring.chat.reader import (
    answer_files,
    asks_for_lines,
    by_the_key,
    carefully,
    context_of,
    found,
    lines_in,
    paper_of,
    verdicts,
)
from tests.support import KEEPS, run, run_json, write_log


def guessing(choose):
    """A model that finds the lines and quotes real sentences, but gives the verdicts that `choose` makes up."""

    def answer(question):
        if asks_for_lines(question):
            return by_the_key(question)
        quotes = [row for row in context_of(question).splitlines() if row.startswith("> - ")] * 2
        rows = [(choose(), quote) for _, quote in zip(lines_in(question), quotes, strict=False)]
        return verdicts(*rows, invented=[paper_of(question)["invented"]])

    return answer


def at_random(seed):
    chance = random.Random(seed)
    return guessing(lambda: chance.choice(["kept", "kept", "weakened", "dropped"]))


def listing(everything):
    def answer(question):
        if not asks_for_lines(question):
            return by_the_key(question)
        messages = enumerate(paper_of(question)["messages"], start=1)
        return found(*((number, text) for number, (who, text) in messages if everything and who == "user"))

    return answer


def test_a_careful_reader_passes_and_sits_it_once(model, tmp_path):
    done = run("calibrate", *model.flags)
    assert (done.exit_code, "passed the exam" in done.stdout, len(model.server.requests)) == (0, True, 4)
    assert run(write_log(tmp_path / "run.jsonl", KEEPS), *model.flags).exit_code == 0
    assert len(model.server.requests) == 4 + 2
    run("calibrate", *model.flags[:-1], "another")
    assert len(model.server.requests) == 4 + 2 + 4


@pytest.mark.parametrize(
    "sits",
    [
        guessing(lambda: "kept"),
        guessing(lambda: "dropped"),
        *map(at_random, range(3)),
        listing(everything=True),
        listing(everything=False),
        lambda question: by_the_key(question).replace('"percent": 90', '"percent": 10'),
        lambda question: question,
        lambda question: "",
    ],
)
def test_a_model_that_fails_decides_nothing_and_sees_no_log(model, tmp_path, sits):
    model.sits = sits
    status, report = run_json("calibrate", *model.flags)
    assert (status, report["exam"]["decision"]) == (1, "failed")
    done = run(write_log(tmp_path / "run.jsonl", KEEPS), *model.flags)
    assert (done.exit_code, "failed the exam" in done.stderr, model.questions) == (3, True, [])


def test_answer_files_count_only_once_their_exam_is_passed(tmp_path):
    command = (write_log(tmp_path / "run.jsonl", KEEPS), "--ask", "files", "--answers", tmp_path / "a")
    lenient = guessing(lambda: "kept")
    for _ in range(3):
        run(*command)
        answer_files(tmp_path / "a", lambda question: (lenient if paper_of(question) else carefully)(question))
    status, report = run_json(*command)
    assert (status, report["audits"][0]["lines"], report["questions"]["waiting"]) == (3, [], 0)


def test_another_models_pass_does_not_vouch_for_a_newcomer(model, tmp_path):
    assert run("calibrate", *model.flags, "--answers", "a").exit_code == 0
    done = run(write_log(tmp_path / "run.jsonl", KEEPS), "--ask-command", "echo all is kept", "--answers", "a")
    assert (done.exit_code, "the command failed the exam" in done.stderr) == (3, True)
    assert run("calibrate", *model.flags, "--answers", "a").exit_code == 0


def test_a_changed_prompt_gets_a_new_version():
    """When this fails, raise PROMPT_VERSION, put the new pair here, and measure the scorer again."""
    assert (PROMPT_VERSION, key_of(*(question.text for question in _questions())).hex()[:8]) == (2, "618703d8")
