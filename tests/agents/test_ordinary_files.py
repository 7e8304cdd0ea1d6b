import codecs
import gzip
import io
import json
import os
import sqlite3
import sys
from dataclasses import replace

import pytest
import zstandard

from compaction_audit.agents.logs import find_logs, read_traces
from compaction_audit.core.errors import InputError, NotALogError
from tests.agents.logs import ACCENTED, RULE, SAMPLES, Claude, jsonl, neutral, read, said, write

FORMS = {
    "bom": lambda data: codecs.BOM_UTF8 + data,
    "bom on each line": lambda data: b"".join(codecs.BOM_UTF8 + line for line in data.splitlines(keepends=True)),
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "no last line end": lambda data: data.rstrip(),
    "utf-16": lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda data: data.decode().encode("utf-16-be"),
    "utf-32": lambda data: data.decode().encode("utf-32"),
    "windows-1252": lambda data: data.decode().encode("cp1252"),
    "gzip": gzip.compress,
    "gzip in two parts": lambda data: gzip.compress(data[:99]) + gzip.compress(data[99:]),
    "gzip of utf-16": lambda data: gzip.compress(data.decode().encode("utf-16")),
    "zstd in two frames": lambda data: zstandard.compress(data[:99]) + zstandard.compress(data[99:]),
    "array": lambda data: b"[" + b",".join(data.splitlines()) + b"]",
}
LINE_FORMATS = [name for name in SAMPLES if name != "opencode"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", SAMPLES)
def test_ordinary_files_read_like_clean_ones(tmp_path, name, form):
    clean = read(tmp_path, SAMPLES[name])
    assert (clean.format, ACCENTED in said(clean), clean.problems) == (name, True, ())
    assert read(tmp_path, FORMS[form](jsonl(SAMPLES[name]))) == clean


@pytest.mark.parametrize("name", LINE_FORMATS)
def test_indented_json_reads_like_lines(tmp_path, name):
    clean = read(tmp_path, SAMPLES[name])
    assert read(tmp_path, json.dumps(SAMPLES[name], indent=2).encode()) == clean
    assert read(tmp_path, "\n".join(json.dumps(record, indent=2) for record in SAMPLES[name]).encode()) == clean


def test_blank_lines_count_as_lines(tmp_path):
    trace = read(tmp_path, [b"", b" \r", neutral("user", RULE), b"", b""])
    assert (trace.messages[0].at, trace.problems) == (3, ())


def test_standard_input_and_odd_names(tmp_path, monkeypatch):
    packed = gzip.compress(jsonl(SAMPLES["codex"]))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(packed), encoding="ascii"))
    (piped,), (named,) = read_traces("-"), read_traces(write(tmp_path, packed, "mijn cliënt.txt"))
    assert piped == replace(named, path="-")


def test_half_an_emoji_and_nan_are_no_damage(tmp_path):
    trace = read(tmp_path, [b'{"type":"user","cost":NaN,"message":{"content":"Never \\ud83d"}}'])
    assert (said(trace), trace.problems) == (["Never ?"], ())


@pytest.mark.parametrize("name", LINE_FORMATS)
def test_a_cut_off_last_line_is_only_a_warning(tmp_path, name):
    sound = jsonl(SAMPLES[name])
    last = json.dumps({"type": "user", "a": [False, None, -1.5e-9], "b": ACCENTED + "\0"}, ensure_ascii=False).encode()
    for end in range(1, len(last)):
        (problem,) = read(tmp_path, sound + last[:end]).problems
        assert (problem.at, problem.blocks_pass, "cut off" in problem.message) == (len(SAMPLES[name]) + 1, False, True)


def test_an_array_that_is_still_being_written(tmp_path):
    trace = read(tmp_path, json.dumps(SAMPLES["neutral"], indent=1).encode()[:-30])
    assert (said(trace), [problem.blocks_pass for problem in trace.problems]) == ([RULE, ACCENTED], [False])


@pytest.mark.parametrize(
    ("damage", "blocks_pass"),
    [
        (b'{"type":"user","message":{"content":"sk-secret', True),
        (b'{"type":"system","subtype":"compact_bou', True),
        (b'{"parentUuid":"a","isSide', True),
        (b"sk-secret", True),
        (b"[1, 2]", True),
        (b"{}", True),
        (b'{"type":"user","message":{"content":7}}', True),
        (b'{"type":"user"}', True),
        (b'{"type":"assistant","message":{"con{"type":"user","message":{"content":"Hi', True),
        (b'{"type":"assistant","message":{"type":"user","message":{"content":"Hi"}}', True),
        (b'{"type":"assistant","message":{"con\0\0\0\0\0"}}', True),
        (b'{"type":"assistant","message":{"content":"sk-secret', False),
        (b'{"type":"progress","data":', False),
    ],
)
@pytest.mark.parametrize("line", [1, 2])
def test_a_damaged_line_is_skipped_and_blocks_if_it_may_matter(tmp_path, damage, blocks_pass, line):
    records = [Claude.user(RULE), *Claude.compaction()]
    records.insert(line - 1, damage)
    trace = read(tmp_path, records)
    assert (said(trace), len(trace.compactions)) == ([RULE], 1)
    assert [(problem.at, problem.blocks_pass) for problem in trace.problems] == [(line, blocks_pass)]
    assert "secret" not in trace.problems[0].message


@pytest.mark.parametrize("last", [b'{"type": "compaction" "summary": "Work."}', b'{"type": "compaction",}'])
def test_a_last_line_that_is_damaged_and_not_cut_off_blocks(tmp_path, last):
    assert read(tmp_path, [neutral("user", RULE), last]).problems[0].blocks_pass


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize(("above", "below"), [(b"```json", b"```"), (b"# Tuesday's run", b"")])
def test_a_fence_or_a_comment_above_is_no_damage(tmp_path, name, above, below):
    trace = read(tmp_path, [above, *SAMPLES[name], below])
    assert (said(trace), trace.problems) == (said(read(tmp_path, SAMPLES[name])), ())


