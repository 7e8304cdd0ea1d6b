import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"

# Downloaded models are shared with the real home; nothing else is.
os.environ.setdefault("HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "huggingface"))


@pytest.fixture(scope="session")
def session_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session", autouse=True)
def session_home(tmp_path_factory, session_cache):
    """Keep fixtures of a wider scope out of the real home too."""
    with pytest.MonkeyPatch.context() as patch:
        _redirect(patch, tmp_path_factory.mktemp("home"), session_cache)
        yield


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch, session_cache):
    """An empty home for each test. The result cache is shared, since it is keyed by content."""
    folder = tmp_path_factory.mktemp("home")
    _redirect(monkeypatch, folder, session_cache)
    return folder


@pytest.fixture(scope="session")
def shared():
    """The labelled logs that lie beside the checkout."""
    if not (SHARED / "eval").is_dir():
        pytest.skip("../shared is absent")
    return SHARED


def _redirect(patch, folder, cache):
    for name in ("HOME", "USERPROFILE", "LOCALAPPDATA"):
        patch.setenv(name, str(folder))
    patch.setenv("XDG_CACHE_HOME", str(cache))
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "HERMES_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR"):
        patch.delenv(name, raising=False)
