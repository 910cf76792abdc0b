"""The exported page's size, and the CPU time of a keystroke: python benchmarks/exported_page.py"""

import shutil
import statistics
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import workbench as wb

PAPER = Path(__file__).parents[1] / "checkpoints" / "paper"
TYPE = """(text) => {
    const box = document.querySelector(".wb-string");
    box.value = text;
    box.dispatchEvent(new Event("input"));
    return new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
}"""


def keystrokes(path: Path, strings: list[str]) -> list[float]:
    """The main thread's milliseconds up to the next frame, with two models, each partly ablated."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": 1400, "height": 2400})
        page.goto(path.as_uri())
        page.get_by_text("Compare two models").click(timeout=120_000)
        for panel in page.locator(".wb-panel").all():
            panel.get_by_title("Ablate head 0.0").click()
        page.locator(".wb-circuitsvis:not(.wb-stale)").nth(1).wait_for()
        tools, times = page.context.new_cdp_session(page), []
        tools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def spent() -> float:
            metrics = tools.send("Performance.getMetrics")["metrics"]
            return 1000 * next(m["value"] for m in metrics if m["name"] == "TaskDuration")

        for string in strings:
            before = spent()
            page.evaluate(TYPE, string)
            times.append(spent() - before)
        return times


def main() -> None:
    pop = wb.load_population(PAPER)
    largest = pop.query("n_layers == 3 and n_heads == 4").runs["run_id"][:2]
    longest = list(map("".join, np.random.default_rng(0).choice(pop.task.symbols, (40, 40))))
    cases = {"typing": [longest[0][:n] for n in range(1, 41)], "a whole new string": longest}
    with tempfile.TemporaryDirectory() as folder:
        usual = wb.export_explorer(pop, Path(folder, "usual.html"))
        print(f"The usual page: {usual.stat().st_size / 1e6:.1f} MB")
        path = wb.export_explorer(pop.select(largest), Path(folder, "largest.html"))
        for name, strings in cases.items():
            times = keystrokes(path, strings)
            print(f"{name}: median {statistics.median(times):.0f} ms, most {max(times):.0f} ms")


if __name__ == "__main__":
    main()
