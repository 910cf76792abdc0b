"""Tuned runs against a plain transformers and peft loop: python benchmarks/pretrained.py TABLE BASE

BASE is `decoder` or `encoder`. Both contenders tune a head and rank-4 adapters on the last layer's
attention, on one core, in batches of 16. The plain loop batches strings of similar lengths, which
is its best case. The sweep starts with an empty cache, and its CPU time includes its imports and
its measurements; the plain loop's does not.

The plain loop is slow, so each of its runs adds a row to docs/generate/pretrained.csv, and the same
command goes on from there. Delete a base's rows to start it again.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil
from results_file import GENERATED

import workbench as wb
from workbench.data.labelled import prepared
from workbench.models.framing import base_alphabet
from workbench.models.pretrained import SMALL_ENCODER, find_base

N_RUNS = 12
EPOCHS = 3
BATCH_SIZE = 16
LEARNING_RATE = 0.002
BASES = {"decoder": "distilgpt2", "encoder": SMALL_ENCODER}
PEFT_SETTINGS = {
    "decoder": {"target_modules": r".*\.5\.attn\.c_(attn|proj)", "fan_in_fan_out": True},
    "encoder": {
        "target_modules": r".*\.5\.attention\.(self\.(query|key|value)|output\.dense)",
        "modules_to_save": ["pooler"],
    },
}


class Result(NamedTuple):
    accuracies: list[float]
    cpu_seconds: float


def sweep(data: wb.Dataset, kind: str, out: Path, seed: int) -> Result:
    settings = {"pretrained": BASES[kind], "epochs": EPOCHS, "replicates": N_RUNS}
    pop = wb.sweep(out=out, dataset=data, workers=1, device="cpu", **settings)
    return Result(pop.runs["id_accuracy"].tolist(), time.process_time())


def tenfold(data: wb.Dataset, kind: str, out: Path, seed: int) -> Result:
    """For its memory: ten numbered copies of every string, one epoch, and the default workers."""
    splits = (
        wb.Split([f"{n}. {s}" for n in range(10) for s in split], np.tile(split.labels, 10))
        for split in (data.train, data.id)
    )
    settings = {"pretrained": BASES[kind], "epochs": 1, "replicates": 2}
    pop = wb.sweep(out=out, dataset=wb.Dataset(*splits), device="cpu", **settings)
    return Result(pop.runs["id_accuracy"].tolist(), sum(os.times()[:4]))


def plain_loop(data: wb.Dataset, kind: str, out: Path, seed: int) -> Result:
    import peft
    import torch
    from transformers import AutoModelForSequenceClassification

    pieces = base_alphabet(find_base(BASES[kind]))
    data = prepared(data, pieces=pieces)
    # A decoder answers at its end mark, so the padding must be a token that no text has.
    used_tokens = {*data.train.tokens.ravel().tolist(), *data.id.tokens.ravel().tolist()}
    padding = min(set(range(pieces.d_vocab)) - used_tokens) if kind == "decoder" else pieces.pad

    def inputs(split: wb.Split, rows: torch.Tensor) -> dict[str, torch.Tensor]:
        batch = split.batch.take(rows).trimmed()
        tokens = torch.tensor(np.where(batch.mask, batch.ids, padding)).long()
        return {"input_ids": tokens, "attention_mask": torch.tensor(batch.mask)}

    started = time.process_time()
    torch.manual_seed(seed)
    settings = {"num_labels": len(data.classes), "pad_token_id": padding, "use_cache": False}
    model = AutoModelForSequenceClassification.from_pretrained(BASES[kind], **settings)
    lora = peft.LoraConfig(task_type="SEQ_CLS", r=4, lora_alpha=16, **PEFT_SETTINGS[kind])
    model = peft.get_peft_model(model, lora).eval()  # No dropout, as in the sweep.
    adam = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=LEARNING_RATE)
    n_steps = EPOCHS * -(-len(data.train) // BATCH_SIZE)
    falling = torch.optim.lr_scheduler.LinearLR(adam, 1.0, 0.0, n_steps)
    lengths = torch.tensor(data.train.batch.lengths)
    labels = torch.tensor(data.train.targets)
    for _ in range(EPOCHS):
        batches = (lengths + torch.rand(len(lengths))).argsort().split(BATCH_SIZE)
        for place in torch.randperm(len(batches)):
            adam.zero_grad()
            model(
                **inputs(data.train, batches[place]), labels=labels[batches[place]]
            ).loss.backward()
            adam.step()
            falling.step()
    with torch.no_grad():
        order = torch.tensor(data.id.batch.lengths).argsort()
        logits = [model(**inputs(data.id, rows)).logits for rows in order.split(BATCH_SIZE)]
    accuracy = np.mean(torch.cat(logits).argmax(1).numpy() == data.id.targets[order])
    model.save_pretrained(out / "runs")
    return Result([float(accuracy)], time.process_time() - started)


CONTENDERS = {"sweep": (sweep, N_RUNS), "plain": (plain_loop, N_RUNS), "tenfold": (tenfold, 2)}


def measure(name: str, table: str, kind: str, seed: int) -> pd.DataFrame:
    """A row per run, from a process of its own, whose memory and its workers' is sampled."""
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, __file__, table, kind, "--only", name, str(seed), folder]
        process = psutil.Popen(line, env=os.environ | {"OMP_NUM_THREADS": "1"})
        peak_bytes = 0
        while process.poll() is None:
            with suppress(psutil.Error):
                family = process, *process.children(recursive=True)
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in family))
            time.sleep(0.5)
        if process.returncode:
            sys.exit(process.returncode)
        result = Result(*json.loads(Path(folder, "result.json").read_text()))
        files = [file for file in Path(folder, "out", "runs").rglob("*") if file.is_file()]
        stored_bytes = sum(file.stat().st_size for file in files)
    n_runs = len(result.accuracies)
    return pd.DataFrame({"base": kind, "contender": name, "id_accuracy": result.accuracies}).assign(
        cpu_seconds=result.cpu_seconds / n_runs,
        stored_mb=stored_bytes / n_runs / 1e6,
        peak_gb=peak_bytes / 1e9,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="labelled text, as wb.read_dataset reads it")
    parser.add_argument("base", choices=BASES)
    parser.add_argument("--results", type=Path, default=GENERATED / "pretrained.csv")
    parser.add_argument("--only", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    kind = arguments.base
    if arguments.only:
        name, seed, folder = arguments.only
        data = wb.read_dataset(arguments.table)
        result = CONTENDERS[name][0](data, kind, Path(folder, "out"), int(seed))
        Path(folder, "result.json").write_text(json.dumps(result))
        return
    find_base(BASES[kind])  # The download is not timed.
    rows = pd.read_csv(arguments.results)
    for name, (_, n_runs) in CONTENDERS.items():
        if name == "tenfold" and kind == "encoder":  # The decoder needs more memory.
            continue
        while (n_done := len(rows.query("base == @kind and contender == @name"))) < n_runs:
            rows = pd.concat([rows, measure(name, arguments.table, kind, n_done)])
            rows.to_csv(arguments.results, index=False, float_format="%.4g")
    print(rows.groupby(["base", "contender"]).mean().round(3).to_string())


if __name__ == "__main__":
    main()
