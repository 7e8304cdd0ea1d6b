import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import click
import pytest

from compaction_audit.agents.registry import agents_with_hooks

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = ROOT / "docs" / "commands.md"
GLOSSARY = ROOT / "docs" / "glossary.md"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PROSE = [page for page in PAGES if page != REFERENCE]
GENERATOR = runpy.run_path(str(ROOT / "scripts" / "update-commands.py"))
COMMANDS = {context.command_path: context for context in GENERATOR["contexts"]()}
PROGRAM, DEFAULT = "audit-compaction", "audit-compaction audit"

FENCED = re.compile(r"^ *(`{3,})(\w*)\n(.*?)^ *\1$", re.MULTILINE | re.DOTALL)

# Each entry of the glossary, and how its term is written in a sentence.
TERMS = {
    "compaction": r"[Cc]ompactions?",
    "window": r"[Ww]indow|windows",
    "line": r"(?<!log )(?<!JSON )(?<!command )[Ll]ines?(?! ends)",
    "verdict": r"[Vv]erdicts?",
    "floor": r"[Ff]loor",
    "alarm": r"[Aa]larms?",
    "pin": r"[Pp]in(?:s|ned)?",
    "retired": r"[Rr]etired",
    "at-risk": r"[Aa]t risk",
}
# Headings, code, tags and links to other pages cannot hold a link to the glossary.
UNLINKABLE = re.compile(r"^#.*$|\[[^\]]*\]\((?![\w/]*glossary\.md#)[^)]*\)|`[^`]*`|<[^>]*>", re.MULTILINE)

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


def unlinked_terms(text):
    """The entries of the glossary whose term first appears in a text without a link to them."""
    prose = " ".join(UNLINKABLE.sub("_", FENCED.sub("", text)).split())
    for entry, term in TERMS.items():
        first = re.search(rf"(?<![\w#-])(?:{term})(?![\w-])", prose)
        if first and not re.match(rf"\]\([\w/]*glossary\.md#{entry}\)", prose[first.end() :]):
            yield entry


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
    # Another process, since click keeps the help option that a command had when a test first ran it alone.
    code = "import runpy, sys; print(runpy.run_path(sys.argv[1])['page'](), end='')"
    page = subprocess.check_output([sys.executable, "-X", "utf8", "-c", code, GENERATOR["__file__"]], encoding="utf-8")
    assert read(REFERENCE) == page, "run: .venv/bin/python scripts/update-commands.py"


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
    name = "hook AGENT" if name in {f"hook {agent.name}" for agent in agents_with_hooks()} else name
    mention = re.compile(rf"(?:{PROGRAM} |`){name}(?![\w-])")
    assert any(mention.search(read(page)) for page in PROSE)


@each_page
def test_relative_links_lead_somewhere(page):
    assert list(broken_links(page)) == []


@pytest.mark.parametrize("page", PROSE, ids=lambda page: page.name)
def test_examples_use_flags_that_exist(page):
    blocks = [code for _, language, code in FENCED.findall(read(page)) if language in ("sh", "bash", "console")]
    assert list(unknown_flags("".join(blocks))) == []


def test_the_glossary_has_an_entry_for_each_term():
    assert anchors(GLOSSARY) >= {"glossary", *TERMS}


@pytest.mark.parametrize(
    "page",
    [page for page in PROSE if page != GLOSSARY],
    ids=lambda page: page.name,
)
def test_a_term_links_to_the_glossary_where_it_first_appears(page):
    assert list(unlinked_terms(read(page))) == []


def test_the_paths_in_a_page_exist():
    pattern = r"(?<![\w./-])(?:tests|scripts|examples|compaction_audit)/[\w./-]*\w"
    paths = {path for page in PROSE for path in re.findall(pattern, read(page))}
    assert paths
    assert sorted(path for path in paths if not (ROOT / path).exists()) == []


def test_the_checks_see_a_fault(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`, c\n[1](page.md#a-b-c) [2](#d) ![3](gone.png) [4](https://example.com) `[5](code)`\n")
    assert list(broken_links(page)) == ["#d", "gone.png"]
    assert list(unknown_flags(f"{PROGRAM} lint . --pin a | patch -p1")) == [f"{PROGRAM} lint --pin"]
    text = "# Floor\n`pin` a log line, Alarms, [alarm](glossary.md#alarm), [lines](glossary.md#line), line, "
    assert list(unlinked_terms(f"{text}[window](glossary.md#pin)")) == ["window", "alarm"]
