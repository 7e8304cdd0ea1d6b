import shutil
import sys
from pathlib import Path

import pytest

# Long enough for a machine that is busy with other tests.
PATIENCE = 300_000


@pytest.fixture(scope="module")
def browser():
    """For one module at a time: while Playwright runs, this thread can start no other event loop."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=["--disable-gpu"], timeout=PATIENCE)
        playwright.expect.set_options(timeout=PATIENCE / 4)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def violations():
    """Return what axe-core finds wrong with a page as it stands. `.ci/run` installs it."""
    source = Path(sys.prefix, "axe", "node_modules", "axe-core", "axe.min.js")
    if not source.is_file():
        pytest.skip(f"axe-core is not installed: npm install --prefix {source.parents[2]} axe-core")

    def check(page):
        if not page.evaluate("'axe' in window"):
            page.evaluate(source.read_text(encoding="utf-8"))
        found = page.evaluate("axe.run({rules: {'target-size': {enabled: true}}, resultTypes: ['violations']})")
        return [(rule["id"], [node["html"] for node in rule["nodes"][:3]]) for rule in found["violations"]]

    return check


@pytest.fixture
def visit(browser, tmp_path):
    """Open a report from a file, offline. Any request, script error or refusal by the content policy fails the test."""
    contexts, faults = [], []

    def open_report(html, fragment="", **options):
        path = tmp_path / f"{len(contexts)}.html"
        path.write_text(html, encoding="utf-8")
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url.startswith((path.as_uri(), "data:")) or faults.append(request))
        page.goto(path.as_uri() + fragment)
        return page

    yield open_report
    for context in contexts:
        context.close()
    assert faults == []
