import os
import stat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compaction_audit.core import limits
from compaction_audit.core.errors import InputError
from compaction_audit.core.files import cache_dir, load_yaml, read_text, write_atomically
from tests.agents.logs import ACCENTED, write

posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_text_is_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    assert read_text(write(tmp_path, f"{ACCENTED}{line_end}b".encode(encoding))) == f"{ACCENTED}\nb"


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"\x89PNG\0\0\0", "not readable text"), ("é\n".encode() + b"\xff", ":2: error"), (b"abc\0", "not a text file")],
)
def test_what_is_no_text_is_refused(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_text(write(tmp_path, content))


def test_a_text_file_has_a_size_limit(tmp_path):
    with pytest.raises(InputError, match="larger than 16 MiB"):
        read_text(write(tmp_path, b"x" * (limits.MAX_TEXT_BYTES + 1)))


def test_yaml_may_be_indented_with_tabs_and_keeps_its_lines():
    loaded = load_yaml("# title\nprobes:\n\t- text:\t'a\tb'\n\t  kind: task\t# why\n", "p.yaml")
    assert loaded == {"probes": [{"text": "a\tb", "kind": "task"}]}
    assert loaded["probes"][0].lc.key("kind")[0] == 3


def test_ordinary_aliases_are_read():
    assert load_yaml("a: &x {b: 1}\nc: {<<: *x, d: 2}", "p.yaml")["c"] == {"b": 1, "d": 2}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: 1\nb: sk-secret: 2", ":2: error: this is not valid YAML"),
        ("a: sk-secret\na: 2", ":2: error: this key is set twice"),
        ("a: 1\nb: 'sk-secret\nc: 2", ":2: error: a quote is never closed"),
        ('a: "\\d sk-secret"', "single quotes"),
        ("a: *sk-secret", "alias"),
        ("a: 1\n---\nb: 2", ":2: error: a second YAML document"),
        ("a: &x [*x]", "refers to the value that holds it"),
        ("a: &x 1\nb: [" + "*x, " * 1001 + "]", "more than 1,000 YAML aliases"),
        ("a: " + "x" * limits.MAX_YAML_BYTES, "larger than 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_yaml_errors_name_the_cause_and_quote_nothing(text, cause):
    with pytest.raises(InputError, match=cause) as caught:
        load_yaml(text, "p.yaml")
    assert "secret" not in str(caught.value)


PIECES = [
    *"ab1:-?,[]{}'\"\\#|>\n\t ",
    ": ",
    "&a ",
    "*a",
    "<<: ",
    "!!int ",
    "!!set ",
    "!!omap ",
    "2026-13-01",
    "%YAML 1.9",
]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_no_yaml_raises_anything_but_our_error(text):
    try:
        load_yaml(text, "p.yaml")
    except InputError as error:
        assert error.path == "p.yaml"


@pytest.mark.parametrize(("failure", "raised"), [(OSError(28, "No space"), InputError), (KeyboardInterrupt(), None)])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, failure, raised):
    def pieces():
        yield "new"
        raise failure

    path = write(tmp_path, b"old")
    with pytest.raises(raised or KeyboardInterrupt):
        write_atomically(path, pieces())
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"old", [path])


@posix
def test_a_write_keeps_links_and_permissions(tmp_path):
    target, link = write(tmp_path, b"old"), tmp_path / "link"
    target.chmod(0o640)
    link.symlink_to(target)
    write_atomically(link, "é")
    assert (link.is_symlink(), target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (True, "é".encode(), 0o640)


@posix
def test_the_cache_is_private(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert (cache_dir(), stat.S_IMODE(cache_dir().stat().st_mode)) == (tmp_path / "compaction-audit", 0o700)
