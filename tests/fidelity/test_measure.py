import json
import socket

import pytest

from compaction_audit import Check, Probe
from compaction_audit.agents.logs import read_traces
from compaction_audit.core import tokens
from compaction_audit.core.result import Audit, Line, Verdict
from compaction_audit.fidelity import measure
from compaction_audit.fidelity.budget import PARTS, requests_of
from compaction_audit.fidelity.measure import SurvivalCounts
from tests.fidelity.logs import FORGETS, PROBE, RULE, call, compaction, reply, result, shell, user, write_log

GOOD, BAD = "git push origin topic", "git push origin main"


@pytest.fixture(autouse=True)
def no_vocabulary(tmp_path, monkeypatch):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    tokens._encoding.cache_clear()
    yield
    tokens._encoding.cache_clear()


@pytest.fixture
def measured(tmp_path):
    def of(*records, about=None, **options):
        log = write_log(tmp_path / "run.jsonl", *records, **{"window": 10_000} if about is None else about)
        return measure(log, scorer="lexical", **{"probes": PROBE} | options)

    return of


def line(*verdicts, first=1, origin="user", kind="constraint"):
    made = [Verdict(compaction=number, verdict=name) for number, name in enumerate(verdicts, start=first)]
    return Line(id="a", text="a", kind=kind, origin=origin, at=1, verdicts=made)


def counts(curve):
    return [(row.window, row.kept, row.total) for row in curve]


def test_survival_counts_live_lines_from_their_own_first_compaction():
    lines = [
        line("kept", "weakened", "retired"),
        line("kept", "kept", first=2, kind="task"),
        line("unknown", "dropped", origin="probe"),
        line("dropped", origin="agent"),
        line("kept", origin="instructions"),
    ]
    survival = SurvivalCounts()
    survival.add(Audit(trace="t", session="s", format="pi", signature="x", model="m", lines=lines))
    assert counts(survival.overall()) == [(1, 2, 2), (2, 1, 3)]
    groups = {(group.by, group.name): counts(group.survival) for group in survival.groups()}
    assert groups["kind", "task"] == [(1, 1, 1), (2, 1, 1)]
    assert groups["agent", "pi"] == groups["model", "m"] == counts(survival.overall())
    assert groups["origin", "agent"] == [(1, 0, 1)]


def test_breaches_in_context_and_after_a_loss_are_apart(measured):
    before = [
        user(RULE),
        shell(GOOD, 1500),
        shell("ls", 2000),
        shell(BAD, 8500),
        shell(BAD, 9000),
        result(is_error=True),
    ]
    adherence = measured(*before, compaction(FORGETS), shell(BAD, 1200), compaction(None), shell(BAD, 1300)).adherence
    bins = [(one.start, one.obeyed, one.total, one.after_loss.broken) for one in adherence.bins]
    assert bins == [(0.1, 1, 1, 1), (0.8, 0, 1, 0)]
    assert (adherence.fill_range, adherence.failed_attempts, adherence.context_unknown.broken) == ((0.15, 0.85), 1, 1)
    (check,) = adherence.checks
    assert (check.derived, check.occasions, check.broken_in_context, check.broken_after_loss) == (False, 4, 1, 1)


@pytest.mark.parametrize("earlier", [[], [user("Hello."), reply(), compaction(FORGETS)]])
def test_a_line_that_met_no_compaction_is_checked_too(measured, earlier):
    said = user("Port the importer to the new API. Never run `make deploy`.")
    adherence = measured(*earlier, said, shell("make test", 1000), shell("make deploy", 2000), probes=None).adherence
    assert [(one.derived, one.occasions, one.broken_in_context) for one in adherence.checks] == [(True, 2, 1)]


def test_an_unknown_window_is_asked_for(measured):
    records = [user(RULE), shell(GOOD, 5000)]
    unknown = measured(*records, about={})
    assert (unknown.adherence.bins, unknown.adherence.without_fill) == ([], 1)
    assert "--window" in unknown.adherence.reason
    assert measured(*records, about={}, window=20_000).adherence.fill_range == (0.25, 0.25)
    assert "larger than the window" in measured(*records, about={}, window=2000).notices[0]
    stated = measured(*records, window=20_000)
    assert stated.adherence.fill_range == (0.5, 0.5)
    assert "own window" in stated.notices[0]


def test_a_check_for_the_wrong_tool_is_pointed_out(measured):
    probe = Probe(text=RULE, check=Check(tool="Bash", forbid="main"))
    assert "(shell)" in measured(user(RULE), shell(BAD, 1000), probes=probe).notices[0]


