import pytest

from compaction_audit.core.asking import server as client
from compaction_audit.core.asking.chat import KEY_VARIABLES
from compaction_audit.run import runner
from tests.chat_server import Server


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch, home):
    """A port may come round again, so no test shares its cached answers or its calibrations."""
    (tmp_path / ".git").mkdir(exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(home / "data"))
    monkeypatch.setenv("COLUMNS", "80")
    for name in (*KEY_VARIABLES, "OPENAI_API_KEY", "NO_COLOR", "FORCE_COLOR", "COMPACTION_AUDIT_DEBUG"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def server():
    started = Server()
    yield started
    started.close()


@pytest.fixture
def other_server():
    started = Server()
    yield started
    started.close()


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that the client would have slept."""
    slept = []
    monkeypatch.setattr(client, "sleep", slept.append)
    return slept


@pytest.fixture
def doubts(monkeypatch):
    """Make the pinned lines in this list unpinned and unsure, whatever a fitted scorer would think of them."""
    texts, assess = [], runner.assess

    def doubting(*args, **options):
        audit = assess(*args, **options)
        for line in audit.lines:
            if line.text in texts:
                line.pinned = False
                for verdict in line.verdicts:
                    verdict.sure = False
        return audit

    monkeypatch.setattr(runner, "assess", doubting)
    return texts
