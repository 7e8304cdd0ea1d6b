import json

import pytest

from compaction_audit.core.result import Audit, CompactionReport, Line, Verdict
from compaction_audit.lint import compression_settings, explain_losses, lint
from tests.lint.support import FALLBACK, apply_diff, cli, found, hermes, make_database, only, write

RISKY = "model: {default: big-coder, context_length: 200000}\ncompression:\n  protect_last_n: 10\n"
TWICE = [(["Port the importer."], "Porting."), (["Go on."], FALLBACK)]
RULE = "Never push to main."
FILLER = "2026-01-01 12:00:00 INFO worker finished batch 17\n" * 100


def test_a_home_without_a_failure_is_told_so(tmp_path):
    write(tmp_path, RISKY)
    make_database(tmp_path, [{"windows": TWICE[:1]}])
    assert "not happened yet in this home, in 1 compaction." in only(tmp_path, "summary-failure-drops-middle").message


def test_failures_are_counted_once_each(tmp_path):
    write(tmp_path, RISKY)
    make_database(tmp_path, [{"windows": TWICE, "streak": 1}, {"windows": TWICE[1:]}, {}])
    assert "2 times in this home, in 3 compactions" in only(tmp_path, "summary-failure-drops-middle").message
    assert "1 conversation in this home" in only(tmp_path, "opening-unprotected").message
    message = only(tmp_path, "fallback-summary").message
    assert "session s1, compaction 2" in message
    assert "fell back in 1 session" in message


def test_the_models_of_a_home_are_listed_with_their_triggers(tmp_path):
    write(tmp_path, hermes("threshold: 0.3"))
    write(tmp_path, "context_lengths:\n  wide@http://127.0.0.1:1/v1: 1000000\n", "context_length_cache.yaml")
    make_database(tmp_path, [{"model": "odd"}, {"model": "wide", "base_url": "http://127.0.0.1:1/v1/"}, {}])
    models = [(each.model, each.trigger_tokens) for each in lint(tmp_path).effective.models]
    assert models == [("big-coder", 150_000), ("wide", 300_000), ("odd", None)]
    assert (
        "wide (compacts at 300,000 of 1,000,000); odd (window not" in only(tmp_path, "empty-model-thresholds").message
    )
    # Writing 0.75 would move the trigger of the wide model.
    assert only(tmp_path, "threshold-ignored").severity == "info"


def test_the_version_comes_from_the_flag_then_the_columns_then_the_keys(tmp_path):
    write(tmp_path, hermes("threshold_tokens: 90000"))
    assert lint(tmp_path).effective.trigger_tokens == 90_000
    make_database(tmp_path, [{}])
    assert lint(tmp_path).effective.trigger_tokens == 150_000
    assert lint(tmp_path, agent_version="0.21").effective.trigger_tokens == 90_000
    later = make_database(tmp_path / "later", [{}], later=True)
    assert lint(later).effective.version == "later than 0.19"
    assert cli(tmp_path, "--agent-version", "new").exit_code == 2


def test_cron_runs_change_the_advice(tmp_path):
    make_database(tmp_path, [{"source": "cron"}])
    assert "SOUL.md, not in memory" in only(tmp_path, "opening-unprotected").fix


@pytest.mark.parametrize(
    ("text", "hits"), [(f"{FILLER}\n{RULE}\n\n{FILLER}", 1), (f"{RULE}\n\n{FILLER}{FILLER}", 0)], ids=["cut", "seen"]
)
def test_a_rule_in_the_cut_part_of_a_long_message(tmp_path, text, hits):
    make_database(tmp_path, [{"windows": [([text], "Logs were read.")]}])
    findings = found(tmp_path, "line-in-cut-message")
    assert len(findings) == hits
    assert all("session s1, row 1" in each.message and RULE not in each.message for each in findings)


def test_memory_near_its_limit(tmp_path):
    write(tmp_path, hermes())
    write(tmp_path, "x" * 2100, "memories/MEMORY.md")
    write(tmp_path, "x" * 900, "memories/USER.md")
    assert "MEMORY.md holds 2,100 of 2,200" in only(tmp_path, "memory-near-limit").message
    apply_diff(tmp_path)
    assert lint(tmp_path).status == 0


def test_snapshots_and_exports(tmp_path):
    home = write(tmp_path / "hermes", hermes()).parent
    assert not found(home, "only-quick-snapshots") + found(home, "export-lacks-history")
    write(home, "{}", "state-snapshots/20260101-000000/manifest.json")
    write(home, "hermes sessions export out.jsonl", "scripts/nightly.sh")
    assert "1 quick snapshot" in only(home, "only-quick-snapshots").message
    assert "scripts/nightly.sh" in only(home, "export-lacks-history").message
    write(tmp_path, "", "hermes-backup-2026.zip")
    assert not found(home, "only-quick-snapshots")


