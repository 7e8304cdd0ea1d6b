"""Hermes Agent: a home, a profile, a `state.db`, or the output of `hermes sessions export`."""

from compaction_audit.readers.hermes.database import open_database
from compaction_audit.readers.hermes.export import is_export, read_export
from compaction_audit.readers.hermes.home import Profile, is_hermes, profiles
from compaction_audit.readers.hermes.store import read_hermes

__all__ = ["Profile", "is_export", "is_hermes", "open_database", "profiles", "read_export", "read_hermes"]
