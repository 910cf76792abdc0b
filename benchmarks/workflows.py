"""Seconds and peak memory of what users wait for: python benchmarks/workflows.py [POPULATION]

Each line is a new process, imports included, with its CPU time, on a copy of the population. Its
runs are repeated to make 270 if it has fewer, and 2,700 for the last lines.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

import workbench as wb
from workbench.store.files import seal

LOAD = "import time, workbench as wb; pop = wb.load_population(folder); pop.runs\n"
REPORT = "wb.write_report(pop, folder + '.html')"
TIMED = "t = time.perf_counter(); {}; print(f'(the call: {{time.perf_counter() - t:.3f}} s)')"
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
print(f"({1e3 * ours:.0f} ms a model; {plain / ours:.0f} times a plain loop)")
"""
FIRST_SWEEP = """
import os
os.environ["NUMBA_CACHE_DIR"] = folder + "-cache"
wb.sweep(out=folder + "-new", layers=1, weight_decay=0, replicates=1, examples=8, progress=False)
"""
TASKS = {
    "tables": "",
    "report": REPORT,
    "fit the forecaster": "wb.fit_forecaster(pop)",
    "one forecast": f"{DEEPEST}f, m = wb.fit_forecaster(pop), pop.model(run_id)\n"
    + TIMED.format("f.explain(m)"),
    "one keystroke": f"{DEEPEST}e = wb.AttentionExplorer(pop, run_id)\n"
    + TIMED.format("e.string = ')(' * 20"),
    "predict_all, one core": PREDICTING,
    "first sweep, one run": FIRST_SWEEP,
    "score a new head type": "wb.score_heads(pop, wb.HeadType('mine', wb.violations))",
    "forecast features, uncached": "import shutil; shutil.rmtree(pop.store.derived, True)\n"
    "wb.forecast_features(pop)",
}


def cpu_seconds() -> float:
    """Of the processes that have ended, their workers included."""
    return os.times().children_user + os.times().children_system


def measure(name: str, code: str, folder: Path) -> None:
    started, peak, before = time.perf_counter(), 0, cpu_seconds()
    line = [sys.executable, "-W", "ignore", "-c", f"folder = {str(folder)!r}\n{LOAD}{code}"]
    process = psutil.Popen(line, stdout=subprocess.PIPE, text=True)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, *(p.memory_info().rss for p in [process, *process.children()]))
        time.sleep(0.05)
    seconds, note = time.perf_counter() - started, process.communicate()[0].strip()
    cpu = cpu_seconds() - before
    note = "FAILED" if process.returncode else note
    print(
        f"{name:<30}{seconds:7.1f} s {cpu:7.1f} s CPU {peak / 1e6:6.0f} MB {note}",
        flush=True,
    )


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


def main() -> None:
    source = sys.argv[1] if len(sys.argv) > 1 else "checkpoints/paper"
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(
            source, Path(scratch, "pop"), ignore=shutil.ignore_patterns("local")
        )
        wb.forecast_features(wb.load_population(folder))
        grow(folder, 270)
        for name, code in TASKS.items():
            measure(name, code, folder)
        grow(folder, 2700)
        measure("tables, 2,700 runs", "", folder)
        measure("evaluate, 2,700 runs", "wb.evaluate(pop, pop.data.ood.strings[:100])", folder)
        measure("report, 2,700 runs", REPORT, folder)


if __name__ == "__main__":
    main()
