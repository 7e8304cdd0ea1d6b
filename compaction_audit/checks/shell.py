"""The commands that a shell script runs, however they are chained or wrapped, and none that it only quotes.

The guard uses this before every tool call, so it imports nothing heavy.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice, takewhile
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tree_sitter import Language, Node

_SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh", "fish", "su", "pwsh", "powershell", "cmd", "script"})
# Programs that go on to run a command, each with the number of its own operands before that.
_WRAPPERS = {
    **dict.fromkeys(("sudo", "doas", "env", "time", "nohup", "nice", "ionice", "exec", "command", "builtin"), 0),
    **dict.fromkeys(("xargs", "stdbuf", "setsid", "unbuffer", "caffeinate", "busybox", "npx", "uvx", "coproc"), 0),
    **dict.fromkeys(("timeout", "gtimeout", "flock", "chroot", "taskset"), 1),
}
# These hand what follows to a shell.
_JOINERS = {"eval": 0, "watch": 0, "ssh": 1}
_RUNNERS = {"uv": "run", "poetry": "run", "pipenv": "run", "pdm": "run", "bundle": "exec", "pnpm": "exec"}
_TAKES_VALUE = {
    program: frozenset(flags.split())
    for program, flags in {
        "git": "-C -c -m -am --message -F -o --push-option --git-dir --work-tree --namespace --receive-pack --exec",
        "sudo": "-u -g -h -p -C -D --user --group",
        "doas": "-u",
        "env": "-u -C --unset --chdir",
        "time": "-f -o",
        "nice": "-n",
        "ionice": "-c -n",
        "exec": "-a",
        "timeout": "-s -k --signal --kill-after",
        "flock": "-w -E",
        "xargs": "-I -n -P -L -d -a -s -E",
        "stdbuf": "-i -o -e",
        "watch": "-n",
        "ssh": "-i -p -o -l -F -J -L -R",
        "uv": "--with --project --directory --python --extra --group",
        "kubectl": "-n --namespace --context --kubeconfig",
        "helm": "-n --namespace --kube-context",
        "docker": "-H --context",
        "npm": "--prefix -w",
        "pnpm": "-C --filter",
        "make": "-C -f",
        "sed": "-e -f",
        "touch": "-r -d",
        "truncate": "-r -s",
    }.items()
}
_SAME_FLAGS = {"rm": ({"-f", "--force"}, {"-r", "-R", "--recursive"}), "git": ({"-f", "--force"},)}
_CHANGES_EVERY_OPERAND = frozenset({"rm", "rmdir", "mv", "tee", "touch", "truncate", "mkdir", "unlink"})
_ASSIGNMENT = re.compile(r"\w+=")
_EXPANSIONS = ("simple_expansion", "expansion")
_OWN_SHELL = ("subshell", "command_substitution", "process_substitution")
_MOST_NESTING = 8
_MOST_ROUNDS = 64
"""Of one script's loops together."""


class Command(NamedTuple):
    """One simple shell command."""

    program: str
    operands: tuple[str, ...]
    flags: frozenset[str]
    """`-rf` is here as `-r` and `-f`."""
    outputs: tuple[str, ...] = ()
    """The files that its output is redirected to."""
    folder: str = ""
    """Where an earlier `cd` of the same script went."""

    @property
    def is_dry_run(self) -> bool:
        """Whether it only shows help, a version or what it would do."""
        takes_n = self.program == "git" and self.operands[:1] in (("push",), ("clean",), ("rm",), ("mv",))
        return (takes_n and "-n" in self.flags) or not self.flags.isdisjoint(("--dry-run", "--help", "--version"))

    def changed_paths(self) -> list[str]:
        """Return the files that it changes for certain."""
        changed: tuple[str, ...] = ()
        if self.program in _CHANGES_EVERY_OPERAND:
            changed = self.operands
        elif self.program == "git" and self.operands[:1] in (("rm",), ("mv",)) and "--cached" not in self.flags:
            changed = self.operands[1:]
        elif self.program in ("cp", "rsync") and self.flags.isdisjoint(("-t", "--target-directory")):
            changed = self.operands[-1:]
        elif self.program == "sed" and not self.flags.isdisjoint(("-i", "--in-place")):
            changed = tuple(filter(None, self.operands))[0 if "-e" in self.flags else 1 :]
        paths = (*self.outputs, *(() if self.is_dry_run else changed))
        return [within(self.folder, path) for path in paths if not path.startswith("/dev/")]


