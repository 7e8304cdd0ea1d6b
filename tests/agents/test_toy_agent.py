"""A new agent is one module and one line in the registry."""

import importlib.util
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from compaction_audit.agents.registry import AGENTS, load_agent
from compaction_audit.cli.commands import setup
from compaction_audit.cli.main import main
from compaction_audit.repair import hook
from tests.agents import toy

RULE = "Never push to the main branch."
SAID = [("user", RULE), ("assistant", "Understood."), ("summary", "The parser is half written."), ("assistant", "On.")]


@pytest.fixture(autouse=True)
def registered(monkeypatch, tmp_path):
    monkeypatch.setitem(AGENTS, "toy", toy.__name__)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def log(home):
    path = home / ".toy" / "chat.jsonl"
    path.parent.mkdir()
    path.write_text("".join(json.dumps({"toy": speaker, "text": text}) + "\n" for speaker, text in SAID))
    return path


def run(*args, command=main, **how):
    return CliRunner().invoke(command, [str(arg) for arg in args], catch_exceptions=False, **how)


def audits(*args):
    done = run(*args, "--scorer", "lexical", "--pin", RULE, "--format", "json")
    assert done.exit_code == 1, done.output
    return json.loads(done.stdout)["audits"]


def test_each_agent_has_the_name_that_it_is_registered_under():
    assert [load_agent(name).name for name in AGENTS] == list(AGENTS)


@pytest.mark.parametrize("agent", [toy.MinimalToy(), toy.Toy()], ids=["minimal", "full"])
def test_its_log_is_audited(log, monkeypatch, agent):
    monkeypatch.setattr(toy, "AGENT", agent)
    (audit,) = audits(log)
    assert audit["format"] == "toy"
    assert [(line["text"], line["verdicts"][0]["verdict"]) for line in audit["lines"]] == [(RULE, "dropped")]


def test_its_store_is_audited(tmp_path):
    with closing(sqlite3.connect(tmp_path / "toy.db")) as database, database:
        database.execute("create table said (session, speaker, text)")
        database.executemany("insert into said values (?, ?, ?)", [(name, *one) for name in "ab" for one in SAID])
    assert [audit["session"] for audit in audits(tmp_path)] == ["a", "b"]
    assert [audit["session"] for audit in audits(tmp_path / "toy.db", "--session", "b")] == ["b"]


def test_latest_finds_its_log(log):
    assert [audit["trace"] for audit in audits("--latest")] == [str(log)]


def test_the_list_of_formats_names_it(tmp_path):
    (tmp_path / "notes.txt").write_text("No log.")
    assert "and Toy are read" in run(tmp_path / "notes.txt", "--scorer", "lexical").output


def test_its_settings_are_linted_by_its_own_rule(home):
    for folder in (".toy", ".claude"):
        (home / folder).mkdir()
        (home / folder / "settings.json").write_text('{"keep": 0}')
    result = json.loads(run("lint", home, "--format", "json").stdout)
    assert [config["agent"] for config in result["configs"]] == ["claude-code", "toy"]
    assert [found["rule"] for found in result["findings"] if found["agent"] == "toy"] == ["keeps-nothing"]
    assert "keeps-nothing" in run("lint", "--list-rules").stdout
    assert run("lint", home / ".toy", "--ignore", "keeps-nothing").exit_code == 0


def test_its_hook_installs_answers_and_uninstalls(log, monkeypatch):
    # The command reads the registry when it is imported, and the worker is a process of its own.
    monkeypatch.setattr(setup._AGENT, "choices", ("toy",))
    spec = importlib.util.find_spec("compaction_audit.cli.commands.hook")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    program = (
        f"import sys; sys.path.append({str(Path(toy.__file__).parent)!r});"
        "from compaction_audit.agents.registry import AGENTS; AGENTS['toy'] = 'toy';"
        "from compaction_audit.repair.worker import main; main()"
    )
    monkeypatch.setattr(hook, "WORKER", (sys.executable, "-c", program))
    installed = log.with_name("after-compaction.json")

    assert "Restart Toy." in run("install", "toy", "--timeout", 90, "--yes", command=module.command).stdout
    event = json.dumps({"source": "compact", "transcript_path": str(log)})
    words = json.loads(installed.read_text())
    answer = run(*words[words.index("hook") + 1 :], command=module.command, input=event)
    assert RULE in json.loads(answer.stdout)["say"]
    assert "Removed from Toy." in run("uninstall", "toy", "--yes", command=module.command).stdout
    assert not installed.exists()


def test_the_front_process_of_a_hook_loads_no_reader_and_no_parser():
    program = (
        "import sys, compaction_audit.cli.commands.hook; from compaction_audit.agents import registry;"
        "[agent.hook() for agent in registry.agents_with_hooks()]; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    heavy = ("reader", "lint", "yaml", "pydantic", "msgspec", "rapidfuzz", "numpy")
    assert [name for name in loaded if name.rpartition(".")[2] in heavy] == []
