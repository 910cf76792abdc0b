"""Measure the forecasters on `paper` and on edits of its models, for docs/forecasting.md.

    python docs/generate/edited_models.py COPY_OF_PAPER

It takes some minutes of one core, fills that folder's `derived/`, and writes the JSON file
of the same name.
"""

import itertools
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

EDITS_OF_EACH_KIND = 8
MIN_ID_ACCURACY = 0.9
"""An edit that falls under this has broken the model, and is not used."""
MIN_DONOR_ACCURACY = 0.7
"""A blend needs a second run that leans clearly towards NESTED."""
N_OOD_STRINGS = 10
"""A model is fine-tuned on this many."""
ENOUGH_RIGHT = 8
"""Of those. Training on them alone for longer makes a model answer False to everything."""


def accuracy(model: Any, split: wb.Split) -> float:
    return float(np.mean((wb.margins(model, split).numpy() > 0) == split.labels))


def blends(pop: wb.Population, parents: pd.DataFrame) -> Iterator[Any]:
    """Each parent, moved a quarter of the way to the most NESTED run of its shape and init."""
    shared = ["n_layers", "n_heads", "init_seed"]
    for parent in parents.itertuples():
        is_relative = (pop.runs[shared] == parents.loc[parent.Index, shared]).all(axis=1)
        relatives = pop.runs[is_relative]
        donor = relatives.loc[relatives["ood_accuracy"].idxmax()]
        if donor["ood_accuracy"] > MIN_DONOR_ACCURACY:
            yield wb.interpolate(pop.model(parent.run_id), pop.model(donor["run_id"]), 0.25)


def fine_tuned(pop: wb.Population, parents: pd.DataFrame, steps: int, replay: int) -> Iterator[Any]:
    """Each parent, after Adam on a few OOD strings and `replay` fresh training strings a step.

    Without replay, it stops as soon as enough of the OOD strings are right.
    """
    rng = np.random.default_rng(1)
    ood = pop.data.ood
    train = pop.data.train
    for run_id in parents["run_id"]:
        model = pop.model(run_id)
        ood_rows = rng.choice(len(ood), N_OOD_STRINGS, replace=False)
        optimiser = torch.optim.Adam(model.parameters(), 1e-4)
        for _ in range(steps):
            train_rows = rng.integers(len(train), size=replay)
            tokens = torch.tensor(
                np.vstack([ood.tokens[ood_rows], train.tokens[train_rows]])
            ).long()
            labels = torch.tensor(np.r_[ood.labels[ood_rows], train.labels[train_rows]]).long()
            logits = wb.at_eos(model(tokens), tokens)
            if not replay and (logits.argmax(1) == labels).sum() >= ENOUGH_RIGHT:
                break
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(logits, labels).backward()
            optimiser.step()
        yield model


def edits(pop: wb.Population) -> Iterator[tuple[str, Any]]:
    """The kind and the model of each edit: the first few of each kind that still do the task."""
    parents = pop.runs.query("rule == 'equal-count' and n_layers > 1")
    parents = parents.sample(frac=1, random_state=2)
    models_by_kind = {
        "blended": blends(pop, parents),
        "fine-tuned": fine_tuned(pop, parents, steps=60, replay=0),
        "fine-tuned with ID strings": fine_tuned(pop, parents, steps=80, replay=16),
    }
    for kind, models in models_by_kind.items():
        usable = (model for model in models if accuracy(model, pop.data.id) >= MIN_ID_ACCURACY)
        for model in itertools.islice(usable, EDITS_OF_EACH_KIND):
            yield kind, model


def main(folder: str) -> None:
    pop = wb.load_population(folder)
    is_known = pop.runs["init_seed"].isin(DEVELOPMENT_SEEDS)
    known = pop.select(pop.runs["run_id"][is_known])
    new = pop.select(pop.runs["run_id"][~is_known])

    kind_by_name = dict.fromkeys(new.runs["run_id"], "plain")
    accuracy_by_name = dict(zip(new.runs["run_id"], new.runs["ood_accuracy"], strict=True))
    edited = {}
    for number, (kind, model) in enumerate(edits(new)):
        name = str(number)
        edited[name] = model
        kind_by_name[name] = kind
        accuracy_by_name[name] = accuracy(model, pop.data.ood)

    tables = []
    for evidence in "blind", "both":
        forecaster = wb.fit_forecaster(known, evidence)
        table = pd.concat([forecaster.rank(new), forecaster.rank(edited)], ignore_index=True)
        table["kind"] = table["name"].map(kind_by_name)
        table["measured"] = table["name"].map(accuracy_by_name)
        table["evidence"] = evidence
        tables.append(table.drop(columns=["name", "rule", "caveats"]))
    stored = pd.concat(tables).round(4).to_dict("list")
    Path(__file__).with_suffix(".json").write_text(json.dumps(stored) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
