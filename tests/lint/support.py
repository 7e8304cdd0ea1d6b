"""Configs and homes for the lint tests."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest
from click.testing import CliRunner

from compaction_audit.cli.main import main
from compaction_audit.lint import lint

SUMMARY = (
    "[CONTEXT COMPACTION — REFERENCE ONLY] Earlier turns were compacted.\n{}\n\n"
    "--- END OF CONTEXT SUMMARY — respond to the message below, not the summary above ---"
)
FALLBACK = "Recovered from a deterministic fallback.\n\n## Last Dropped Turns\n- none"


def write(folder, text, name="config.yaml"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def hermes(*compression, window=200_000, more=""):
    """A config that passes, with these lines added to `compression` from line 6 on."""
    length = f"context_length: {window}" if window else "provider: custom"
    lines = "".join(f"  {line}\n" for line in compression)
    return f"model:\n  default: big-coder\n  {length}\ncompression:\n  abort_on_summary_failure: true\n{lines}{more}"


def found(path, rule, **options):
    return [finding for finding in lint(path, **options).findings if finding.rule == rule]


def only(path, rule, **options):
    (finding,) = found(path, rule, **options)
    return finding


def failing(path, **options):
    return {finding.rule for finding in lint(path, **options).findings if finding.severity != "info"}


def cli(*arguments, **options):
    return CliRunner().invoke(main, ["lint", *map(str, arguments)], catch_exceptions=False, **options)


def apply_diff(path, *arguments, tool="patch"):
    """Pipe `--diff` into a real program, as a user would."""
    if shutil.which(tool) is None:
        pytest.skip(f"{tool} is not installed")
    result = cli(path, "--diff", *arguments)
    command = ["patch", "-p1", "--fuzz=0", "--binary", "--batch"] if tool == "patch" else ["git", "apply"]
    command += ["--unidiff-zero"] if tool == "git" and "--unidiff-zero" in result.stderr else []
    folder = path if path.is_dir() else path.parent
    applied = subprocess.run(command, input=result.stdout_bytes, cwd=folder, capture_output=True)
    assert applied.returncode == 0, (result.output, applied.stdout, applied.stderr)
    return result


def make_database(folder, sessions, *, later=False):
    """Each session is a dict of its columns, with `windows`: the texts before each compaction, and its summary."""
    folder.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(folder / "state.db")) as connection, connection:
        connection.executescript(
            "CREATE TABLE sessions (id TEXT, source TEXT, model TEXT, started_at REAL, billing_provider TEXT,"
            " billing_base_url TEXT, compression_fallback_streak INTEGER);"
            "CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id TEXT, role TEXT, content TEXT, timestamp REAL,"
            f" active INTEGER, compacted INTEGER{', message_uid TEXT' if later else ''});"
        )
        for number, session in enumerate(sessions, start=1):
            name = f"s{number}"
            route = [session.get(key) for key in ("provider", "base_url", "streak")]
            row = (name, session.get("source", "cli"), session.get("model", "big-coder"), number, *route)
            connection.execute("INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            for texts, summary in session.get("windows", []):
                for text in texts:
                    _add(connection, name, "user", text)
                    _add(connection, name, "assistant", f"Done with {json.dumps(text[:30])}.")
                connection.execute("UPDATE messages SET active = 0, compacted = 1 WHERE session_id = ?", (name,))
                _add(connection, name, "user", SUMMARY.format(summary))
    return folder


def _add(connection, session, role, text):
    columns = "session_id, role, content, timestamp, active, compacted"
    connection.execute(f"INSERT INTO messages ({columns}) VALUES (?, ?, ?, 1800000000, 1, 0)", (session, role, text))
