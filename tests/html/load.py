"""What a large report costs the browser: `python -m tests.html.load` prints the figures in docs/report.md."""

import shutil
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.html.reports import fleet, page_of

TYPE = "text => { search.value = text; search.dispatchEvent(new Event('input', {bubbles: true})) }"
DRAWN = "() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))"

if __name__ == "__main__":
    audits = fleet(500, kept=8)
    began = time.process_time()
    html = page_of(*audits)
    print(f"{len(html.encode()) / 1e6:.1f} MB, written in {time.process_time() - began:.1f} s of CPU")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        path = Path(folder, "report.html")
        path.write_text(html, encoding="utf-8")
        page = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"]).new_page()
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})
        steps = {
            "open": lambda: page.goto(path.as_uri(), timeout=0),
            "search that matches 500": lambda: page.evaluate(TYPE, "push"),
            "search that matches 1": lambda: page.evaluate(TYPE, "t487"),
            "clear": lambda: page.evaluate(TYPE, ""),
            "open a cell": lambda: page.evaluate("document.querySelector('.cell').click()"),
        }
        spent = 0
        for name, step in steps.items():
            step()
            page.evaluate(DRAWN)
            metrics = {one["name"]: one["value"] for one in session.send("Performance.getMetrics")["metrics"]}
            print(f"{name}: {metrics['TaskDuration'] - spent:.2f} s of CPU")
            spent = metrics["TaskDuration"]
