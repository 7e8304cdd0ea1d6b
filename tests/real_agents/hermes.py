"""The real Hermes Agent, which holds a conversation in one process."""

import time
from pathlib import Path

from ruamel.yaml import YAML

from tests.real_agents.mock_model import KEY, MODEL, WINDOW, Reply
from tests.real_agents.running import INSTALLED, RealAgent

BIN = INSTALLED / "agents" / "hermes" / "bin"


class Hermes(RealAgent):
    """It compacts at about 28,000 tokens."""

    name, command, folder = "hermes", "hermes", ".hermes"
    converse_command = (BIN / "python", "-P", Path(__file__).with_name("hermes_converse.py"))
    allow_shell = ("--toolsets=file,terminal",)

    @property
    def config(self):
        return self.home / "config.yaml"

    def find_executable(self):
        return BIN / self.command

    def set_up(self):
        self.write(".update_check", {"ts": time.time(), "behind": 0, "rev": None, "ver": self.version})
        YAML().dump(_quiet_config(self.model.base_url), self.config)
        return {"HERMES_HOME": str(self.home)}

    def read_file(self, path):
        return "read_file", {"path": str(path)}

    def shell(self, command):
        return "terminal", {"command": command}

    def configure(self, **sections):
        """Update top-level sections of config.yaml, as in `configure(plugins={"enabled": ["pins"]})`."""
        config = YAML().load(self.config)
        for name, values in sections.items():
            config.setdefault(name, {}).update(values)
        YAML().dump(config, self.config)

    def ask(self, prompt):
        """One turn in a new session, with the file tools only. Hermes keeps a turn's own prompt at each compaction."""
        return self.run("-t", "file", "-z", prompt)

    def converse(self, *prompts, flags=()):
        """Several turns in one process. Returns the last answer."""
        return self.run_program([*self.converse_command, *flags, *prompts])

    def read_until(self, summaries, *, once_told="", then=()):
        """Script the model to read long files until that many compactions happened, then give the replies `then`.

        It only acknowledges the turns before the one that holds `once_told`.
        """
        ending = iter(then)

        def agent(request):
            if self.model.summaries >= summaries:
                return next(ending, Reply("Done."))
            if once_told not in request.text:
                return Reply("Understood.")
            number = len(self.model.requests)
            path = self.workdir / f"notes-{number}.txt"
            path.write_text("".join(f"Entry {number}.{row}: the parcel reached the depot.\n" for row in range(250)))
            return Reply("", *self.read_file(path))

        self.model.agent = agent


def _quiet_config(base_url):
    endpoint = {"provider": "custom", "base_url": base_url, "api_key": KEY, "context_length": WINDOW}
    return {
        "model": {**endpoint, "default": MODEL, "max_tokens": WINDOW // 2},
        "auxiliary": {
            "transient_retries": 0,
            "compression": {**endpoint, "model": MODEL},
            "title_generation": {"enabled": False},
        },
        "agent": {"environment_probe": False, "verify_on_stop": False},
        "memory": {"nudge_interval": 0},
        "skills": {"creation_nudge_interval": 0},
        "security": {"tirith_enabled": False, "allow_lazy_installs": False},
        **{name: {"enabled": False} for name in ("model_catalog", "lsp", "curator")},
    }
