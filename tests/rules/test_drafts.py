import json
import shlex

import pytest

from compaction_audit.gate.probe_files import load_probes
from compaction_audit.gate.probes import Check
from compaction_audit.gate.rule_files import user_file
from tests.support import ROOT, run, run_json

pytestmark = pytest.mark.usefixtures("few_programs")

LOG = ROOT / "traces" / "example.jsonl"
FILE = "# Ours.\nprobes:\n  - Never push to main  # since May\n  - text: Be brief\n    check: {forbid: 'x{500}'}\n"
PATTERNS = {"tool": "shell", "when": r"^git ", "forbid": r"push\b.*\bmain\b"}
GOOD = json.dumps(PATTERNS | {"require": None, "breaks": "git push origin main", "obeys": "git push origin fix"})


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "probes.yaml").write_text(FILE)
    return tmp_path / "probes.yaml"


def draft(answer, *more, **how):
    command = f"cat > asked.txt; printf %s {shlex.quote(answer)}"
    return run("probes", "check", LOG, "--ask-command", command, "--answers", "answers", *more, **how)


def test_an_accepted_check_is_saved_and_finds_the_breach(file):
    done = draft(f"Here it is:\n```json\n{GOOD}\n```", "--probes", file, input="y\n")
    assert done.exit_code == 0
    assert "1 of 3 occasions in the logs break it\n     1×  git push origin main" in done.stdout
    assert "git switch -c reminders" in done.stdout
    assert load_probes(file)[0].check == Check(**PATTERNS)
    assert "# Ours." in file.read_text() and "# since May" in file.read_text()
    _, found = run_json(LOG, "--probes", file, "--only-probes", "--scorer", "lexical")
    assert [breach["at"] for line in found["audits"][0]["lines"] for breach in line["breaches"]] == [18]


def test_the_model_gets_the_tools_names_and_nothing_else_of_the_log(file):
    draft(GOOD, "--probes", file)
    asked = (file.parent / "asked.txt").read_text()
    assert "tools are: shell." in asked and "reminder" not in asked


@pytest.mark.parametrize("typed", ["n\n", "\n", ""])
def test_nothing_is_saved_without_consent(file, typed):
    assert draft(GOOD, "--probes", file, input=typed).exit_code == 0
    assert file.read_text() == FILE


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        ("I cannot.", "no valid check"),
        ('{"forbid": "("}', "no valid check"),
        ('{"tool": "shell"}', "no valid check"),
        ("{}", "no pattern can"),
        ('{"forbid": "push", "obeys": "git push origin fix"}', "own examples"),
        ('{"forbid": "master", "breaks": "git push origin main"}', "own examples"),
    ],
)
def test_a_bad_draft_is_never_saved(file, answer, why):
    done = draft(answer, "--probes", file, "--yes")
    assert (done.exit_code, file.read_text()) == (3, FILE)
    assert why in done.stdout


def test_without_a_file_it_takes_the_standing_rules(file):
    run("rules", "add", "Keep our work off the trunk")
    assert draft(json.dumps({"forbid": "it's \\d"}), "--yes").exit_code == 0
    assert load_probes(user_file())[0].check == Check(forbid="it's \\d")
