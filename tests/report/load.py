"""What a large report costs: `python -m tests.report.load` prints the figures in docs/reports.md."""

import shutil
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from compaction_audit.report.page import gather_report, render_html
from compaction_audit.run.settings import make_settings
from tests.fidelity.logs import compaction, reply, user, write_log

TYPE = "text => { search.value = text; search.dispatchEvent(new Event('input', {bubbles: true})) }"
DRAWN = "() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def write_conversation(path, compactions):
    """Ten new rules in each window. A summary keeps them, and loses the older ones."""
    records = []
    for number in range(compactions):
        rules = [f"Never edit the table t{number}x{rule} of schema s{rule}y{number} by hand." for rule in range(10)]
        work = " ".join(f"Step {number}.{step} of the parser is done." for step in range(60))
        records += [user(" ".join(rules)), reply(), compaction("\n".join([*rules, work]))]
    write_log(path, *records)


def measure(browser, conversations, compactions, folder):
    for number in range(conversations):
        write_conversation(Path(folder, "logs", f"{number}.jsonl"), compactions)
    survey = gather_report([Path(folder, "logs")], make_settings(scorer="lexical"))
    began, path = time.process_time(), Path(folder, "report.html")
    path.write_text(render_html(survey), encoding="utf-8")
    figures = [f"{path.stat().st_size / 1e6:.1f} MB", f"write {time.process_time() - began:.1f} s"]
    page = browser.new_page()
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    steps = {
        "open": lambda: page.goto(path.as_uri(), timeout=0),
        "first search": lambda: page.evaluate(TYPE, "t0x1"),
        "next search": lambda: page.evaluate(TYPE, "t1x2"),
    }
    spent = 0
    for name, step in steps.items():
        step()
        page.evaluate(DRAWN)
        total = {one["name"]: one["value"] for one in session.send("Performance.getMetrics")["metrics"]}["TaskDuration"]
        figures.append(f"{name} {total - spent:.2f} s")
        spent = total
    print(f"{conversations} x {compactions} compactions, in CPU time: {', '.join(figures)}")


if __name__ == "__main__":
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        for size in ((1, 10), (1, 100), (100, 2)):
            with tempfile.TemporaryDirectory() as folder:
                measure(browser, *size, folder)
