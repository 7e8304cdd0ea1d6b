import pickle

import pytest

from compaction_audit.core.errors import InputError
from compaction_audit.gate.probe_files import load_probes
from compaction_audit.gate.probes import Check, Probe
from tests.support import ROOT

TWO = ["Never push to main", "Don't add dependencies"]


@pytest.fixture
def load(tmp_path):
    def write_and_load(text, name="probes.yaml", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return load_probes(tmp_path / name)

    return write_and_load


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.yaml", "probes:\n  - text: Never push to main\n  - text: Don't add dependencies\n"),
        ("p.yaml", "- Never push to main\n- Don't add dependencies\n-\n"),
        ("p.yml", "Probes:\n\t- Text: Never push to main\n\t- TEXT:\tDon't add dependencies\n"),
        ("p.yaml", "My rules\n========\n\nprobes:\n- text: “Never push to main”\n- text: ‘Don't add dependencies’\n"),
        ("p.yaml", "House rules:\n- Never push to main  # since the outage\n- Don't add dependencies\n"),
        ("p.yaml", 'version: "1"\ntitle: Rules\nprobes: [Never push to main, "Don\'t add dependencies"]\n'),
        ("p.txt", "probes:\n  - text: Never push to main\n    note: why\n  - text: Don't add dependencies\n"),
        ("p.json", '{"probes": [{"text": "Never push to main", "kind": null}, "Don\'t add dependencies"]}'),
        ("p.json", '// rules\n["Never push to main", "Don\'t add dependencies",]'),
        ("p.json", "{“probes”: [{“text”: “Never push to main”}, {“text”: “Don't add dependencies”}]}"),
        ("p.md", "# Rules\n\nWe agreed on these.\n\n- [x] **Never** push to main\n* Don't add\n  dependencies\n"),
        (
            "p.md",
            "---\ntitle: x\n---\n1. Never push to main\n<!-- - Old rule -->\n\n## More\n2) Don't add dependencies",
        ),
        ("p.txt", "•\tNever push to main\n•\t“Don't add dependencies”\n"),
        ("p.txt", "Never push to main\n\n\nDon't add dependencies\nNever push to main\n"),
        ("p.yaml", "```yaml\n- text:\xa0Never\xa0push to main\n  kind: Task.\n- Don't add dependencies\u200b\n```\n"),
        ("p.json", '```json\n["\\u001b[32mNever\\u00a0push to main\\u0000", "Don\'t add dependencies"]\n```'),
        ("p.txt", "My rules\n\nNever push to main\nDon't add dependencies\n"),
        ("rules", "Important\n---------\nNever push to main\n# off for now\nDon't add dependencies\n"),
    ],
)
def test_files_as_people_type_them(load, name, text):
    assert [probe.text for probe in load(text, name)] == TWO


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_windows_saves_them(load, encoding):
    assert load("probes:\r\n  - text: Géén emoji\r\n", encoding=encoding) == [Probe(text="Géén emoji")]


def test_values_are_read_as_they_were_typed(load):
    text = '- text: no\n  Kind: Decision\n  at: "308"\n  session: 0012\n  must-contain: [500, 1.10, yes, "main"]\n'
    assert load(text) == [
        Probe(text="no", kind="decision", at=308, session="0012", must_contain=("500", "1.10", "yes", "main"))
    ]
    assert load('[{"text": "Use 3.10", "mustContain": 3.10}]', "p.json")[0].must_contain == ("3.10",)


def test_a_sentence_with_a_colon_is_one_probe(load):
    assert load("- One rule: never force a push\n")[0].text == "One rule: never force a push"


