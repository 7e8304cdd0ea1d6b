"""Configs as people type them. The report is what Hermes would make of each."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compaction_audit.agents.hermes.lint.schema import SCHEMA
from compaction_audit.core.errors import AuditError
from compaction_audit.lint import lint
from tests.lint.support import cli, failing, hermes, only, write

CLEAN = hermes("threshold: 0.8", "protect_last_n: 10")


def outcome(path):
    result = lint(path)
    return [(each.rule, each.message) for each in result.findings], result.effective.settings


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  \n\n"),
        "---\n# Mijn instellingen, café\n" + CLEAN.rstrip(),
        CLEAN.replace("0.8", '"0.8"').replace(": 10", ": '10'").replace("200000", '"200000"'),
        CLEAN.replace("true", "yes"),
        CLEAN.replace("true", "On"),
        CLEAN.replace("true", '"TRUE"'),
        CLEAN.replace("200000", "200_000").replace("0.8", ".80"),
        "base: &base {threshold: 0.2, protect_last_n: 10}\n" + hermes("<<: *base", "threshold: 0.8"),
        CLEAN + "  a_key_of_next_year: 1\n",
    ],
)
def test_spellings_that_hermes_takes_change_nothing(tmp_path, text):
    assert outcome(write(tmp_path, text)) == outcome(write(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("line", "words", "fix"),
    [
        ("threshold: 0,8", "fails on it", "0.8"),
        ("threshold: 80%", "fails on it", "0.8"),
        ("threshold: “0.8”", "curly quotes", "0.8"),
        ("threshold:", "is empty", "a number"),
        ("threshold: .nan", "fails on it", "a number"),
        ("threshold: [0.8]", "a list", "a number"),
        ("protect_last_n: '10.0'", "fails on it", "10"),
        ("enabled: 'on'", "reads it as false", "true"),
        ("enabled: ja", "reads it as false", "true"),
        ("threshold_tokens: 200k", "cannot use it", "200000"),
        ("threshold_tokens: 200.000", "makes it 200", "200000"),
        ("codex_app_server_auto: off", "`native`", '"off"'),
        ("tail_mode: Legacy", "cannot use it", '"legacy"'),
        ("model_thresholds: [big]", "a list", "a mapping"),
    ],
)
def test_wrong_types(tmp_path, line, words, fix):
    finding = only(write(tmp_path, hermes(line)), "wrong-type")
    assert (finding.severity, finding.line) == ("error", 6)
    assert words in finding.message
    assert finding.fix.startswith(f"Write {fix}")


@pytest.mark.parametrize("key", ["Threshold", "THRESHOLD", "treshold", "thresholds", "threshold_percent"])
def test_a_misspelt_key_is_ignored_and_named(tmp_path, key):
    path = write(tmp_path, hermes(f"{key}: 0.9"))
    assert only(path, "misspelt-key").fix == "Rename it to `threshold`."
    assert lint(path).effective.trigger_tokens == 150_000


@pytest.mark.parametrize("section", ["Compression", "compresion", "compaction"])
def test_a_misspelt_section_leaves_the_defaults(tmp_path, section):
    assert failing(write(tmp_path, CLEAN.replace("compression", section))) == {
        "misspelt-key",
        "summary-failure-drops-middle",
    }


@pytest.mark.parametrize("more", ["threshold: 0.9\n", "compression.threshold: 0.9\n", "agent:\n  threshold: 0.9\n"])
def test_a_misplaced_key(tmp_path, more):
    path = write(tmp_path, hermes(more=more))
    assert failing(path) == {"misplaced-key"}
    assert lint(path).effective.trigger_tokens == 150_000


def test_a_second_section_replaces_the_first(tmp_path):
    path = write(tmp_path, CLEAN + "compression:\n  threshold: 0.9\n")
    assert failing(path) == {"duplicate-key", "summary-failure-drops-middle"}
    assert "line 4" in only(path, "duplicate-key").message


@pytest.mark.parametrize(
    ("data", "flaw"),
    [
        (CLEAN.replace("  ", "\t").encode(), "tabs"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (CLEAN.encode("utf-16-be"), "UTF-16"),
        (CLEAN.encode("utf-32"), "UTF-32"),
        (f"# café\n{CLEAN}".encode("cp1252"), "Windows-1252"),
    ],
)
def test_a_file_that_hermes_cannot_read_fails_and_is_still_linted(tmp_path, data, flaw):
    path = write(tmp_path, data)
    assert flaw in only(path, "unreadable-config").message
    effective = lint(path).effective
    assert (effective.loaded, effective.trigger_tokens) == (False, 160_000)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "empty"),
        ("My settings\n" + CLEAN, "config.yaml:2: error: this is not valid YAML"),
        (f"```yaml\n{CLEAN}```\n", "line 1 is a Markdown fence"),
        (CLEAN.replace("threshold: ", "threshold:\xa0"), "line 6 has a no-break space"),
        ("- a\n- b\n", "no settings"),
        ("services:\n  web: {}\n", "no settings of Hermes"),
        (b"\x89PNG\0\0\0", "not a text file"),
        ("model: " + "[" * 100 + "]" * 100, "nested"),
        ("model: " + "[" * 50_000, "error: "),
        ("model: &a [*a]", "not valid YAML"),
        ("model: !!python/name:os.system", "not valid YAML"),
        ("a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)), "aliases"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_no_config_is_refused_clearly(tmp_path, text, words):
    result = cli(write(tmp_path, text))
    assert result.exit_code == 2
    assert words in result.stderr


VALUES = st.sampled_from(
    [
        "",
        "~",
        "0",
        "-1",
        "1",
        "0.3",
        "1e400",
        "1.0e+300",
        "9" * 30,
        "yes",
        "'x'",
        "2026-01-01",
        "[1]",
        "{}",
        "{1: x}",
        "{a: 0.1}",
        "${X}",
        "65536",
        "|\n        text",
    ]
)


@pytest.mark.slow
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from([key for key in SCHEMA.settings if len(key) == 2]), VALUES, max_size=5))
def test_no_value_makes_lint_or_its_patch_crash(tmp_path_factory, values):
    sections = dict.fromkeys(("compression", "model", "memory", "context"), "")
    for (section, name), value in values.items():
        sections[section] += f"  {name}: {value}\n"
    path = write(
        tmp_path_factory.getbasetemp(), "".join(f"{name}:\n{body}" for name, body in sections.items()), "f.yaml"
    )
    assert cli(path, "--diff").exit_code in (0, 1)
    assert cli(path, "--format", "json").exit_code in (0, 1)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(["f.yaml", "settings.json", "config.toml"]),
    st.lists(st.sampled_from([*"\n\t :=,.\"'[]{}#&*!?|-\r\x85", "model", "env", "1"])),
)
def test_no_text_raises_anything_but_our_error(tmp_path_factory, name, pieces):
    path = write(tmp_path_factory.getbasetemp() / "texts", "".join(pieces), name)
    try:
        assert lint(path).configs
    except AuditError as error:
        assert error.status == 2
