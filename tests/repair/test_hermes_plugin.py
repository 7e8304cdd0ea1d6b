"""The plugin, our command's answer to it, and how an audit credits what it delivered. Hermes itself is played."""

import ast
import json
import logging
import subprocess
import sys
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import pytest

from compaction_audit import audit
from compaction_audit.agents.hermes import plugin as hermes_plugin
from compaction_audit.agents.hermes.side_files import receipts_file
from compaction_audit.agents.logs import read_traces
from compaction_audit.agents.shared.hooks import HookOptions
from compaction_audit.core.trace import REPAIR_OPEN
from compaction_audit.repair import choose
from tests.agents.hermes.homes import Home, framed
from tests.repair.logs import OTHER_RULE, REVOKED, RULE, SUMMARY, answer


class Session:
    """A conversation whose requests pass through the plugin. The plugin's command runs in this process."""

    def __init__(self, home):
        self.home, self.chat, self.calls, self.options = home, home.chat(), 0, HookOptions()
        self.restart()
        self.chat.user(RULE)
        self.chat.reply("Understood.")

    def restart(self):
        self.plugin = hermes_plugin.Plugin(["ours"], 5, self.home.folder)

    def command(self, _, input, **how):
        event = json.loads(input)
        self.calls += event["hook_event_name"] == "llm_request"
        return SimpleNamespace(stdout=answer("hermes", event, self.options))

    def compact(self, **how):
        self.chat.work(2)
        self.chat.compact(SUMMARY, head=0, **how)

    def request(self, *, turn="t1", is_replaced=False, is_answered=True):
        self.home.commit()
        plain = {"messages": [{"role": row["role"], "content": row["content"]} for row in self.chat.live]}
        ids = {"session_id": self.chat.id, "turn_id": turn, "api_request_id": object()}
        changed = self.plugin.add_block(request=deepcopy(plain), **ids)
        sent = changed["request"] if changed and not is_replaced else plain
        self.plugin.check_request(request_messages=sent["messages"], **ids)
        if is_answered:
            self.plugin.write_receipt(**ids)
            self.chat.call()
        return "\n".join(message["content"] for message in sent["messages"])

    def audit(self):
        self.home.commit()
        return audit(self.home.folder, scorer="lexical").audits[0]

    def verdicts(self):
        [line] = [line for line in self.audit().lines if line.text == RULE]
        return [(v.verdict, v.where, v.restored_at is not None) for v in line.verdicts]

    def shell_hook(self, said):
        self.home.commit()
        event = {"hook_event_name": "pre_llm_call", "session_id": self.chat.id, "extra": {"user_message": said}}
        return json.loads(answer("hermes", event, self.options)).get("context")


@pytest.fixture
def session(tmp_path, monkeypatch):
    with Home(tmp_path / "hermes") as home:
        monkeypatch.setenv("HERMES_HOME", str(home.folder))
        session = Session(home)
        monkeypatch.setattr(subprocess, "run", session.command)
        yield session


CREDITED, LOST, RESTORED = ("kept", "reinjected", False), ("dropped", None, False), ("dropped", None, True)


def test_it_imports_the_standard_library_alone():
    nodes = list(ast.walk(ast.parse(Path(hermes_plugin.__file__).read_text())))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [name.name for node in nodes if isinstance(node, ast.Import) for name in node.names]
    assert {module.partition(".")[0] for module in modules} <= sys.stdlib_module_names


@pytest.mark.parametrize("how", [{}, {"rotate": True}, {"merged": True, "tail": 3, "then": ["Go on."]}], ids=str)
def test_the_command_runs_once_a_compaction_and_each_block_is_credited(session, how):
    assert REPAIR_OPEN not in session.request()
    assert session.calls == 0
    for number in (1, 2):
        session.compact(**how)
        first, second = session.request(), session.request(turn="t2")
        assert RULE in first
        assert second.startswith(first), "the prompt cache needs the same start"
        assert (session.calls, second.count(REPAIR_OPEN)) == (number, 1)
    assert session.verdicts() == [CREDITED, CREDITED]


def test_a_new_process_sends_the_same_block(session):
    session.compact()
    first = session.request()
    session.chat.user(OTHER_RULE)
    session.restart()
    assert session.request().startswith(first)
    assert receipts_file(session.home.folder, session.chat.id).read_text().count("version") == 1


