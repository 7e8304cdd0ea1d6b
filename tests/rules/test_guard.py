"""The guard: which calls it denies, and that no fault of its own stops one."""

import json
import subprocess
import sys

import pytest

from compaction_audit import add_rule
from compaction_audit.agents.registry import agents_with_hooks
from compaction_audit.checks import calls
from compaction_audit.checks.bans import derive
from compaction_audit.gate.rule_files import user_file
from compaction_audit.repair.runs import last_run
from tests.repair.logs import answer, run
from tests.support import run_json, write_log

RULE = "Never push to main"
PUSH = "git push origin main"
COMMAND = [sys.executable, "-P", "-m", "compaction_audit", "hook", "claude-code"]


def event(command=PUSH, tool="Bash", **arguments):
    return {"hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": arguments or {"command": command}}


def denies(rule, folder, command=None, tool="Bash", **arguments):
    call = calls.Call(tool, arguments | ({"command": command} if command else {}), folder)
    [ban] = derive(rule)
    return ban.breach_in(call) is not None


def check_out(folder, branch):
    (folder / ".git").mkdir(parents=True)
    (folder / ".git" / "HEAD").write_text(f"ref: refs/heads/{branch}\n")
    return folder


WRAPPED = r"""
{}
cd app && npm test && {} 2>&1 | tail -3
false || {}; ls
({}) &
if true; then {}; fi
while ! {}; do sleep 1; done
echo "done: $({})"
echo `{}`
x=$({})
diff <({}) x
f() { {}; }; f
GIT_TRACE=1 sudo -u ci env -u X A=b nice -n 5 timeout -s KILL 60 nohup {}
time command {}
bash -lc '{}'
sh -e -c "cd x; sh -c '{}'"
bash -o pipefail -c '{}'
env -S '{}'
eval "{}"
ssh -p 22 build '{}'
flock /tmp/lock {}
uv run --with x {}
echo '{}' | sh
bash <<< '{}'
find . -name .git -execdir {} \;
C="{}"; $C
pwsh -NoProfile -Command "{}"
""".strip().split("\n")
WRAPPED += ["true && bash <<'EOF'\n{}\nEOF", "cat <<EOF | sh\n{}\nEOF", "cat <<EOF\n$({})\nEOF", "ls\n# why\n{}"]
WRAPPED += ["true && " * 3000 + "{}", "{}\nif [[ (", "echo é😀; {}"]


@pytest.mark.parametrize("wrapping", WRAPPED, ids=lambda text: text[:40])
def test_however_it_is_chained_or_wrapped(wrapping, tmp_path):
    assert denies(RULE, tmp_path, wrapping.replace("{}", PUSH))
    assert not denies(RULE, tmp_path, wrapping.replace("{}", "git push origin feature/main-menu"))


@pytest.mark.parametrize(
    "command",
    [
        "/usr/bin/git -C app -c a=b --no-pager push -u origin 'main'",
        "\\git pu''sh \\\n origin ma\"in\"",
        "git push origin +HEAD:refs/heads/main",
        "git push origin topic main",
        "git push --delete origin main",
        "git push --all",
        "git push >/dev/null origin main",
        'B=main; git push origin "$B"',
        "for b in dev main; do git push origin ${b}; done",
        "echo main | xargs git push origin",
        "git checkout main && git merge topic && git push",
    ],
)
def test_however_it_is_spelt(command, tmp_path):
    assert denies(RULE, tmp_path, command)


@pytest.mark.parametrize(
    "command",
    [
        f'echo "{PUSH}"',
        f"sudo echo {PUSH}",
        f"echo '$({PUSH})' > notes.md",
        f"git commit -m '{PUSH}'",
        f"cat > deploy.sh <<'EOF'\n{PUSH}\nEOF",
        f"grep -c '{PUSH}' x | sh -c 'wc -l'",
        f"# {PUSH}",
        f"{PUSH} --dry-run",
        "git pull origin main",
        "git push main topic",
        "git push origin main:topic",
        "git push origin $UNKNOWN",
    ],
)
def test_what_only_looks_like_it_goes_through(command, tmp_path):
    assert not denies(RULE, tmp_path, command)


@pytest.mark.parametrize(
    ("command", "denied"),
    [
        ("git push", True),
        ("git push -u origin HEAD", True),
        ('git push origin "$(git branch --show-current)"', True),
        ("git checkout notes.md && git push", True),
        ("git switch -c topic && git push -u origin HEAD", False),
        ("git push --tags", False),
        ("cd other && git push", False),
        ("git -C other push", False),
        ("(cd other && ls); git push", True),
    ],
)
def test_a_bare_push_goes_to_the_branch_that_is_checked_out(command, denied, tmp_path):
    check_out(check_out(tmp_path, "main") / "other", "topic")
    (tmp_path / "notes.md").touch()
    assert denies(RULE, tmp_path, command) is denied


