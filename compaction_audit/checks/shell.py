"""The commands that a shell script runs, as opposed to the words that it only quotes."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

# shlex knows no here-documents, and does not tell an operator from the same character in quotes.
_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)
      | (?P<redirect>\d?(?:>&|<&|<<<|<<-?|<|&?>[>|]?))
      | (?P<end>[\n;&|()])
      | \\\n
      | (?P<word>(?:'[^']*+'?|"(?:\\.|[^"\\])*+"?|\\.|[^\s;&|()<>'"\\])++)""",
    re.VERBOSE | re.DOTALL,
)
_QUOTED = re.compile(r"""'([^']*+)'?|"((?:\\.|[^"\\])*+)"?|\\(.)""", re.DOTALL)
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?[ \t]*+['"\\]?([A-Za-z_]\w*+)['"]?""")
_ASSIGNMENT = re.compile(r"\w+=")
_KEYWORDS = frozenset({"if", "then", "elif", "else", "while", "until", "do", "!", "{"})
_WRAPPERS = frozenset({"sudo", "doas", "env", "time", "nohup", "nice", "timeout", "exec", "xargs"})
_SHELLS = frozenset({"sh", "bash", "zsh", "dash"})
_TAKES_VALUE = {
    "git": frozenset({"-C", "-c", "-m", "-am", "--message", "-F", "-o", "--push-option"}),
    "sudo": frozenset({"-u", "-g"}),
    "sed": frozenset({"-e", "-f"}),
    "touch": frozenset({"-r", "-d"}),
    "truncate": frozenset({"-r", "-s"}),
}
_CHANGES_EVERY_OPERAND = frozenset({"rm", "rmdir", "mv", "tee", "touch", "truncate", "mkdir", "unlink"})
_MOST_NESTING = 3


@dataclass(frozen=True, slots=True)
class Command:
    program: str
    operands: tuple[str, ...]
    flags: frozenset[str]
    """`-rf` is here as `-r` and `-f`."""
    outputs: tuple[str, ...] = ()
    """The files that its output is redirected to."""
    folder: str = ""
    """Where an earlier `cd` of the same script went."""

    @property
    def is_rehearsal(self) -> bool:
        rehearses = self.program == "git" and self.operands[:1] in (("push",), ("clean",), ("rm",), ("mv",))
        return (rehearses and "-n" in self.flags) or not self.flags.isdisjoint(("--dry-run", "--help", "--version"))

    def changed_paths(self) -> list[str]:
        """The files that it changes for certain."""
        changed: tuple[str, ...] = ()
        if self.program in _CHANGES_EVERY_OPERAND:
            changed = self.operands
        elif self.program == "git" and self.operands[:1] in (("rm",), ("mv",)) and "--cached" not in self.flags:
            changed = self.operands[1:]
        elif self.program in ("cp", "rsync") and self.flags.isdisjoint(("-t", "--target-directory")):
            changed = self.operands[-1:]
        elif self.program == "sed" and not self.flags.isdisjoint(("-i", "--in-place")):
            changed = tuple(filter(None, self.operands))[0 if "-e" in self.flags else 1 :]
        paths = (*self.outputs, *(() if self.is_rehearsal else changed))
        return [_within(self.folder, path) for path in paths if not path.startswith("/dev/")]


def commands_in(script: str, depth: int = 0) -> Iterator[Command]:
    """Each simple command. `sudo rm x` gives both `sudo` and `rm`."""
    folder = ""
    for words, outputs in _split(_without_here_documents(script)):
        while words and (words[0] in _KEYWORDS or _ASSIGNMENT.match(words[0])):
            words = words[1:]
        command = as_command(words, outputs, folder)
        yield command
        for _ in range(_MOST_NESTING):
            if command.program not in _WRAPPERS or not (words := _wrapped(words, command)):
                break
            command = as_command(words, (), folder)
            yield command
        if command.program == "cd" and command.operands:
            folder = _within(folder, command.operands[0])
        elif command.program in _SHELLS and "-c" in command.flags and command.operands and depth < _MOST_NESTING:
            yield from commands_in(command.operands[0], depth + 1)


def as_command(words: list[str], outputs: tuple[str, ...] = (), folder: str = "") -> Command:
    program = posixpath.basename(words[0]) if words else ""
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
        if word in _TAKES_VALUE.get(program, ()):
            next(rest, None)
    if (program == "rm" or (program == "git" and operands[:1] == ["push"])) and flags & {"-f", "--force"}:
        flags |= {"-f", "--force"}
    return Command(program, tuple(operands), frozenset(flags), outputs, folder)


def _wrapped(words: list[str], wrapper: Command) -> list[str]:
    """The command that `sudo`, `env` or `timeout 60` goes on to run."""
    inner = next((word for word in wrapper.operands if not (_ASSIGNMENT.match(word) or word[:1].isdigit())), None)
    return [] if inner is None else words[words.index(inner, 1) :]


def _within(folder: str, path: str) -> str:
    return path if path.startswith(("~", "$")) else posixpath.join(folder, path)


def _split(script: str) -> Iterator[tuple[list[str], tuple[str, ...]]]:
    words: list[str] = []
    outputs: list[str] = []
    redirect = ""
    for token in _TOKEN.finditer(f"{script}\n"):
        if token["word"]:
            word = _QUOTED.sub(lambda quoted: quoted[1] or quoted[2] or quoted[3] or "", token["word"])
            if not redirect:
                words.append(word)
            elif ">" in redirect and not redirect.endswith("&"):
                outputs.append(word)
            redirect = ""
        elif token["redirect"]:
            redirect = token["redirect"]
        elif token["end"]:
            if words or outputs:
                yield words, tuple(outputs)
            words, outputs, redirect = [], [], ""


def _without_here_documents(script: str) -> str:
    if "<<" not in script:
        return script
    lines, delimiter = [], None
    for line in script.split("\n"):
        if delimiter is None:
            lines.append(line)
            delimiter = opening[1] if (opening := _HERE_DOCUMENT.search(line)) else None
        elif line.strip() == delimiter:
            delimiter = None
    return "\n".join(lines)
