import csv
import json

import pytest

from compaction_audit.agents.logs import find_logs, read_traces
from compaction_audit.core.errors import NoScoreError
from tests.agents.conversion import converted, placeless


@pytest.fixture(scope="module")
def logs(shared):
    """Each public log's trace, and its listed number of compactions."""
    with (shared / "sources.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    return {shared / row["file"]: (*read_traces(shared / row["file"]), int(row["compactions"])) for row in rows}


def test_each_log_gives_its_listed_compactions(logs):
    found = {path.name: (len(trace.compactions), trace.problems) for path, (trace, _) in logs.items()}
    assert found == {path.name: (listed, ()) for path, (_, listed) in logs.items()}


def test_each_labelled_quote_is_the_humans_at_its_place(shared, logs):
    checked = 0
    for path in (shared / "eval/real").glob("*.labels.json"):
        labels = json.loads(path.read_text(encoding="utf-8"))
        typed = [message for message in logs[path.with_name(labels["log"])][0].messages if message.origin == "user"]
        for line in labels["lines"]:
            assert any(one.at == line["at"] and line["quote"] in one.text for one in typed), (path.name, line["at"])
            checked += 1
    assert checked > 500


@pytest.mark.slow
def test_each_log_converts_without_change(shared, logs, tmp_path):
    homes = [trace for path in (shared / "eval/hermes").glob("*/state.db") for trace in read_traces(path)]
    assert homes
    for trace in [*homes, *(trace for trace, _ in logs.values())]:
        assert placeless(converted(tmp_path, trace)) == placeless(trace), trace.path


def test_hermes_homes_and_exports_go_to_their_reader(shared):
    folder = shared / "eval/hermes"
    assert [path for path in find_logs(folder) if "in_place" in path.parts] == [folder / "in_place"]
    assert [len(trace.compactions) for trace in read_traces(folder / "rotation/export.jsonl")] == [2]
    with pytest.raises(NoScoreError, match=r"state\.db"):
        list(read_traces(folder / "in_place/export.jsonl"))
