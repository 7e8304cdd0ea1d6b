import os
import shlex
import shutil
import signal
from pathlib import Path

import pytest

from compaction_audit.gate.rule_files import project_file

SHARED = Path(__file__).resolve().parents[2] / "shared"
NO_SHARED = "../shared is absent"
# What no script can install: the labelled logs.
MAY_SKIP = (NO_SHARED,)
AGENT_PROGRAMS = ("claude", "codex", "copilot", "gemini", "hermes", "openclaw", "opencode", "pi")

# Downloaded models are shared with the real home; nothing else is.
os.environ.setdefault("HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "huggingface"))


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="Also run the slow tests: browser, real agents, whole sets.")
    parser.addoption("--no-skips", action="store_true", help="Fail a test that skips for want of a program.")


def pytest_collection_modifyitems(config, items):
    slow = [] if config.getoption("--all") else [item for item in items if item.get_closest_marker("slow")]
    config.hook.pytest_deselected(items=slow)
    items[:] = [item for item in items if not (slow and item.get_closest_marker("slow"))]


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
    """One result cache for the whole run, which the workers of pytest-xdist share."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture(scope="session", autouse=True)
def session_home(tmp_path_factory, session_cache):
    """Keep fixtures of a wider scope out of the real home too."""
    for folder in (Path.cwd(), tmp_path_factory.getbasetemp()):
        if project_file(folder).exists():
            pytest.exit(f"every test would pick up the rules in {project_file(folder)}: move that file away")
    with pytest.MonkeyPatch.context() as patch:
        _redirect(patch, tmp_path_factory.mktemp("home"), session_cache)
        patch.setenv("PATH", str(_programs_but_agents(tmp_path_factory.mktemp("path"))))
        yield


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch, session_cache):
    """An empty home for each test. The result cache is shared, since it is keyed by content."""
    folder = tmp_path_factory.mktemp("home")
    _redirect(monkeypatch, folder, session_cache)
    return folder


@pytest.fixture
def few_programs(tmp_path_factory, monkeypatch):
    """A folder of shell tools as the whole PATH, so that `--ask` cannot start an agent of this machine."""
    folder = tmp_path_factory.mktemp("bin")
    for name in ("sh", "cat", "tr", "ls", "rm", "sleep", "touch", "git"):
        (folder / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(folder))
    return folder


@pytest.fixture(scope="session")
def shared():
    """The labelled logs that lie beside the checkout."""
    if not (SHARED / "eval").is_dir():
        pytest.skip(NO_SHARED)
    return SHARED


def _programs_but_agents(folder):
    """Fill a folder with the programs on PATH, less any agent, so that no test finds or starts one of this machine."""
    for source in filter(Path.is_dir, map(Path, os.get_exec_path())):
        for program in source.absolute().iterdir():
            link = folder / program.name
            if program.name.partition(".")[0] in AGENT_PROGRAMS or os.path.lexists(link):
                continue
            if program.name.startswith("python"):  # Through a link, it would not find its virtual environment.
                link.write_text(f'#!/bin/sh\nexec {shlex.quote(str(program))} "$@"\n')
                link.chmod(0o755)
            else:
                link.symlink_to(program)
    return folder


def _redirect(patch, folder, cache):
    for name in ("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"):
        patch.setenv(name, str(folder))
    patch.setenv("XDG_CACHE_HOME", str(cache))
    for name in (
        "XDG_CONFIG_HOME",
        "XDG_DATA_HOME",
        "XDG_STATE_HOME",
        "HERMES_HOME",
        "CODEX_HOME",
        "CLAUDE_CONFIG_DIR",
        "COPILOT_HOME",
        "GEMINI_CLI_HOME",
        "OPENCLAW_HOME",
        "OPENCLAW_STATE_DIR",
        "OPENCODE_DB",
        "PI_CODING_AGENT_DIR",
        "PI_CODING_AGENT_SESSION_DIR",
        "OPENCODE_CONFIG_DIR",
        "CLAUDE_PROJECT_DIR",
    ):
        patch.delenv(name, raising=False)
