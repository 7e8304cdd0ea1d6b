"""The project as it reaches a user: the wheel, a git URL, and the set-up script."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "compaction_audit"
TOO_LARGE = ("torch", "transformers", "sentence_transformers", "safetensors", "scipy")

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs a POSIX shell and layout")


def run(*command, **how):
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=600, **how)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source archive, so that a file missing from either is missed."""
    folder = tmp_path_factory.mktemp("dist")
    done = run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    assert done.returncode == 0, done.stderr
    (path,) = folder.glob("*.whl")
    return path


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    """Of a repository with all that git would take from the checkout, so that a file which it ignores is missed."""
    folder = tmp_path_factory.mktemp("repository")
    git = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for arguments in (["init"], ["--work-tree", ROOT, "add", "--all"], ["commit", "--message", "All"]):
        done = run(*git, *arguments, cwd=folder)
        assert done.returncode == 0, done.stderr
    return f"git+{folder.as_uri()}"


@pytest.fixture(scope="module", params=["wheel", "git_url"])
def installed(request, tmp_path_factory):
    """The programs of a new environment, as pipx and uvx make one. It borrows our dependencies except the largest."""
    folder = tmp_path_factory.mktemp("another environment")
    venv.create(folder, symlinks=True)
    # The .pth files of a borrowed folder are not read, so the checkout stays out of sight.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    borrowed = folder / "borrowed"
    borrowed.mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if not path.name.startswith(TOO_LARGE):
            (borrowed / path.name).symlink_to(path)
    (packages / "borrowed.pth").write_text(str(borrowed))
    pip = (sys.executable, "-m", "pip", "--python", folder / "bin" / "python")
    # Without --ignore-installed, pip would find the checkout among the borrowed packages.
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed")
    done = run(*pip, "install", *offline, request.getfixturevalue(request.param))
    assert done.returncode == 0, done.stderr
    return folder / "bin"


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    shutil.copy(ROOT / "traces" / "example.jsonl", tmp_path)
    (tmp_path / "config.yaml").write_text("model:\n  context_length: 200000\ncompression:\n  threshold: 0.5\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    return tmp_path


@pytest.mark.slow
@pytest.mark.usefixtures("elsewhere")
class TestInstalled:
    def test_the_wheel_holds_every_file_of_the_package_and_nothing_else(self, wheel):
        with zipfile.ZipFile(wheel) as archive:
            packed = {name for name in archive.namelist() if ".dist-info/" not in name}
        files = [path for path in PACKAGE.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
        assert packed == {path.relative_to(ROOT).as_posix() for path in files if path.name != ".DS_Store"}
        assert {".npz", ".onnx", ".toml", ".md", ".typed"} <= {Path(name).suffix for name in packed}

    def test_the_checkout_is_out_of_sight(self, installed):
        done = run(installed / "python", "-c", "import compaction_audit; print(compaction_audit.__file__)")
        assert Path(done.stdout).is_relative_to(installed.parent)

    def test_it_neither_asks_for_pytorch_nor_finds_it(self, installed):
        program = "from importlib.metadata import requires; print(*requires('compaction-audit'), sep='\\n')"
        plain = [line for line in run(installed / "python", "-c", program).stdout.splitlines() if "extra" not in line]
        assert any(line.startswith("onnxruntime") for line in plain)
        assert not any(line.replace("-", "_").startswith(TOO_LARGE) for line in plain)
        assert "No module named 'torch'" in run(installed / "python", "-c", "import torch").stderr

    @pytest.mark.parametrize("scorer", ["lexical", pytest.param("semantic", marks=pytest.mark.models)])
    def test_an_audit(self, installed, scorer, tmp_path, monkeypatch):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))  # Cached results would need no model.
        flags = ("--scorer", scorer, "--pin", "Never push to main", "--format", "json")
        done = run(installed / "audit-compaction", "example.jsonl", *flags)
        assert done.returncode == 1, done.stderr
        (line,) = [line for line in json.loads(done.stdout)["audits"][0]["lines"] if line["pinned"]]
        assert [verdict["verdict"] for verdict in line["verdicts"]] == ["kept", "dropped"]

    def test_the_templates_of_the_goal_loop(self, installed, elsewhere):
        assert run("git", "init").returncode == 0
        done = run(installed / "audit-compaction", "loop", "init")
        assert done.returncode == 0, done.stderr
        assert (elsewhere / "goals" / "LOOP.md").read_text().startswith("---")

    def test_the_hermes_plugin(self, installed, home):
        (home / ".hermes").mkdir()
        shutil.copy("config.yaml", home / ".hermes")
        done = run(installed / "audit-compaction", "hook", "install", "hermes", "--yes")
        assert done.returncode == 0, done.stderr
        assert list((home / ".hermes" / "plugins").glob("*/__init__.py"))


