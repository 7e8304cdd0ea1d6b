import json
import shutil
import sqlite3
import tempfile
import zipfile
from pathlib import Path

import pytest

from compaction_audit.checkup import snapshot as restore
from tests.agents.hermes.homes import DAY, Home, fingerprint
from tests.checkup.commands import flowing, run, run_json, zip_home


@pytest.fixture(autouse=True)
def scratch(tmp_path_factory, monkeypatch):
    """Every test also shows that the scratch folder is removed."""
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert list(folder.iterdir()) == []


def filled(home):
    chat = home.chat()
    chat.work(4)
    chat.compact("Summary.")
    home.chat("second").user("z" * 30_000)
    return home


@pytest.fixture
def snapshot(hermes):
    return filled(hermes).snapshot()


@pytest.fixture
def closed(tmp_path):
    for folder in (tmp_path / "closed", tmp_path / "closed" / "profiles" / "work"):
        with Home(folder) as home:
            filled(home).remember(["Never deploy on a Friday."])
            home.write(".env", "API_KEY=secret")
    return tmp_path / "closed"


def problems(path):
    status, document = run_json("snapshot", path)
    assert (status, document["ok"]) == ((1, False) if document["problems"] else (0, True))
    return " | ".join(document["problems"])


def test_a_sound_snapshot(hermes, snapshot):
    hermes.chat().work()
    hermes.commit()
    for path in (hermes.folder, snapshot.parent, snapshot, snapshot / "state.db"):
        status, document = run_json("snapshot", path)
        (found,) = document["snapshots"]
        assert (status, document["ok"], found["path"]) == (0, True, str(snapshot))
        assert (found["conversations"], found["messages"]) == (2, 17)
        assert 0.9 * DAY < found["age_seconds"] < DAY
    text = flowing(run("snapshot", hermes.folder).stdout)
    assert "23 hours old" in text
    assert "lacks memories (MEMORY.md and USER.md) what was said since, in 1 session" in text


def test_the_recorded_snapshot(shared):
    status, document = run_json("snapshot", shared / "eval" / "hermes" / "state-snapshots")
    assert (status, document["snapshots"][0]["messages"]) == (0, 8)


def test_the_newest_snapshot_of_each_profile_is_tested(hermes, snapshot):
    (hermes.snapshot("a-newer-one") / "state.db").unlink()
    with Home(hermes.folder / "profiles" / "work") as work, Home(hermes.folder / "profiles" / "bare"):
        filled(work).snapshot()
    document = run_json("snapshot", hermes.folder)[1]
    assert (document["problems"], document["uncovered"]) == (["default: state.db is missing"], ["bare"])
    assert run("snapshot", hermes.folder, "--profile", "work").exit_code == 0


def test_a_home_without_a_snapshot_fails(hermes):
    assert problems(hermes.folder) == "there is no snapshot"


def overwrite(data, offset, new):
    return data[:offset] + new + data[offset + len(new) :]


DAMAGE = {
    "is empty": lambda data: b"",
    "is cut off: it has 8,192 of": lambda data: data[:8192],
    "is cut off: it has": lambda data: data[:-1],
    "inside its header": lambda data: data[:50],
    "starts with zeros": lambda data: bytes(len(data)),
    "is damaged": lambda data: data[:4096] + bytes(len(data) - 4096),
    "integrity check": lambda data: overwrite(data, data.index(b"second"), b"sekond"),
    "zeroed text in 1 of its messages": lambda data: overwrite(data, data.index(b"z" * 4092), bytes(512)),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_database_fails_in_every_form(snapshot, tmp_path, message):
    database = snapshot / "state.db"
    database.write_bytes(DAMAGE[message](database.read_bytes()))
    bare = shutil.copy(database, tmp_path / "restored.db")
    for path in (snapshot, bare, zip_home(snapshot, tmp_path / "backup.zip")):
        assert message in problems(path)
    assert run("snapshot", snapshot).stdout.startswith("FAIL  the snapshot would not restore")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("DELETE FROM sessions WHERE message_count = 1", "1 row of messages refers to a missing row of sessions"),
        ("DROP TABLE messages", "none of Hermes's tables"),
    ],
)
def test_a_database_that_sqlite_can_open_may_still_fail(snapshot, statement, message):
    db = sqlite3.connect(snapshot / "state.db", isolation_level=None)
    db.execute(statement)
    db.close()
    assert message in problems(snapshot)