def test_a_block_is_not_fed_on(session):
    session.options = HookOptions(pins=[OTHER_RULE])
    session.compact()
    assert OTHER_RULE in session.request()
    session.chat.user(REVOKED)
    session.options = HookOptions()
    session.compact()
    sent = session.request()
    assert RULE not in sent
    assert OTHER_RULE not in sent
    assert OTHER_RULE not in [line.text for line in session.audit().lines]


@pytest.mark.parametrize("how", [{"is_replaced": True}, {"is_answered": False}], ids=str)
def test_a_block_that_the_model_never_got_is_not_credited(session, how):
    session.compact()
    session.request(**how)
    assert session.verdicts() == [LOST]


def test_a_failure_is_tried_again_in_the_next_turn_and_then_only_restores(session, monkeypatch):
    session.options = HookOptions(pins=[OTHER_RULE])
    session.compact()
    with monkeypatch.context() as patch:
        patch.setattr(choose, "block_for", None)
        sent = session.request() + session.request()
    assert (RULE in sent, sent.count(OTHER_RULE), session.calls) == (False, 2, 1)
    session.options = HookOptions(scorer="semantic")  # Too late for a model, so none is loaded.
    assert RULE in session.request(turn="t2")
    assert session.verdicts() == [RESTORED]


def test_two_compactions_before_one_request_are_both_credited(session):
    session.chat.work(4)
    session.chat.compact(SUMMARY, head=0, tail=12)
    session.chat.compact(f"{SUMMARY} It reads dates.", head=0)
    session.request()
    assert session.verdicts() == [CREDITED, CREDITED]


@pytest.mark.parametrize(
    ("change", "notice"), [({"summary": "another"}, None), ({"after": "x"}, None), ({"version": 2}, "newer version")]
)
def test_a_receipt_that_does_not_fit_is_not_credited(session, change, notice):
    session.compact()
    session.request()
    path = receipts_file(session.home.folder, session.chat.id)
    assert path.stat().st_mode & 0o077 == 0
    path.write_text(json.dumps(json.loads(path.read_text()) | change) + '\n{"cut off')
    assert session.verdicts() == [LOST]
    assert [notice in found.message for found in session.audit().notices] == ([True] if notice else [])


def test_a_subagent_gets_no_words_of_its_parent(session):
    session.chat.update(model_config=json.dumps({"_delegate_from": "parent"}))
    session.compact()
    assert REPAIR_OPEN not in session.request()
    assert next(read_traces(session.home.folder)).source == "subagent"


def test_the_shell_hook_answers_once_a_compaction(session):
    assert session.shell_hook("Go on.") is None
    session.compact()
    assert RULE not in (session.shell_hook(REVOKED) or "")
    block = session.shell_hook("Go on.")
    session.chat.user("Go on.", api_content=f"Go on.\n\n{block}")
    session.chat.reply("Going on.")
    assert session.verdicts() == [CREDITED]
    assert session.shell_hook("And on.") is None


def text_part(text, kind="text"):
    return {"type": kind, "text": text}


RESULT = {"type": "tool_result", "tool_use_id": "t1", "content": "output"}
SHAPES = {
    "anthropic": lambda text: {"messages": [{"role": "user", "content": [RESULT, text_part(text)]}]},
    "responses": lambda text: {
        "input": [{"type": "reasoning"}, {"role": "user", "content": [text_part(text, "input_text")]}]
    },
    "bedrock": lambda text: {"messages": [{"role": "user", "content": [{"text": text}]}]},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_block_goes_into_each_providers_shape(tmp_path, shape):
    plugin = hermes_plugin.Plugin([sys.executable, "-c", """print('{"context": "BLOCK"}')"""], 60, tmp_path)
    changed = plugin.add_block(request=deepcopy(SHAPES[shape](framed(SUMMARY))), session_id="s")
    assert changed["request"] == SHAPES[shape](f"BLOCK\n\n{framed(SUMMARY)}")


def test_a_summary_in_a_tool_result_is_no_compaction(session):
    session.chat.call(result=framed(SUMMARY))
    session.request()
    assert session.calls == 0


@pytest.mark.parametrize("command", [["/nowhere"], [sys.executable, "-c", "import time; time.sleep(600)"]], ids=len)
def test_a_command_that_is_gone_or_hangs_leaves_the_request_alone(tmp_path, caplog, command):
    request = {"messages": [{"role": "user", "content": framed(SUMMARY)}]}
    with caplog.at_level(logging.WARNING):
        assert hermes_plugin.Plugin(command, 0.2, tmp_path).add_block(request=request, session_id="s") is None
    assert "could not be run" in caplog.text
