import pytest


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """A policy is looked up from the working folder, and the report follows the terminal."""
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    for name in ("NO_COLOR", "FORCE_COLOR", "COMPACTION_AUDIT_DEBUG"):
        monkeypatch.delenv(name, raising=False)
