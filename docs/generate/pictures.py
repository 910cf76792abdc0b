"""The README's pictures."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

import workbench as wb

ROOT = Path(__file__).parents[2]
IMAGES = ROOT / "docs" / "images"


def draw() -> None:
    pop = wb.load_population(ROOT / "checkpoints/paper")
    wb.viz.save(wb.viz.ablation_scatter(pop), IMAGES / "ablation.png", width=680)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        wb.export_explorer(pop, path := Path(folder, "explorer.html"))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 900}, device_scale_factor=1.5)
        page.goto(path.as_uri())
        page.add_style_tag(content=".wb-patterns { display: none }")
        page.get_by_text("Compare two models").click()
        page.locator(".wb-explorer").last.screenshot(path=IMAGES / "explorer.png")
        draw_audit(page, Path(folder))


def draw_audit(page: Page, folder: Path) -> None:
    """The page that `make audit` writes, down to the end of its first cue."""
    command = [sys.executable, "-m", "workbench.audit", "example", "--out", str(folder)]
    subprocess.run(command, check=True)
    page.goto((folder / "audit.html").as_uri())
    card = page.locator(".cue").first.bounding_box()
    clip = {"x": card["x"] - 20, "y": 20, "width": card["width"] + 40}
    clip["height"] = card["y"] + card["height"] - 15
    page.screenshot(path=IMAGES / "audit.png", clip=clip, full_page=True)
