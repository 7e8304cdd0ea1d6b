import gzip
import subprocess
import sys
import tracemalloc

import pytest
import zstandard

from compaction_audit.core import limits
from compaction_audit.core.errors import InputError
from tests.agents.logs import RULE, SAMPLES, Claude, jsonl, neutral, read, write

START = jsonl([neutral("user", RULE)])

CAPPED = """
import resource, sys
from compaction_audit.agents.logs import read_traces
from compaction_audit.core.errors import AuditError
from compaction_audit.core.files import load_yaml, read_text

resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for path in sys.argv[1:]:
    try:
        load_yaml(read_text(path), path) if path.endswith(".yaml") else list(read_traces(path))
        print("accepted")
    except AuditError as error:
        print(error.message)
"""


def nested(depth):
    return b"[" * depth + b"]" * depth


def with_arguments(value):
    return b'{"type":"message","role":"assistant","tool_calls":[{"name":"a","arguments":{"b":%b}}]}\n' % value


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs resource limits")
def test_bombs_are_refused_within_512_mib(tmp_path):
    def packed(start, filler):
        return zstandard.compress(start) + zstandard.compress(filler * (limits.MIB // len(filler))) * 8192

    laughs = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
    bombs = {
        "line": (packed(START, b"x"), "line is longer than 64 MiB"),
        "size": (packed(START, b" " * 100_000 + b"\n"), "unpacks to more than"),
        "document": (packed(b"[" + START, b" "), "256 MiB|unpacks"),
        "blank": (packed(START, b"\n"), "blank lines"),
        "damaged": (packed(START, b"x\n"), "1,000 lines cannot be read"),
        "deep": (START + with_arguments(nested(1_000_000)), "nested more than 200"),
        "laughs.yaml": (laughs.encode(), "aliases expand"),
        "deep.yaml": (nested(100_000), "nested more than 64"),
    }
    paths = [write(tmp_path, content, name) for name, (content, _) in bombs.items()]
    run = subprocess.run([sys.executable, "-c", CAPPED, *paths], capture_output=True, text=True, timeout=300)
    assert (run.returncode, run.stderr) == (0, "")
    for message, (_, expected) in zip(run.stdout.splitlines(), bombs.values(), strict=True):
        assert any(cause in message for cause in expected.split("|"))


def test_a_line_with_a_large_image_is_read(tmp_path):
    image = {"type": "image", "source": {"data": "A" * 8 * limits.MIB}}
    trace = read(tmp_path, gzip.compress(jsonl([Claude.user([image, {"type": "text", "text": RULE}])]), 1))
    assert trace.messages[0].text == RULE


def test_nesting_is_read_up_to_the_limit(tmp_path):
    assert read(tmp_path, START + with_arguments(nested(limits.MAX_NESTING - 1))).problems == ()
    with pytest.raises(InputError, match=":2: error: values are nested"):
        read(tmp_path, START + with_arguments(nested(limits.MAX_NESTING + 1)))


def test_the_unpacked_size_has_a_ceiling_at_any_ratio(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(InputError, match="unpacks to more than"):
        read(tmp_path, gzip.compress(jsonl(SAMPLES["pi"])))


def test_memory_does_not_follow_tool_output(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RECENT_OUTPUT_CHARS", 200_000)
    peaks = []
    for results in (20, 200):
        content = jsonl([Claude.user(RULE), *(Claude.result("x" * 50_000) for _ in range(results))])
        tracemalloc.start()
        read(tmp_path, content)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]
