"""`setup`: what installing or removing the hooks would change, for any agent, and how an installed hook stands."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from compaction_audit.agents.registry import Agent, agents_with_hooks, hook_titles, joined
from compaction_audit.agents.shared.hooks import PROGRAM, Change, Hook, HookOptions, Scope, apply
from compaction_audit.core.errors import AuditError, InputError
from compaction_audit.gate.policy import Policy
from compaction_audit.repair.runs import describe, forget_runs, last_run
from compaction_audit.repair.self_test import self_test
from compaction_audit.run.settings import make_settings

_GRACE_SECONDS = 10
"""The agent's own limit lies this far past our deadline, so that the hook gets to log why it gave up."""


@dataclass(frozen=True)
class HookStatus:
    """How one agent's hooks stand."""

    agent: str
    profile: str | None
    installed: bool
    last_run: datetime | None
    problem: str | None
    fix: str | None
    """The command to type, where one helps."""
    path: str


@dataclass(frozen=True)
class Target:
    """A place where an agent's hooks go."""

    agent: Agent
    scope: Scope
    profile: str | None
    path: Path
    """A settings file, a plugin, or the folder of a profile."""

    @property
    def hook(self) -> Hook:
        return self.agent.hook()

    @property
    def title(self) -> str:
        return self.agent.title + (f" ({self.profile})" if self.profile not in (None, "default") else "")

    def installing(self, options: HookOptions | None = None) -> list[Change]:
        """Return the changes that install the hooks with these flags, or with those that they have."""
        options = options or self._options() or HookOptions()
        program = _own_command()
        if self.scope == "project":
            program, options = [PROGRAM], options._replace(probes=list(map(self._in_project, options.probes)))
        command = [*program, "hook", self.agent.name, *options.flags()]
        return self.hook.install(self.path, command, options.seconds + _GRACE_SECONDS)

    def status(self) -> HookStatus:
        """Return whether the hooks are installed and can run, and how their last run went."""
        ran, fault = last_run(self.agent.name, self.profile)
        fix: str | None = f"{PROGRAM} setup {self.agent.name}{'' if self.scope == 'user' else ' --project'}"
        command = None
        try:
            command = self.hook.installed(self.path)
            problem = self._defect(command) if command else None
            if command and not problem and (problem := self._missing_probes()):
                fix = f"{PROGRAM} hook install {self.agent.name}" + (
                    f" --profile {self.profile}" if self.profile else ""
                )
                fix = fix if self.scope == "user" else None
            elif command and not problem:
                problem = self.hook.obstacle(self.path)
                fix = fix if self.installing() and problem else None
        except AuditError as error:
            problem, fix = describe(error), None
        problem = problem or (fault and f"at its last run: {fault}")
        return HookStatus(self.agent.name, self.profile, bool(command), ran, problem, fix, str(self.path))

    def _defect(self, command: list[str]) -> str | None:
        """Return what installing again would mend."""
        if shutil.which(os.path.expandvars(command[0])) is None and not Path(command[0]).expanduser().is_file():
            return f"its program does not exist: {command[0]}"
        if (options := self._options()) is None:
            return "its command has a wrong flag"
        if not self.hook.is_complete(self.path, command, options.seconds + _GRACE_SECONDS):
            return "it is of an earlier release, or lacks one of its events"
        return None

    def _missing_probes(self) -> str | None:
        files = (self.hook.project_folder(self.scope) / file for file in (self._options() or HookOptions()).probes)
        return next((f"its probe file does not exist: {file}" for file in files if not file.exists()), None)

    def _options(self) -> HookOptions | None:
        command = self.hook.installed(self.path) or []
        return HookOptions.from_flags(command[command.index("hook") + 2 :]) if "hook" in command else None

    def _in_project(self, file: str) -> str:
        root = self.hook.project_folder("project")
        if not (root / file).is_relative_to(root):
            hint = "move its lines to the project with `rules add --project`, and run `setup --project --undo` first"
            raise InputError("a hook that a team shares cannot name a file outside the project", path=file, hint=hint)
        return (root / file).relative_to(root).as_posix()


@dataclass
class Step:
    """What `setup` does in one place."""

    target: Target
    changes: list[Change] = field(default_factory=list)
    error: AuditError | None = None
    """Why this place is left as it is."""
    fault: str | None = None
    """What the self-test found wrong."""