class _Shell:
    """What the commands so far have set."""

    def __init__(self, folder: str = "", variables: dict[str, str] | None = None, depth: int = 0) -> None:
        self.folder, self.variables, self.depth = folder, dict(variables or {}), depth

    def child(self, depth: int = 0) -> _Shell:
        return _Shell(self.folder, self.variables, self.depth + depth)


def commands_in(script: str) -> Iterator[Command]:
    """Yield each command that a script runs. `sudo rm x` gives `sudo` and `rm`."""
    return _walk(script, _Shell())


def as_command(words: Sequence[str], folder: str = "") -> Command:
    """Sort a command's words into program, operands and flags."""
    program = posixpath.basename(words[0]).removesuffix(".exe") if words else ""
    operands: list[str] = []
    flags: set[str] = set()
    rest = iter(words[1:])
    for word in rest:
        if word.startswith("--"):
            flags.update((word, word.partition("=")[0]))
        elif word.startswith("-") and len(word) > 1:
            flags.update(f"-{letter}" for letter in word[1:].partition(".")[0])
        else:
            operands.append(word)
        is_subcommands = program == "git" and bool(operands) and word in ("-c", "-C")  # As in `git switch -c topic`.
        if word in _TAKES_VALUE.get(program, ()) and not is_subcommands:
            value = next(rest, "")
            folder = within(folder, value) if (program, word) == ("git", "-C") else folder
    if program == "git" and operands[:1] == ["push"] and any(refspec.startswith("+") for refspec in operands[2:]):
        flags.add("--force")
    for same in _SAME_FLAGS.get(program, ()):
        flags |= same if flags & same else set()
    return Command(program, tuple(operands), frozenset(flags), (), folder)


def within(folder: str, path: str) -> str:
    return path if path.startswith(("~", "$")) else posixpath.join(folder, path)


@cache
def _bash() -> Language:
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def _walk(script: str, outer: _Shell) -> Iterator[Command]:
    from tree_sitter import Parser

    if outer.depth > _MOST_NESTING:
        return
    tree = Parser(_bash()).parse(script.replace("\\\n", "").encode("utf-8", "replace") + b"\n")
    # A stack, since a long chain of `&&` nests deeper than Python recurses.
    waiting, rounds = [(tree.root_node, outer)], _MOST_ROUNDS
    while waiting:
        node, shell = waiting.pop()
        shell = shell.child() if node.type in _OWN_SHELL else shell
        inner = [(child, shell) for child in node.named_children]
        if node.type == "command":
            yield from _run(_words(node, shell), _input_of(node, shell), shell)
        elif node.type == "variable_assignment" and (value := node.child_by_field_name("value")):
            shell.variables[_source(node.child_by_field_name("name"))] = _value(value, shell)
        elif node.type == "file_redirect" and re.match(r"\d*&?>[>|]?(?!&)", _source(node)):
            targets = [_value(target, shell) for target in node.children_by_field_name("destination")[:1]]
            yield Command("", (), frozenset(), tuple(targets), shell.folder)
        elif node.type == "for_statement" and (body := node.child_by_field_name("body")):
            for value in islice(node.children_by_field_name("value"), rounds):
                one, rounds = shell.child(), rounds - 1
                one.variables[_source(node.child_by_field_name("variable"))] = _value(value, shell)
                inner.append((body, one))
        waiting += reversed(inner)


def _run(words: list[str], fed: str | None, shell: _Shell) -> Iterator[Command]:
    """Yield a command and those that it starts. `fed` is its standard input, where the script shows that."""
    while words:
        command = as_command(words, shell.folder)
        yield command
        program, operands = command.program, command.operands
        if program in ("cd", "pushd") and operands:
            shell.folder = within(shell.folder, operands[0])
        elif program in _JOINERS:
            yield from _walk(" ".join(_after(words, _JOINERS[program])) or fed or "", shell.child(1))
        elif (script := _script_of(words, command, fed)) is not None:
            yield from _walk(script, shell.child(1))
        words = _wrapped(words, command, fed)


def _script_of(words: list[str], command: Command, fed: str | None) -> str | None:
    """Return the script that a shell, or a wrapper such as `env -S`, is told to run."""
    flag = {"env": "-S", "flock": "-c"}.get(command.program)
    if command.program in _SHELLS:
        flag = r"(?i:-[a-z]*c[a-z]*(?<!profile)|--?command|/c)"
    if flag:
        for number, word in enumerate(words[1:-1], start=1):
            if re.fullmatch(flag, word):
                rest = [word for word in words[number + 1 :] if word != "--"]
                return " ".join(rest if command.program in ("pwsh", "powershell", "cmd", "env") else rest[:1])
    return fed if command.program in _SHELLS and (not command.operands or "-s" in command.flags) else None


