"""Small populations to explore. Each is trained once, whichever test files ask for it."""

import numpy as np
import pytest
from own_tasks import sweep
from tiny_bases import framed_encoder

import workbench as wb

WORDS = ["</script>", "<b>é", "__proto__", "$x$"]
MARKUP = "<img src=x onerror=alert(1)>"
TASK = wb.Task(
    name=MARKUP,
    symbols=WORDS,
    max_length=7,
    rules={
        "<i>first": lambda s: s.split()[0] in WORDS[:2],
        "last & least": lambda s: s.split()[-1] in WORDS[:2],
    },
    sample=lambda rng: " ".join(rng.choice(WORDS, rng.integers(3, 8))),
    head_types=[wb.HeadType("<u>end", lambda s: [w == s.split()[-1] for w in s.split()])],
    profile=wb.Profile("size", lambda s: [len(word) - 4 for word in s.split()], "short"),
)
QUICK = {"heads": [2], "weight_decay": [0], "replicates": 1, "d_model": 18, "engine": "hooked"}
NEW = "$x$ <b>é"
_TRAINED = {}


def _once(name, folders, **options):
    if name not in _TRAINED:
        _TRAINED[name] = sweep(out=folders.mktemp(name), **QUICK | options)
    return _TRAINED[name]


@pytest.fixture
def own(tmp_path_factory):
    grid = {"layers": [1, 2], "learning_rate": [3e-3, 1e-2], "checkpoints": [80, 240]}
    data = {"n_train": 400, "n_id": 40, "n_ood": 40}
    return _once("own", tmp_path_factory, task=TASK, examples=400, data=data, **grid)


def review_data():
    """Text in three classes, with no OOD set."""
    rng, moods = np.random.default_rng(0), {"bad": "AWFUL 🙁", "fair": "okay", "good": "Great!"}
    things = ["soup", "waiter", "crème brûlée", "bill", "wine", "view", "bread", "staff"]
    labels = rng.choice(list(moods), 300)
    texts = [f"Visit {n}: the {rng.choice(things)} was {moods[m]}" for n, m in enumerate(labels)]
    return wb.Dataset(wb.Split(texts[:260], labels[:260]), wb.Split(texts[260:], labels[260:]))


@pytest.fixture
def reviews(tmp_path_factory):
    options = {"layers": [1], "replicates": 2, "examples": 1200, "learning_rate": [1e-2]}
    return _once("reviews", tmp_path_factory, dataset=review_data(), **options)


def pair_data():
    """Pairs of texts, labelled by the second."""
    rng = np.random.default_rng(0)
    things = ["the food", "the service", "the café", "food and service"]
    labels = rng.choice(["no", "yes"], 60)
    verdicts = {"no": "was bad", "yes": "was very good"}
    pairs = [
        (f"{rng.choice(things)}{'!' * (n % 6)}", f"{verdicts[label]}{'.' * (n // 6)}")
        for n, label in enumerate(labels)
    ]
    train = wb.Split(pairs[:48], labels[:48]).with_fields(["subject", MARKUP])
    return wb.Dataset(train, wb.Split(pairs[48:], labels[48:]))


@pytest.fixture
def scratch_pairs(tmp_path_factory):
    return _once("scratch_pairs", tmp_path_factory, dataset=pair_data(), layers=[1], examples=96)


@pytest.fixture
def encoder_pairs(tmp_path_factory):
    if "encoder_pairs" not in _TRAINED:
        base = framed_encoder(tmp_path_factory.mktemp("base"), "bert", None)
        out = tmp_path_factory.mktemp("encoder_pairs")
        options = {"pretrained": base, "epochs": 1, "replicates": 2}
        _TRAINED["encoder_pairs"] = sweep(out=out, dataset=pair_data(), **options)
    return _TRAINED["encoder_pairs"]
