"""`rules add`, `list` and `remove`, and what they do to the files."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from compaction_audit import add_rule, list_rules
from compaction_audit.gate.rule_files import user_file
from compaction_audit.rules import editing
from tests.support import LOSES, OTHER_RULE, RULE, run, run_json, write_log

HAND_WRITTEN = """\
# Ours.
probes:
# Git.
- Never push to main   # since March

# Dates.
- text: Always write dates
    in ISO format
  # for the exports
  kind: constraint
# The end.
"""


def write(text, encoding="utf-8"):
    user_file().parent.mkdir(parents=True, exist_ok=True)
    user_file().write_bytes(text.encode(encoding))


def listed():
    return [(rule["text"], rule["guard"]) for rule in run_json("rules", "list")[1]["rules"]]


def test_a_rule_is_added_once_listed_and_removed():
    assert "No rules yet" in run("rules", "list").stdout
    assert "Added" in run("rules", "add", RULE).stdout
    assert "Already there" in run("rules", "add", f"{RULE.lower()}.").stdout
    assert run("rules", "add", *OTHER_RULE.split()).exit_code == 0
    assert listed() == [(RULE, False), (OTHER_RULE, False)]
    assert run("rules", "remove", list_rules()[0].id).exit_code == 0
    assert run("rules", "remove", OTHER_RULE).exit_code == 0
    done = run("rules", "list")
    assert ("No rules yet" in done.stdout, done.stderr) == (True, "")
    assert run("rules", "remove", RULE).exit_code == 2
    add_rule(RULE)
    assert listed() == [(RULE, False)]
    assert [path.name for path in user_file().parent.iterdir()] == ["rules.yaml"]


@pytest.mark.parametrize(
    "text", ["Fix #12: don't", '"Quoted" words', "- a dash", "yes", "1.10", "één 😀", "`x` is: [y]", "a \\b c", "null"]
)
def test_any_words_read_back_as_they_were_given(text):
    add_rule(RULE)
    assert add_rule(text).text == text
    assert listed() == [(RULE, False), (text, False)]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_editing_keeps_the_comments(encoding, newline):
    write(HAND_WRITTEN.replace("\n", newline), encoding)
    run("rules", "add", RULE, "--guard")
    run("rules", "add", "Be brief")
    assert listed() == [(RULE, True), (OTHER_RULE, False), ("Be brief", False)]
    run("rules", "remove", OTHER_RULE)
    assert user_file().read_bytes().decode() == (
        "# Ours.\nprobes:\n# Git.\n- text: Never push to main   # since March\n  guard: true\n\n# Dates.\n"
        "  # for the exports\n- text: Be brief\n# The end.\n"
    ).replace("\n", newline)


def test_the_projects_file_lies_at_the_root_of_the_repository(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")
    run("rules", "add", RULE, "--project")
    run("rules", "add", OTHER_RULE)
    assert RULE in (tmp_path / "compaction-rules.yaml").read_text()
    assert [(rule.text, rule.scope) for rule in list_rules()] == [(OTHER_RULE, "user"), (RULE, "project")]
    monkeypatch.chdir(tmp_path.parent)
    assert listed() == [(OTHER_RULE, False)]


def test_a_file_in_a_folder_that_anybody_can_write_is_not_the_projects(tmp_path, monkeypatch):
    (tmp_path / "compaction-rules.yaml").write_text(f"- {RULE}\n")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    assert listed() == [(RULE, False)]
    tmp_path.chmod(0o1777)
    assert listed() == []


def test_a_line_is_added_by_the_id_that_a_report_shows(tmp_path):
    log = write_log(tmp_path / "run.jsonl", LOSES)
    assert "audit its log" in run("rules", "add", "0123456789").stderr
    line = run_json(log, "--scorer", "lexical")[1]["audits"][0]["lines"][0]
    log.unlink()
    [rule] = run_json("rules", "add", line["id"])[1]["rules"]
    assert (rule["id"], rule["text"]) == (line["id"], f"{RULE}.")


def test_an_item_is_added_with_the_words_that_make_it_a_ban(tmp_path):
    log = write_log(tmp_path / "run.jsonl", LOSES, said="Never do these:\n- delete the backups\n- skip the review")
    lines = run_json(log, "--scorer", "lexical", "--pin", "delete the backups")[1]["audits"][0]["lines"]
    assert add_rule(next(line["id"] for line in lines if line["pinned"])).text == "Never do these: delete the backups"


def test_a_guard_shows_its_check_and_the_calls_that_it_would_have_denied(claude, home):
    for command in ("npm test && git push origin main", "git push origin main-menu", "ls"):
        call = {"type": "tool_use", "id": command, "name": "Bash", "input": {"command": command}}
        claude.user("Go on.")
        claude.chained("assistant", message={"role": "assistant", "content": [call]})
    (home / ".claude/projects/app").mkdir(parents=True)
    claude.path.rename(home / ".claude/projects/app/s1.jsonl")
    done = run("rules", "add", RULE, "--guard")
    assert "a `git push` to the branch main" in done.stdout
    assert "Of 3 tool calls in 1 past conversation, it would have denied 1:" in done.stdout
    assert ("1×  git push origin main\n" in done.stdout, "main-menu" in done.stdout) == (True, False)
    assert "Claude Code will not get your rules until you run: audit-compaction setup" in done.stderr


@pytest.mark.parametrize("text", ["Be polite", "Never push to main on Fridays"])
def test_a_guard_that_cannot_be_derived_is_not_pretended(text):
    done = run("rules", "add", text, "--guard")
    assert (done.exit_code, "No guard" in done.stdout, "forbid:" in done.stdout) == (3, True, True)
    assert listed() == [(text, False)]
    write(f"- text: {text}\n  guard: true\n")
    assert "no check that a guard can apply" in run("rules", "list").stderr
    assert listed() == [(text, False)]


@pytest.mark.parametrize(
    ("text", "message"), [(" ", "empty"), ("Use ghp_" + "a1B2" * 9, "secret"), ("x" * 3000, "2,000")]
)
def test_what_is_no_rule_is_refused(text, message):
    done = run("rules", "add", text)
    assert (done.exit_code, message in done.stderr, user_file().exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"rules:\n- text: {RULE}\n  gaurd: true\n", "did you mean `guard`"),
        (f"rules:\n- text: '{RULE}\n", "never closed"),
        (f"rules: [{RULE}]\n", "edit it by hand"),
        (f"rules:\n- {RULE}\nrulse:\n- Be brief\n", "unknown key `rulse`"),
    ],
)
def test_a_file_that_cannot_be_edited_is_left_as_it_is(text, message):
    write(text)
    done = run("rules", "add", OTHER_RULE)
    assert (done.exit_code, message in done.stderr, user_file().read_text()) == (2, True, text)


@pytest.mark.parametrize("text", ["", "# Later.\n"])
def test_an_empty_file_is_named_and_can_be_filled(text, tmp_path):
    write(text)
    assert "is empty" in run("rules", "list").stderr
    assert "is empty" in run(write_log(tmp_path / "run.jsonl"), "--scorer", "lexical").stderr
    add_rule(RULE)
    assert (listed(), user_file().read_text().startswith(text)) == ([(RULE, False)], True)


@pytest.mark.parametrize("name", ["compaction-rules.yml", "compaction_rules.yaml", ".compaction-rule.yaml"])
def test_a_misspelt_name_is_named(name, tmp_path):
    (tmp_path / name).write_text(f"- {RULE}\n")
    (tmp_path / "ruff.toml").write_text("")
    [warning] = run("rules", "list").stderr.splitlines()
    assert warning.endswith(f"{name}: this file is not read; rules go in compaction-rules.yaml")


def test_a_read_only_home(monkeypatch):
    add_rule(RULE)
    user_file().chmod(0o444)
    assert "read-only" in run("rules", "add", OTHER_RULE).stderr

    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refuse)
        done = run("rules", "add", OTHER_RULE)
    assert (done.exit_code, "Read-only file system; nothing was changed" in done.stderr) == (2, True)
    assert listed() == [(RULE, False)]


def test_writers_at_once_lose_no_rule(monkeypatch):
    texts = [f"Keep rule number {number}" for number in range(8)]
    with ThreadPoolExecutor(len(texts)) as pool:
        list(pool.map(add_rule, texts))
    assert sorted(text for text, _ in listed()) == texts
    monkeypatch.setattr(editing, "_LOCK_SECONDS", 0.05)
    with editing.editing(user_file()), ThreadPoolExecutor(1) as pool:
        assert "another command is changing" in str(pool.submit(add_rule, RULE).exception())
