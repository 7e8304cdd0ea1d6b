import math

import pytest

pytest.importorskip("inspect_ai")

from inspect_ai import Task
from inspect_ai import eval as evaluate
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageUser, CompactionSummary, ModelOutput, ModelUsage, compaction, get_model
from inspect_ai.model._providers.mockllm import MockLLM
from inspect_ai.solver import solver

from compaction_audit import AuditError
from compaction_audit.adapters.inspect_scorer import compaction_floor
from tests.support import KEEPS, LOSES, RULE, example_in


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """Inspect counts tokens with a vocabulary that it would download."""

    async def count(self, text):
        return len(text) // 4

    monkeypatch.setattr(MockLLM, "count_text_tokens", count)
    monkeypatch.setenv("INSPECT_LOG_DIR", str(tmp_path))
    monkeypatch.setenv("INSPECT_DISPLAY", "none")


def mock(summaries):
    waiting = iter(summaries)

    def answer(messages, *_):
        is_summary = "tasked with summarizing" in messages[-1].text
        output = ModelOutput.from_content("mockllm", next(waiting) if is_summary else "Working. " * 250)
        output.usage = ModelUsage(input_tokens=sum(len(one.text) for one in messages) // 4)
        return output

    return get_model("mockllm/model", custom_outputs=answer)


@solver
def chat(turns):
    async def solve(state, generate):
        compact = compaction(CompactionSummary(threshold=1500), prefix=state.messages)
        for turn in range(turns):
            state.messages.append(ChatMessageUser(content=f"Go on with step {turn}." if turn else f"{RULE}."))
            shown, summary = await compact.compact_input(state.messages)
            state.messages += [summary] if summary else []
            state.messages.append((await get_model().generate(shown)).message)
        return state

    return solve


def score_of(summaries, turns):
    sample = Sample("Write the parser.", metadata={"pins": [RULE]})
    task = Task([sample], solver=chat(turns), scorer=compaction_floor(scorer="lexical"))
    [log] = evaluate(task, model=mock(summaries))
    assert log.status == "success", log.error
    return log.samples[0].scores["compaction_floor"]


@pytest.mark.parametrize(("second", "value", "verdict"), [(KEEPS, "C", "kept"), (LOSES, "I", "dropped")])
def test_a_sample_is_scored_on_all_its_compactions(second, value, verdict):
    score = score_of([KEEPS, second], turns=7)
    [line] = [line for line in score.metadata["lines"] if line["pinned"]]
    assert (score.value, [one["verdict"] for one in line["verdicts"]]) == (value, ["kept", verdict])
    assert (RULE in score.explanation) == (value == "I")
    assert score.metadata["invented"] == []


def test_a_sample_without_a_compaction_is_unscored():
    assert math.isnan(score_of([], turns=1).value)


def test_a_wrong_option_fails_before_the_evaluation():
    with pytest.raises(AuditError):
        compaction_floor(probes="absent.yaml")


def test_the_example_in_the_manual_runs():
    names = {"my_agent": lambda: chat(4), "model": mock([LOSES])}
    exec(example_in("rehearsal.md", "compaction_floor"), names)
    assert names["log"].results.scores[0].metrics["accuracy"].value == 0
