import os
import signal
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
NO_SHARED = "../shared is absent"
# What no script can install: the labelled logs, and a chat model of one's own.
MAY_SKIP = (NO_SHARED, "COMPACTION_AUDIT_TEST_JUDGE_URL is not set")

# Downloaded models are shared with the real home; nothing else is.
os.environ.setdefault("HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "huggingface"))


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail a test that skips for want of a program.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _refuse_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _refuse_skip((yield), collector.config)


def _refuse_skip(report, config):
    if config.getoption("--no-skips") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[-1]
        if not reason.endswith(MAY_SKIP):
            report.outcome, report.longrepr = "failed", f"{reason} (no test may skip under --no-skips)"
    return report


# Under nohup or in a shell's background these are ignored, and the processes that tests signal would inherit that.
for name in ("SIGINT", "SIGHUP"):
    if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_IGN:
        signal.signal(getattr(signal, name), lambda *_: None)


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
        pytest.skip(NO_SHARED)
    return SHARED


def _redirect(patch, folder, cache):
    for name in ("HOME", "USERPROFILE", "LOCALAPPDATA"):
        patch.setenv(name, str(folder))
    patch.setenv("XDG_CACHE_HOME", str(cache))
    for name in (
        "XDG_CONFIG_HOME",
        "XDG_DATA_HOME",
        "XDG_STATE_HOME",
        "HERMES_HOME",
        "CODEX_HOME",
        "CLAUDE_CONFIG_DIR",
    ):
        patch.delenv(name, raising=False)
