"""Every command that a report offers works when a shell runs it."""

import re
import shlex

import pytest

from compaction_audit.core.result import Invented
from compaction_audit.gate.dismissed import load_dismissed
from compaction_audit.run.render.overview import digests, steps_for
from compaction_audit.run.render.text import render_text
from tests.support import KEEPS, LOSES, PINNED, RULE, audit_of, line, result_of, run, run_copied, write_log

AWKWARD = 'it\'s $(echo x) `y` "z"; a  b *'


def offered(report):
    return {command.split()[1]: command for command in re.findall(r"audit-compaction \w.*", report)}


def next_step(*lines, **fields):
    result = result_of(audit_of(*lines, **fields))
    return steps_for(result).next(digests(result)[0].findings[0]).command.removeprefix("audit-compaction ")


@pytest.mark.parametrize("folder", ["", "home"])
def test_a_path_and_a_session_stay_text(tmp_path, home, folder):
    log = write_log((home if folder else tmp_path) / f"-{AWKWARD}.jsonl", KEEPS, LOSES, id=AWKWARD)
    flags = ["--scorer", "lexical", "--pin", RULE]
    commands = offered(run(log if folder else f"./{log.name}", *flags).stdout)
    assert ("~/" in commands["show"]) == bool(folder)
    assert f"DROPPED!: {RULE}]" in run_copied(commands["show"]).stdout
    line_id = commands["rules"].split()[-1]
    run_copied(commands["dismiss"].replace("ID", line_id))
    assert run(log, *flags).exit_code == 0


def test_a_line_that_is_a_rule_already_needs_the_hooks(tmp_path):
    log = write_log(tmp_path / "a.jsonl", LOSES)
    assert RULE in run_copied(offered(run(log, *PINNED).stdout)["rules"]).stdout
    commands = offered(run(log, "--scorer", "lexical").stdout)
    assert (commands["setup"], "rules" in commands) == ("audit-compaction setup", False)


def test_a_conversation_among_several_in_one_file_is_named(tmp_path):
    logs = [
        write_log(tmp_path / "one.jsonl", summary, id=name).read_text()
        for name, summary in (("a", LOSES), ("b", KEEPS))
    ]
    (tmp_path / "both.jsonl").write_text("".join(logs))
    (tmp_path / "probes.yaml").write_text(f"probes:\n  - text: {RULE}\n    kind: task\n")
    report = run("both.jsonl", "--probes", "probes.yaml", "--only-probes", "--scorer", "lexical").stdout
    assert RULE in run_copied(offered(report)["repair"]).stdout


@pytest.mark.parametrize(("agent", "who"), [("codex", "auto"), ("neutral", "claude-code")])
def test_doubts_end_with_the_command_that_settles_them(tmp_path, agent, who):
    write_log(tmp_path / "my logs" / "a.jsonl", LOSES, format=agent)
    (tmp_path / "quiet.toml").write_text("verdicts = ['altered']")
    flags = ["--pin", RULE, "--since", "2026-01-01", "--policy", "quiet.toml"]
    last = run("my logs", *flags, "--scorer", "lexical").stdout.splitlines()[-1]
    assert shlex.split(last) == ["audit-compaction", "my logs", *flags, "--ask", who]
    # The same command, but with nobody to ask: no test may start an agent.
    done = run(*shlex.split(last)[1:-1], "files", "--answers", "answers")
    assert (done.exit_code, "--ask " in done.stdout.splitlines()[-1]) == (3, False)


def test_the_commands_that_supply_a_missing_curve_work(tmp_path):
    log = write_log(tmp_path / "a.jsonl", KEEPS)
    commands = offered(run("fidelity", log, *PINNED).stdout)
    # With stand-ins for the agent, which no test may start.
    rehearse = commands["rehearse"].replace("LOG", log.name).replace("auto", f"'echo {RULE}'")
    assert "1 conversation" in run_copied(f"{rehearse} --scorer lexical --pin '{RULE}'").stdout
    experiment = run(*shlex.split(commands["fidelity"].replace("claude-code", "files"))[1:])
    assert "tokens, so nothing was sent" in experiment.stderr


def test_an_invented_order_is_dismissed_by_its_words():
    text = f"--force is allowed, {AWKWARD}"
    result = result_of(audit_of(line("kept"), invented=[Invented(compaction=1, text=text, sure=True)]))
    (step,) = steps_for(result).offers(digests(result)[0].findings[0])
    run_copied(step.command)
    assert [waiver.names("run", text) for waiver in load_dismissed()] == [True]
    assert "tell the agent that you did not give this order" in render_text(result)


def test_an_escape_sequence_cannot_take_the_quotes_with_it():
    command = steps_for(result_of()).command("dismiss", "a\x1b]", "\x07; echo 'b\nc")
    assert shlex.split(command)[2:] == ["a]", "; echo 'b c"]


def test_the_next_step_fits_the_loss():
    assert next_step(line("dropped", id="a", standing=0.9)) == "rules add a"
    assert next_step(line("dropped", kind="task")) == "repair run.jsonl"
    assert next_step(line("dropped", sure=False)) == "show run.jsonl --compaction 1"
    assert next_step(line("dropped", retired_at=15)) == "show run.jsonl --compaction 1"
    assert next_step(line("dropped", kind="task", id="a"), trace="-") == "rules add a"
    assert next_step(line("dropped", text="Log in with [secret]", standing=0.9)) == "repair run.jsonl"


@pytest.mark.parametrize(
    ("fields", "command"),
    [({}, "rules"), ({"question": "Which branch?"}, "repair"), ({"kind": "decision"}, "repair")],
)
def test_only_what_holds_beyond_its_conversation_is_first_offered_as_a_rule(fields, command):
    assert next_step(line("dropped", standing=0.9).model_copy(update=fields)).split()[0] == command


@pytest.mark.parametrize(("agent", "who"), [("codex", "codex"), ("neutral", "claude-code")])
def test_the_experiment_is_offered_for_the_agent_that_wrote_the_logs(tmp_path, agent, who):
    report = run("fidelity", write_log(tmp_path / "a.jsonl", KEEPS, format=agent), *PINNED).stdout
    assert f"--ask {who} " in offered(report)["fidelity"]
    assert "0 of 0" not in report
