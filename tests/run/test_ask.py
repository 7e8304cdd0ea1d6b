import os
import time

import pytest

from compaction_audit.core.asking.errors import NoAnswerError, UnavailableError, WaitingError
from compaction_audit.core.errors import InputError
from compaction_audit.run.ask import make_asking

COUNTED = "echo >> calls; tr a-z A-Z"


@pytest.fixture(autouse=True)
def no_agents(tmp_path, monkeypatch, few_programs):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def chat(command=None, **options):
    return make_asking(ask_command=command, **options).chat()


def calls(folder):
    return len((folder / "calls").read_text())


def test_an_answered_question_is_never_asked_again(tmp_path, capsys):
    assert [reply.text for reply in chat(COUNTED).ask_all(["één", "two", "two"])] == ["ééN", "TWO", "TWO"]
    assert capsys.readouterr().err == "Asking the command: about 100 tokens\n"
    assert chat(COUNTED).ask("two") == "TWO"
    assert (calls(tmp_path), capsys.readouterr().err) == (2, "")


def test_each_model_has_its_own_answers_unless_a_folder_is_named(tmp_path):
    assert (chat("echo a").ask("q"), chat("echo b").ask("q")) == ("a\n", "b\n")
    assert (chat("echo a", answers="kept").ask("q"), chat(ask="files", answers="kept").ask("q")) == ("a\n", "a\n")
    other = chat("echo b", answers="kept")
    assert other.ask_all(["q"], author=other.identity) == [("b\n", other.identity)]


def test_fresh_answers_are_neither_looked_up_nor_stored(tmp_path):
    chat(COUNTED, answers="kept").ask("q")
    chat(COUNTED, answers="kept").ask_all(["q", "q", "r"], fresh=True)
    assert (calls(tmp_path), len(list(tmp_path.glob("kept/*.answer.txt")))) == (4, 1)
    with pytest.raises(InputError, match="cannot give fresh answers"):
        chat(ask="files").ask("q", fresh=True)


def test_a_question_waits_in_its_file_without_its_secrets(tmp_path):
    asker, question = chat(ask="files", answers="kept"), "Is ghp_" + "a1B2" * 9 + " a key?"
    with pytest.raises(WaitingError):
        asker.ask(question)
    [path] = (tmp_path / "kept").iterdir()
    assert (path.read_text(), len(asker.tally.waiting)) == ("Is [secret] a key?", 1)
    path.with_name(path.name.replace("question.md", "answer.txt")).write_text("Ja", encoding="utf-16")
    assert asker.ask(question) == "Ja"


def test_a_spent_budget_stops_the_run_and_the_next_one_goes_on(tmp_path):
    questions = [letter * 400 for letter in "abc"]
    replies = chat(COUNTED, ask_budget=250, ask_jobs=1).ask_all(questions)
    assert isinstance(replies[2], UnavailableError) and "budget of 250" in replies[2].message
    assert chat(COUNTED, ask_budget=250).ask_all(questions)[2].text == "C" * 400
    assert calls(tmp_path) == 3


def test_calls_run_side_by_side_and_no_more_than_allowed():
    command = "touch busy.$$; sleep 0.3; ls | tr -cd y; rm busy.$$"
    assert max(len(reply.text) for reply in chat(command, ask_jobs=2).ask_all(list("abcde"))) == 2


@pytest.mark.parametrize(
    ("complaint", "message", "tries"),
    [
        ("Not logged in. Please run /login", "the command is not logged in", 1),
        ("HTTP 429: slow down", "the command has reached a rate or usage limit", 1),
        ("out of memory", "the command ended with status 1: out of memory", 3),
    ],
)
def test_a_failing_back_end_is_given_up(tmp_path, complaint, message, tries):
    asker = chat(f"echo >> calls; echo '{complaint}' >&2; cat >&2; exit 1", answers="kept")
    replies = asker.ask_all([f"what is the quota of {name}?" for name in "abcdef"])
    assert ({reply.message for reply in replies}, calls(tmp_path)) == ({message}, tries)
    assert not list(tmp_path.glob("kept/*.answer.txt"))


def test_a_program_that_takes_too_long_is_ended(tmp_path):
    with pytest.raises(NoAnswerError, match=r"within 0\.2 s"):
        chat("(sleep 0.5; touch late) & wait", ask_timeout=0.2).ask("q")
    time.sleep(0.6)
    assert not os.path.lexists("late")


def test_auto_is_the_agent_of_the_log():
    asking = make_asking(ask="auto")
    with pytest.raises(UnavailableError, match="`codex` is not on the PATH"):
        asking.chat("codex").ask("q")
    with pytest.raises(InputError, match="the agent of a neutral log cannot be asked"):
        asking.chat("neutral")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ask_model": "m"}, "--ask-model needs --ask"),
        ({"ask": "files", "ask_command": "cat"}, "exclude each other"),
        ({"ask_command": " "}, "is empty"),
        ({"ask": "claude"}, "give --ask .*claude-code"),
        ({"ask": "http://127.0.0.1/v1"}, "needs --ask-model"),
        ({"ask": "files", "ask_jobs": 0}, "1 or more"),
        ({"ask": "files", "ask_timeout": float("nan")}, "out of range"),
        ({"ask": "files", "answers": __file__}, "no folder"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(InputError, match=message):
        make_asking(**options)
