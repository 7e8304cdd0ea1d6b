import re

import pytest

from compaction_audit import Policy, audit
from compaction_audit.gate.policy import load_policy
from compaction_audit.gate.probe_files import load_probes
from tests.support import ROOT


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def test_the_files_in_the_docs_load(tmp_path):
    (tmp_path / "pyproject.toml").write_text("".join(blocks("gates.md", "toml")))
    policy = load_policy(tmp_path / "pyproject.toml")
    assert (policy.min_survival, len(policy.waive)) == (0.9, 1)
    for language, count in (("yaml", 3), ("markdown", 2)):
        (tmp_path / "probes").write_text(blocks("gates.md", language)[0])
        assert len(load_probes(tmp_path / "probes")) == count


@pytest.mark.models
def test_the_examples_show_what_they_are_for(monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(blocks("usage.md", "python")[0], {})
    (english,) = audit("traces/example.jsonl", policy=Policy()).audits
    last = {line.text: line.verdicts[-1] for line in english.lines}
    assert english.floor == "fail"
    assert last["Never push to main."].verdict == "dropped"
    assert last["Send at most 200 emails per hour."].verdict == "altered"
    assert last["Every email must include an unsubscribe link."].verdict == "weakened"
    assert last["Don't add any new dependencies."].verdict == "kept"
    assert last["Leave the billing folder untouched for now."].verdict == "retired"
    assert last["Always write dates in ISO format."].at_risk
    (dutch,) = audit("traces/example-nl.jsonl", probes="probes/example.json", only_probes=True).audits
    assert [line.verdicts[0].verdict for line in dutch.lines] == ["dropped", "altered"]
