"""Give the developing agent the repair hook for one round, without a change to any of its settings.

A stand-in of the agent's name goes first on the PATH of `develop`. It starts the real program with the flags that
load a hook for one run, so it also works where `develop` is a script.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from compaction_audit.agents.registry import Agent, agents_with_hooks
from compaction_audit.agents.shared.hooks import HookOptions
from compaction_audit.loop.brief import BRIEF_FILE, round_rules
from compaction_audit.loop.context import RoundContext

_SPARE_SECONDS = 10
_BULLET = re.compile(r"\A(?:[-*+]|\d+[.)]) ")
_BREAK = re.compile(r"\n\s*\n(?=\S)|\n(?=#+ |(?:[-*+]|\d+[.)]) )")


@contextmanager
def lent_hooks(context: RoundContext) -> Iterator[None]:
    """Lend the hooks to the commands that run in the block, and record in the round whose hook really ran."""
    with tempfile.TemporaryDirectory(prefix="hooks-") as name:
        folder = Path(name)
        agents = [agent for agent in agents_with_hooks() if _lend(agent, folder / agent.name, folder / "pins.json")]
        if agents:
            (folder / "pins.json").write_text(json.dumps({"probes": [{"text": text} for text in _pins(context)]}))
        context.shell.first_on_path = [folder / agent.name / "bin" for agent in agents]
        try:
            yield
        finally:
            context.shell.first_on_path = []
        context.round.hooked = [agent.name for agent in agents if (folder / agent.name / "ran").exists()]
        for agent in agents_with_hooks():
            program = agent.hook().program
            if (folder / agent.name / "started").exists() and agent.name not in context.round.hooked:
                context.round.note(f"{agent.title} did not run the loop's hook. Its settings may turn hooks off.")
            elif (folder / agent.name / "hook").exists() and re.match(
                rf"\S*/{program}\s", context.settings.develop or ""
            ):
                context.round.note(f"{agent.title} gets the loop's hook only when it is started by name: `{program}`.")


def _lend(agent: Agent, folder: Path, pins: Path) -> bool:
    """Write an agent's stand-in and hook. False if it is not installed, or takes no hook from its flags."""
    hook, options = agent.hook(), HookOptions(probes=[str(pins)])
    (folder / "bin").mkdir(parents=True)
    flags = hook.for_one_run([str(folder / "hook")], options.seconds + _SPARE_SECONDS, folder)
    if not flags:
        return False
    answer = [sys.executable, "-P", "-m", "compaction_audit", "hook", agent.name, *options.flags()]
    # With a cache of its own, `checkup` does not take its runs for those of the user's hooks.
    _write_script(folder / "hook", folder / "ran", {"XDG_CACHE_HOME": str(folder / "cache")}, answer)
    if not shutil.which(hook.program):
        return False
    # With the PATH as it was, an agent that this one starts, such as the product's, gets no hook.
    path = {"PATH": os.environ.get("PATH", os.defpath)}
    _write_script(folder / "bin" / hook.program, folder / "started", path, [hook.program, *flags])
    return True


def _write_script(path: Path, mark: Path, variables: dict[str, str], command: list[str]) -> None:
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    path.write_bytes(os.fsencode(f'#!/bin/sh\n: >{shlex.quote(str(mark))}\n{exports}exec {shlex.join(command)} "$@"\n'))
    path.chmod(0o700)


def _pins(context: RoundContext) -> list[str]:
    """Return what binds in this round, the most binding first. The hook reads the standing rules by itself."""
    task = f"Your task is in `{context.folder}/{BRIEF_FILE}`."
    return [task, *round_rules(context), *_passages(context.goals.goal), *_passages(context.goals.facts)]


def _passages(markdown: str) -> Iterator[str]:
    """Yield paragraphs and list items, each after its heading: alone, an exclusion would read as an order."""
    heading = lead_in = ""
    for piece in _BREAK.split(re.sub(r"(?m)^#+ .*\n", r"\g<0>\n", markdown.strip())):
        words, is_item = " ".join(_BULLET.sub("", piece).split()), bool(_BULLET.match(piece))
        if piece.startswith("#"):
            heading, lead_in = f"{words.strip('#: ')}: ", ""
        elif words.endswith(":") and not is_item:
            lead_in = f"{words} "
        elif words:
            yield heading + lead_in + words
            lead_in = lead_in if is_item else ""