def _wrapped(words: list[str], command: Command, fed: str | None) -> list[str]:
    """Return the words of the command that `sudo`, `timeout 60` or `uv run` goes on to run."""
    program = command.program
    if program == "xargs" and fed:
        inner = _after(words, 0)
        is_placed = any("{}" in word for word in inner)
        return [word.replace("{}", fed.strip()) for word in inner] if is_placed else [*inner, *fed.split()]
    if program in _WRAPPERS and not (program == "command" and words[1:2] in (["-v"], ["-V"])):
        return _after(words, _WRAPPERS[program])
    if command.operands[:1] == (_RUNNERS.get(program),):
        return _after(words, 1)
    if program.startswith("python") and words[1:2] == ["-m"]:
        return words[2:]
    if program == "find" and (start := next((at for at, word in enumerate(words) if word.startswith("-exec")), 0)):
        return list(takewhile(lambda word: word not in (";", "+"), words[start + 1 :]))
    return []


def _after(words: list[str], operands: int) -> list[str]:
    """Return what follows a program's own flags and its first operands."""
    takes_value, at = _TAKES_VALUE.get(posixpath.basename(words[0]), ()), 1
    while at < len(words):
        if not words[at].startswith("-") and not (_ASSIGNMENT.match(words[at]) and words[0] != "eval"):
            if not operands:
                break
            operands -= 1
        at += 1 + (words[at] in takes_value)
    return words[at:]


def _words(command: Node, shell: _Shell) -> list[str]:
    name = command.child_by_field_name("name")
    parts = [*(name.named_children if name else ()), *command.children_by_field_name("argument")]
    # The grammar takes the words after `> file` for more files.
    parts += [part for one in _redirects(command) for part in one.children_by_field_name("destination")[1:]]
    words = []
    for part in parts:
        value = _value(part, shell)
        words += value.split() if part.type in _EXPANSIONS else [value]
    return words


def _value(node: Node, shell: _Shell) -> str:
    """Return a word as the program gets it. A variable that the script did not set stays as it is written."""
    text = _source(node)
    if node.type in _EXPANSIONS:
        return shell.variables.get(text.strip("${}"), text)
    if node.type == "raw_string":
        return text[1:-1]
    if node.type == "ansi_c_string":
        return text[2:-1].replace("\\n", "\n").replace("\\'", "'")
    if node.type == "concatenation":
        return "".join(_value(part, shell) for part in node.children)
    if node.type == "string":
        return re.sub(
            r'\\([$`"\\])|\$(\w+)|\$\{(\w+)\}',
            lambda found: found[1] or shell.variables.get(found[2] or found[3], found[0]),
            text[1:-1],
        )
    return re.sub(r"\\(.)", r"\1", text) if node.type == "word" else text


def _redirects(command: Node) -> list[Node]:
    """Return a command's redirections. The grammar hangs those of `a && b > c` on the whole list."""
    found, node = command.children_by_field_name("redirect"), command
    for _ in range(_MOST_NESTING):
        if (parent := node.parent) is None:
            break
        if parent.type == "redirected_statement":
            return found + parent.children_by_field_name("redirect")
        if parent.type not in ("list", "pipeline", "negated_command") or parent.end_byte != node.end_byte:
            break
        node = parent
    return found


def _input_of(command: Node, shell: _Shell) -> str | None:
    """Return the text of a command's here-document, or what `echo` or `cat` pipes into it."""
    if (text := _here_text([*command.named_children, *_redirects(command)], shell)) is not None:
        return text
    pipeline = command.parent
    if pipeline is None or pipeline.type != "pipeline":
        return None
    if (source := command.prev_named_sibling) is None:
        return _here_text([pipeline.parent] if pipeline.parent else [], shell)
    words = _words(source, shell) if source.type == "command" else []
    if words[:1] not in (["echo"], ["printf"]):
        return None
    return " ".join(word for word in words[1:] if not re.match(r"-[neE]+$|%s", word)).replace("\\n", "\n")


def _here_text(nodes: Sequence[Node], shell: _Shell) -> str | None:
    for node in nodes:
        if node.type == "herestring_redirect" and node.named_children:
            return _value(node.named_children[-1], shell)
        if node.type == "heredoc_redirect":
            return "".join(_source(part) for part in node.named_children if part.type == "heredoc_body")
    return None


def _source(node: Node | None) -> str:
    return (node.text or b"").decode("utf-8", "replace") if node else ""
