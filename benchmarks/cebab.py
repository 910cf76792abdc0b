"""Do tuned models read the food or the service? python benchmarks/cebab.py CEBaB-v1.1.zip FOLDER

CEBaB is by Abraham, D'Oosterlinck, Feder, Gat, Geiger, Potts, Reichart and Wu (2022), under CC BY
4.0, at github.com/CEBaBing/CEBaB. Diners wrote the reviews, and crowd workers edited and labelled
them. The tables and the 48 runs go into FOLDER, and the same command continues a stopped study.
A row per run, with no review text, goes to docs/generate/cebab.csv, from which `make docs` writes
the results.
"""

import argparse
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

import workbench as wb
from workbench.interpret.heads import share_of

GRID = {"learning_rate": [0.0005, 0.002], "weight_decay": [0, 1], "replicates": 12}
WORDS = {
    "food": "food meal meals dish dishes dinner lunch menu steak dessert desserts entree entrees "
    "appetizer appetizers fish chicken pasta salad delicious tasty bland flavor taste overcooked",
    "service": "service server servers waiter waiters waitress staff waitstaff host hostess "
    "manager bartender attentive friendly rude slow helpful inattentive",
}
POOL = 3_000


def reviews_in(archive: Path, name: str) -> pd.DataFrame:
    with zipfile.ZipFile(archive) as files:
        (path,) = (path for path in files.namelist() if Path(path).name == f"{name}.json")
        rows = pd.DataFrame(json.loads(files.read(path)))
    table = pd.DataFrame({"text": rows["description"].str.split().str.join(" ")})
    for aspect in WORDS:
        verdicts = rows[f"{aspect}_aspect_majority"].str.lower()
        table[aspect] = verdicts.where(verdicts.isin(["positive", "negative"]))
    return table


def cut_tables(archive: Path, folder: Path) -> None:
    """Reviews whose food and service agree; those of `dev` where they do not; and a pool."""
    parts = {"train": reviews_in(archive, "train_inclusive"), "id": reviews_in(archive, "dev")}
    rows = pd.concat(parts, names=["split", None]).reset_index("split")
    rows["label"] = rows.food
    agree = rows.food == rows.service
    conflict = rows[list(WORDS)].nunique(axis=1) == 2
    labelled = rows[agree].drop_duplicates("text")
    others = rows[~rows.text.isin(labelled.text)]
    food = rows[conflict & (rows.split == "id") & ~rows.text.isin(labelled.text)]
    pool = others[others.split == "train"].drop_duplicates("text").sample(POOL, random_state=0)
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in {
        "reviews": labelled[["split", "text", "label"]],
        "reviews-food": food.drop_duplicates("text")[["text", "label"]],
        "reviews-unlabelled": pool[["text"]],
        "reviews-key": pool[["text", *WORDS]],
    }.items():
        table.to_csv(folder / f"{name}.csv", index=False)


def word_shares(pop: wb.Population) -> pd.DataFrame:
    """For each head, its mean share of attention on each list of words in the ID reviews.

    The share is out of what the review's own words get, without the start and end tokens. That is
    the measure which this study fixed in advance. `wb.score_heads` counts those tokens too.
    """
    reviews = pop.data.id
    masks = {
        name: wb.HeadType.of_words(name, words.split()).masks(reviews.strings, pop.task.alphabet)
        for name, words in WORDS.items()
    }
    tables = []
    for run_id, member in pop.members.items():
        _, attention = member.subject().run(reviews, attention=True)
        layer, head = np.indices(attention.shape[1:3]).reshape(2, -1)
        table = pd.DataFrame({"run_id": run_id, "layer": layer, "head": head})
        for name, (on_list, off_list) in masks.items():
            on_listed_words = share_of(attention, on_list)
            on_all_words = share_of(attention, on_list | off_list)
            shares = on_listed_words / np.where(on_all_words > 0, on_all_words, 1)
            is_eligible = on_list.any(axis=1)
            table[name] = shares[is_eligible].mean(axis=0, dtype=float).ravel()
        tables.append(table)
    return pd.concat(tables)


def measure(pop: wb.Population) -> pd.DataFrame:
    """For each tuned head: its `word_shares`, and both accuracies when its attention is uniform."""
    ablated = pop.ablations.query("scope == 'head'")[
        ["run_id", "layer", "head", "id_accuracy", "ood_accuracy"]
    ]
    heads = ablated.merge(word_shares(pop))
    heads = heads.rename(columns={"id_accuracy": "id_ablated", "ood_accuracy": "ood_ablated"})
    wide = heads.drop(columns="layer").pivot(index="run_id", columns="head")
    wide.columns = [f"{name}_{head}" for name, head in wide.columns]
    names = ["run_id", *pop.factors, "id_accuracy", "ood_accuracy", "learned"]
    runs = pop.runs[names].join(wide, on="run_id")
    return pd.concat([runs, pop.baselines.rename(columns={"baseline": "run_id"})])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    cut_tables(arguments.archive, arguments.folder)
    table = arguments.folder / "reviews.csv"
    pop = wb.sweep(out=arguments.folder / "tuned", dataset=table, pretrained="distilgpt2", **GRID)
    pop = pop.with_ood(wb.read_split(arguments.folder / "reviews-food.csv"), name="food")
    out = Path(__file__).parents[1] / "docs/generate/cebab.csv"
    measure(pop).to_csv(out, index=False, float_format="%.4g")
    print(f"Wrote {out}.")


if __name__ == "__main__":
    main()
