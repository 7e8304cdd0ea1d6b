import pytest

from tests.repair.logs import ClaudeCode, Codex


@pytest.fixture(autouse=True)
def own_folders(home, tmp_path, monkeypatch):
    """The hook's log and the installer's notes lie in the cache, and a policy is looked for in the current folder."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[ClaudeCode, Codex], ids=lambda kind: kind.agent)
def log(request, tmp_path):
    return request.param(tmp_path)


@pytest.fixture
def claude(tmp_path):
    return ClaudeCode(tmp_path)
