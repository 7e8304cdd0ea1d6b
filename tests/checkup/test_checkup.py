import pytest

from compaction_audit.checkup import home as checkup
from compaction_audit.core.errors import NoScoreError
from tests.agents.hermes.homes import FACTS, Home, fingerprint, system_prompt, write_metrics
from tests.checkup.commands import flowing, run, run_json

RULES = ("Keep force-pushes off protected branches.", "Do not email customers without asking me.")
PINS = ("--only-probes", "--pin", RULES[0], "--pin", RULES[1])
SOUND = """\
model: {default: test-model, context_length: 200000}
compression: {threshold: 0.75, protect_first_n: 0, abort_on_summary_failure: true, prepare_ahead: true}
telemetry: {shared_metrics: {enabled: true}}
"""


def use(home, kept):
    chat = home.chat(prompt=system_prompt(FACTS))
    chat.user(" ".join(RULES))
    chat.work(3)
    chat.compact("## Constraints & Preferences\n" + "\n".join(f"- {rule}" for rule in kept), head=0)
    chat.work()
    home.remember(FACTS)
    write_metrics(home.folder, [(1, {"event": "pass_completed"}, 4), (1, {"event": "used"}, 3)])
    snapshot = home.snapshot()
    home.commit()
    return snapshot


@pytest.fixture
def sound(tmp_path):
    with Home(tmp_path / "sound", later=True, config=SOUND) as home:
        home.newest = use(home, RULES)
        yield home


def test_the_page_opens_with_two_numbers_and_a_yes_or_no(hermes):
    use(hermes, RULES[1:])
    result = run("checkup", hermes.folder, *PINS)
    survived, counter, snapshot = map(flowing, result.stdout.splitlines()[:3])
    assert result.exit_code == 1
    assert survived == "Lines survived 1 of 2 still intact at the end, each counted once"
    assert counter.startswith("Prepared summaries 3 of 4 used")
    assert snapshot == "Snapshot restores yes (23 hours old)"
    assert RULES[0] in result.stdout
    assert "abort_on_summary_failure" in result.stdout
    assert "sk-test" not in result.output


def test_a_sound_home_passes_and_its_parts_equal_their_commands(sound):
    status, document = run_json("checkup", sound.folder, *PINS)
    assert (status, document["floor"], document["lines"]["kept"], document["errors"]) == (0, "pass", 2, [])
    for part in ("lint", "memory", "prepared"):
        own = run_json(part, sound.folder)[1]
        assert document[part].keys() == own.keys()
    assert document["audit"] == run_json("audit", sound.folder, *PINS)[1]


@pytest.mark.parametrize("part", ["snapshot", "memory", "lint"])
def test_any_part_can_fail_it(sound, part):
    if part == "snapshot":
        (sound.newest / "state.db").write_bytes(b"")
    elif part == "memory":
        sound.remember(FACTS[1:])
    else:
        sound.write("config.yaml", SOUND.replace("failure: true", "failure: false"))
    result = run("checkup", sound.folder, *PINS)
    assert (result.exit_code, result.stdout.count("FAIL")) == (1, 1)


def test_a_part_that_cannot_run_stops_no_other(sound, monkeypatch):
    def no_model(*_):
        raise NoScoreError("the model is missing")

    monkeypatch.setattr(checkup, "run", no_model)
    result = run("checkup", sound.folder)
    assert (result.exit_code, "the model is missing" in result.stderr) == (3, True)
    assert flowing(result.stdout).startswith("Lines survived not checked")
    assert "Snapshot restores yes" in flowing(result.stdout)


def test_the_live_database_is_never_taken_for_a_snapshot(hermes):
    assert run_json("checkup", hermes.folder / "state.db")[1]["snapshot"]["problems"] == ["there is no snapshot"]


def test_one_profile(lived_in):
    document = run_json("checkup", lived_in.folder, "--profile", "default", "--since", "3d")[1]
    lists = [document["audit"]["audits"], document["memory"]["audits"], document["lint"]["findings"]]
    lists += [document["prepared"]["profiles"], document["snapshot"]["snapshots"]]
    assert [{item["profile"] for item in items} for items in lists] == [{"default"}] * 5


def test_a_lived_in_home_fits_one_page(lived_in):
    lines = run("checkup", lived_in.folder).stdout.splitlines()
    assert len(lines) <= 45
    assert max(map(len, lines)) <= 80


@pytest.mark.parametrize("is_live", [True, False])
@pytest.mark.parametrize("command", ["audit", "lint", "memory", "prepared", "snapshot", "checkup"])
def test_no_byte_of_the_home_changes(tmp_path, command, is_live):
    home = Home(tmp_path)
    use(home, RULES[1:])
    if not is_live:
        home.db.close()
    before = fingerprint(tmp_path)
    assert ("state.db-wal" in before) == is_live
    assert run(command, tmp_path).stdout
    assert fingerprint(tmp_path) == before
    assert len(list(tmp_path.rglob("*-shm"))) == is_live
    home.db.close()
