"""Whether a snapshot would restore. Hermes's own restore checks nothing, and reports success on a cut database."""

from __future__ import annotations

import json
import re
import shutil
import sqlite3
import tempfile
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import IO, Literal

from compaction_audit.agents.hermes.home import DATABASE, DEFAULT_PROFILE, Profile, holds_conversations
from compaction_audit.agents.hermes.reader import UNREADABLE, read_hermes
from compaction_audit.agents.shared.database import SQLITE_HEADER, columns, open_database
from compaction_audit.checkup.facts import FILES
from compaction_audit.checkup.profiles import ZIP_ERRORS, Backup, must_exist, points_outside, select_profiles
from compaction_audit.core import limits
from compaction_audit.core.errors import AuditError, ExitStatus, InputError, NoScoreError
from compaction_audit.core.files import StrPath, read_text, unreadable

_SNAPSHOTS = "state-snapshots"
_MANIFEST = "manifest.json"
_STAMP = re.compile(r"\d{8}-\d{6}")
_ZIP_STAMP = re.compile(r"\d{4}-\d\d-\d\d-\d{6}")
_JOURNALS = ("", "-wal", "-journal")
_NO_MEMORIES = "memories (MEMORY.md and USER.md)"

_HEADER_BYTES = 100
_TEXT_COLUMNS = {"messages": ("content", "tool_calls", "api_content"), "sessions": ("system_prompt",)}
_ZEROS = 256


@dataclass
class SnapshotCheck:
    """The result for one database of a snapshot, and the files around it."""

    path: str
    kind: Literal["quick", "zip", "database"]
    profile: str | None = None
    taken: datetime | None = None
    """Of a bare database, the time of its last message."""
    conversations: int = 0
    messages: int = 0
    problems: list[str] = field(default_factory=list)
    lacks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class SnapshotResult:
    checks: list[SnapshotCheck] = field(default_factory=list)
    uncovered: list[str] = field(default_factory=list)
    """The profiles of a home that have no snapshot."""

    @property
    def problems(self) -> list[str]:
        if not self.checks:
            return ["there is no snapshot"]
        named = len(self.checks) > 1
        return [f"{check.profile}: {text}" if named else text for check in self.checks for text in check.problems]

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def status(self) -> ExitStatus:
        return ExitStatus.PASS if self.ok else ExitStatus.FAIL


def check_snapshot(path: StrPath, profile: str | None = None) -> SnapshotResult:
    """Test a home's newest snapshots, a snapshot folder, a backup zip or a restored database."""
    path = must_exist(path)
    try:
        if not path.is_dir():
            return SnapshotResult(_check_file(path, profile))
        if path.absolute().name == _SNAPSHOTS:
            return SnapshotResult([_check_quick(newest)] if (newest := _newest_quick(path)) else [])
        if (path / _MANIFEST).exists() or _STAMP.match(path.absolute().name):
            return SnapshotResult([_check_quick(path)])
        return _check_home(path, profile)
    except OSError as error:
        raise unreadable(error.filename or path, error) from None


@dataclass(frozen=True)
class _StoredFile:
    """A file in a snapshot."""

    open: Callable[[], IO[bytes]]
    size: int


@dataclass
class _Restored:
    """What a trial restore found."""

    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    conversations: int = 0
    messages: int = 0
    newest: float | None = None
    """The time of the last message."""


def _restore(files: Mapping[str, _StoredFile]) -> _Restored:
    """Restore one database into a scratch folder, and check all of it there.

    `files` holds the database under "", and any journal under its suffix. No stored name is used as a path.
    """
    restored = _Restored()
    with files[""].open() as file:
        header = file.read(_HEADER_BYTES)
    if fault := _header_fault(header, files[""].size, has_journal=any(files[name].size for name in files if name)):
        restored.problems.append(f"{DATABASE} {fault}")
        return restored
    with tempfile.TemporaryDirectory(prefix="compaction-audit-") as scratch:
        if shutil.disk_usage(scratch).free < 1.1 * sum(stored.size for stored in files.values()):
            hint = "set TMPDIR to a folder with more room"
            raise NoScoreError("the scratch folder has no room for the database", path=Path(scratch).parent, hint=hint)
        database = Path(scratch, DATABASE)
        for suffix, stored in files.items():
            with stored.open() as source, Path(f"{database}{suffix}").open("wb") as target:
                shutil.copyfileobj(source, target, 1 << 20)
        try:
            with closing(sqlite3.connect(database)) as connection:
                connection.text_factory = lambda data: data.decode("utf-8", "replace")
                connection.execute("PRAGMA trusted_schema = OFF")
                restored.problems += _structure_faults(connection, restored.notes)
            if not restored.problems:
                _read_back(database, restored)
        except (sqlite3.Error, AuditError):
            restored.problems.append(f"{DATABASE} is damaged: SQLite cannot read all of it")
    return restored


