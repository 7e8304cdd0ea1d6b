import shutil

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
