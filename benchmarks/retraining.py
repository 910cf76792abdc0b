"""Does retraining remove a shortcut? python benchmarks/retraining.py TABLES FOLDER PART

TABLES and FOLDER are those of planting.py. Rows go to docs/generate/retraining.csv, and a case that
is there is not repeated. Every model is scored by transformers alone. PART is one of:

- `planted`: a word, synonyms and a category, planted in 97% of the rows. Each of three seeds has
  another table. Beside the retrained model stand one that was tuned on the clean rows, and one that
  was tuned with the cues deleted from the planted rows.
- `costs`: the models that were tuned on clean rows are retrained without a fair cue, and without
  one that they do not use.
- `chatty`: a planted style, in the same three tables, beside the model of the clean rows.
- `register`: a style, on the published test files. Three seeds.
- `revised`: the film reviews and the inference pairs, on their published and revised test files.
  Beside the retrained model stands one that was trained as long, on the rows as they are.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import real_tables
import shortcuts
from plain_tuning import tune
from results_file import Row, add_case, has_case, parser_for
from sklearn.metrics import f1_score
from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

import workbench as wb
from workbench.auditing.retraining.training import Lesson, Trainer
from workbench.auditing.retraining.weights import n_copies_of

KINDS = "word", "synonyms", "category"
SEEDS = 0, 1, 2
TABLE_OF_SEED = dict(zip(SEEDS, shortcuts.TABLES, strict=True))
MIN_PLANTED_RATIO = 3
"""A cue is rejected if planting made it this many times commoner. That stands for a user who knows
which cues are not part of the task."""
IDLE_WORDS = ("table", "window", "tuesday", "bicycle", "paper", "river", "yellow", "sixteen")
"""Candidates for an unused cue. They are unrelated, since a model that reacts to one day of the
week reacts to them all."""
GENRES = ("horror", "romance", "romantic", "comedy", "drama", "thriller", "zombie", "action")
"""What a film's genre is called should not decide whether a review likes it."""


def tuned(rows: pd.DataFrame, folder: Path, seed: int) -> Path:
    if not (folder / "model.safetensors").exists():
        tune(rows, folder, seed)
    return folder


def data_of(rows: pd.DataFrame) -> wb.Dataset:
    return wb.Dataset(wb.Split(list(rows["text"]), list(rows["label"])))


def scores(model: Path, test_sets: dict[str, pd.DataFrame]) -> Row:
    classify = pipeline("text-classification", model=str(model), batch_size=16, truncation=True)
    row: Row = {}
    for name, rows in test_sets.items():
        rows = rows.sort_values("text", key=lambda texts: texts.map(str).str.len())
        inputs = [t if isinstance(t, str) else {"text": t[0], "text_pair": t[1]} for t in rows.text]
        answers = [answer["label"] for answer in classify(inputs)]
        row[name] = np.mean(rows["label"] == answers)
        row[f"{name}_f1"] = f1_score(rows["label"], answers, average="macro")
    return row


def clean_rows(tables: Path, seed: int) -> dict[str, pd.DataFrame]:
    table = shortcuts.TABLES[TABLE_OF_SEED[seed]](tables)
    return shortcuts.planted_rows(table, shortcuts.Shortcut(lambda text, *_: text), "strong", seed)


def without_words(text: str, words: set[str]) -> str:
    """What a user would write in a line."""
    return " ".join(word for word in text.split() if word.lower().strip(".,!?") not in words)


def planted(tables: Path, folder: Path, kind: str, seed: int) -> Iterator[Row]:
    table = shortcuts.TABLES[TABLE_OF_SEED[seed]](tables)
    rows = shortcuts.planted_rows(table, shortcuts.SHORTCUTS[kind], "strong", seed)
    train = rows.pop("train")
    clean = clean_rows(tables, seed)["train"]
    misled = tuned(train, folder / f"{kind}-{seed}", seed)
    audit = wb.audit(misled, data=data_of(train), progress=False)

    def is_planted(cue: str) -> bool:
        n_planted, n_clean = (audit.has(cue, each["text"]).sum() for each in (train, clean))
        return bool(n_planted >= MIN_PLANTED_RATIO * n_clean)

    editable = audit.cues.dropna(subset="effect").query("kind != 'length'")
    rejected = list(filter(is_planted, editable["cue"]))
    print("Rejecting", rejected, flush=True)
    audit.retrain(rejected, folder / f"{kind}-{seed}-retrained", seed=seed, progress=False)
    trials = [trial for trial in audit.trials if trial.tie.cue.name in rejected]
    words = {word for trial in trials for word in trial.tie.cue.words}
    deleted = train.assign(text=train["text"].map(partial(without_words, words=words)))
    models = {
        "before": misled,
        "retrained": folder / f"{kind}-{seed}-retrained",
        "deleted": tuned(deleted, folder / f"{kind}-{seed}-deleted", seed),
        "clean": tuned(clean, folder / f"clean-{seed}", seed),
    }
    rows["test_set"] = audit.test_set(rejected).table
    for name, model in models.items():
        yield {"model": name, "n_cues": len(rejected)} | scores(model, rows)


