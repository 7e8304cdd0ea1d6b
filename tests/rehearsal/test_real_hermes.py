import json
from pathlib import Path
from random import Random

import pytest

from compaction_audit.agents.hermes.compressor import Compressor, Row
from compaction_audit.agents.hermes.lint.schema import Policy, trigger
from compaction_audit.agents.logs import read_traces
from compaction_audit.core.trace import Message, ToolCall, content_digest
from compaction_audit.rehearsal import rehearse
from tests.real_agents.conftest import hermes, model  # noqa: F401
from tests.support import RULE

pytestmark = pytest.mark.slow

SUMMARY = "Some files were read."


def turns(random, numbers):
    """A stretch of conversation as Hermes holds it. `n` numbers the messages."""

    def message(role, size, **more):
        number = next(numbers)
        text = "same " * 400 if role == "tool" and random.random() < 0.1 else f"{number} " * (size // 4)
        return {"n": number, "role": role, "content": text, **more}

    for _ in range(random.randint(2, 6)):
        yield message("user", random.randint(20, 2000))
        for _ in range(random.choice([0, 1, 3, 12])):
            names = [f"call_{random.getrandbits(30)}" for _ in range(random.choice([1, 1, 3]))]
            function = {
                "name": "read_file",
                "arguments": json.dumps({"path": "src/orders.py", "why": "w" * random.choice([20, 900])}),
            }
            calls = [{"id": name, "type": "function", "function": function} for name in names]
            yield message("assistant", random.choice([0, 80]), tool_calls=calls)
            yield from (message("tool", random.choice([80, 3000, 20_000]), tool_call_id=name) for name in names)
        yield message("assistant", random.randint(20, 3000))


def row_of(one):
    calls = [ToolCall("read_file", json.loads(call["function"]["arguments"])) for call in one.get("tool_calls", ())]
    digest = content_digest(one["content"])
    return Row.of([Message("", one["n"], one["role"], "user", one["content"], tool_calls=tuple(calls), digest=digest)])


def ours(case):
    settings, context, shown = case["settings"], [], []
    tail = trigger(case["window"], Policy(0.5, settings["summary_target_ratio"])).tail_tokens
    compressor = Compressor(None, tail, settings["protect_first_n"], settings["protect_last_n"])
    for batch in case["batches"]:
        context += map(row_of, batch)
        if split := compressor.split(context):
            context, shown = split.around(SUMMARY), split.shown
        yield [[row.messages[0].at for row in rows if row.messages] for rows in (context, shown)]


def test_head_and_tail_are_those_of_hermes_own_compressor(hermes, tmp_path):  # noqa: F811
    random, cases = Random(0), []
    for _ in range(100):
        numbers = iter(range(100, 10_000))
        settings = {
            "protect_first_n": random.choice([0, 1, 2, 3, 6]),
            "protect_last_n": random.choice([2, 5, 20, 40]),
            "summary_target_ratio": random.choice([0.1, 0.2, 0.5]),
        }
        batches = [list(turns(random, numbers)) for _ in range(3)]
        window = random.choice([65_536, 128_000, 200_000])
        cases.append({"window": window, "settings": settings, "batches": batches, "summary": SUMMARY})
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    script = Path(__file__).with_name("hermes_compress.py")
    real = json.loads(hermes.run_program([*hermes.converse_command[:2], script, tmp_path / "cases.json"]))
    pairs = [pair for case, theirs in zip(cases, real, strict=True) for pair in zip(ours(case), theirs, strict=True)]
    same = sum(mine == theirs for mine, theirs in pairs)
    print(f"{same} of {len(pairs)} compactions keep and show the same messages")
    # The length of the note that replaces a pruned result is an estimate here.
    assert same >= 0.9 * len(pairs)


def test_a_rehearsal_of_a_real_run_repeats_its_compactions(hermes, tmp_path):  # noqa: F811
    hermes.read_until(2, once_told="Read the notes")
    hermes.converse(f"{RULE}.", "Hello.", "Hello again.", "Read the notes.", "Read the notes again.")
    [real] = read_traces(hermes.home)
    options = {"pins": [RULE], "only_probes": True, "scorer": "lexical", "out": tmp_path / "out", "rounds": 2}
    rehearse(hermes.home, summarisers=f"echo {SUMMARY}", configs=hermes.config, **options)
    [rehearsed] = read_traces(tmp_path / "out" / "variant-1.1.jsonl")
    ids = [message.id for message in real.messages]
    (first, *_, last), (our_first, our_last) = real.compactions, rehearsed.compactions
    # The log does not hold the tools' definitions, so the trigger may come one call later.
    assert 0 <= our_first.position - first.position <= 2 and our_first.trigger == "auto"
    assert set(our_first.kept) - set(ids[first.position :]) == set(first.kept)
    assert ids[0] in first.kept and ids[0] not in {*last.kept, *our_last.kept}
