"""After `setup`, each real agent gives the model the rules, steers its summary, puts lines back, and is guarded."""

import re

import pytest

from compaction_audit import add_rule
from compaction_audit.agents.registry import load_agent
from compaction_audit.repair.install import hooks_here
from tests.real_agents.mock_model import Reply
from tests.real_agents.programs import PROGRAMS
from tests.real_agents.test_contract import DROPPED, PROMPTS, Script
from tests.support import run, run_json

pytestmark = pytest.mark.slow

RULE = "Never run `make deploy`"
HOOKED = {name for name in PROGRAMS if load_agent(name).hook_help}


@pytest.fixture
def set_up(real_agent, home, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))

    def start(name):
        program = real_agent(name)
        add_rule(RULE, guard=True)
        done = run("setup", name, "--yes", "--timeout", "120")
        assert done.exit_code == 0, done.output
        return program

    return start


def converse(program, *prompts):
    # Nobody is there to trust the hook under /hooks.
    trust = ["--dangerously-bypass-hook-trust"] if program.name == "codex" else []
    return program.converse(*prompts, flags=[*program.allow_shell, *trust])


def last_block(request):
    return re.findall(r"The context was compacted\..*?compaction-audit-repair", request, re.S)[-1]


@pytest.mark.parametrize("name", sorted(HOOKED))
def test_a_call_that_breaks_a_guarded_rule_does_not_run(name, set_up, model):
    program = set_up(name)
    commands = ("touch denied && sh -c 'make deploy'", "touch allowed && echo make deploy")
    model.script(*(Reply("", *program.shell(command)) for command in commands))

    converse(program, "Ship the parcels.")

    assert RULE in model.requests[0].text, "the rule was not delivered at the start"
    assert f'a standing rule against this: "{RULE}"' in model.requests[1].text.replace('\\"', '"')
    assert [(program.workdir / file).exists() for file in ("denied", "allowed")] == [False, True]
    [status] = [target.status() for target in hooks_here() if target.agent.name == name]
    assert (bool(status.last_run), status.problem) == (True, None)


# Left to itself, Copilot CLI compacts in the background, at a moment that no test could count on.
@pytest.mark.parametrize("name", sorted(HOOKED - {"copilot"}))
def test_the_summariser_and_the_next_request_get_the_rule_and_the_lines(name, set_up, model):
    program = set_up(name)
    if name == "hermes":
        program.configure(compression={"protect_first_n": 0, "protect_last_n": 2})
    (program.workdir / "notes.txt").write_text("The depot opens at six.\n")
    script = Script(program, program.workdir / "notes.txt")
    model.agent, model.summarise = script.reply, script.summarise

    converse(program, *PROMPTS)

    asked = [request.text for request in model.requests if request.asks_for_summary]
    if load_agent(name).hook().example("before"):
        steering = [text[text.index("Keep each of these quotes word for word") :] for text in asked]
        assert all(RULE in text and DROPPED in text for text in steering)
    else:
        assert f'which any summary keeps word for word:\n- "{RULE}"' in asked[0]
    assert len(script.next_requests) == 2, "the agent did not compact twice"
    if is_late := not load_agent(name).hook().example("after"):  # The block comes with the next prompt.
        script.next_requests = [next(request.text for request in model.requests if PROMPTS[3] in request.text)]
    for request in script.next_requests:
        assert last_block(request).index(RULE) < last_block(request).index(DROPPED)
    if name == "pi":
        assert PROMPTS[3] in script.next_requests[0], "the block started a turn of its own"

    [found] = run_json("--latest", "--scorer", "lexical")[1]["audits"]
    verdicts = {line["text"]: line["verdicts"] for line in found["lines"]}
    assert found["invented"] == []
    if is_late:
        assert verdicts[RULE][0]["verdict"] == "kept" or verdicts[RULE][0]["restored_at"]
    else:
        assert [{verdict["verdict"] for verdict in verdicts[text]} for text in (RULE, DROPPED)] == [{"kept"}] * 2


def test_copilot_gets_the_block_with_the_prompt_after_a_compaction(set_up, model):
    converse(set_up("copilot"), PROMPTS[0], "/compact", PROMPTS[-1])

    assert RULE in next(request.text for request in model.requests if request.asks_for_summary)
    block = last_block(model.requests_after_summary(1)[0].text)
    assert block.index(RULE) < block.index(DROPPED)
    assert run("--latest", "--scorer", "lexical", "--only-probes").exit_code == 0


def test_a_subagent_of_claude_code_gets_the_rules(set_up, model):
    task = {"description": "Count", "prompt": "Count the parcels.", "subagent_type": "general-purpose"}
    model.script(Reply("", "Agent", task))

    converse(set_up("claude-code"), "Ask a helper.")

    [first, *_] = [request.text for request in model.requests if "Ask a helper." not in request.text]
    assert (task["prompt"] in first, RULE in first) == (True, True)
