"""What users wait for: python benchmarks/workflows.py, on an idle machine.

Each row is a new process, imports included, on a copy of checkpoints/paper, whose runs are repeated
ten times for the last rows. They go to docs/generate/workflows.csv, from which `make docs` writes
the tables. It takes about half an hour.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil

import workbench as wb
from workbench.store.files import seal

ROOT = Path(__file__).parents[1]
LOAD = "import time, workbench as wb; pop = wb.load_population(folder); pop.runs\n"
REPORT = "wb.write_report(pop, folder + '.html')"
TIMED = "t = time.perf_counter(); {}; print(f'the call: {{time.perf_counter() - t:.3f}} s')"
DEEPEST = "run_id = pop.runs.sort_values(['n_layers', 'n_heads']).run_id.iloc[-1]\n"
PREDICTING = """
import torch
torch.set_num_threads(1)
strings, some = pop.data.ood.strings, pop.select(pop.runs.run_id[:18])
wb.predict_all(some, strings[:1], workers=1), pop.model(pop.runs.run_id[0])  # Warms up.
start = time.process_time()
wb.predict_all(pop, strings, workers=1)
ours, start = (time.process_time() - start) / len(pop), time.process_time()
for run_id in some.runs.run_id:
    model = pop.model(run_id).requires_grad_(False)
    [model(batch) for batch in wb.tokenize(strings).split(128)]
plain = (time.process_time() - start) / len(some)
print(f"{1e3 * ours:.0f} ms a model, {plain / ours:.0f} times a plain loop's speed")
"""
NEW_OOD = """
import numpy as np
rng = np.random.default_rng(0)
strings = {"".join(rng.permutation(list("()" * 15))) for _ in range(2000)}
strings = sorted(s for s in strings if not pop.task.says("nested", s))[:1000]
pop.with_ood(wb.Split(strings, [False] * 1000)).runs
"""
FRESH = "import os; os.environ['NUMBA_CACHE_DIR'] = scratch\n"
ONE_RUN = "wb.sweep(out=scratch + '/out', layers=1, weight_decay=0, replicates=1, examples=8)"
REPEATED = {"Write the report": REPORT, "A first sweep of one tiny run": FRESH + ONE_RUN}
REPEATS = 5
MAKE_TEST = """
import subprocess
printed = subprocess.run(["make", "test"], stdout=subprocess.PIPE, text=True, check=True).stdout
print(printed.splitlines()[-1].strip("= "))
"""
TASKS = {
    "Load the tables": "",
    "Fit the hand-built forecaster": "wb.fit_forecaster(pop)",
    "One forecast": f"{DEEPEST}f, m = wb.fit_forecaster(pop), pop.model(run_id)\n"
    + TIMED.format("f.explain(m)"),
    "One keystroke in the explorer": f"{DEEPEST}e = wb.AttentionExplorer(pop, run_id)\n"
    + TIMED.format("e.string = ')(' * 20"),
    "`predict_all` on 1,000 strings, one core": PREDICTING,
    "`with_ood` on 1,000 strings": NEW_OOD,
    "Score a new head type": "wb.score_heads(pop, wb.HeadType('mine', wb.violations))",
    "Compute the hand-built features": "import shutil; shutil.rmtree(pop.store.derived, True)\n"
    "wb.forecast_features(pop)",
}
TENFOLD = {
    "Load the tables of 2,700 runs": "",
    "`evaluate` 2,700 runs on 100 strings": "wb.evaluate(pop, pop.data.ood.strings[:100])",
    "Write the report of 2,700 runs": REPORT,
}
SWEEP = "wb.sweep(out=scratch + '/out', weight_decay=0, replicates=2, {})"
ESTIMATED = {
    "`kernel`, with compilation": FRESH + SWEEP.format("layers=2, examples=40_000"),
    "`kernel`": SWEEP.format("task='agreement', layers=[1, 2, 3]"),
    "`stacked`, on the CPU": SWEEP.format("layers=2, examples=40_000, engine='stacked'"),
    "`hooked`": SWEEP.format("layers=2, examples=16_000, engine='hooked'"),
    "`hooked`, LSTMs": SWEEP.format("architecture='lstm', layers=2, examples=16_000"),
    "`tuned`": SWEEP.format("task='agreement', data={'n_train': 3000}, pretrained='distilgpt2'"),
    "An audit": "wb.audit(pop.query('n_layers == 2 and n_heads == 2'), out=scratch)",
}
"""Each prints an estimate of its time."""


def measure(name: str, code: str, folder: Path) -> dict[str, object]:
    """Run the code in a new process, and give its time, its peak memory and what it printed."""
    with tempfile.TemporaryDirectory() as scratch:
        names = f"folder, scratch = {str(folder)!r}, {scratch!r}\n"
        line = [sys.executable, "-W", "ignore", "-c", names + LOAD + code]
        started = time.perf_counter()
        peak = 0
        process = psutil.Popen(line, stdout=subprocess.PIPE, text=True, cwd=ROOT)
        while process.poll() is None:
            with suppress(psutil.Error):  # Looking more often would take time from the workers.
                peak = max(peak, *(p.memory_info().rss for p in [process, *process.children()]))
                process.wait(0.25)
        row = {"task": name, "seconds": time.perf_counter() - started, "peak_gb": peak / 1e9}
    if process.returncode:
        sys.exit(f"{name} failed.")
    printed = process.communicate()[0].strip()
    estimate = re.search(r"Estimated time.*: (\d+) (s|min)", printed)
    if estimate:
        amount, unit = estimate.groups()
        row["estimate"] = int(amount) * {"s": 1, "min": 60}[unit]
    else:
        row["note"] = printed
    print(row, flush=True)
    return row


def grow(folder: Path, size: int) -> None:
    """Repeat runs under new init seeds until there are `size`."""
    pop = wb.load_population(folder)
    stride = 1000 + int(pop.runs["init_seed"].max())
    for count in range(len(pop), size):
        copy, index = divmod(count, len(pop))
        run = pop.stored(pop.runs["run_id"][index])
        spec = run.spec.replace(init_seed=run.spec.init_seed + stride * copy)
        target = shutil.copytree(run.folder, run.folder.with_name(spec.run_id))
        (target / "run.json").write_bytes(seal({**run.info, "spec": spec.model_dump(mode="json")}))


def measure_all(part: str, tasks: dict[str, str], folder: Path) -> list[dict[str, object]]:
    """`part` names the table of the docs that these rows go into."""
    return [measure(name, code, folder) | {"part": part} for name, code in tasks.items()]


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "paper")
        shutil.copytree(ROOT / "checkpoints/paper", folder, ignore=shutil.ignore_patterns("local"))
        measure("Fill the caches", f"wb.forecast_features(pop); {REPORT}", folder)
        for _ in range(REPEATS):
            rows += measure_all("repeated", REPEATED, folder)
        rows += measure_all("repeated", {"`make test`": MAKE_TEST}, folder)
        rows += measure_all("tasks", TASKS, folder)
        rows += measure_all("estimates", ESTIMATED, folder)
        grow(folder, 2700)
        rows += measure_all("tasks", TENFOLD, folder)
    out = ROOT / "docs/generate/workflows.csv"
    pd.DataFrame(rows).to_csv(out, index=False, float_format="%.3g")


if __name__ == "__main__":
    main()
