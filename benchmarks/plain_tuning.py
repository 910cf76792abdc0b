"""A classifier tuned as a user would tune it, with transformers and none of our code."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    get_linear_schedule_with_warmup,
)

BASE = "sentence-transformers/all-MiniLM-L6-v2"
EPOCHS = 3
BATCH_SIZE = 32
LEARNING_RATE = 2e-4


def half_batches(lengths: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Rows of like length, which need little padding. Any two of these make a batch."""
    order = np.argsort(lengths + rng.normal(0, 1, len(lengths)))
    halves = np.array_split(order, 2 * (len(order) // BATCH_SIZE))
    return [halves[n] for n in rng.permutation(len(halves))]


def tune(rows: pd.DataFrame, folder: Path, seed: int = 0) -> None:
    """Tune every weight on the columns `text` and `label`, and save the model in `folder`."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    targets, classes = pd.factorize(rows["label"], sort=True)
    tokenizer = AutoTokenizer.from_pretrained(BASE)
    model = AutoModelForSequenceClassification.from_pretrained(
        BASE, id2label=dict(enumerate(classes))
    )
    texts = rows["text"].to_numpy()  # Each is a text, or a pair as a tuple.
    lengths = np.array([len(ids) for ids in tokenizer(list(texts), truncation=True)["input_ids"]])

    n_steps = EPOCHS * (len(rows) // BATCH_SIZE)
    optimiser = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, fused=True)
    schedule = get_linear_schedule_with_warmup(optimiser, n_steps // 10, n_steps)
    model.train()
    for _ in range(EPOCHS):
        halves = half_batches(lengths, rng)
        for batch in zip(halves[::2], halves[1::2], strict=True):
            for half in batch:
                inputs = tokenizer(
                    list(texts[half]), padding=True, truncation=True, return_tensors="pt"
                )
                loss = model(**inputs, labels=torch.tensor(targets[half])).loss
                (loss / 2).backward()
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
