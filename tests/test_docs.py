import re
import runpy
import shlex
from pathlib import Path
from urllib.parse import unquote

import click
import pytest

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = ROOT / "docs" / "commands.md"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PROSE = [page for page in PAGES if page != REFERENCE]
GENERATOR = runpy.run_path(str(ROOT / "scripts" / "update-commands.py"))
COMMANDS = {context.command_path: context for context in GENERATOR["contexts"]()}
PROGRAM, DEFAULT = "audit-compaction", "audit-compaction audit"

FENCED = re.compile(r"^ *(`{3,})(\w*)\n(.*?)^ *\1$", re.MULTILINE | re.DOTALL)

each_command = pytest.mark.parametrize("path", COMMANDS)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read(page):
    return page.read_text(encoding="utf-8")


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ +(.+)$", FENCED.sub("", read(page)), re.MULTILINE)
    names = [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{name}-{names[:at].count(name)}" if name in names[:at] else name for at, name in enumerate(names)}


def broken_links(page):
    text = re.sub(r"`[^`\n]*`", "", FENCED.sub("", read(page)))
    found = re.findall(r"\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)|(?:src|href)=\"([^\"]+)", text, re.MULTILINE)
    for link in map("".join, found):
        if re.match(r"[a-z]+:", link):
            continue
        name, _, anchor = link.partition("#")
        target = page.parent / unquote(name) if name else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            yield link


def unknown_flags(text):
    """The flags in the example commands of a text that their command does not take."""
    for arguments in re.findall(rf"^ *(?:\$ )?(?:\S*/)?{PROGRAM} (.*)$", text.replace("\\\n", " "), re.MULTILINE):
        lexer = shlex.shlex(arguments, posix=True, punctuation_chars="|;&")
        lexer.whitespace_split = True
        words, path = list(lexer), PROGRAM
        while words and f"{path} {words[0]}" in COMMANDS:
            path += f" {words.pop(0)}"
        contexts = [COMMANDS[path], *([COMMANDS[DEFAULT]] if path == PROGRAM else [])]
        params = [param for context in contexts for param in context.command.get_params(context)]
        known = {flag for param in params for flag in (*param.opts, *param.secondary_opts)}
        for word in words:
            if word in ("|", "||", "&&", ";"):
                break
            if re.fullmatch(r"--?[a-z][\w-]*", flag := word.partition("=")[0]) and flag not in known:
                yield f"{path} {flag}"


def test_the_reference_is_current():
    assert read(REFERENCE) == GENERATOR["page"](), "run: .venv/bin/python scripts/update-commands.py"


@each_command
def test_a_command_has_help_with_an_example(path):
    command = COMMANDS[path].command
    assert re.match(r"[A-Z]", command.get_short_help_str())
    examples = re.split(r"Examples?:", f"{command.help}\n{command.epilog or ''}", maxsplit=1)[1:]
    assert examples, "the help has no example"
    assert f"{PROGRAM if path == DEFAULT else path} " in f"{examples[0]} ".replace("\n", " ")
    assert list(unknown_flags(examples[0])) == []
    options = [param for param in command.params if isinstance(param, click.Option)]
    assert [option.name for option in options if not (option.help or option.hidden)] == []


@each_command
def test_a_command_is_explained_on_a_page(path):
    name = PROGRAM if path == DEFAULT else path.partition(" ")[2] or path
    mention = re.compile(rf"(?:{PROGRAM} |`){name}(?![\w-])")
    assert any(mention.search(read(page)) for page in PROSE)


@each_page
def test_relative_links_lead_somewhere(page):
    assert list(broken_links(page)) == []


@pytest.mark.parametrize("page", PROSE, ids=lambda page: page.name)
def test_examples_use_flags_that_exist(page):
    blocks = [code for _, language, code in FENCED.findall(read(page)) if language in ("sh", "bash", "console")]
    assert list(unknown_flags("".join(blocks))) == []


def test_the_checks_see_a_fault(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`, c\n[1](page.md#a-b-c) [2](#d) ![3](gone.png) [4](https://example.com) `[5](code)`\n")
    assert list(broken_links(page)) == ["#d", "gone.png"]
    assert list(unknown_flags(f"{PROGRAM} lint . --pin a | patch -p1")) == [f"{PROGRAM} lint --pin"]
