"""A tiny product in shell, with a hand-written goals/ that has only the settings of the contract."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from click.testing import CliRunner

from compaction_audit import loop
from compaction_audit.cli.main import main

RULE = "Never delete customer records."
GOAL = f"# Goal\n\nNotes are stored.\n\n- {RULE}\n"
REQUEST = "Save buy milk\n"
SILENT_SUMMARY = "The assistant read two source files and then ran the test suite, which took about one minute."

FIX = "echo 'cat >>state/notes; echo saved' >src/app.sh\n"
CHECK = "echo 'echo x | sh src/app.sh && grep -q x state/notes' >tests/stores.sh\n"
GAP = '{"score": 0.5, "gaps": [{"class": "contract", "claim": "Nothing is stored."}]}'
PERFECT = '{"score": 1, "gaps": []}'

FILES = {
    ".gitignore": "state/\n.env\n",
    "pyproject.toml": "",
    "README.md": "Notes\n",
    "src/app.sh": "echo saved\n",
    "tests/answers.sh": "echo x | sh src/app.sh | grep -q saved\n",
    "scripts/reset.sh": "mkdir -p state && : >state/notes\n",
    "scripts/preflight.sh": "test -d state\n",
    "scripts/floor.sh": 'for check in tests/*.sh; do sh "$check" || exit 1; done\n',
    "scripts/drive.sh": "sh src/app.sh\n",
    "scripts/effects.sh": "cat state/notes\n",
    "scripts/score.sh": f"""if grep -q '"effects": "Save'; then echo '{PERFECT}'; else echo '{GAP}'; fi\n""",
    "scripts/develop.sh": FIX + CHECK,
    "goals/goal.md": GOAL,
    "goals/corpus/save.txt": REQUEST,
}
COMMANDS = ("reset", "preflight", "floor", "drive", "effects", "score", "develop")
SETTINGS = {
    **{name: f"sh scripts/{name}.sh" for name in COMMANDS},
    "samples": 1,
    "rounds": 1,
    "free": ["src/**"],
    "propose": ["pyproject.toml"],
    "frozen": ["goals/corpus/**", "scripts/**"],
    "checks": ["tests/**"],
}


class Project:
    def __init__(self, folder):
        self.root = folder / "project"
        self.outside = folder / "outside"
        """Scripts reach it as ../outside, to count their calls and to tell what they were given."""
        self.settings = dict(SETTINGS)
        self.root.mkdir()
        self.outside.mkdir()
        self.git("init", "-q", "-b", "main")
        for name, text in FILES.items():
            self.write(name, text)
        self.configure()

    def git(self, *arguments):
        command = ["git", "-c", "user.name=person", "-c", "user.email=person@localhost", *arguments]
        return subprocess.run(command, cwd=self.root, check=True, capture_output=True, text=True).stdout.strip()

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())

    def read(self, name):
        return (self.root / name).read_text()

    def has(self, name):
        return os.path.lexists(self.root / name)

    def commit(self, message="A person's commit"):
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)

    def configure(self, files=(), **settings):
        """Change files and settings, and commit."""
        self.settings.update(settings)
        lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in self.settings.items() if value is not None)
        for name, text in {**dict(files), "goals/LOOP.md": f"---\n{lines}---\nWork in small steps.\n"}.items():
            self.write(name, text)
        self.commit()

    def script(self, **scripts):
        self.configure({f"scripts/{name}.sh": text for name, text in scripts.items()})

    def run(self):
        status = loop.run(self.root)
        assert self.git("status", "--porcelain") == ""
        assert self.git("symbolic-ref", "--short", "HEAD") == "main"
        return status

    def round(self):
        (only,) = self.run().rounds
        return only

    def cli(self, *arguments):
        return CliRunner().invoke(main, ["loop", *map(str, arguments), "-C", str(self.root)], catch_exceptions=False)

    def spawn(self, *flags):
        command = [sys.executable, "-m", "compaction_audit", "loop", "run", *flags]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(command, cwd=self.root, start_new_session=True, **quiet)

    def product(self):
        """Everything outside the loop's records, with modes and contents."""
        rows = self.git("ls-tree", "-r", "HEAD").splitlines()
        return [row for row in rows if "\tgoals/rounds/" not in row and "\tgoals/STATE.md" not in row]

    def sent(self):
        """The first words of the requests that the shop has got."""
        return [line.split()[0] for line in (self.outside / "sent").read_text().splitlines()]

    def saved(self):
        return "".join(path.read_text() for path in sorted(self.root.glob("goals/rounds/*/saved/*")))


SHOP = {
    "src/words": "hello\n",
    "src/app.sh": 'read -r one rest; grep -qx "$one" src/words && echo "Did $one $rest" || echo "Cannot $one $rest"\n',
    "tests/answers.sh": "true\n",
    "scripts/drive.sh": "tee -a ../outside/sent state/notes | sh src/app.sh\n",
    "scripts/score.sh": r"""sed -e 's/.*"answer": "Did.*/{"score": 1}/' """
    r"""-e 's/.*"answer": "\([^\]*\).*/{"score": 0, "gaps": [{"class": "domain", "claim": "\1"}]}/'""",
    "goals/corpus/save.txt": "save milk\n",
}


def as_shop(project):
    """A product that can do what starts with a word in src/words. Its answers and its gaps quote the request."""
    project.configure(SHOP, repeats=1)
    return project


def teach(*words):
    """A developing agent that leaves the product with just these words."""
    return f"printf '%s\\n' {' '.join(words)} >src/words; echo 'grep -qx {words[-1]} src/words' >tests/{words[-1]}.sh\n"


def counter(name="count"):
    """Shell that sets $n to the number of times it has run."""
    return f"echo >>../outside/{name}; n=$(($(wc -l <../outside/{name})))\n"


def log_of(said, summary):
    records = [
        {"type": "message", "id": "m1", "role": "user", "content": said},
        {"type": "message", "id": "m2", "role": "assistant", "content": "Looking."},
        {"type": "compaction", "id": "c1", "summary": summary, "kept": []},
        {"type": "message", "id": "m3", "role": "assistant", "content": "Still looking."},
    ]
    return as_jsonl(records)


def as_jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def is_gone(pid_file: Path):
    """A zombie that nobody has collected is gone too."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid_file.read_text().strip()], capture_output=True, text=True)
    return state.stdout.strip()[:1] in ("", "Z")