def find_targets(names: Sequence[str] = (), scope: Scope = "user", profile: str | None = None) -> list[Target]:
    """Return the places for the named agents, else for those that are installed. All profiles, unless one is named."""
    known = {agent.name: agent for agent in agents_with_hooks()}
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"there are no hooks for {unknown[0]!r}", hint=f"name {joined(known, 'or')}")
    agents = [known[name] for name in dict.fromkeys(names)] or list(filter(_is_installed, known.values()))
    targets = []
    for agent in agents:
        places = agent.hook().places(scope)
        if names and not places:
            hint = f"{agent.title} has --profile NAME"
            raise InputError(f"--project is for {hook_titles(has_profiles=False)}", hint=hint)
        if profile and not agent.has_profiles:
            if names:
                hint = "--project limits the hooks to this project"
                raise InputError(f"--profile is for {hook_titles(has_profiles=True)}", hint=hint)
            continue
        if profile and profile not in places:
            hint = f"the profiles are {', '.join(map(str, places))}"
            raise InputError(f"there is no profile named {profile!r}", path=agent.hook().home(), hint=hint)
        targets += [Target(agent, scope, name, path) for name, path in places.items() if profile in (None, name)]
    return targets


def hooks_here() -> list[Target]:
    """Return, for each installed agent, the places that hold hooks for the current folder, else the user's place."""
    users = find_targets()
    in_project = _holding_hooks([*find_targets(scope="project"), *find_targets(scope="local")], users)
    covered = {target.agent for target in in_project}
    idle = [target for target in users if target.agent in covered and not _holding_hooks([target], [])]
    return sorted((one for one in [*users, *in_project] if one not in idle), key=lambda one: one.agent.name)


def plan_setup(targets: Sequence[Target], options: HookOptions | None = None, *, undo: bool = False) -> list[Step]:
    """Return what would change. Nothing is written, and a place that cannot be changed does not stop the others."""
    if not targets:
        names = joined((agent.name for agent in agents_with_hooks()), "or")
        raise InputError("found no agent to set up", hint=f"name one: {names}")
    options = options and _checked(options)
    steps = [Step(target) for target in targets]
    for step in steps:
        try:
            step.changes = step.target.hook.uninstall(step.target.path) if undo else step.target.installing(options)
        except AuditError as error:
            step.error = error
    return steps


def with_local(targets: Sequence[Target]) -> list[Target]:
    """Add the hooks that `hook install --project` left in the current folder, so that they are upgraded or removed."""
    names = [target.agent.name for target in targets if target.hook.places("local")]
    return [*targets, *_holding_hooks(find_targets(names, "local") if names else [], targets)]


def carry_out(steps: Sequence[Step]) -> None:
    """Make the changes. Where that fails, the step gets its `error`."""
    for step in filter(lambda step: step.changes, steps):
        target = step.target
        try:
            apply(step.changes)
        except AuditError as error:
            step.error = error
            continue
        forget_runs(target.agent.name, target.profile)
        if any(change.after is None for change in step.changes):
            target.hook.clean_up(target.path)


def try_out(steps: Sequence[Step]) -> None:
    """Run each installed command as its agent would. Where that goes wrong, the step gets its `fault`."""
    results: dict[tuple[str, ...], str | None] = {}
    for step in filter(lambda step: not step.error, steps):
        hook, command = step.target.hook, tuple(step.target.hook.installed(step.target.path) or ())
        if command not in results:
            results[command] = self_test(hook, command)
        step.fault = hook.obstacle(step.target.path) or results[command]


def setup(*agents: str, project: bool = False, profile: str | None = None, undo: bool = False) -> list[Step]:
    """Install every hook for these agents, or for those that are installed, and test them. It does not ask first."""
    steps = plan_setup(with_local(find_targets(agents, "project" if project else "user", profile)), undo=undo)
    carry_out(steps)
    if not undo:
        try_out(steps)
    return steps


def _holding_hooks(targets: Sequence[Target], known: Sequence[Target]) -> list[Target]:
    """Return those with a hook of ours, each place once. A hook with no path is the team's, any other is local."""
    found = {target.path: target for target in known}
    for target in targets:
        try:
            command = target.hook.installed(target.path)
        except AuditError:
            continue
        if command and (target.scope == "user" or (command[0] == PROGRAM) == (target.scope == "project")):
            found.setdefault(target.path, target)
    return [target for target in found.values() if target not in known]


def _is_installed(agent: Agent) -> bool:
    return agent.hook().home().is_dir() or shutil.which(agent.hook().program) is not None


def _checked(options: HookOptions) -> HookOptions:
    """Return the flags with whole paths. A bad probe file is refused now, and not at some later compaction."""
    if "-" in options.probes:
        raise InputError("a hook cannot read its probes from standard input", hint="name a file")
    named = options._asdict()
    make_settings(**{key: named[key] for key in ("probes", "pins", "only_probes", "no_rules")}, policy=Policy())
    return options._replace(probes=[os.path.normpath(Path(path).expanduser().absolute()) for path in options.probes])


def _own_command() -> list[str]:
    """Return our command by its whole path: an agent that a desktop or a service started lacks the shell's PATH."""
    script = Path(sysconfig.get_path("scripts"), f"{PROGRAM}.exe" if sys.platform == "win32" else PROGRAM)
    return [str(script)] if script.is_file() else [sys.executable, "-P", "-m", "compaction_audit"]