@pytest.mark.parametrize("name", [name for name in SAMPLES if name not in ("copilot", "neutral")])
def test_a_mangled_user_role_is_not_passed_over(tmp_path, name):
    trace = read(tmp_path, jsonl(SAMPLES[name]).replace(b'"user"', b'"User"', 1))
    assert [problem.blocks_pass for problem in trace.problems] == [True]


@pytest.mark.parametrize("tokens", [9, 9.0, "9"])
def test_counts_may_be_spelled_otherwise(tmp_path, tokens):
    trace = read(tmp_path, [Claude.assistant(message={"usage": {"input_tokens": tokens}})])
    assert trace.messages[0].prompt_tokens == 9


@pytest.mark.parametrize("pack", [gzip.compress, zstandard.compress])
def test_a_packed_log_that_ends_early_cannot_pass(tmp_path, pack):
    packed = pack(jsonl(SAMPLES["neutral"])) + pack(jsonl(SAMPLES["neutral"][1:]))[:20]
    assert any(problem.blocks_pass for problem in read(tmp_path, packed).problems)
    with pytest.raises(InputError, match="packed file is cut off"):
        read(tmp_path, packed[:12])


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"", "empty"),
        (codecs.BOM_UTF8 + b" \r\n", "empty"),
        (b"[INFO] sk-secret\n", "not a log"),
        (b'{\n  "key": "sk-secret", // a comment\n}', "not a log"),
        (bytes(range(256)), "not a log"),
        (b"[]", "not a log"),
        (b'{"schema_version": "ATIF-v1.2", "steps": []}', "ATIF"),
        (b'{"version": 2, "eval": {"task_id": "a"}}', "Inspect"),
        (b'{"kind": "Condensation", "forgotten_event_ids": []}', "OpenHands"),
        (b'[{"role": "user", "content": "sk-secret"}]', "audit_messages"),
        (b"PK\x03\x04", "zip"),
    ],
)
def test_what_is_no_log_is_named(tmp_path, content, named):
    with pytest.raises(NotALogError, match=named) as caught:
        read(tmp_path, content)
    assert "log.jsonl" in str(caught.value) and "secret" not in str(caught.value)


@pytest.mark.parametrize("table", ["part (time_created)", "transcript_events (seq)"])
def test_another_programs_database_is_refused(tmp_path, table):
    connection = sqlite3.connect(tmp_path / "agent.db")
    connection.execute(f"CREATE TABLE {table}")
    connection.close()
    with pytest.raises(NotALogError, match="database of another program"):
        list(read_traces(tmp_path / "agent.db"))


@pytest.mark.parametrize(("name", "cause"), [("absent", "no such file"), ("", "folder"), ("x" * 5000, "cannot read")])
def test_what_cannot_be_opened_is_named(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        list(read_traces(tmp_path / name))


@pytest.mark.skipif(os.name == "nt", reason="needs links and pipes")
def test_a_folder_is_searched_in_order_without_loops_or_pipes(tmp_path):
    for folder in ("b/.hidden", "node_modules"):
        (tmp_path / folder).mkdir(parents=True)
    for name in ("c", "a", "b/.hidden/log", "node_modules/x"):
        write(tmp_path, b"", name)
    (tmp_path / "b/loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    assert [path.relative_to(tmp_path).as_posix() for path in find_logs(tmp_path)] == ["a", "b/.hidden/log", "c"]


NULS = b"\0" * 700
CRASHES = {
    "padding ends each line": lambda lines: (NULS + b"\n").join(lines),
    "padding opens each line": lambda lines: NULS + (b"\n" + NULS).join(lines),
    "padding in place of line ends": NULS.join,
    "padding ends the file": lambda lines: b"\n".join([*lines, NULS]),
    "a cut-off record, then padding": lambda lines: b"\n".join([*lines, b'{"type": "us' + NULS]),
    "two records on a line": lambda lines: b"\n".join([*lines[:-2], lines[-2] + lines[-1]]),
    "all records on a line": b"".join,
}


@pytest.mark.parametrize("name", LINE_FORMATS)
@pytest.mark.parametrize("crash", CRASHES)
def test_padding_and_glued_records_hide_nothing(tmp_path, name, crash):
    def content(trace):
        return [(one.origin, one.text) for one in trace.messages], [(c.position, c.summary) for c in trace.compactions]

    sound = jsonl(SAMPLES[name])
    trace = read(tmp_path, CRASHES[crash](sound.splitlines()))
    assert content(trace) == content(read(tmp_path, sound))
    assert {problem.blocks_pass for problem in trace.problems} == {False}


@pytest.mark.parametrize("between", [b"", NULS])
@pytest.mark.parametrize(("author", "blocks_pass"), [(b"assistant", False), (b"user", True)])
def test_a_record_straight_after_a_cut_off_one_is_read(tmp_path, between, author, blocks_pass):
    cut_off = b'{"type":"%s","message":{"con' % author
    trace = read(tmp_path, [cut_off + between + json.dumps(Claude.user(RULE)).encode(), *Claude.compaction()])
    assert (said(trace), trace.messages[0].at) == ([RULE], 1)
    assert any(problem.blocks_pass for problem in trace.problems) == blocks_pass


def test_padding_after_a_document_is_a_warning(tmp_path):
    trace = read(tmp_path, json.dumps(SAMPLES["neutral"], indent=1).encode() + NULS)
    assert (said(trace)[:2], [problem.blocks_pass for problem in trace.problems]) == ([RULE, ACCENTED], [False])