def _check_home(home: Path, name: str | None) -> SnapshotResult:
    result = SnapshotResult()
    members = select_profiles(home, name)
    for member in members:
        if newest := _newest_quick(member.folder / _SNAPSHOTS):
            result.checks.append(_check_quick(newest))
            result.checks[-1].profile = member.name
    zips = sorted((home / "backups").glob("*.zip"), key=lambda path: path.stat().st_mtime)
    if zips and not result.checks:
        result.checks = _check_zip(zips[-1], name)
    for member in members:
        own = [check for check in result.checks if check.profile in (member.name, None)]
        if own:
            own[0].lacks += _missing_since(member, own[0].taken)
        elif (member.folder / DATABASE).exists():
            result.uncovered.append(member.name)
    return result


def _newest_quick(folder: Path) -> Path | None:
    found = [path for path in folder.iterdir() if path.is_dir() and _STAMP.match(path.name)] if folder.is_dir() else []
    return max(found, default=None)


def _missing_since(profile: Profile, taken: datetime | None) -> Iterator[str]:
    """Yield what the live database has gained since `taken`. A damaged home yields nothing, so the check goes on."""
    if taken is None:
        return
    query = "SELECT count(DISTINCT session_id) FROM messages WHERE timestamp > ?"
    try:
        with open_database(profile.folder / DATABASE) as connection:
            (number,) = connection.execute(query, (taken.timestamp() + 1,)).fetchone()
    except AuditError:
        return
    if number:
        yield f"what was said since, in {number:,} session{'s' * (number != 1)}"


def _check_file(path: Path, profile: str | None) -> list[SnapshotCheck]:
    with path.open("rb") as file:
        start = file.read(len(SQLITE_HEADER))
    if start.startswith(b"PK") or path.suffix.lower() == ".zip":
        return _check_zip(path, profile)
    if path.name in (DATABASE, _MANIFEST) and (path.parent / _MANIFEST).exists():
        return [_check_quick(path.parent)]
    if start != SQLITE_HEADER and start.strip(b"\0") and path.suffix.lower() not in (".db", ".sqlite", ".sqlite3"):
        hint = "name a Hermes home, a folder in its state-snapshots, a backup zip or a state.db"
        raise InputError("this is no snapshot", path=path, hint=hint)
    check = SnapshotCheck(str(path), "database")
    files = _on_disk(path)
    _restore_into(check, files)
    check.lacks += _missing_beside(path.parent)
    if start == SQLITE_HEADER and "-wal" not in files and not check.problems:
        check.notes.append(
            "There is no -wal file beside it. If it was copied while Hermes ran, it lacks the last rows."
        )
    return [check]


def _check_quick(folder: Path) -> SnapshotCheck:
    check = SnapshotCheck(str(folder), "quick")
    try:
        manifest = json.loads(read_text(folder / _MANIFEST))
        listed = manifest["files"].items()
    except (AuditError, ValueError, RecursionError, LookupError, TypeError, AttributeError):
        state = "cannot be read" if (folder / _MANIFEST).exists() else "is missing"
        check.problems.append(f"{_MANIFEST} {state}, and Hermes restores nothing without it")
        manifest, listed = {}, {DATABASE: None}.items()
    check.taken = _stamp(str(manifest.get("timestamp"))) or _stamp(folder.absolute().name)
    check.problems += [fault for name, size in listed if (fault := _manifest_fault(folder, name, size))]
    is_listed = any(name == DATABASE for name, _ in listed)
    if (folder / DATABASE).is_file():
        if not is_listed:
            check.problems.append(f"{DATABASE} is not in the manifest, so Hermes would not restore it")
        # Hermes restores the listed file alone, whatever lies beside it.
        _restore_into(check, {"": _on_disk(folder / DATABASE)[""]})
    elif not is_listed:
        check.problems.append(f"{DATABASE} is missing (the snapshot of `hermes update` skips one over 1 GiB)")
    check.lacks += _missing_beside(folder)
    if _NO_MEMORIES in check.lacks:
        check.notes.append("A quick snapshot never holds the memories. The zip of a full `hermes backup` does.")
    return check


