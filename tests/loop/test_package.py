import json

import pytest

from compaction_audit import loop
from compaction_audit.core.errors import InputError
from compaction_audit.loop.package import Settings, read_loop_file
from compaction_audit.scoring.scorer import SCORERS
from tests.loop.project import COMMANDS, FILES, GOAL


def test_init_writes_the_package_and_status_reads_it(tmp_path):
    loop.init(tmp_path)

    assert {path.name for path in (tmp_path / "goals").iterdir()} == {
        *("goal.md", "facts.md", "plan.md", "LOOP.md", "STATE.md", "corpus", "rounds")
    }
    assert loop.status(tmp_path).state == "new"


def test_init_overwrites_nothing(project):
    result = project.cli("init", "--format", "json")

    assert project.read("goals/goal.md") == GOAL
    assert sorted(name.rpartition("goals/")[2] for name in json.loads(result.stdout)["written"]) == [
        *("STATE.md", "facts.md", "plan.md", "rounds/.gitkeep")
    ]
    assert "nothing was written" in project.cli("init").stdout


def test_a_new_package_says_what_is_missing_until_it_runs(project):
    project.git("rm", "-rq", "goals")
    loop.init(project.root)
    text = project.read("goals/LOOP.md")
    for name in COMMANDS:
        text = text.replace(f"\n{name}: ", f"\n{name}: sh scripts/{name}.sh ")
    steps = [
        ("not set: floor, drive, score, develop", "goals/LOOP.md", text),
        ("there is no goal", "goals/goal.md", GOAL),
        ("there is no request", "goals/corpus/save.txt", FILES["goals/corpus/save.txt"]),
    ]
    for complaint, name, content in steps:
        project.commit()
        with pytest.raises(InputError, match=complaint):
            loop.run(project.root)
        project.write(name, content)
    project.commit()

    assert project.round().outcome == "kept"
    assert "<!--" not in project.read("goals/rounds/001/brief.md")


def test_the_contracts_own_yaml_is_read(tmp_path):
    path = tmp_path / "LOOP.md"
    path.write_bytes(
        b"\xef\xbb\xbf---\r\nreset: true   # nothing to do\r\nfloor: pytest -q\r\nsamples: '5'\r\nfree: ./src/\r\n"
        b"timeout: {default: 90s, develop: 2h}\r\ntraces: ~/.hermes\r\npropose:\r\n---\r\nProse.\r\n---\r\nMore.\r\n"
    )

    settings, procedure = read_loop_file(path)

    assert (settings.reset, settings.floor, settings.samples, settings.free) == ("true", "pytest -q", 5, ["src"])
    assert (settings.seconds("floor"), settings.seconds("develop")) == (90, 7200)
    assert settings.traces == {"drive": ["~/.hermes"], "develop": ["~/.hermes"]}
    assert procedure == "Prose.\n---\nMore."


def test_any_registered_scorer_may_be_named(monkeypatch):
    monkeypatch.setitem(SCORERS, "other", "elsewhere")

    assert Settings(scorer="other").scorer == "other"


def test_defaults():
    settings = Settings()

    assert (settings.rounds, settings.samples, settings.scorer) == (3, 3, "semantic")
    assert (settings.seconds("drive"), settings.seconds("develop")) == (600, 3600)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("floor: x\n", r"LOOP.md:1: error: there are no settings"),
        ("---\nfloor: x\nfrozn: [a]\n---\n", r"(?s)LOOP.md:3: .*no setting `frozn`.*did you mean `frozen`"),
        ("---\n\nsamples: 0\n---\n", r"LOOP.md:3: .*`samples`"),
        ("---\nscorer: best\n---\n", r"LOOP.md:2: .*`scorer`: it should be 'semantic' or 'lexical'"),
        ("---\ntimeout: soon\n---\n", r"`timeout`"),
        ("---\nfloor: [a, b]\n---\n", r"put quotes around it"),
        ("---\nfree: ['../other']\n---\n", r"from the repository's root"),
        ("---\nfloor: a: b\n---\n", r"LOOP.md:2: .*not valid YAML"),
        ("---\n- a\n---\n", r"key: value"),
        ("---\nversion: 2\nnew_key: 1\n---\n", r"(?s)version 2 of the goals format.*upgrade"),
    ],
)
def test_bad_settings_name_their_line(tmp_path, text, message):
    (tmp_path / "LOOP.md").write_text(text)

    with pytest.raises(InputError, match=message):
        read_loop_file(tmp_path / "LOOP.md")


@pytest.mark.parametrize(("text", "message"), [('{"version": 2}', "version 2"), ("{", "damaged"), ("[]", "damaged")])
@pytest.mark.parametrize("name", ["001/round.json", "decisions.json"])
def test_a_newer_or_damaged_record_is_refused(project, name, text, message):
    project.configure({f"goals/rounds/{name}": text})

    result = project.cli("run")

    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize("how", ["edited", "untracked", "staged", "hidden from git status"])
def test_it_starts_only_on_a_clean_work_tree(project, how):
    name = "mine.txt" if how == "untracked" else "README.md"
    project.write(name, "mine\n")
    if how == "staged":
        project.git("add", name)
    if how == "hidden from git status":
        project.git("update-index", "--assume-unchanged", name)
    head = project.git("rev-parse", "HEAD")

    result = project.cli("run")

    assert result.exit_code == 2
    assert "not clean" in result.stderr and name in result.stderr
    assert project.read(name) == "mine\n"
    assert project.git("rev-parse", "HEAD") == head


def test_outside_a_repository_it_says_so(tmp_path):
    loop.init(tmp_path)

    with pytest.raises(InputError, match="git init"):
        loop.run(tmp_path)


def test_it_runs_from_a_subfolder_on_a_detached_head(project):
    project.git("checkout", "-q", "--detach")
    main = project.git("rev-parse", "main")

    assert loop.run(project.root / "src").rounds[0].outcome == "kept"
    assert project.git("rev-parse", "main") == main != project.git("rev-parse", "HEAD")


def test_records_are_kept_whatever_the_repository_ignores_or_converts(project):
    project.configure({".gitignore": "state/\n*.patch\n*.json\n", ".gitattributes": "* text\n"})
    project.script(drive="sh src/app.sh; printf 'a\\r\\nb' >\"$GOAL_OUT/screen.txt\"")

    project.run()

    assert {"goals/rounds/001/change.patch", "goals/rounds/001/round.json"} <= set(project.git("ls-files").split())
    assert (project.root / "goals/rounds/001/after-1/files/screen.txt").read_bytes() == b"a\r\nb"
