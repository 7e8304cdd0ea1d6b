"""`rules suggest`."""

import json

import pytest

from compaction_audit import add_rule, list_rules, suggest_rules
from compaction_audit.cli.commands import rules as commands
from compaction_audit.rules.wordings import group_wordings
from tests.repair.logs import OTHER_RULE, REVOKED, RULE
from tests.support import LOSES_BOTH, run, run_json, write_log

TASK = "Port the importer to the new API."


@pytest.fixture
def logs(tmp_path):
    write_log(tmp_path / "logs/1.jsonl", said=f"{TASK} {OTHER_RULE} {RULE}", id="one")
    write_log(tmp_path / "logs/2.jsonl", LOSES_BOTH, said=f"{TASK} {RULE}", id="two")
    write_log(tmp_path / "logs/3.jsonl", said="Don't push to the main branch, ever.", id="three")
    return tmp_path / "logs"


def suggested(logs):
    return [rule.text for rule in suggest_rules(logs, scorer="lexical")]


def test_what_is_repeated_and_lost_comes_first_in_the_users_words(logs):
    first, second = run_json("rules", "suggest", logs, "--scorer", "lexical")[1]["rules"]
    assert {first["text"], *first["wordings"]} == {RULE, "Don't push to the main branch, ever."}
    assert (first["conversations"], first["times_lost"]) == (3, 1)
    assert (second["text"], second["conversations"], second["times_lost"]) == (OTHER_RULE, 1, 0)
    assert add_rule(second["id"]).text == OTHER_RULE


def test_rules_and_dismissed_lines_are_not_suggested(logs):
    add_rule("Never push to the main branch")
    assert suggested(logs) == [OTHER_RULE]
    run("dismiss", OTHER_RULE)
    assert "Nothing to suggest" in run("rules", "suggest", logs, "--scorer", "lexical").stdout


def test_a_rule_that_was_taken_back_is_not_suggested(claude):
    assert suggested(claude.turn(RULE).turn(OTHER_RULE).turn(REVOKED).path) == [OTHER_RULE]


def test_at_a_terminal_it_offers_to_add_each(logs, monkeypatch):
    monkeypatch.setattr(commands, "_is_terminal", lambda: True)
    assert run("rules", "suggest", logs, "--scorer", "lexical", input="n\ny\n").exit_code == 0
    assert [rule.text for rule in list_rules()] == [OTHER_RULE]


def test_no_log_is_an_error():
    assert run("rules", "suggest", "--scorer", "lexical").exit_code == 2


DIFFERENT = ["Never push to main", "Never push to staging", "Always push to main", "At most 5 files", "At most 9 files"]


def test_rules_that_differ_stay_apart():
    assert group_wordings([*DIFFERENT, "Do not push to main!"], "lexical") == [[0, 5], [1], [2], [3], [4]]


@pytest.mark.models
def test_the_models_merge_other_words_and_languages():
    texts = [*DIFFERENT, "Always answer in English.", "Antwoord altijd in het Engels."]
    assert group_wordings(texts, "semantic") == [[0], [1], [2], [3], [4], [5, 6]]


@pytest.mark.slow
@pytest.mark.parametrize("scorer", ["lexical", pytest.param("semantic", marks=pytest.mark.models)])
def test_on_the_long_conversations_most_of_the_first_ten_are_standing_rules(shared, scorer):
    folder = shared / "eval" / "long"
    labels = [line for path in folder.glob("*.labels.json") for line in json.loads(path.read_bytes())["lines"]]
    standing = [line["quote"].casefold() for line in labels if line.get("standing") and len(line["quote"]) >= 12]
    first = [rule.text.casefold().rstrip(".!") for rule in suggest_rules(folder, scorer=scorer)[:10]]
    hits = sum(any(text in quote or quote in text for quote in standing) for text in first)
    print(f"{scorer}: {hits} of the first {len(first)} are labelled standing")
    assert hits >= 7
