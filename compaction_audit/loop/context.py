"""What the steps of one round share."""

from __future__ import annotations

import copy
import hashlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from compaction_audit.core.files import write_atomically
from compaction_audit.core.masking import mask_secrets, printable
from compaction_audit.loop import package
from compaction_audit.loop.agents import AgentRun, run_agent
from compaction_audit.loop.authority import Authority, matches, script_of
from compaction_audit.loop.commands import Completed, Shell, UnhealthyError
from compaction_audit.loop.git import Repo
from compaction_audit.loop.harness import Auditor, GivenTexts
from compaction_audit.loop.package import CommandName, Package
from compaction_audit.loop.records import Agent, Audited, Finding, Round
from compaction_audit.loop.workspace import Workspace

MAX_EVIDENCE_BYTES = 10 * 1024 * 1024

_NOT_CODE = (package.ROUNDS, package.STATE, package.FACTS, package.PLAN)


class RoundContext:
    """One round with its settings, repository and commands."""

    def __init__(self, goals: Package, workspace: Workspace, round_: Round, say: Callable[[str], None]) -> None:
        self.goals = goals
        self.settings = goals.settings
        self.workspace = workspace
        self.repo = workspace.repo
        self.round = round_
        self.authority = Authority(goals.settings, self.repo, workspace.head)
        self.auditor = Auditor(goals.root, goals.settings)
        self.shell = Shell(goals.settings, goals.root, workspace.private.folder)
        self.drafts = workspace.private.drafts
        self.folder = f"{package.ROUNDS}/{round_.name}"
        self.logs = workspace.private.logs / round_.name
        self.undone_in = f"{self.folder}/saved"
        self._say = say

    def say(self, text: str) -> None:
        self._say(f"round {self.round.number}: {text}")

    def keep(self, name: str, content: str | bytes) -> None:
        """Add a file to the round's records. Text is masked, since the records are committed."""
        write_atomically(self.drafts / name, mask_secrets(content) if isinstance(content, str) else content)

    def run(self, name: CommandName, *, log: str | None = None, stdin: bytes = b"") -> Completed:
        """Run a command. Its output is kept when it fails, or when `log` names a file for it."""
        done = self.shell.run(name, stdin=stdin)
        if not done.ok or (log and done.output):
            self.keep(log or f"{name}.txt", done.output)
        return done

    def prepare(self) -> None:
        """Reset to the fixture and run the preflight. Raises UnhealthyError if either fails."""
        self.run("reset").require_ok()
        self.run("preflight").require_ok()

    def run_agent(self, agent: Agent, prompt: bytes, label: str) -> AbstractContextManager[AgentRun]:
        places = self.settings.traces.get(agent, [])
        return run_agent(self.shell, agent, prompt, places=places, root=self.goals.root, keep_logs_in=self.logs / label)

    def keep_evidence(self, run: AgentRun, label: str) -> None:
        self.keep(f"{label}/answer.txt", run.done.stdout)
        if run.done.stderr:
            self.keep(f"{label}/stderr.txt", run.done.stderr)
        for path in run.files:
            relative = path.relative_to(run.out)
            if path.stat().st_size > MAX_EVIDENCE_BYTES:
                self.round.note(f"{list_names([str(relative)])} is too large to keep as evidence.")
            elif not any(part.lower().startswith(".git") for part in relative.parts):
                self.keep(f"{label}/files/{relative}", _text_or_bytes(path))

    def audit(self, agent: Agent, run: AgentRun, label: str, told: GivenTexts | None = None) -> list[Finding]:
        """Audit the logs of one run, and add what that finds to the round."""
        audited = self.round.audited.setdefault(agent, Audited())
        audited.conversations += len(run.traces)
        audited.compactions += sum(len(trace.compactions) for trace in run.traces)
        findings = [*run.unreadable, *self.auditor.findings(agent, run.traces, told)]
        self.report(findings, label)
        return findings

    def report(self, findings: Iterable[Finding], label: str | None = None) -> None:
        """Add findings to the round. A line that several samples of one measurement lose is one finding."""
        run = f"{self.round.name}/{label}" if label else None
        seen = {_identity(finding) for finding in self.round.harness}
        for finding in findings:
            path = Path(finding.path)
            shown = path.relative_to(self.goals.root) if path.is_relative_to(self.goals.root) else path
            placed = finding.model_copy(update={"path": str(shown), "run": run})
            if _identity(placed) not in seen:
                seen.add(_identity(placed))
                self.round.harness.append(placed)

    @contextmanager
    def off_record(self) -> Iterator[RoundContext]:
        """Yield a context whose evidence, logs, notes and findings are thrown away, and whose state is reset after."""
        self.sweep()
        self.workspace.set_off_record(True)
        failure = None
        with tempfile.TemporaryDirectory() as folder:
            other = copy.copy(self)
            other.round = self.round.model_copy(deep=True)
            other.drafts, other.logs = Path(folder, "round"), Path(folder, "logs")
            try:
                yield other
            except UnhealthyError as error:
                failure = error
            other.run("reset")
        # A product that rewrites its measure is caught here too.
        frozen = filter(self.authority.is_frozen, self.workspace.sweep())
        self.round.by_products += [path for path in frozen if path not in self.round.by_products]
        self.workspace.set_off_record(False)
        if failure:
            raise failure

    def switch_to(self, commit: str) -> None:
        """Put another commit's files in the work tree."""
        if commit != self.workspace.shown:
            self.sweep()
            self.workspace.show(commit)

    def sweep(self) -> None:
        """Undo what the loop's commands wrote into the work tree."""
        swept = self.workspace.sweep()
        new = [path for path in swept if path not in self.round.by_products]
        self.round.by_products += new
        if new:
            self.round.note(
                f"Changed while the loop's commands ran, and undone: {list_names(new)}. The changes are in "
                f"{self.undone_in}/. Let git ignore what the commands write."
            )


def digest(*parts: object) -> str:
    """Return a short hash of any values."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def hash_files(repo: Repo, commit: str, patterns: Iterable[str] = ("**",)) -> str:
    """Return a hash of the matching files, without the loop's records, facts and plan, which change no result."""
    wanted = list(patterns)
    entries = repo.entries(commit).items()
    return digest([pair for pair in entries if matches(pair[0], wanted) and not matches(pair[0], _NOT_CODE)])


def hash_command(repo: Repo, commit: str, command: str | None) -> str | None:
    """Return a hash of a command and of the script that it runs. None when it is not set."""
    files = repo.entries(commit)
    return digest(command, files.get(script_of(command, files) or "")) if command else None


def list_names(paths: Iterable[str], most: int = 5) -> str:
    """Return the first few paths as a list for a message."""
    listed = [printable(path) for path in paths]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


def _identity(finding: Finding) -> tuple[object, ...]:
    return finding.agent, finding.gap_class, finding.text, finding.verdict, (finding.run or "").rsplit("-", 1)[0]


def _text_or_bytes(path: Path) -> str | bytes:
    data = path.read_bytes()
    try:
        return data if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return data