def _manifest_fault(folder: Path, name: str, size: object) -> str | None:
    """Return what is wrong with a listed file. Only its size is checked, so that credentials are never opened."""
    if points_outside(name):
        return "the manifest lists a path outside the snapshot"
    if not (folder / name).is_file():
        return f"{name} is missing"
    actual = (folder / name).stat().st_size
    if isinstance(size, int) and actual != size:
        return f"{name} has {actual:,} bytes, and the manifest says {size:,}"
    return None


def _missing_beside(folder: Path) -> list[str]:
    has_memories = any((folder / "memories" / name).exists() for name in FILES.values())
    return _missing(has_memories, (folder / "config.yaml").exists())


def _missing(has_memories: bool, has_config: bool) -> list[str]:
    return [name for name, is_there in ((_NO_MEMORIES, has_memories), ("config.yaml", has_config)) if not is_there]


def _on_disk(database: Path) -> dict[str, _StoredFile]:
    paths = {suffix: Path(f"{database}{suffix}") for suffix in _JOURNALS}
    return {suffix: _stored(path) for suffix, path in paths.items() if not suffix or path.is_file()}


def _stored(path: Path) -> _StoredFile:
    return _StoredFile(lambda: path.open("rb"), path.stat().st_size)


def _check_zip(path: Path, wanted: str | None) -> list[SnapshotCheck]:
    try:
        archive = zipfile.ZipFile(path)
    except PermissionError:
        raise
    except ZIP_ERRORS:
        return [
            SnapshotCheck(
                str(path), "zip", problems=["the zip is cut off or damaged: its list of files cannot be read"]
            )
        ]
    with archive:
        backup = Backup(archive)
        _refuse_unreadable(path, archive)
        names = [name for name in backup.profiles if wanted is None or name.casefold() == wanted.casefold()]
        if not names:
            what = f"no profile named {wanted!r}" if backup.profiles else f"no {DATABASE} or config.yaml"
            raise InputError(f"this zip holds {what}", path=path, hint="name a zip that `hermes backup` wrote")
        checks = [_check_profile(path, archive, backup, name) for name in names]
        if backup.escaping:
            checks[0].problems.append("the zip holds a path outside the home; it was not unpacked")
        return checks


