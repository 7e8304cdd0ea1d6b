import pytest

from compaction_audit.lint import lint
from tests.lint.support import cli, failing, found, hermes, only, write

SUMMARISER = "auxiliary:\n  compression:\n    model: small\n    context_length: {}\n"
COUNTING = "telemetry:\n  shared_metrics:\n    enabled: true\n"

# Rule, a config that it hits, severity, line, words of the message, and a config that it leaves alone.
CASES = [
    ("summary-failure-drops-middle", "model: m\n", "warning", 1, "(the default)", hermes()),
    (
        "threshold-ignored",
        hermes("threshold: 0.3"),
        "warning",
        6,
        "uses 0.75",
        hermes("threshold: 0.3", window=512_000),
    ),
    ("threshold-ignored", hermes(), "info", 4, "the default", hermes("threshold: 0.75")),
    (
        "threshold-ignored",
        hermes("threshold: 0.8", "model_thresholds:", "  big: 0.4"),
        "warning",
        8,
        "`big: 0.4`",
        hermes("threshold: 0.8", "model_thresholds: {big: 0.9}"),
    ),
    ("threshold-out-of-range", hermes("threshold: 80"), "warning", 6, "85%", hermes("threshold: 0.8")),
    ("fractional-threshold", hermes("threshold: 0.3"), "info", 6, "150,000 tokens", hermes("enabled: no")),
    (
        "empty-model-thresholds",
        hermes("model_thresholds: {}"),
        "info",
        6,
        "150,000",
        hermes("model_thresholds: {big: 0.8}"),
    ),
    ("opening-unprotected", hermes(), "info", 4, "without showing them", hermes("protect_first_n: 0")),
    ("tail-capped", hermes("protect_last_n: 9"), "info", 6, "only 8", hermes("protect_last_n: 8")),
    (
        "target-ratio-unused",
        hermes("target_ratio: 0.4", "max_attempts: 3"),
        "warning",
        6,
        "lean",
        hermes("target_ratio: 0.4", "tail_mode: legacy"),
    ),
    ("target-ratio-clamped", hermes("target_ratio: 0.05"), "warning", 6, "uses 0.1", hermes("target_ratio: 0.1")),
    ("compaction-disabled", hermes("enabled: false"), "warning", 6, "the turn fails", hermes("enabled: yes")),
    ("no-headroom", hermes(window=65_536), "warning", 1, "98%", hermes("max_attempts: 3", window=65_536)),
    ("window-too-small", hermes(window=32_768), "error", 3, "64,000", hermes(window=64_000)),
    (
        "small-summariser",
        hermes(more=SUMMARISER.format(128_000)),
        "warning",
        9,
        "from 150,000",
        hermes(more=SUMMARISER.format(150_000)),
    ),
    ("small-summariser", hermes(more=SUMMARISER.format(32_000)), "error", 9, "refuses", hermes()),
    (
        "late-compaction",
        hermes(window=1_000_000),
        "info",
        4,
        "500,000",
        hermes("threshold_tokens: 256000", window=1_000_000),
    ),
    (
        "cap-overrides-threshold",
        hermes("threshold_tokens: 90000"),
        "info",
        6,
        "150,000",
        hermes("threshold_tokens: 190000"),
    ),
    (
        "unmatched-model-threshold",
        hermes("model_thresholds: {Big: 0.8}"),
        "warning",
        6,
        "case",
        hermes("model_thresholds: {big: 0.8}"),
    ),
    ("unmatched-model-threshold", hermes("model_thresholds: {tiny: 0.8}"), "info", 6, "no effect", hermes()),
    ("micro-compaction", hermes("micro_compact: true"), "warning", 6, "prompt cache", hermes("micro_compact: false")),
    (
        "micro-compaction",
        hermes("micro_compact: true", "micro_compact_every_n_turns: 10"),
        "info",
        6,
        "10 turns",
        hermes(),
    ),
    (
        "prepared-counter-off",
        hermes("prepare_ahead: true"),
        "info",
        1,
        "shared_metrics",
        hermes("prepare_ahead: true", more=COUNTING),
    ),
    ("session-rotation", hermes("in_place: false"), "warning", 6, "new id", hermes("in_place: 'on'")),
    ("other-engine", hermes(more="context:\n  engine: lcm\n"), "info", 7, "another engine", hermes()),
    ("value-from-environment", hermes("threshold: ${LIMIT}"), "info", 6, "environment", hermes("threshold: 0.8")),
]


@pytest.mark.parametrize(("rule", "bad", "severity", "line", "words", "good"), CASES, ids=[case[0] for case in CASES])
def test_rule(tmp_path, rule, bad, severity, line, words, good):
    finding = only(write(tmp_path, bad), rule)
    assert (finding.severity, finding.line) == (severity, line)
    assert words in finding.message
    assert not found(write(tmp_path, good), rule)


def test_a_later_key_has_no_effect_on_the_release(tmp_path):
    path = write(tmp_path, hermes("threshold_tokens: 90000", "micro_compact: false", "model_thresholds: {}"))
    assert only(path, "needs-later-version", agent_version="0.19.0").key == "compression.threshold_tokens"
    assert not found(path, "needs-later-version")


def test_a_colon_in_a_model_key_is_read_as_a_provider(tmp_path):
    path = write(
        tmp_path,
        "model: {default: 'llama:70b', provider: custom}\ncompression:\n  model_thresholds:\n    llama:70b: 0.9\n",
    )
    assert only(path, "unmatched-model-threshold").fix == "Write `custom:llama:70b`."


def test_another_engine_silences_the_compressors_rules(tmp_path):
    path = write(tmp_path, "context: {engine: lcm}\ncompression: {threshold: 0.3}\n")
    assert [finding.rule for finding in lint(path, window=200_000).findings] == ["other-engine"]


def test_rules_are_ignored_by_name(tmp_path):
    path = write(tmp_path, hermes("threshold: 0.3", "in_place: false"))
    assert failing(path, ignore=["session-rotation"]) == {"threshold-ignored"}
    result = cli(path, "--ignore", "session-rotation,threshold-ignored")
    assert result.exit_code == 0
    assert "2 ignored" in result.stdout
    mistyped = cli(path, "--ignore", "session-rotaton")
    assert mistyped.exit_code == 2
    assert "did you mean session-rotation?" in mistyped.stderr
