"""Tuned runs against a plain transformers and peft loop: python benchmarks/pretrained.py TABLE.csv

Both tune a head and rank-4 adapters on the last layer's attention, on one core, in batches of 16.
The plain loop batches strings of similar lengths, which is its best case. The sweep starts with an
empty cache, and its CPU time includes its imports and its measurements; the plain loop's does not.

The plain loop takes over an hour, so each of its runs adds a row to docs/generate/pretrained.csv,
and the same command goes on from there. Delete that file to start again.
"""

import argparse
import json
import os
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
from workbench.models.framing import base_alphabet
from workbench.models.pretrained import find_base

BASE, RUNS, EPOCHS, BATCH, RATE = "distilgpt2", 12, 3, 16, 0.002
RESULTS = Path(__file__).parents[1] / "docs/generate/pretrained.csv"


def sweep(data: wb.Dataset, out: Path, seed: int) -> tuple[list[float], float]:
    settings = {"pretrained": BASE, "tune_layers": [1], "epochs": EPOCHS, "replicates": RUNS}
    pop = wb.sweep(out=out, dataset=data, workers=1, device="cpu", **settings)
    return pop.runs.id_accuracy.tolist(), time.process_time()


def tenfold(data: wb.Dataset, out: Path, seed: int) -> tuple[list[float], float]:
    """For its memory: ten numbered copies of every string, one epoch, and the default workers."""
    splits = (
        wb.Split([f"{n}. {s}" for n in range(10) for s in split], np.tile(split.labels, 10))
        for split in (data.train, data.id)
    )
    pop = wb.sweep(
        out=out, dataset=wb.Dataset(*splits), pretrained=BASE, epochs=1, replicates=2, device="cpu"
    )
    return pop.runs.id_accuracy.tolist(), sum(os.times()[:4])


def plain_loop(data: wb.Dataset, out: Path, seed: int) -> tuple[list[float], float]:
    import peft
    import torch
    from transformers import AutoModelForSequenceClassification

    base, data = find_base(BASE), prepared(data)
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

    started = time.process_time()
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
    accuracy = (answers == labels["id"][torch.cat(batches)]).float().mean().item()
    model.save_pretrained(out / "runs")
    return [accuracy], time.process_time() - started


CONTENDERS = {"sweep": (sweep, RUNS), "plain": (plain_loop, RUNS), "tenfold": (tenfold, 2)}


def measure(name: str, table: str, seed: int) -> pd.DataFrame:
    """A row per run, from a process of its own, whose memory and its workers' is sampled."""
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, __file__, table, "--only", name, str(seed), folder]
        environment = os.environ | {"OMP_NUM_THREADS": "1", "WORKBENCH_CACHE_DIR": folder}
        process, peak = psutil.Popen(line, env=environment), 0
        while process.poll() is None:
            with suppress(psutil.Error):
                family = process, *process.children(recursive=True)
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.1)
        if process.returncode:
            sys.exit(process.returncode)
        accuracies, seconds = json.loads(Path(folder, "result.json").read_text())
        stored = sum(
            f.stat().st_size for f in Path(folder, "out", "runs").rglob("*") if f.is_file()
        )
    each = {"cpu_seconds": seconds / len(accuracies), "stored_mb": stored / len(accuracies) / 1e6}
    return pd.DataFrame(
        {"contender": name, "id_accuracy": accuracies, **each, "peak_gb": peak / 1e9}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="labelled text, as wb.read_dataset reads it")
    parser.add_argument("--only", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.only:
        name, seed, folder = given.only
        found = CONTENDERS[name][0](wb.read_dataset(given.table), Path(folder, "out"), int(seed))
        Path(folder, "result.json").write_text(json.dumps(found))
        return
    find_base(BASE)  # The download is not timed.
    rows = pd.read_csv(RESULTS) if RESULTS.exists() else pd.DataFrame({"contender": []})
    for name, (_, runs) in CONTENDERS.items():
        while (done := int((rows["contender"] == name).sum())) < runs:
            rows = pd.concat([rows, measure(name, given.table, done)])
            rows.to_csv(RESULTS, index=False, float_format="%.4g")
    print(rows.groupby("contender").mean().round(3).to_string())


if __name__ == "__main__":
    main()