def _refuse_unreadable(path: Path, archive: zipfile.ZipFile) -> None:
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise NoScoreError("this zip is encrypted", path=path, hint=f"unpack it, and name the {DATABASE} in it")
    size = sum(member.file_size for member in archive.infolist())
    if size > max(limits.UNPACK_ALLOWANCE_BYTES, limits.MAX_UNPACK_RATIO // 10 * path.stat().st_size):
        raise InputError(
            f"this zip would unpack to {size // limits.MIB:,} MiB, far more than a backup of its size", path=path
        )


def _check_profile(path: Path, archive: zipfile.ZipFile, backup: Backup, profile: str) -> SnapshotCheck:
    own = {name: member for (owner, name), member in backup.members.items() if owner == profile}
    check = SnapshotCheck(str(path), "zip", profile, _zip_time(path, archive))
    damaged = [name for name, member in own.items() if not _is_intact(archive, member)]
    check.problems += [f"{name} is damaged in the zip: its checksum does not match" for name in damaged]
    parts = {suffix: own[DATABASE + suffix] for suffix in _JOURNALS if DATABASE + suffix in own}
    if "" not in parts:
        # A profile that was never used has no database, but a home has.
        (check.problems if profile == DEFAULT_PROFILE else check.notes).append(f"{DATABASE} is missing")
    elif not any(name.startswith(DATABASE) for name in damaged):
        _restore_into(
            check, {key: _StoredFile(partial(archive.open, part), part.file_size) for key, part in parts.items()}
        )
    check.lacks += _missing(any(f"memories/{name}" in own for name in FILES.values()), "config.yaml" in own)
    return check


def _is_intact(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    """Whether a member's checksum matches, which reading it to its end checks. Nothing is written."""
    try:
        with archive.open(member) as file:
            while file.read(1 << 20):
                pass
    except ZIP_ERRORS:
        return False
    return True


def _restore_into(check: SnapshotCheck, files: dict[str, _StoredFile]) -> None:
    restored = _restore(files)
    check.problems += restored.problems
    check.notes += restored.notes
    check.conversations, check.messages = restored.conversations, restored.messages
    if check.taken is None and restored.newest:
        check.taken = datetime.fromtimestamp(restored.newest, UTC)
    if not restored.conversations and not restored.problems:
        check.lacks.append("conversations: its database is sound but empty")


def _stamp(text: str) -> datetime | None:
    try:
        return datetime.strptime(text[:15], "%Y%m%d-%H%M%S").replace(tzinfo=UTC)
    except ValueError:
        return None


def _zip_time(path: Path, archive: zipfile.ZipFile) -> datetime | None:
    """Return when a zip was taken: from its name, else from its newest file. Both are in local time."""
    try:
        if stamp := _ZIP_STAMP.search(path.name):
            return datetime.strptime(stamp[0], "%Y-%m-%d-%H%M%S").astimezone(UTC)
        return datetime(*max(member.date_time for member in archive.infolist())).astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        return None


def _header_fault(header: bytes, size: int, *, has_journal: bool) -> str | None:
    if not header:
        return "is empty"
    if not header.strip(b"\0"):
        return "starts with zeros where its header should be"
    if not header.startswith(SQLITE_HEADER):
        return "is not a SQLite database"
    if len(header) < _HEADER_BYTES:
        return "is cut off inside its header"
    page_size = int.from_bytes(header[16:18])
    expected = (65_536 if page_size == 1 else page_size) * int.from_bytes(header[28:32])
    # The page count holds only while the two change counters agree.
    if size < expected and header[24:28] == header[92:96] and not has_journal:
        return f"is cut off: it has {size:,} of its {expected:,} bytes"
    return None


def _structure_faults(connection: sqlite3.Connection, notes: list[str]) -> Iterator[str]:
    if not holds_conversations(connection):
        yield f"{DATABASE} has none of Hermes's tables"
        return
    try:
        findings = connection.execute("PRAGMA integrity_check(20)").fetchall()
    except sqlite3.OperationalError as error:
        if "no such" not in str(error):
            raise
        notes.append("The search index was not checked: it needs an extension that this SQLite lacks.")
        findings = [row for table in _TEXT_COLUMNS for row in connection.execute(f"PRAGMA integrity_check({table})")]
    if faults := [line for (text,) in findings for line in text.splitlines() if text != "ok" and "***" not in line]:
        yield f"{DATABASE} fails SQLite's integrity check: {faults[0]}" + (", and more" if faults[1:] else "")
        return
    orphans = Counter((row[0], row[2]) for row in connection.execute("PRAGMA foreign_key_check"))
    for (table, parent), number in orphans.items():
        rows = f"1 row of {table} refers" if number == 1 else f"{number:,} rows of {table} refer"
        yield f"{DATABASE} fails the foreign-key check: {rows} to a missing row of {parent}"
    # SQLite has no checksums, so zeros inside a long text pass its checks.
    for table, names in _TEXT_COLUMNS.items():
        tests = [f"instr(CAST({name} AS BLOB), zeroblob({_ZEROS}))" for name in columns(connection, table) & {*names}]
        (number,) = connection.execute(f"SELECT count(*) FROM {table} WHERE {' OR '.join(tests) or 0}").fetchone()
        if number:
            yield f"{DATABASE} has zeroed text in {number:,} of its {table}"


def _read_back(database: Path, restored: _Restored) -> None:
    for trace in read_hermes(database):
        if any(problem.message.startswith(UNREADABLE) for problem in trace.problems):
            restored.problems.append(f"the conversation {trace.session} cannot be read back")
        restored.conversations += 1
        restored.messages += len({message.at for message in trace.messages})
        times = [message.time for message in trace.messages if message.time]
        restored.newest = max([*times, restored.newest or 0]) or None