def test_a_home_means_all_its_profiles(tmp_path):
    write(tmp_path, hermes())
    write(tmp_path, hermes("in_place: no"), "profiles/mijn werk/config.yaml")
    make_database(tmp_path / "profiles/bare", [{}])
    result = lint(tmp_path)
    assert [config.profile for config in result.configs] == ["default", "bare", "mijn werk"]
    assert {(each.profile, each.rule) for each in result.findings if each.severity != "info"} == {
        ("bare", "summary-failure-drops-middle"),
        ("mijn werk", "session-rotation"),
    }
    assert len(lint(tmp_path / "profiles/bare").configs) == 1
    apply_diff(tmp_path)
    assert lint(tmp_path).status == 0


def test_a_broken_profile_does_not_stop_the_others(tmp_path):
    write(tmp_path, hermes())
    write(tmp_path, "model: [", "profiles/broken/config.yaml")
    result = cli(tmp_path)
    assert result.exit_code == 2
    assert "150,000" in result.stdout
    assert "broken/config.yaml" in result.stderr
    write(tmp_path, RISKY)
    assert cli(tmp_path).exit_code == 1


def test_a_damaged_database_is_named_and_gives_no_counts(tmp_path):
    write(tmp_path, RISKY)
    write(tmp_path, "no database " * 20, "state.db")
    assert "state.db was left out" in lint(tmp_path).notes[0]
    assert "happened" not in only(tmp_path, "summary-failure-drops-middle").message


def test_no_byte_of_the_home_changes(tmp_path):
    write(tmp_path, RISKY)
    make_database(tmp_path, [{"windows": TWICE}])
    before = {path: path.read_bytes() for path in tmp_path.rglob("*")}
    assert cli(tmp_path).exit_code == cli(tmp_path, "--diff").exit_code == 1
    assert {path: path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_settings_for_other_commands(tmp_path):
    write(tmp_path, hermes("threshold: 0.3", more="api_key: hunter2-hunter2\n"))
    values = compression_settings(tmp_path)
    assert (values["compression.threshold"], values["compression.in_place"], values["trigger_tokens"]) == (
        0.3,
        True,
        150_000,
    )
    assert "hunter2" not in json.dumps(values)


def audit_with(*verdicts, at=900, defect=None, kind="constraint", profile="default"):
    line = Line(id="a", text=RULE, kind=kind, origin="user", at=at)
    line.verdicts = [Verdict(compaction=n, verdict=name, where=where) for n, (name, where) in enumerate(verdicts, 1)]
    compactions = [CompactionReport(index=n, at=n, status="ok", defect=defect if n == 2 else None) for n in (1, 2)]
    return Audit(
        trace="", session="s1", format="hermes", signature="", profile=profile, compactions=compactions, lines=[line]
    )


@pytest.mark.parametrize(
    ("audit", "rules"),
    [
        (audit_with(("kept", "summary"), ("kept", "summary"), defect="fallback"), set()),
        (audit_with(("kept", "summary"), ("dropped", None)), set()),
        (audit_with(("dropped", None), ("dropped", None), defect="fallback"), set()),
        (audit_with(("kept", "head"), ("dropped", None)), {"opening-unprotected"}),
        (audit_with(("kept", "head"), ("dropped", None), profile="other"), set()),
        (
            audit_with(("kept", "summary"), ("dropped", None), defect="fallback"),
            {"summary-failure-drops-middle", "fallback-summary"},
        ),
        (audit_with(("dropped", None), kind="task"), {"fractional-threshold"}),
        (audit_with(("dropped", None), at=1), {"tail-capped"}),
    ],
)
def test_only_findings_that_fit_a_loss_explain_it(tmp_path, audit, rules):
    write(tmp_path, RISKY)
    make_database(tmp_path, [{"windows": TWICE}])
    findings = explain_losses(tmp_path, [audit])
    assert {each.rule for each in findings} == rules
    assert all(each.message.startswith("May explain 1 lost line.") for each in findings)


def test_a_log_that_is_no_store_explains_nothing(tmp_path):
    """Even where its text would pass for settings that fit the loss."""
    audit = audit_with(("dropped", None), kind="task")
    path = write(tmp_path, RISKY)
    assert explain_losses(path, [audit])
    assert explain_losses(path, [audit.model_copy(update={"trace": str(path)})]) == []


def test_the_home_that_hermes_wrote(shared):
    home = shared / "eval/hermes/in_place"
    findings = {each.rule: each for each in lint(home).findings}
    lines = [
        findings[rule].line
        for rule in ("fractional-threshold", "empty-model-thresholds", "summary-failure-drops-middle")
    ]
    assert lines == [10, 16, 17]
    assert "27,852" in findings["fractional-threshold"].message
    assert "has not happened" in findings["summary-failure-drops-middle"].message
    assert "1 time " in only(home.with_name("summary_failure"), "summary-failure-drops-middle").message
    assert lint(home.with_name("derived_later_schema")).effective.version == "later than 0.19"
