"""Tuned runs against a plain transformers and peft loop: python benchmarks/pretrained.py TABLE.csv

Both tune a head and rank-4 adapters on the last layer's attention, on one core, in batches of 16.
The plain loop batches strings of similar lengths, which is its best case. Each contender has a
process of its own, and the sweep starts with an empty cache. Times are CPU time, with the imports.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import workbench as wb
from workbench.data.labelled import prepared
from workbench.models.pretrained import base_alphabet, find_base

BASE, RUNS, EPOCHS, BATCH, RATE = "distilgpt2", 12, 3, 16, 0.002


def sweep(data: wb.Dataset, out: Path, runs: int) -> list[float]:
    settings = {"pretrained": BASE, "tune_layers": [1], "epochs": EPOCHS, "replicates": runs}
    pop = wb.sweep(out=out, dataset=data, workers=1, device="cpu", **settings)
    return pop.runs.id_accuracy.tolist()


def plain_loop(data: wb.Dataset, out: Path, runs: int) -> list[float]:
    import peft
    import torch
    from transformers import AutoModelForSequenceClassification

    base, data, accuracies = find_base(BASE), prepared(data), []
    pieces, top = base_alphabet(base), rf".*\.{base.n_layers - 1}\.attn\.c_(attn|proj)"
    # The end mark is read, so padding is a token that no text has.
    tokens = {name: torch.tensor(pieces.encode(data[name])).long() for name in ("train", "id")}
    pad = min(
        set(range(pieces.d_vocab)) - set(torch.cat([*map(torch.unique, tokens.values())]).tolist())
    )
    lengths = {name: (rows >= 0).sum(1) for name, rows in tokens.items()}
    labels = {name: torch.tensor(data[name].targets) for name in tokens}

    def inputs(name: str, batch: torch.Tensor) -> dict[str, torch.Tensor]:
        rows = tokens[name][batch, : lengths[name][batch].max()]
        return {"input_ids": rows.masked_fill(rows < 0, pad), "attention_mask": rows >= 0}

    for seed in range(runs):
        torch.manual_seed(seed)
        settings = {
            "id2label": dict(enumerate(data.classes)),
            "pad_token_id": pad,
            "use_cache": False,
        }
        model = AutoModelForSequenceClassification.from_pretrained(BASE, **settings)
        lora = {"r": 4, "lora_alpha": 16, "target_modules": top, "fan_in_fan_out": True}
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", **lora))
        model.eval()  # No dropout, as in the sweep.
        adam = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=RATE)
        steps = EPOCHS * -(-len(data.train) // BATCH)
        falling = torch.optim.lr_scheduler.LinearLR(adam, 1.0, 0.0, steps)
        for _ in range(EPOCHS):
            batches = (lengths["train"] + torch.rand(len(data.train))).argsort().split(BATCH)
            for batch in (batches[n] for n in torch.randperm(len(batches))):
                adam.zero_grad()
                model(**inputs("train", batch), labels=labels["train"][batch]).loss.backward()
                adam.step()
                falling.step()
        with torch.no_grad():
            batches = lengths["id"].argsort().split(BATCH)
            answers = torch.cat([model(**inputs("id", b)).logits.argmax(1) for b in batches])
        accuracies.append((answers == labels["id"][torch.cat(batches)]).float().mean().item())
        model.save_pretrained(out / "runs" / str(seed))
    return accuracies


CONTENDERS = {"sweep": sweep, "plain": plain_loop}


def measure(name: str, table: str, runs: int) -> dict[str, float]:
    """Peak memory is of the contender and its workers together, sampled ten times a second."""
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, __file__, table, "--only", name, str(runs), folder]
        environment = os.environ | {"OMP_NUM_THREADS": "1", "WORKBENCH_CACHE_DIR": folder}
        process, peak, seconds = subprocess.Popen(line, env=environment), 0, {}
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [(parent := psutil.Process(process.pid)), *parent.children(True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
                seconds.update({member.pid: sum(member.cpu_times()[:2]) for member in family})
            time.sleep(0.1)
        if process.returncode:
            sys.exit(process.returncode)
        accuracies = json.loads(Path(folder, "accuracies.json").read_text())
        stored = sum(
            f.stat().st_size for f in Path(folder, "out", "runs").rglob("*") if f.is_file()
        )
    return {
        "runs": runs,
        "CPU seconds": sum(seconds.values()),
        "seconds a run": sum(seconds.values()) / runs,
        "mean ID accuracy": np.mean(accuracies),
        "lowest": min(accuracies),
        "highest": max(accuracies),
        "MB stored a run": stored / runs / 1e6,
        "peak memory, GB": peak / 1e9,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="labelled text, as wb.read_dataset reads it")
    parser.add_argument("--plain-runs", type=int, default=RUNS, help="each takes minutes")
    parser.add_argument("--only", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.only:
        name, runs, folder = given.only
        found = CONTENDERS[name](wb.read_dataset(given.table), Path(folder, "out"), int(runs))
        Path(folder, "accuracies.json").write_text(json.dumps(found))
        return
    find_base(BASE)  # The download is not timed.
    counts = {"sweep": RUNS, "plain": given.plain_runs}
    table = pd.DataFrame({name: measure(name, given.table, n) for name, n in counts.items()})
    print(table.round(3).to_string())
    table.to_csv(Path(__file__).parents[1] / "docs/generate/pretrained.csv", float_format="%.4g")
    each = table.loc["seconds a run"]
    print(
        f"A run of the sweep takes 1/{each['plain'] / each['sweep']:.1f} of the plain loop's time."
    )


if __name__ == "__main__":
    main()