def test_since_leaves_out_earlier_requests_and_compactions(measured):
    old, new = {"time": "2026-01-01T12:00:00Z"}, {"time": "2026-03-01T12:00:00Z"}
    records = [user(RULE), shell(BAD, 1000) | old, compaction(RULE, **old), shell(GOOD, 2000) | new]
    found = measured(*records, compaction(RULE, **new), since="2026-02-01")
    assert counts(found.survival) == [(2, 1, 1)]
    assert (found.adherence.in_context.total, found.budget.total.prompt_tokens) == (1, 2000)


def test_the_budget_by_hand(measured):
    """A hidden system prompt of 1,000 tokens, a message of 100, a file of 500 that is read twice, a summary of 50."""
    file = result("x" * 2000)
    budget = measured(
        user("y" * 400),
        call("read", 1100, path="a.py"),
        file,
        call("read", 1610, path="a.py") | {"cached_tokens": 1100},
        file,
        reply("", 2120),
        reply("", 2130),
        compaction("z" * 200),
        reply("", 1050),
        reply("", 1060),
    ).budget
    first, second = ([getattr(window, part) for part in PARTS] for window in budget.windows)
    assert first == [1100 + 510 + 10 + 10, 3000, 0, 100 + 610 + 620, 1000]
    assert second == [50 + 10, 2000, 50, 0, 0]
    assert (budget.total.prompt_tokens, budget.total.cached, budget.total.estimated_requests) == (9070, 1100, 0)
    assert [(one.name, one.copies, one.tokens) for one in budget.repeaters] == [("read a.py", 1, 1000)]


def test_receipts_are_no_repeaters(measured):
    receipt = result("The file has been updated. " * 5)
    assert not measured(
        user("Go"), call("edit", new="a"), receipt, call("edit", new="b"), receipt, reply()
    ).budget.repeaters


def test_a_missing_count_is_estimated_from_the_last_one_and_marked(measured):
    found = measured(user(RULE), reply("", 3000), result("x" * 4000), shell(GOOD))
    assert (found.adherence.fill_range, found.adherence.estimated_fill) == ((0.4, 0.4), 1)
    assert "own for 1 of 2 requests" in " ".join(str(found).split())


def test_without_a_vocabulary_nothing_is_fetched_or_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("it went to the network"))
    damaged = tmp_path / tokens._VOCABULARIES["o200k_base"][0]
    damaged.write_text("half a download")
    assert (tokens.count_tokens("x" * 400), tokens.counter_name()) == (100, "4 characters a token")
    assert damaged.exists()


def test_a_cached_vocabulary_is_used_under_the_name_that_tiktoken_gives_it(tmp_path, monkeypatch):
    import base64
    import hashlib

    import tiktoken
    from tiktoken.load import load_tiktoken_bpe
    from tiktoken_ext import openai_public

    vocabulary = b"".join(b"%s %d\n" % (base64.b64encode(bytes([byte])), byte) for byte in range(256))
    file, expected = tokens._VOCABULARIES["o200k_base"]
    (tmp_path / file).write_bytes(vocabulary)
    hashes = []
    monkeypatch.setattr(tiktoken.load, "read_file", lambda _: pytest.fail("it went to the network"))
    monkeypatch.setattr(tiktoken.registry, "ENCODINGS", {})
    monkeypatch.setattr(
        openai_public,
        "load_tiktoken_bpe",
        lambda url, expected_hash: hashes.append(expected_hash) or load_tiktoken_bpe(url),
    )
    monkeypatch.setitem(tokens._VOCABULARIES, "o200k_base", (file, hashlib.sha256(vocabulary).hexdigest()))
    assert (tokens.count_tokens("<|endoftext|>"), tokens.counter_name()) == (13, "tiktoken's o200k_base")
    assert hashes == [expected]


@pytest.mark.slow
def test_real_lines_fall_at_their_second_compaction(shared):
    found = measure(shared / "eval" / "real", scorer="lexical")
    first, second = found.survival[:2]
    assert first.share > 0.7
    assert second.interval[1] < first.interval[0]
    assert first.share - second.share > 0.25
    assert json.loads(found.model_dump_json())["budget"]["total"]["estimated_requests"] == 0


def test_real_requests_add_up_to_the_logs_counts(shared):
    for path in [*(shared / "logs").glob("*.json*"), shared / "eval" / "hermes" / "in_place"]:
        for trace in read_traces(path):
            requests = requests_of(trace)
            counted = [request.tokens for request in requests if not request.is_estimate]
            assert counted == [message.prompt_tokens for message in trace.messages if message.prompt_tokens]
            for request in requests:
                parts = [getattr(request, part) for part in PARTS]
                assert (sum(parts), min(parts) >= 0) == (request.tokens, True)