def test_no_module_imports_scipy():
    """It would add a third to the install. The tests have it, so they would not notice."""
    importing = re.compile(r"^ *(from|import) (scipy|sklearn)\b", re.MULTILINE)
    assert not [path for path in PACKAGE.rglob("*.py") if importing.search(path.read_text(encoding="utf-8"))]


@pytest.mark.parametrize("arguments", [["--help"], ["lint", "--help"], ["lint", "config.yaml"]], ids=" ".join)
def test_light_commands_import_neither_an_engine_nor_matplotlib(elsewhere, arguments):
    done = run(sys.executable, "-X", "importtime", "-m", "compaction_audit", *arguments)
    imported = set(re.findall(r"\| +(\w+)[\w.]*$", done.stderr, re.MULTILINE))
    assert done.returncode in (0, 1) and done.stdout
    assert imported & {"click", "torch", "onnxruntime", "matplotlib"} == {"click"}


FAKE_PYTHON = """#!/bin/sh
case "$*" in
    "-m venv .venv") mkdir -p .venv/bin && cp "$0" .venv/bin/python ;;
    "-m pip install "*) echo "$*" >>calls && ! echo "$*" | grep -qE -e "$REFUSE" ;;
    *find_spec*) test -n "$HAS_TORCH" ;;
esac
"""


class TestSetup:
    """With a Python that notes what pip is asked for, and installs nothing."""

    @pytest.fixture
    def setup(self, tmp_path):
        shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
        (tmp_path / "pyproject.toml").write_text("one")
        for name, text in {"python": FAKE_PYTHON, "uname": "#!/bin/sh\necho Linux\n"}.items():
            (tmp_path / name).write_text(text)
            (tmp_path / name).chmod(0o755)

        def setup(*arguments, refuse="^$", has_torch=""):
            (tmp_path / "calls").write_text("")
            fakes = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHON": "python"}
            env = os.environ | fakes | {"REFUSE": refuse, "HAS_TORCH": has_torch}
            done = run("sh", tmp_path / "scripts" / "setup.sh", *arguments, env=env)
            asked = [call.split()[-1].partition("=")[0] for call in (tmp_path / "calls").read_text().splitlines()]
            return done.returncode, asked

        return setup

    def test_it_installs_once_and_again_when_the_dependencies_change(self, setup, tmp_path):
        assert setup("dev") == (0, ["torch", ".[dev]"])
        assert setup("dev") == setup() == (0, [])
        (tmp_path / "pyproject.toml").write_text("two")
        assert setup(has_torch="yes") == (0, ["."])
        assert setup("dev", has_torch="yes") == (0, [".[dev]"])

    def test_only_an_extra_that_needs_pytorch_installs_it(self, setup):
        assert setup() == (0, ["."])
        assert setup("dask") == (0, [".[dask]"])
        assert setup("torch") == (0, ["torch", ".[torch]"])

    def test_it_goes_on_without_a_cpu_build(self, setup):
        assert setup("dev", refuse="torch") == (0, ["torch", "torch", ".[dev]"])

    def test_a_failed_install_is_tried_again(self, setup):
        assert setup(refuse="editable", has_torch="yes") == (1, ["."])
        assert setup(has_torch="yes") == (0, ["."])

    def test_it_leaves_hermes_in_place(self, setup, tmp_path):
        (tmp_path / ".venv" / "hermes").mkdir(parents=True)
        assert setup()[0] == 0
        assert (tmp_path / ".venv" / "hermes").is_dir()


def test_in_ci_a_test_may_not_skip_for_want_of_a_program(tmp_path):
    shutil.copy(ROOT / "tests" / "conftest.py", tmp_path)
    (tmp_path / "test_skips.py").write_text(
        "import pytest\n"
        "def test_browser(): pytest.skip('Chromium is not installed')\n"
        "def test_logs(): pytest.skip('../shared is absent')\n"
    )
    done = run(sys.executable, "-m", "pytest", "-q", "--no-skips", cwd=tmp_path)
    assert "FAILED test_skips.py::test_browser" in done.stdout
    assert "1 failed, 1 skipped" in done.stdout
