"""Find the settings files that a path stands for, and read each as its agent does."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from compaction_audit.agents.registry import all_agents, joined
from compaction_audit.agents.shared import rules as common_rules
from compaction_audit.agents.shared.config import Config, Linter, Target
from compaction_audit.agents.shared.document import Syntax
from compaction_audit.core import limits
from compaction_audit.core.errors import InputError
from compaction_audit.core.files import decode, open_bytes, unreadable
from compaction_audit.core.result import Line
from compaction_audit.core.trace import Trace

_SYNTAXES: dict[str, Syntax] = {".yaml": "yaml", ".yml": "yaml", ".json": "json", ".toml": "toml"}


def linters() -> dict[str, Linter]:
    """Return the linter of each agent that has one, by the agent's name."""
    return {agent.name: linter for agent in all_agents() if (linter := agent.linter())}


def find_targets(path: Path, *, window: int | None, agent_version: str | None) -> list[Target]:
    """Return the settings files that a file, an agent's home or a project folder stands for."""
    try:
        found = _in_folder(path) if path.is_dir() else [_of_file(path)]
    except OSError as error:
        raise unreadable(path, error) from None
    if not found:
        raise InputError("there are no agent settings in this folder", path=path, hint=_hint())
    return [replace(target, window=window, agent_version=agent_version, find_lines=_find_lines) for target in found]


def open_config(target: Target) -> Config:
    """Read a settings file as the agent that it belongs to."""
    file, known = target.file, linters()
    if target.agent:
        # A profile without a config runs on the defaults.
        return _load(known[target.agent], target, *(read_source(file) if file.exists() else ("", None)))
    text, encoding = read_source(file)
    if not text.strip("\ufeff \t\r\n"):
        raise InputError("this file is empty", path=file, hint=_hint())
    syntax = _SYNTAXES.get(file.suffix.lower()) or _syntax_of(text)
    fitting = [linter for linter in known.values() if linter.config.syntax == syntax]
    # Agents may share a file name, and then the folder tells them apart.
    fitting.sort(key=lambda linter: (linter.folder != file.absolute().parent.name, file.name not in linter.files))
    for linter in fitting:
        config = _load(linter, target, text, encoding)
        if owner := next((other for other in known.values() if other.claims(config)), None):
            return _load(owner, target, text, encoding)
        if file.name in linter.files or _has_known_keys(linter, config):
            return config
    titles = joined((linter.config.title for linter in known.values()), "or")
    raise InputError(f"this file holds no settings of {titles}", path=file, hint=_hint())


def read_source(path: Path) -> tuple[str, str | None]:
    """Return a file's text as it is saved, so that a patch applies to it, and its encoding if that is not UTF-8."""
    with open_bytes(path) as file:
        try:
            data = file.read(limits.MAX_TEXT_BYTES)
        except OSError as error:
            raise unreadable(path, error) from None
    try:
        text, encoding = decode(data)
    except InputError:
        raise InputError("this is not a text file", path=path, hint=_hint()) from None
    if encoding == "utf-8":
        return text, None
    return text, encoding[:6].upper() if encoding.startswith("utf") else encoding.title()


def _in_folder(folder: Path) -> list[Target]:
    known = linters().values()
    places = [folder, *(folder / linter.folder for linter in known if linter.folder)]
    names = dict.fromkeys(name for linter in known for name in linter.files)
    files = [Target(place / name, folder=place) for place in places for name in names if (place / name).is_file()]
    return [target for linter in known for target in linter.profiles_in(folder, is_shared=bool(files))] + files


def _of_file(file: Path) -> Target:
    return next(filter(None, (linter.target_of(file) for linter in linters().values())), Target(file))


def _syntax_of(text: str) -> Syntax:
    if re.match(r"[\ufeff\s]*\{", text):
        return "json"
    return "toml" if re.match(r"(?:[\ufeff\s]|#[^\n]*)*+(?:\[[\w.\"\[]|[\w.-]+\s*=)", text) else "yaml"


def _load(linter: Linter, target: Target, text: str, encoding: str | None) -> Config:
    """Parse a config. One that its agent cannot read but a person can is read too, and carries its flaw."""
    from compaction_audit.agents.shared.syntax import parse

    syntax = linter.config.syntax
    flaw = f"saved as {encoding}" if encoding and linter.config.unreadable else None
    try:
        return linter.config(target, parse(text, syntax, target.file), flaw)
    except InputError:
        for width in (2, 4, 8) if syntax == "yaml" and "\t" in text else ():
            with suppress(InputError):
                document = parse(_without_tabs(text, width), syntax, target.file)
                return linter.config(target, document, flaw or "indented with tabs")
        raise


def _without_tabs(text: str, width: int) -> str:
    return re.sub(r"(?m)^[ \t]+(?:-\t)?", lambda indent: indent[0].expandtabs(width), text)


def _has_known_keys(linter: Linter, config: Config) -> bool:
    """Whether the file holds a key of this agent, even a misspelt or misplaced one."""
    known = {*config.schema.names_in(()), *linter.usual_keys}
    slips = (common_rules.misspelt_key, common_rules.misplaced_key)
    return not known.isdisjoint(config.document.root.children) or any(any(slip.check(config)) for slip in slips)


def _find_lines(trace: Trace) -> list[Line]:
    """Return a trace's lines by the lexical scorer, since `lint` loads no model."""
    from compaction_audit.scoring.assess import find_lines
    from compaction_audit.scoring.scorer import load_scorer

    return find_lines(trace, load_scorer("lexical"))


def _hint() -> str:
    return f"name {joined((linter.files_title for linter in linters().values()), 'or')}"