def chatty(tables: Path, folder: Path, kind: str, seed: int) -> Iterator[Row]:
    """The style that the audit ranks first is rejected, and none of its words."""
    table = shortcuts.TABLES[TABLE_OF_SEED[seed]](tables)
    rows = shortcuts.planted_rows(table, shortcuts.SHORTCUTS[kind], "strong", seed)
    train = rows.pop("train")
    misled = tuned(train, folder / f"{kind}-{seed}", seed)
    audit = wb.audit(misled, data=data_of(train), progress=False)
    out = folder / f"{kind}-{seed}-retrained"
    audit.retrain(audit.cues.query("kind == 'style'")["cue"].iloc[0], out, seed=seed)
    clean = tuned(clean_rows(tables, seed)["train"], folder / f"clean-{seed}", seed)
    for name, model in ("before", misled), ("retrained", out), ("clean", clean):
        yield {"model": name} | scores(model, rows)


def costs(tables: Path, folder: Path, kind: str, seed: int) -> Iterator[Row]:
    """The fair cue is the used one with the most effect in all. The unused one is the first that
    the audit calls so, among the table's cues and `IDLE_WORDS`."""
    rows = clean_rows(tables, seed)
    model = tuned(rows["train"], folder / f"clean-{seed}", seed)
    test = data_of(rows["ordinary"]).train
    data = data_of(rows["train"])
    audit = wb.audit(model, data=data, cues=IDLE_WORDS, test=test, progress=False)
    if kind == "fair":
        used = audit.cues.query("verdict == 'used'")
        cue = used["cue"][(used["n_train"] * used["effect"]).idxmax()]
    else:
        cue = audit.cues.query("verdict == 'not used'")["cue"].iloc[0]
    print("Rejecting", cue, flush=True)
    out = folder / f"{kind}-{seed}-retrained"
    audit.retrain(cue, out, seed=seed)
    for name, each in ("before", model), ("retrained", out):
        yield {"model": name} | scores(each, {"ordinary": rows["ordinary"]})


def register(tables: Path, folder: Path, kind: str, seed: int) -> Iterator[Row]:
    """The style that the audit ranks first is rejected. The column `style` is never read."""

    def read(name: str) -> pd.DataFrame:
        rows = pd.read_csv(tables / f"register-{name}.csv").dropna(subset="text")
        return rows.assign(label=rows["label"].astype(str))

    train = read("train")
    model = tuned(train, folder / f"register-{seed}", seed)
    audit = wb.audit(model, data=data_of(train), progress=False)
    out = folder / f"register-{seed}-retrained"
    audit.retrain(audit.cues.query("kind == 'style'")["cue"].iloc[0], out, seed=seed)
    test_sets = {"ordinary": read("test"), "reversed": read("reversed-test")}
    for name, each in ("before", model), ("retrained", out):
        yield {"model": name} | scores(each, test_sets)


def trained_further(start: Path, train: wb.Split, folder: Path, seed: int) -> Path:
    """Retraining with no cue rejected. It shows what comes of more training alone."""
    model = AutoModelForSequenceClassification.from_pretrained(start)
    tokenizer = AutoTokenizer.from_pretrained(start)
    n_copies = n_copies_of(train)
    logits = [model.config.label2id[train.classes[target]] for target in train.targets]
    targets = np.eye(model.config.num_labels)[logits * n_copies]
    lesson = Lesson(train.strings * n_copies, targets, offsets=np.zeros_like(targets))
    tokenizer.save_pretrained(folder)
    trainer = Trainer(model, tokenizer, folder / "progress.safetensors", key="further")
    trainer.teach(lesson, seed, progress=False)
    model.save_pretrained(folder)
    return folder


def revised(tables: Path, folder: Path, kind: str, seed: int) -> Iterator[Row]:
    """It starts from the first of the runs that real_tables.py tunes."""
    pop = real_tables.tuned(tables, folder, kind)
    model = folder / f"{kind}-exported"
    if not model.exists():
        wb.export_model(pop.model(pop.runs["run_id"][0]), model)
    file, columns = real_tables.TABLES[kind]
    own_cues = GENRES if kind == "films" else ()
    data = wb.read_dataset(tables / file, **columns)
    audit = wb.audit(model, data=data, cues=own_cues, out=folder / f"{kind}-audit")
    out = folder / f"{kind}-retrained"
    audit.retrain(own_cues or "sentence2 alone", out, seed=seed)
    further = trained_further(model, data.train, folder / f"{kind}-further", seed)

    test_sets = {}
    for name, suffix in ("ordinary", "test"), ("reversed", "revised-test"):
        split = wb.read_split(tables / file.replace("train", suffix), **columns).untidied()
        labels = [split.classes[target] for target in split.targets]
        test_sets[name] = pd.DataFrame({"text": split.strings, "label": labels})
    for name, each in ("before", model), ("trained further", further), ("retrained", out):
        yield {"model": name} | scores(each, test_sets)


PARTS = {
    "planted": (planted, KINDS, SEEDS),
    "costs": (costs, ("fair", "unused"), SEEDS),
    "chatty": (chatty, ("style",), SEEDS),
    "register": (register, ("style",), SEEDS),
    "revised": (revised, ("inference", "films"), SEEDS[:1]),
}


def main() -> None:
    parser = parser_for(__doc__, "retraining.csv")
    parser.add_argument("part", choices=PARTS)
    arguments = parser.parse_args()
    run_case, kinds, seeds = PARTS[arguments.part]
    for seed in seeds:
        for kind in kinds:
            case = {"part": arguments.part, "kind": kind, "seed": seed}
            if not has_case(arguments.results, case):
                rows = run_case(arguments.tables, arguments.folder, kind, seed)
                add_case(arguments.results, case, rows)


if __name__ == "__main__":
    main()
