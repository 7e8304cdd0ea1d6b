"""The page for the person between two batches."""

import base64
import json
import re
import shlex

import pytest
from bs4 import BeautifulSoup

from compaction_audit import loop
from tests.loop.project import RULE, SILENT_SUMMARY, Project, as_shop, counter, log_of, teach
from tests.report.conftest import browser, violations, visit  # noqa: F401 (fixtures)

SECRET = "ghp_" + "a1B2" * 9
MARKUP = "<script>alert(1)</script>"
PICTURE = '<svg xmlns="http://www.w3.org/2000/svg" width="900" height="40"><text y="20">%s</text></svg>'


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    """A change that breaks a request, and then one that needs approval."""
    shop = as_shop(Project(tmp_path_factory.mktemp("page")))
    (shop.outside / "log.jsonl").write_text(log_of(RULE, SILENT_SUMMARY))
    first = f"{teach('save')}cp ../outside/log.jsonl $GOAL_OUT\n"
    first += f"echo 'Lesson: Mind {MARKUP}.'; echo 'New request: Sing'\n"
    files = {
        "goals/corpus/hello.txt": "hello there\n",
        "goals/corpus/wipe it's all.txt": f"wipe {MARKUP} {'wide' * 60}\n",
        "goals/probes.md": f"- {RULE}\n",
        "scripts/drive.sh": f"""sh src/app.sh; printf '{PICTURE}' "$(cat src/words)" >$GOAL_OUT/screen.svg""",
        "scripts/develop.sh": f"{counter()}if test $n = 1; then {first}else echo {SECRET} >pyproject.toml; fi",
    }
    shop.configure(files, rounds=2, scorer="lexical")
    shop.run()
    return shop


def test_it_shows_each_round_and_then_the_decision(batch):
    html = loop.status_page(batch.root)

    page = BeautifulSoup(html, "html.parser")
    first, second, decision = (" ".join(section.text.split()) for section in page.select("section"))
    for words in ("Cannot save milk", "Before 0.00 ✕ 0.00", "After 1.00 ✓ 1.00", "It broke hello.txt.", "+save"):
        assert words in first
    assert f'dropped "{RULE}"' in first and f"Mind {MARKUP}." in first
    before, after, _ = (base64.b64decode(image["src"].partition(",")[2]) for image in page.select("#round-1 img"))
    assert (before.decode(), after.decode()) == (PICTURE % "hello", PICTURE % "save")
    assert "+[secret]" in second and "Not scored" in second
    assert "Add a request: Sing" in decision and "loop accept 2.1" in decision
    assert not page.select("script") and SECRET not in html


def test_the_commands_on_it_work(batch, tmp_path, monkeypatch):
    batch.git("clone", "-q", ".", str(tmp_path / "clone"))
    monkeypatch.setattr(batch, "root", tmp_path / "clone")
    commands = [one.text for one in BeautifulSoup(loop.status_page(batch.root), "html.parser").select(".command")]
    assert any("it'\"'\"'s" in command for command in commands)

    for command in (command for command in commands if " reject " not in command):
        assert batch.cli(*shlex.split(command)[2:]).exit_code == 0, command

    assert "You chose to stop." in loop.status_page(batch.root)


def test_it_leaves_the_work_tree_clean_and_replaces_no_other_file(batch):
    for _ in range(2):
        assert batch.cli("status", "--out").stdout == (batch.root / ".git/goal-loop/status.html").as_uri() + "\n"
    assert batch.git("status", "--porcelain") == ""
    assert batch.cli("status", "--format", "html").stdout.lstrip().startswith("<!doctype html>")

    assert batch.cli("status", "--out", batch.root / "README.md").exit_code == 2
    assert "clean work tree" in batch.cli("status", "--out", batch.root / "page.html").stderr
    (batch.root / "page.html").unlink()


def test_it_reads_nothing_outside_the_records(batch, tmp_path):
    batch.git("clone", "-q", ".", str(tmp_path / "clone"))
    (tmp_path / "private.svg").write_text(PICTURE % "private")
    evidence = tmp_path / "clone/goals/rounds/002/before-1/evidence.json"
    evidence.write_text(json.dumps({"files": ["../../../../../../private.svg"]}))

    assert not BeautifulSoup(loop.status_page(tmp_path / "clone"), "html.parser").select("#round-2 img")


def test_a_new_package_has_a_page(tmp_path):
    loop.init(tmp_path)

    assert re.search(r"<h1>\s*No round has run yet", loop.status_page(tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize(("width", "scheme"), [(390, "dark"), (1280, "light")])
def test_it_fits_the_screen_with_everything_open(batch, visit, violations, width, scheme):  # noqa: F811
    page = visit(loop.status_page(batch.root), viewport={"width": width, "height": 800}, color_scheme=scheme)
    for summary in page.locator("details:not([open]) > summary").element_handles():
        summary.click()

    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [900] * 4
    assert violations(page) == []
    page.get_by_role("link", name="Your decision is due").click()
    assert page.get_by_role("heading", name="Your decision").bounding_box()["y"] < 800
