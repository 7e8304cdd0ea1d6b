import json

import pytest

from compaction_audit.lint import lint
from tests.lint.support import hermes, only, write


def test_every_reference_row_is_matched_exactly(shared, tmp_path):
    reference = json.loads((shared / "eval/hermes/thresholds.json").read_text())
    (rows,) = [value for value in reference.values() if isinstance(value, list)]
    assert len(rows) == 44
    for row in rows:
        config = {
            "model": {key: row[key] for key in ("context_length", "max_tokens")},
            "compression": {key: row[key] for key in ("threshold", "target_ratio")},
        }
        effective = lint(write(tmp_path, json.dumps(config))).effective
        assert effective.threshold == row["effective_threshold"], row
        for key in ("trigger_tokens", "tail_token_budget", "max_summary_tokens"):
            assert getattr(effective, key) == row[key], row


@pytest.mark.parametrize(
    ("window", "lines", "version", "tokens"),
    [
        (128_000, ["threshold: 0.3"], "0.19.0", 96_000),
        (511_999, ["threshold: 0.3"], "0.19.0", 383_999),
        (512_000, ["threshold: 0.3"], "0.19.0", 153_600),
        (65_536, [], "0.19.0", 64_000),
        (65_536, [], "0.20.0", 55_705),
        (80_000, [], "0.20.0", 64_000),
        (200_000, ["threshold_tokens: 90000"], "0.19.0", 150_000),
        (200_000, ["threshold_tokens: 90000"], "later", 90_000),
        (200_000, ["model_thresholds: {big: 0.8, big-coder: 0.9}"], "later", 180_000),
        (200_000, ["model_thresholds: {big: 0.4}"], "later", 150_000),
        (200_000, ["model_thresholds: {BIG: 0.9}"], "later", 150_000),
        (200_000, ["model_thresholds: {big: 0.9}"], "v2026.7.20", 150_000),
        (200_000, ["enabled: false"], "0.19.0", None),
    ],
)
def test_trigger(tmp_path, window, lines, version, tokens):
    path = write(tmp_path, hermes(*lines, window=window))
    assert lint(path, agent_version=version).effective.trigger_tokens == tokens


def test_a_scoped_key_wins_a_tie_for_its_provider_only(tmp_path):
    text = "model: {default: big, provider: %s}\ncompression:\n  model_thresholds: {big: 0.8, 'nous:big': 0.9}\n"
    assert lint(write(tmp_path, text % "nous"), window=200_000).effective.trigger_tokens == 180_000
    assert lint(write(tmp_path, text % "custom"), window=200_000).effective.trigger_tokens == 160_000


@pytest.mark.parametrize(("autoraise", "tokens"), [("true", 231_200), ("false", 204_000)])
def test_the_codex_route_raises_the_threshold(tmp_path, autoraise, tokens):
    text = f"model: {{default: gpt-5.5, provider: openai-codex}}\ncompression: {{codex_gpt55_autoraise: {autoraise}}}\n"
    assert lint(write(tmp_path, text), window=272_000).effective.trigger_tokens == tokens


def test_the_lean_tail_follows_the_window(tmp_path):
    path = write(tmp_path, hermes("tail_mode: lean", window=600_000))
    assert lint(path).effective.tail_token_budget == 15_000


def test_without_a_window_common_ones_are_shown(tmp_path):
    path = write(tmp_path, hermes("threshold: 0.3", window=None))
    assert lint(path).effective.trigger_tokens is None
    message = only(path, "fractional-threshold").message
    assert all(part in message for part in ("96,000", "150,000 on 200K", "300,000 on 1M", "task boundary"))
    assert only(path, "threshold-ignored").message.startswith("If ")


def test_where_the_window_comes_from(tmp_path):
    base = "model: {default: m, base_url: 'http://127.0.0.1:1/v1/'}\n"
    path = write(tmp_path, base)
    write(
        tmp_path, "context_lengths:\n  m@http://127.0.0.1:1/v1: 128000\n  m@other: 99000\n", "context_length_cache.yaml"
    )
    assert lint(path).effective.window == 128_000
    base += "custom_providers:\n- {base_url: 'http://127.0.0.1:1/v1', models: {m: {context_length: 140000}}}\n"
    assert lint(write(tmp_path, base)).effective.window == 140_000
    assert lint(write(tmp_path, base + "context_length: 160000\n")).effective.window == 160_000
    assert lint(path, window=300_000).effective.window == 300_000


@pytest.mark.parametrize(
    ("version", "tokens"), [("0.19.0", 120_000), ("0.20.1", 120_000), ("0.21.4", 150_000), ("later", 150_000)]
)
def test_only_older_builds_reserve_max_tokens(tmp_path, version, tokens):
    path = write(tmp_path, "model:\n  context_length: 200000\n  max_tokens: 40000\n")
    result = lint(path, agent_version=version)
    assert result.effective.trigger_tokens == tokens
    assert any(finding.rule == "max-tokens-ignored" for finding in result.findings) == (tokens == 150_000)
