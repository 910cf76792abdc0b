"""Do a model's heads on ordinary text forecast what it does where a shortcut is reversed?

    python benchmarks/shortcut_study.py TABLES FOLDER

TABLES holds films-train.tsv. Four shortcuts are planted in it, at two strengths. On each of those
eight tables, ten MiniLMs are tuned: two learning rates, and five seeds. The runs go into FOLDER,
and the same command continues a stopped study. A row per run, with no text, goes to
docs/generate/shortcut_study.csv. docs/generate/shortcut_study.py analyses it.
"""

import re
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import shortcuts
from results_file import Row, add_case, has_case, parser_for

import workbench as wb
from workbench.data.outputs import accuracy
from workbench.models.pretrained import SMALL_ENCODER
from workbench.population.baselines import bag_of_words

GRID = {"learning_rate": [0.0005, 0.002], "weight_decay": 0, "replicates": 5}
STRENGTHS = "strong", "weak"
PLANTED = {
    "word": r"honestly",
    "synonyms": r"honest\w*|frank\w*|truth\w*|candidly|sincer\w*|genuinely|plainly|openly",
    "category": r"(?<=^I wrote this in )\w+",
    "punctuation": r"!!$",
}
"""Where each shortcut stands in a text."""
N_ABLATED = 3
N_CONTROLS = 3


def split_of(rows: pd.DataFrame) -> wb.Split:
    return wb.Split(list(rows["text"]), list(rows["label"]))


def cue_masks(split: wb.Split, pattern: str) -> np.ndarray:
    """For each text and position, whether that token is a part of the shortcut."""
    masks = np.zeros(split.tokens.shape, bool)
    for row, text in enumerate(split):
        for match in re.finditer(pattern, text):
            for place, span in enumerate(split.alphabet.spans(text), len(split.alphabet.opening)):
                masks[row, place] |= span.stop > match.start() and span.start < match.end()
    return masks


def heads_of(pop: wb.Population, run_id: str, pattern: str, rng: np.random.Generator) -> Row:
    """How much the tuned heads attend to the shortcut in ID texts, and what ablating them does."""
    subject = pop.member(run_id).subject()
    masks = cue_masks(pop.data.id, pattern)
    attention = subject.run(pop.data.id, attention=True)[1]
    shares = np.einsum("blhp,bp->lh", attention, masks) / masks.any(axis=1).sum()
    ranked = sorted(subject.heads, key=lambda head: -shares[head])
    others = [rng.permutation(ranked[N_ABLATED:])[:N_ABLATED] for _ in range(N_CONTROLS)]
    row: Row = {
        "attention": np.mean([shares[head] for head in ranked]),
        "most_attention": shares[ranked[0]],
        "chance": np.mean((masks.sum(axis=1) / pop.data.id.batch.lengths)[masks.any(axis=1)]),
    }
    ablations = {"top": [ranked[:N_ABLATED]], "others": others, "all": [ranked]}
    for (name, choices), split_name in product(ablations.items(), ("id", "ood")):
        split = pop.data[split_name]
        outputs = [subject.ablated(split, "uniform", list(map(tuple, c)), split) for c in choices]
        row[f"{split_name}_{name}"] = np.mean([accuracy(each, split) for each in outputs])
    return row


def blind_forecasts(pop: wb.Population) -> dict[str, float]:
    """Each run is forecast by a forecaster that knows the table's runs of the other seeds."""
    forecasts = {}
    for replicate, held_out in pop.runs.groupby("replicate"):
        with warnings.catch_warnings(action="ignore", category=wb.WorkbenchWarning):
            forecaster = wb.fit_forecaster(pop.query(f"replicate != {replicate}"), progress=False)
            for run_id in held_out["run_id"]:
                forecasts[run_id] = forecaster.predict(pop.model(run_id))
    return forecasts


def audits_test_set(pop: wb.Population, train: pd.DataFrame) -> wb.Split:
    """For the cue that is most like the planting. Cues come from the table, so any model will
    do."""
    model = bag_of_words(pop.data.train)
    audit = wb.audit(lambda texts: model.predict_proba(texts), data=pop.data, progress=False)
    marked = train["marked"].to_numpy()
    matches = {cue: np.mean(audit.has(cue, train["text"]) == marked) for cue in audit.cues["cue"]}
    return audit.test_set(max(matches, key=lambda cue: abs(matches[cue] - 0.5)))


def study(tables: Path, folder: Path, kind: str, strength: str) -> Iterator[Row]:
    rows = shortcuts.planted_rows(shortcuts.films(tables), shortcuts.SHORTCUTS[kind], strength)
    data = wb.Dataset(split_of(rows["train"]), ood=split_of(rows["reversed"]))
    out = folder / f"{kind}-{strength}"
    pop = wb.sweep(out=out, dataset=data, pretrained=SMALL_ENCODER, workers=1, **GRID)
    forecasts = blind_forecasts(pop)
    on_test_set = pop.with_ood(audits_test_set(pop, rows["train"])).runs.set_index("run_id")
    rng = np.random.default_rng(0)
    columns = ["run_id", "learning_rate", "replicate", "id_accuracy", "ood_accuracy"]
    for run in pop.runs[columns].to_dict("records"):
        run_id = run["run_id"]
        run["blind"] = forecasts[run_id]
        run["test_set"] = on_test_set["ood_accuracy"][run_id]
        yield run | heads_of(pop, run_id, PLANTED[kind], rng)


def main() -> None:
    arguments = parser_for(__doc__, "shortcut_study.csv").parse_args()
    for kind, strength in product(PLANTED, STRENGTHS):
        case = {"shortcut": kind, "strength": strength}
        if not has_case(arguments.results, case):
            rows = study(arguments.tables, arguments.folder, kind, strength)
            add_case(arguments.results, case, rows)


if __name__ == "__main__":
    main()
