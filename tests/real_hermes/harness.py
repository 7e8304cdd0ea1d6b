"""The real Hermes Agent in a temporary home, talking to a `MockModel` and to nothing else."""

import json
import os
import subprocess
import time
from pathlib import Path

from ruamel.yaml import YAML

from tests.real_hermes.mock_model import MODEL, WINDOW, Reply

ENVIRONMENT = Path(__file__).resolve().parents[2] / ".venv" / "hermes"
STAMP = ENVIRONMENT / "installed-version"


class Hermes:
    """A Hermes home that compacts at about 28,000 tokens, and a work folder to run in."""

    executable = ENVIRONMENT / "bin" / "hermes"
    converse_command = (ENVIRONMENT / "bin" / "python", "-P", Path(__file__).with_name("converse.py"))

    def __init__(self, folder, model):
        self.home = folder / "hermes-home"
        self.workdir = folder / "workdir"
        self.config = self.home / "config.yaml"
        self.model = model
        self.home.mkdir()
        self.workdir.mkdir()
        YAML().dump(_quiet_config(model.base_url), self.config)
        fresh = {"ts": time.time(), "behind": 0, "rev": None, "ver": STAMP.read_text().strip()}
        (self.home / ".update_check").write_text(json.dumps(fresh))

    @property
    def variables(self):
        """What a process needs in its environment to use this home. Other hosts go to the mock's refusing proxy."""
        proxies = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), self.model.address)
        proxies["no_proxy"] = "127.0.0.1"
        return {"HERMES_HOME": str(self.home), **proxies, **{name.upper(): value for name, value in proxies.items()}}

    def configure(self, **sections):
        """Update top-level sections of config.yaml, as in `configure(plugins={"enabled": ["pins"]})`."""
        config = YAML().load(self.config)
        for name, values in sections.items():
            config.setdefault(name, {}).update(values)
        YAML().dump(config, self.config)

    def run(self, *arguments):
        """Run `hermes ARGUMENTS` in the work folder and return its output; fail the test if it fails."""
        return self._run([self.executable, *arguments])

    def ask(self, prompt):
        """One turn in a new session, with the file tools only. Hermes keeps a turn's own prompt at each compaction."""
        return self.run("-t", "file", "-z", prompt)

    def converse(self, *prompts):
        """Several turns in one process. Returns the last answer."""
        return self._run([*self.converse_command, *prompts])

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
            return Reply(tool="read_file", arguments={"path": str(path)})

        self.model.agent = agent

    def _run(self, command):
        inherited = {name: os.environ[name] for name in ("PATH", "HOME", "XDG_CACHE_HOME") if name in os.environ}
        done = subprocess.run(
            command,
            cwd=self.workdir,
            env={**inherited, "LANG": "C.UTF-8", **self.variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()


def _quiet_config(base_url):
    endpoint = {"provider": "custom", "base_url": base_url, "api_key": "not-a-key", "context_length": WINDOW}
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