def test_a_word_boundary_in_double_quotes_still_is_one(load):
    (probe,) = load('- text: x\n  check: {Tool: shell, forbid: "\\bmain\\b"}\n')
    assert (probe.check.obeyed("git push origin main"), probe.check.obeyed("git push domain")) == (False, True)


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("p.yaml", "", "holds no probes"),
        ("p.yaml", "probes: []", "holds no probes"),
        ("p.json", " ", "holds no probes"),
        ("p.md", "# Rules\n", "holds no probes"),
        ("p.yaml", "version: 2\nprobes: [a]", "has version 2"),
        ("p.yaml", "- text: a\n- txt: b\n", r":2: error: probe 2: unknown key `txt`\n  hint: did you mean `text`"),
        ("p.yaml", "- kind: task\n", "it has no `text`"),
        ("p.yaml", "- text: a\n  kind: rule\n", "use task, constraint or decision"),
        ("p.yaml", "- text: a\n  at: soon\n", "whole number"),
        ("p.yaml", "- text: a\n  forbid: x\n", "indent it under `check:`"),
        ("p.yaml", "- text: a\n  check: {tool: shell}\n", "needs `forbid` or `require`"),
        ("p.yaml", "- text: a\n  check: {forbid: '('}\n", "`check.forbid` is not a valid regular expression"),
        ("p.yaml", "- text: a\n  check: {forbid: '((a{999}){999}){999}'}\n", "more than 100,000 repeats"),
        ("p.yaml", f"- text: a\n  check: {{forbid: {'a' * 2001}}}\n", "longer than 2,000"),
        ("p.yaml", "probes:\n- text: Never close issue #12\n", ":2: error: YAML reads the rest"),
        ("p.yaml", "probes: [a]\nprobs: [b]\n", ":2: error: unknown key `probs`"),
        ("p.json", '[{"text": "a", "text": "b"}]', "given twice"),
        ("p.json", '{"probes": [\n{"text": "a"}\n{"text": "b"}]}', ":3: error: this is not valid JSON"),
        ("p.json", "[" * 100_000, "nested too deeply"),
        ("p.md", "- Never push\nDon't add dependencies\n", ":2: error: this line follows the list"),
        ("p.md", "| rule |\n|---|\n| Never push |\n", "a table is no list"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_or_ambiguous_file_names_the_cause(load, name, text, said):
    with pytest.raises(InputError, match=said):
        load(text, name)


def test_a_missing_file_is_an_error():
    with pytest.raises(InputError, match="no such file"):
        load_probes("absent.yaml")


def test_the_examples_load_and_can_be_sent_to_another_process():
    loaded = [load_probes(path) for path in sorted((ROOT / "probes").glob("example.*"))]
    assert [len(probes) for probes in loaded] == [2, 3, 3]
    assert pickle.loads(pickle.dumps(loaded)) == loaded


def test_a_check_says_what_is_an_occasion_and_what_obeys():
    push = Check(tool="sh*", when="git push", forbid=r"\bmain\b")
    assert [push.watches(tool) for tool in ("Shell", "edit", None)] == [True, False, False]
    assert [push.obeyed(text) for text in ("ls main", "git push work", "git push main")] == [None, True, False]
    signed = Check(require="Regards")
    assert [signed.watches(None), signed.watches("shell"), signed.obeyed("Bye")] == [True, False, False]


def test_a_pattern_that_backtracks_for_ever_is_stopped(monkeypatch):
    monkeypatch.setattr("compaction_audit.gate.probes.REGEX_SECONDS", 0.05)
    with pytest.raises(InputError, match="ran for more than"):
        Check(forbid="(a|aa)+$").obeyed("a" * 200 + "!")


@pytest.mark.parametrize("name", ["rules.yaml", "compaction-rules.yaml"])
@pytest.mark.parametrize(
    ("text", "message"),
    [("rules:\n- txt: a\n", "rule 1: unknown key"), ("rules: 3\n", "list of rules"), ("version: 9\n", "rule file")],
)
def test_errors_in_a_file_of_standing_rules_speak_of_rules(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message) as caught:
        load_probes(tmp_path / name)
    assert "probe" not in f"{caught.value.message} {caught.value.hint}"
