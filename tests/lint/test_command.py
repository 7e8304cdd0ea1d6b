import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
import xmlschema
import yaml

from compaction_audit.lint.run import rules_by_agent
from tests.lint.support import cli, hermes, make_database, write

ROOT = Path(__file__).resolve().parents[2]
SCHEMAS = ROOT / "tests/run/schemas"
BAD = hermes("threshold: 0.3")


@pytest.mark.parametrize("name", ["text", "json", "markdown", "junit", "sarif"])
def test_the_status_is_the_same_in_every_format(tmp_path, name):
    assert cli(write(tmp_path, BAD), "--format", name).exit_code == 1
    assert cli(write(tmp_path, hermes()), "--format", name).exit_code == 0
    assert cli(tmp_path / "absent.yaml", "--format", name).exit_code == 2


def test_the_tally_says_what_could_not_be_read(tmp_path):
    assert "1 input could not be read." in cli(write(tmp_path, hermes()), tmp_path / "absent.yaml").stdout


def test_json(tmp_path):
    document = json.loads(cli(write(tmp_path, BAD), "--format", "json", "--window", "128k").stdout)
    assert document["effective"]["trigger_tokens"] == 96_000
    first = document["findings"][0]
    assert [first[key] for key in ("rule", "severity", "key", "line")] == [
        "threshold-ignored",
        "warning",
        "compression.threshold",
        6,
    ]
    assert all(finding["message"] and finding["fix"] for finding in document["findings"])


def test_junit_fails_only_what_fails_the_run(tmp_path):
    paths = write(tmp_path, BAD), write(tmp_path, "{", "settings.json")
    root = ElementTree.fromstring(cli(*paths, "--format", "junit").stdout)
    assert [failure.get("type") for failure in root.iter("failure")] == ["threshold-ignored"]
    assert (root.get("failures"), root.get("errors")) == ("1", "1")


def test_sarif_points_at_the_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (run,) = json.loads(cli(write(tmp_path, BAD), "--format", "sarif").stdout)["runs"]
    place = run["results"][0]["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == ("config.yaml", 6)
    assert {each["ruleId"] for each in run["results"]} == {rule["id"] for rule in run["tool"]["driver"]["rules"]}
    assert {each["level"] for each in run["results"]} == {"warning", "note"}


def test_junit_and_sarif_follow_their_schemas(tmp_path):
    paths = write(tmp_path, BAD), write(tmp_path, "{", "settings.json")
    xmlschema.validate(cli(*paths, "--format", "junit").stdout, SCHEMAS / "junit-10.xsd")
    schema = json.loads((SCHEMAS / "sarif-2.1.0-rtm.5.json").read_text(encoding="utf-8"))
    jsonschema.validate(json.loads(cli(*paths, "--format", "sarif").stdout), schema)


def test_a_models_name_stays_text(tmp_path):
    path = write(tmp_path, BAD.replace("big-coder", '"<b>a|b</b>\\e[31m"'))
    markdown = cli(path, "--format", "markdown").stdout
    assert "&lt;b&gt;a\\|b" in markdown
    assert "`threshold: 0.3`" in markdown
    assert "\x1b" not in cli(path, color=True, env={"NO_COLOR": "1"}).stdout


def test_text_fits_80_columns_and_says_a_thing_once(tmp_path):
    for folder in (tmp_path, tmp_path / "profiles" / ("long-" * 20)):
        write(folder, "compression:\n  threshold: 0.3\n")
    text = cli(tmp_path).stdout
    assert max(map(len, text.splitlines())) <= 80
    assert text.count("Nothing is then dropped") == 1
    assert text.count("summary-failure-drops-middle") == 2
    assert max(map(len, cli("--list-rules").stdout.splitlines())) <= 80


def test_colour_is_for_terminals_and_respects_no_color(tmp_path):
    path = write(tmp_path, BAD)
    assert "\x1b[" in cli(path, color=True, env={"NO_COLOR": ""}).stdout
    assert "\x1b[" not in cli(path, color=True, env={"NO_COLOR": "1"}).stdout
    assert "\x1b[" not in cli(path).stdout


@pytest.mark.parametrize(
    ("text", "agent"), [(BAD, "hermes"), ('{"env": {}}', "claude-code"), ('# a\nmodel = "m"', "codex")]
)
def test_standard_input(text, agent):
    assert json.loads(cli("-", "--format", "json", input=text).stdout)["effective"]["agent"] == agent


def test_neither_an_engine_nor_matplotlib_is_imported(tmp_path):
    make_database(tmp_path, [{"windows": [(["Never push to main. " * 400], "Nothing.")]}])
    script = (
        "import sys\nfrom compaction_audit.cli.main import main\n"
        "try:\n    main(['lint', sys.argv[1]])\n"
        "finally:\n    heavy = {'torch', 'onnxruntime', 'matplotlib', 'compaction_audit.scoring.assess'}\n"
        "    print('loaded:', *sorted(heavy & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "loaded: compaction_audit.scoring.assess"


def test_the_pre_commit_hook(tmp_path):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert shlex.split(hook["entry"]) == ["audit-compaction", "lint"]
    texts = {
        "config.yaml": hermes(),
        "dotfiles/.hermes/profiles/work/config.yaml": BAD,
        ".claude/settings.local.json": "{}",
        "app/.codex/config.toml": 'model = "m"',
    }
    others = [".github/config.yaml", ".pre-commit-config.yaml", ".vscode/settings.json", ".cargo/config.toml"]
    assert [name for name in [*texts, *others] if re.search(hook["files"], name)] == list(texts)
    assert cli(*(write(tmp_path, text, name) for name, text in texts.items())).exit_code == 1


def test_every_rule_is_documented_with_a_reason_and_a_fix():
    tables = re.findall(r"(?m)^\|.*\| Reason \| Fix \|\n((?:\|.*\n)+)", (ROOT / "docs/lint.md").read_text())
    rows = re.findall(r"(?m)^\| `([a-z-]+)` \|(.*)\|(.*)\|$", "".join(tables))
    assert {name for name, _, _ in rows} == {rule.name for rules in rules_by_agent().values() for rule in rules}
    assert [name for name, reason, fix in rows if not (reason.strip() and fix.strip())] == []