def test_the_manifest_is_held_to(snapshot):
    manifest = json.loads((snapshot / "manifest.json").read_text())
    (snapshot / ".env").write_text("cut")
    (snapshot / "config.yaml").unlink()
    assert set(problems(snapshot).split(" | ")) == {
        f".env has 3 bytes, and the manifest says {manifest['files']['.env']}",
        "config.yaml is missing",
    }
    for text, message in [
        (json.dumps({"files": {"../../config.yaml": 1, "state.db": None}}), "outside the snapshot"),
        (json.dumps({"files": {}}), "not in the manifest"),
        ("[]", "cannot be read"),
        ("{", "cannot be read"),
    ]:
        (snapshot / "manifest.json").write_text(text)
        assert message in problems(snapshot)
    (snapshot / "manifest.json").unlink()
    assert "manifest.json is missing" in problems(snapshot)


def test_a_snapshot_that_skipped_the_database_fails(snapshot):
    (snapshot / "state.db").unlink()
    (snapshot / "manifest.json").write_text('{"files": {}}')
    assert "state.db is missing" in problems(snapshot)


def test_a_database_that_a_backup_tool_restored_with_its_wal(hermes, tmp_path):
    filled(hermes).commit()
    restored = shutil.copytree(hermes.folder, tmp_path / "restored")
    before = fingerprint(restored)
    status, document = run_json("snapshot", restored / "state.db")
    assert (status, document["snapshots"][0]["conversations"], fingerprint(restored)) == (0, 2, before)
    (restored / "state.db-wal").unlink()
    assert "none of Hermes's tables" in problems(restored / "state.db")


@pytest.mark.parametrize("prefix", ["", ".hermes/", "home/me/.hermes/"])
def test_a_full_backup(closed, tmp_path, prefix):
    status, document = run_json("snapshot", zip_home(closed, tmp_path / "hermes-backup-2026-03-01-020000.zip", prefix))
    assert status == 0
    assert [(one["profile"], one["conversations"], one["lacks"]) for one in document["snapshots"]] == [
        ("default", 2, []),
        ("work", 2, []),
    ]
    assert document["snapshots"][0]["taken"].startswith(("2026-03-01", "2026-02-28"))


def test_a_home_with_only_the_backup_of_an_update(closed, tmp_path):
    backup = zip_home(closed, tmp_path / "pre-update-2026-03-01-020000.zip")
    (closed / "backups").mkdir()
    shutil.move(backup, closed / "backups")
    assert [one["kind"] for one in run_json("snapshot", closed)[1]["snapshots"]] == ["zip", "zip"]


def test_a_damaged_zip(closed, tmp_path):
    backup = zip_home(closed, tmp_path / "backup.zip")
    data = backup.read_bytes()
    place = data.index(b"memories/MEMORY.md") + len("memories/MEMORY.md") + 3
    backup.write_bytes(data[:place] + b"\xff\0\xff" + data[place + 3 :])
    assert "memories/MEMORY.md is damaged" in problems(backup)
    backup.write_bytes(data[: len(data) // 2])
    assert "cut off" in problems(backup)
    (closed / "state.db").unlink()
    assert problems(zip_home(closed, backup)) == "default: state.db is missing"


def test_only_databases_are_unpacked_and_only_into_the_scratch_folder(closed, tmp_path, scratch, monkeypatch):
    backup = zip_home(closed, tmp_path / "backup.zip")
    with zipfile.ZipFile(backup, "a") as archive:
        for name in ("../escaped/state.db", f"{tmp_path}/absolute/state.db", "profiles/../../state.db"):
            archive.writestr(name, "x")
    unpacked, read_back = [], restore._read_back

    def watching(*arguments):
        unpacked.extend(path.name for path in scratch.rglob("*") if path.is_file())
        read_back(*arguments)

    monkeypatch.setattr(restore, "_read_back", watching)
    before = fingerprint(tmp_path)
    assert "outside the home" in problems(backup)
    assert (unpacked, fingerprint(tmp_path)) == (["state.db", "state.db"], before)


def test_credentials_are_never_opened(snapshot, monkeypatch):
    opened, open_path = set(), Path.open
    monkeypatch.setattr(Path, "open", lambda path, *a, **k: opened.add(path.name) or open_path(path, *a, **k))
    assert problems(snapshot) == ""
    assert "state.db" in opened
    assert ".env" not in opened


def test_an_interrupt_cleans_up(snapshot, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(restore, "_read_back", interrupt)
    assert run("snapshot", snapshot).exit_code == 130


def test_no_room_is_no_verdict_on_the_snapshot(snapshot, monkeypatch):
    usage = shutil.disk_usage(snapshot)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    result = run("snapshot", snapshot)
    assert (result.exit_code, "TMPDIR" in result.stderr) == (3, True)


def test_what_is_no_snapshot(tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "notes.txt").write_text("hello")
    other = zip_home(tmp_path / "photos", tmp_path / "photos.zip")
    for path in (tmp_path / "photos", tmp_path / "photos" / "notes.txt", other, tmp_path / "absent"):
        assert run("snapshot", path).exit_code == 2
