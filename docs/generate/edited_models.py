"""Measure the forecasters on `paper` and on edits of its models, for docs/forecasting.md.

    python docs/generate/edited_models.py COPY_OF_PAPER

It takes some minutes of one core, fills that folder's `derived/`, and writes the JSON file
of the same name.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import workbench as wb
from workbench.papers.features import DEVELOPMENT_SEEDS

EACH = 8
"""Edits of each kind."""


def accuracy(model: Any, split: wb.Split) -> float:
    return float(np.mean((wb.margins(model, split).numpy() > 0) == split.labels))


def blends(pop: wb.Population, parents: pd.DataFrame) -> Iterator[Any]:
    """A quarter of the way to the most NESTED run of the same shape and init."""
    for run in parents.itertuples():
        same = ["n_layers", "n_heads", "init_seed"]
        kin = pop.runs[(pop.runs[same] == parents.loc[run.Index, same]).all(axis=1)]
        best = kin.loc[kin["ood_accuracy"].idxmax()]
        if best["ood_accuracy"] > 0.7:
            yield wb.interpolate(pop.model(run.run_id), pop.model(best["run_id"]), 0.25)


def fine_tuned(pop: wb.Population, parents: pd.DataFrame, steps: int, replay: int) -> Iterator[Any]:
    """Adam on ten OOD strings, beside `replay` fresh training strings a step. Without replay it
    stops once eight of the ten are right, before the model answers False to everything."""
    rng, ood, train = np.random.default_rng(1), pop.data.ood, pop.data.train
    for run_id in parents["run_id"]:
        model, ten = pop.model(run_id), rng.choice(len(ood), 10, replace=False)
        optimiser = torch.optim.Adam(model.parameters(), 1e-4)
        for _ in range(steps):
            more = rng.integers(len(train), size=replay)
            tokens = torch.tensor(np.vstack([ood.tokens[ten], train.tokens[more]])).long()
            labels = torch.tensor(np.r_[ood.labels[ten], train.labels[more]]).long()
            logits = wb.at_eos(model(tokens), tokens)
            if not replay and (logits.argmax(1) == labels).sum() >= 8:
                break
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(logits, labels).backward()
            optimiser.step()
        yield model


def edits(pop: wb.Population) -> Iterator[tuple[str, Any]]:
    """The first few of each kind that keep an ID accuracy of 0.9."""
    parents = pop.runs.query("rule == 'equal-count' and n_layers > 1").sample(
        frac=1, random_state=2
    )
    kinds = {
        "blended": blends(pop, parents),
        "fine-tuned": fine_tuned(pop, parents, 60, 0),
        "fine-tuned with ID strings": fine_tuned(pop, parents, 80, 16),
    }
    for kind, models in kinds.items():
        usable = (model for model in models if accuracy(model, pop.data.id) >= 0.9)
        yield from ((kind, model) for _, model in zip(range(EACH), usable, strict=False))


def main(folder: str) -> None:
    pop = wb.load_population(folder)
    designed = pop.runs["run_id"][pop.runs["init_seed"].isin(DEVELOPMENT_SEEDS)]
    known, new = pop.select(designed), pop.select({*pop.runs["run_id"]} - {*designed})
    edited = list(edits(new))
    models = {str(n): model for n, (_, model) in enumerate(edited)}
    truth = {name: ("plain", a) for name, a in new.runs[["run_id", "ood_accuracy"]].to_numpy()}
    truth |= {str(n): (kind, accuracy(m, pop.data.ood)) for n, (kind, m) in enumerate(edited)}
    parts = []
    for evidence in "blind", "both":
        forecaster = wb.fit_forecaster(known, evidence)
        table = pd.concat([forecaster.rank(new), forecaster.rank(models)], ignore_index=True)
        table[["kind", "measured"]] = [truth[name] for name in table["name"]]
        table = table.drop(columns="caveats").assign(evidence=evidence)
        parts.append(table.drop(columns=["name", "rule"]).astype({"measured": float}))
    stored = pd.concat(parts).round(4).to_dict("list")
    Path(__file__).with_suffix(".json").write_text(json.dumps(stored) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
