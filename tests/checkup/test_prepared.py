import sqlite3

import pytest

from tests.agents.hermes.homes import Home, write_metrics
from tests.checkup.commands import flowing, run, run_json

ON = "compression:\n  prepare_ahead: true\ntelemetry:\n  shared_metrics:\n    enabled: yes\n"
USED = {"event": "used", "reason": "none", "wait_bucket": "lt_1s", "origin": "none"}
COUNTS = [
    (1, {"event": "pass_completed", "origin": "turn_end"}, 8),
    (1, USED, 4),
    (3, USED, 2),
    (2, {"event": "discarded", "reason": "text_changed"}, 2),
    (20, USED, 50),
]


def test_last_weeks_counts_by_profile(hermes):
    with Home(hermes.folder / "profiles" / "work", later=True, config=ON) as work:
        write_metrics(work.folder, COUNTS)
    status, document = run_json("prepared", hermes.folder)
    assert (status, document["enabled"], document["used_share"]) == (0, True, 0.75)
    assert [(c["profile"], c["event"], c["reason"], c["wait_bucket"], c["value"]) for c in document["counts"]] == [
        ("work", "discarded", "text_changed", "none", 2),
        ("work", "pass_completed", "none", "none", 8),
        ("work", "used", "none", "lt_1s", 6),
    ]
    assert [(profile["profile"], profile["enabled"]) for profile in document["profiles"]] == [
        ("default", False),
        ("work", True),
    ]
    text = flowing(run("prepared", hermes.folder).stdout)
    assert text.startswith("6 of 8 prepared summaries (75%) were used")
    assert "Reason 2 discarded: text_changed Wait 6 under 1 s" in text
    assert "To start" not in text
    assert run_json("prepared", hermes.folder, "--profile", "default")[1]["counts"] == []


def test_since_widens_the_period_and_the_share_stays_a_share(hermes):
    write_metrics(hermes.folder, COUNTS)
    document = run_json("prepared", hermes.folder, "--since", "30d")[1]
    assert (document["used"], document["used_share"]) == (56, 1)
    assert "It has stopped counting" in run("prepared", hermes.folder).stdout


@pytest.mark.parametrize(
    ("config", "off"),
    [
        ("", ["compression.prepare_ahead", "telemetry.shared_metrics.enabled"]),
        ("compression: {prepare_ahead: true}\ntelemetry: off", ["telemetry.shared_metrics.enabled"]),
        (ON.replace("true", '"false"'), ["compression.prepare_ahead"]),
    ],
)
def test_a_counter_that_is_off_says_what_to_set(hermes, config, off):
    hermes.write("config.yaml", config)
    status, document = run_json("prepared", hermes.folder)
    assert (status, document["enabled"], document["counts"], document["profiles"][0]["off"]) == (0, False, [], off)
    text = run("prepared", hermes.folder).stdout
    assert text.startswith("The counter is not counting.")
    assert "Hermes 0.19" in flowing(text)
    assert "Once nothing else stands in the way, set this" in flowing(text)
    hermes.write("config.yaml", "\n".join(line for line in text.split("\n\n") if line.startswith("  compression:")))
    assert run_json("prepared", hermes.folder)[1]["enabled"]


def test_an_empty_counter_that_is_on_says_what_stands_in_its_way(tmp_path):
    with Home(tmp_path, later=True, config=ON.replace("compression:", "compression:\n  micro_compact: true")):
        text = flowing(run("prepared", tmp_path).stdout)
    assert text.startswith("Nothing was counted")
    assert "micro_compact" in text
    assert "0.19" not in text


@pytest.mark.parametrize(
    ("layout", "edit", "message"),
    [
        ({"table": "counters"}, None, "no table counter_aggregates"),
        ({"value": "total"}, None, "no column value"),
        ({}, "period_start = 'week 7'", "period_start is no date"),
        ({}, "period_start = 20261225", "period_start is no date"),
        ({}, "dimensions_json = '[]'", "names no event"),
        ({}, "value = 'many'", "value is no count"),
    ],
)
def test_another_layout_is_refused(hermes, layout, edit, message):
    path = write_metrics(hermes.folder, COUNTS, **layout)
    if edit:
        db = sqlite3.connect(path, isolation_level=None)
        db.execute(f"UPDATE counter_aggregates SET {edit}")
        db.close()
    result = run("prepared", hermes.folder)
    assert (result.exit_code, result.stdout, message in result.stderr) == (2, "", True)


def test_a_folder_that_is_no_home(tmp_path):
    result = run("prepared", tmp_path)
    assert (result.exit_code, "not a Hermes home" in result.stderr) == (2, True)
