"""An installed agent in a temporary home, with a clean environment, talking to a `MockModel` and to nothing else."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.real_agents.mock_model import WINDOW, Reply

VENV = Path(__file__).resolve().parents[2] / ".venv"
INSTALLED = Path(os.environ.get("REAL_AGENTS_ROOT") or VENV).resolve()

# The system's own folders stay off the PATH, since a developer's agent, logged in, may be in one of them.
_TOOLS = """awk basename bash cat chmod cp cut date diff dirname echo env find git grep head id ls mkdir mktemp mv ps
    pwd readlink rm sed sh sleep sort tail tee touch tr uname wc which xargs""".split()  # noqa: SIM905
_PASSED_ON = ("HF_HOME", "OMP_NUM_THREADS", "PYTHONPATH", "XDG_CACHE_HOME")


class RealAgent:
    """What all agents share. A subclass says how one is set up, and skips the test if it is not installed."""

    name: str
    """Its name in scripts/install-agents.sh, and the `format` of its traces."""
    command: str
    folder: str
    """Where it keeps its settings, below the user's home."""
    first_turn: str
    """The arguments before a prompt that starts a conversation."""
    next_turn: str
    """The arguments before a prompt that continues the latest one."""
    allow_shell = ()
    """The `flags` of `converse` that let it run commands in the work folder without asking."""
    instructions = "AGENTS.md"
    full = WINDOW - 4000
    """A size of the prompt, in tokens, at which it compacts."""
    summary_frame = "{}"
    """What it asks the model to put around a summary."""

    def __init__(self, user_home, workdir, model):
        self.version = installed_version(self.name)
        self.model = model
        self.workdir = workdir
        self.home = user_home / self.folder
        self.executable = self.find_executable()
        scratch = user_home / f"{self.name}-tmp"
        for folder in (workdir, self.home, scratch):
            folder.mkdir(parents=True, exist_ok=True)
        self.variables = {
            **{name: os.environ[name] for name in _PASSED_ON if name in os.environ},
            "HOME": str(user_home),
            "TMPDIR": str(scratch),
            "LANG": "C.UTF-8",
            "PATH": os.pathsep.join(map(str, (_link_tools(scratch / "bin", self.executable), VENV / "bin"))),
            **_no_network(model),
            **self.set_up(),
        }

    def find_executable(self):
        return INSTALLED / "agents" / self.name / "node_modules" / ".bin" / self.command

    def set_up(self):
        """Write the settings that point it at the model, and return the variables that it needs."""
        raise NotImplementedError

    def read_file(self, path):
        """The tool and the arguments with which it reads a file, as in `Reply("", *agent.read_file(path))`."""
        raise NotImplementedError

    def shell(self, command):
        """The tool and the arguments with which it runs a shell command."""
        raise NotImplementedError

    def write(self, name, content):
        """Write text, or anything else as JSON, to a file in its own folder."""
        (self.home / name).write_text(content if isinstance(content, str) else json.dumps(content))

    def run(self, *arguments, stdin=""):
        """Run the agent in the work folder and return its output; fail the test if it fails."""
        return self.run_program([self.executable, *arguments], stdin)

    def run_program(self, command, stdin=""):
        """As `run`, for any program that is to see the agent's environment."""
        how = {"cwd": self.workdir, "env": self.variables, "input": stdin, "capture_output": True, "text": True}
        done = subprocess.run(command, **how, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def converse(self, *prompts, flags=()):
        """Say the prompts in one new conversation. Returns the last answer."""
        turns = [self.first_turn] + [self.next_turn] * (len(prompts) - 1)
        return [self.run(*flags, *turn.split(), prompt) for turn, prompt in zip(turns, prompts, strict=True)][-1]

    def fill_window(self, text="Understood."):
        """A reply that reports a full window, so that a compaction follows."""
        return Reply(text, prompt_tokens=self.full)

    def lend_environment(self, monkeypatch):
        """Give the test's own process this environment and no other, for code that starts the agent by name."""
        for name in os.environ.keys() - {"PYTEST_CURRENT_TEST"}:
            monkeypatch.delenv(name)
        for name, value in self.variables.items():
            monkeypatch.setenv(name, value)


def installed_version(name):
    """The version that scripts/install-agents.sh installed. Skips the test if there is none."""
    stamp = INSTALLED / "agents" / name / "installed-version"
    if not stamp.exists():
        pytest.skip(f"{name} is not installed; run scripts/install-agents.sh")
    return stamp.read_text().strip()


def _link_tools(folder, agent):
    folder.mkdir()
    ordinary = filter(None, (shutil.which(name, path=os.defpath) for name in _TOOLS))
    for program in (agent, INSTALLED / "agents" / "node" / "bin" / "node", *map(Path, ordinary)):
        (folder / program.name).symlink_to(program)
    return folder


def _no_network(model):
    """Variables that send every other host to the mock's refusing proxy, and stop cloud libraries from probing."""
    proxies = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), model.address) | {"no_proxy": "127.0.0.1"}
    upper = {name.upper(): value for name, value in proxies.items()}
    return proxies | upper | {"AWS_EC2_METADATA_DISABLED": "true", "METADATA_SERVER_DETECTION": "none"}
