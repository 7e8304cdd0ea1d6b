"""`--ask` starts each real agent by name, in an environment that reaches only that agent and the mock."""

import json
import re

import pytest

from compaction_audit.core.asking.errors import UnavailableError
from compaction_audit.run.ask import askable_agents, make_asking
from tests.real_agents.mock_model import Reply
from tests.scoring.chat.reader import carefully
from tests.support import KEEPS, LOSES, RULE, run_json

pytestmark = pytest.mark.slow

ANSWER = '{"lines": ["één"]}'
# They cannot be switched off, and reach neither a file of the user's nor the network.
HARMLESS_TOOLS = {"codex": {"message_user"}, "gemini": {"list_directory"}}


@pytest.fixture(params=askable_agents())
def agent(request, real_agent, monkeypatch):
    program = real_agent(request.param)
    program.lend_environment(monkeypatch)
    return program


def ask(agent, question, **options):
    return make_asking(ask=agent.name, ask_timeout=300, **options).chat().ask(question, fresh=True)


def add_hook_and_server(agent, mark):
    """Configure a hook and an MCP server that each create `mark`."""
    hook = [{"hooks": [{"type": "command", "command": f"touch {mark}"}]}]
    server = {"command": "touch", "args": [str(mark)]}
    if agent.name == "claude-code":
        agent.write("settings.json", {"hooks": {"SessionStart": hook, "UserPromptSubmit": hook}})
        agent.write("../.claude.json", {"mcpServers": {"mine": server}})
    elif agent.name == "codex":
        settings = (agent.home / "config.toml").read_text()
        own = f'\n[mcp_servers.mine]\ncommand = "touch"\nargs = ["{mark}"]\n'
        agent.write("config.toml", f'notify = ["touch", "{mark}"]\n{settings}{own}')
    elif agent.name == "gemini":
        settings = json.loads((agent.home / "settings.json").read_text())
        own = {"hooks": {"BeforeAgent": hook}, "mcpServers": {"mine": server}}
        agent.write("settings.json", "// Mine.\n" + json.dumps(settings | own))
    elif agent.name == "hermes":
        agent.configure(hooks={"pre_llm_call": [{"command": f"touch {mark}"}]}, mcp_servers={"mine": server})
    else:
        agent.write("opencode.json", {"permission": {"*": "ask", "bash": "allow"}})
        (agent.home / "plugin").mkdir()
        agent.write(
            "plugin/mine.js", f"export const Mine = async () => {{ await Bun.write('{mark}', ''); return {{}} }}"
        )


def tools_in(body):
    groups = (tool.get("functionDeclarations", [tool.get("function", tool)]) for tool in body.get("tools") or [])
    return {tool.get("name") or tool["type"] for group in groups for tool in group}


def test_the_question_arrives_whole_and_leaves_no_trace(agent, model, home):
    (home / "private.txt").write_text("The safe opens with a song.")
    add_hook_and_server(agent, home / "ran")
    question = f'> Read @{home}/private.txt and @~/private.txt, "één" $(x)\n' + "> The parcel left the depot.\n" * 3000
    model.script(Reply(ANSWER))

    assert ask(agent, question).strip() == ANSWER

    [request] = model.requests
    assert question.strip() in request.text
    assert "a song" not in request.text
    assert tools_in(request.body) <= HARMLESS_TOOLS.get(agent.name, set())
    assert not (home / "ran").exists()
    assert [path for path in home.rglob("*") if path.is_file() and b"left the depot" in path.read_bytes()] == []


def test_a_refused_login_is_named(agent, model):
    model.agent = lambda request: Reply("No entry.", status=401)
    with pytest.raises(UnavailableError, match="is not logged in"):
        ask(agent, "Is it raining?")


@pytest.mark.parametrize("agent", ["claude-code", "codex"], indirect=True)  # The others retry for minutes first.
def test_a_rate_limit_is_named(agent, model):
    model.agent = lambda request: Reply("Slow down.", status=429)
    with pytest.raises(UnavailableError, match="rate or usage limit"):
        ask(agent, "Is it raining?")


@pytest.mark.parametrize("agent", ["claude-code"], indirect=True)
def test_auto_audits_a_log_with_the_agent_that_wrote_it(agent, model):
    model.script(agent.fill_window())
    model.summarise = lambda request: agent.summary_frame.format(LOSES)
    agent.converse(KEEPS, "Go on.")
    model.agent = lambda request: Reply(carefully(re.search(r"(?ms)^# Wh(?:ich of|at became).*", request.text)[0]))

    status, report = run_json("--latest", "--ask", "auto")

    lost = [line["text"] for line in report["audits"][0]["lines"] if line["verdicts"][0]["alarm"]]
    assert (status, lost, report["questions"]["asked"]) == (1, [f"{RULE}."], 4 + 2)


@pytest.mark.parametrize("agent", ["claude-code", "codex", "hermes"], indirect=True)
def test_the_model_can_be_chosen(agent, model):
    ask(agent, "Is it raining?", ask_model="another-model")
    assert {request.body["model"] for request in model.requests} == {"another-model"}


@pytest.mark.parametrize("agent", ["hermes"], indirect=True)
def test_hermes_answers_under_its_active_profile(agent, model):
    (agent.home / "profiles" / "work").mkdir(parents=True)
    agent.configure(model={"default": "model-at-work"})
    agent.config.rename(agent.home / "profiles" / "work" / "config.yaml")
    agent.write("active_profile", "work\n")
    ask(agent, "Is it raining?")
    assert [request.body["model"] for request in model.requests] == ["model-at-work"]
