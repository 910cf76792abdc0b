"""The README's pictures."""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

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
        runs = wb.load_population(ROOT / "checkpoints/agreement").query(
            "n_layers == 2 and replicate < 2"
        )
        page.goto(wb.audit(runs, out=folder).write(Path(folder, "audit.html")).as_uri())
        bottom = page.get_by_text("Which do you mean?").bounding_box()["y"] - 15
        page.screenshot(
            path=IMAGES / "audit.png", clip={"x": 0, "y": 15, "width": 1100, "height": bottom - 15}
        )