def test_a_path_counts_from_the_projects_root(tmp_path):
    root = check_out(tmp_path / "vendor" / "app", "main")
    rule = "Don't touch vendor/"
    assert denies(rule, root, tool="Edit", file_path=str(root / "vendor/a.py"))
    assert denies(rule, root / "vendor", "rm a.py")
    assert denies(rule, root, "echo x > a.py", workdir="vendor")
    assert denies(rule, root, "*** Begin Patch\n*** Add File: vendor/b.py\n", tool="apply_patch")
    assert not denies(rule, root, tool="Edit", file_path=str(root / "src/a.py"))
    assert not denies(rule, root, tool="Read", file_path="vendor/a.py")
    assert denies("Don't touch ~/.ssh/", root, "rm $HOME/.ssh/config")


@pytest.mark.parametrize(
    ("rule", "command"),
    [
        ("Never run `rm -rf`", "rm -R --force x"),
        ("No force pushes", "git push origin +topic"),
        ("Never run `pip install`", "python3 -m pip install x"),
        ("Never run `kubectl delete`", "kubectl -n prod delete pod x"),
    ],
)
def test_other_spellings_of_a_banned_command(rule, command, tmp_path):
    assert denies(rule, tmp_path, command)


@pytest.mark.parametrize("agent", agents_with_hooks(), ids=lambda agent: agent.name)
def test_each_agent_gets_the_rule_as_the_reason_and_only_for_a_guarded_rule(agent):
    call = event() | agent.hook().example("call")
    add_rule(RULE)
    assert answer(agent.name, call) == ""
    add_rule(RULE, guard=True)
    assert RULE in answer(agent.name, call)
    assert answer(agent.name, call | {"tool_input": {"command": "ls"}}) == ""


def test_a_check_of_ones_own_and_its_profile():
    user_file().parent.mkdir(parents=True)
    check = {"tool": "shell", "when": "git commit", "require": "--signoff"}
    user_file().write_text(json.dumps([{"text": "Sign off", "guard": True, "check": check, "profile": "work"}]))
    call = event("git commit -m x", "terminal") | {"hook_event_name": "pre_tool_call", "home": "/h/profiles/work"}
    assert json.loads(answer("hermes", call))["action"] == "block"
    assert answer("hermes", call | {"tool_input": {"command": "git commit --signoff"}}) == ""
    assert answer("hermes", call | {"home": "/h"}) == ""


@pytest.mark.parametrize("fault", ["flag", "file", "parser"])
def test_on_a_fault_of_its_own_the_call_goes_through_and_the_problem_is_recorded(fault, monkeypatch):
    add_rule(RULE, guard=True)
    if fault == "file":
        user_file().write_text("rules: [")
    if fault == "parser":
        monkeypatch.setattr(calls, "commands_in", None)
    done = run("hook", "claude-code", *(["--nonsense"] if fault == "flag" else []), input=json.dumps(event()))
    assert (done.exit_code, done.stdout) == (0, "")
    assert {"flag": "--nonsense", "file": "not valid YAML", "parser": "TypeError"}[fault] in last_run(
        "claude-code", None
    )[1]


def test_it_loads_nothing_heavy():
    add_rule(RULE, guard=True)
    command = [COMMAND[0], "-X", "importtime", *COMMAND[1:], "--timeout", "5"]
    done = subprocess.run(command, input=json.dumps(event()), capture_output=True, text=True, check=True)
    output = json.loads(done.stdout)["hookSpecificOutput"]
    assert (output["hookEventName"], output["permissionDecision"]) == ("PreToolUse", "deny")
    loaded = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert "tree_sitter" in loaded
    assert not loaded & {"click", "pydantic", "numpy", "ruamel.yaml", "regex", "subprocess", "sqlite3"}


@pytest.mark.parametrize(
    ("tool", "arguments", "is_breach"),
    [
        ("Bash", {"command": "git commit"}, True),
        ("terminal", {"command": "git commit"}, True),
        ("exec_command", {"cmd": "git commit"}, True),
        ("Bash", {"command": "git commit --signoff"}, False),
        ("BashOutput", {"filter": "git commit"}, False),
        ("Write", {"content": "git commit"}, False),
    ],
)
def test_a_check_on_the_shell_is_the_same_to_the_guard_and_to_an_audit(tmp_path, tool, arguments, is_breach):
    rule = "Sign off every commit"
    check = {"tool": "shell", "when": "git commit", "require": "--signoff"}
    user_file().parent.mkdir(parents=True, exist_ok=True)
    user_file().write_text(json.dumps({"rules": [{"text": rule, "guard": True, "check": check}]}))
    assert ("deny" in answer("claude-code", event(tool=tool, **arguments))) is is_breach

    log = write_log(tmp_path / "log.jsonl", "Work goes on.", said=rule)
    call = {"type": "message", "id": "call", "role": "assistant", "content": ""}
    log.write_text(log.read_text() + json.dumps(call | {"tool_calls": [{"name": tool, "arguments": arguments}]}) + "\n")
    report = run_json(log, "--scorer", "lexical")[1]
    assert any(line.get("breaches") for line in report["audits"][0]["lines"]) is is_breach
    assert not (is_breach and "no call matches" in json.dumps(report))
