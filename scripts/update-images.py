"""Draw the pictures in docs/images: `.venv/bin/python scripts/update-images.py`. It needs Chromium."""

from __future__ import annotations

import contextlib
import io
import shutil
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

from compaction_audit.fidelity import adherence_of, simulate
from compaction_audit.fidelity.plots import as_image, plot_adherence
from compaction_audit.gate.policy import Policy
from compaction_audit.report.page import gather_report, render_html
from compaction_audit.run.settings import make_settings

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / "docs" / "images"
WIDTH = 1000


def report() -> dict[str, bytes]:
    """The example log's report: its top, down to the end of its grid, and its second compaction."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        raise SystemExit("error: Chromium is not on the PATH\n  hint: on Debian, apt-get install chromium")
    with contextlib.chdir(ROOT):
        html = render_html(gather_report(["traces/example.jsonl"], make_settings(no_rules=True, policy=Policy())))
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-lcd-text"])
        page = browser.new_page(viewport={"width": WIDTH, "height": 2000}, device_scale_factor=1.5, offline=True)
        page.set_default_timeout(120_000)
        page.set_content(html.replace(f"{ROOT}/", ""))
        box = page.locator(".conversation").bounding_box()
        assert box is not None
        top = page.screenshot(clip={"x": 0, "y": 0, "width": WIDTH, "height": box["y"] + box["height"] + 20})
        page.set_viewport_size({"width": WIDTH, "height": 640})
        page.locator(".case", has_text="Altered").get_by_role("button", name="Read compaction 2").click()
        return {"report.png": top, "compaction.png": page.get_by_role("dialog").screenshot()}


def cliff() -> bytes:
    """The claim that the cliff test was built for, simulated: from 94% to 41% over 847 runs."""
    runs = simulate(lambda fill: np.where(fill < 0.6, 0.94, 0.41), runs=847)
    return as_image(plot_adherence(adherence_of(*runs, simulated=True)))


def save(name: str, png: bytes) -> None:
    """With a palette, which takes about a third of the bytes."""
    path = FOLDER / name
    image = Image.open(io.BytesIO(png)).convert("RGB")
    image.quantize(256, Image.Quantize.MEDIANCUT, dither=Image.Dither.NONE).save(path, optimize=True)
    print(f"wrote {path.relative_to(ROOT)}, {path.stat().st_size // 1000} kB")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    save("cliff.png", cliff())
    for name, png in report().items():
        save(name, png)
