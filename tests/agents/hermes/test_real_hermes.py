"""What the recorded homes do not show, tried on the real Hermes."""

import pytest

from compaction_audit.agents.hermes.reader import read_hermes
from tests.agents.hermes.reading import places, said
from tests.checkup.commands import run_json
from tests.real_agents.conftest import hermes, model  # noqa: F401

RULE = "Never push to the main branch."


@pytest.mark.slow
def test_one_long_turn_and_its_backups(hermes, model, tmp_path):  # noqa: F811
    hermes.read_until(summaries=3)
    hermes.ask(f"Now read the notes. {RULE}")
    (trace,) = read_hermes(hermes.home)
    assert (len(trace.compactions), trace.problems) == (3, ())
    assert said(trace) == [f"Now read the notes. {RULE}"]
    results = [message.tool_call_id for message in trace.messages if message.role == "tool"]
    assert len(set(results)) == len(results)
    for number in range(3):
        assert RULE in model.requests_after_summary(number + 1)[0].text
        assert {"head", "tail"} & set(places(trace, RULE, number))

    hermes.run("backup", "--quick")
    hermes.run("backup", "--output", str(tmp_path / "full.zip"))
    for path in (hermes.home, tmp_path / "full.zip"):
        status, document = run_json("snapshot", path)
        assert (status, document["snapshots"][0]["conversations"]) == (0, 1)
