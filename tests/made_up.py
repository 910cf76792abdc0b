"""Populations with invented measurements, in the real format.

`world` is 1 where every effect of the papers is planted, -1 where each is reversed, and 0 where
outcomes are drawn without regard to settings or heads.
"""

import numpy as np
from conftest import SMALL_DATA

import workbench as wb
from workbench.data.criteria import rule_of
from workbench.models.build import initial_weights
from workbench.store.folder import Store
from workbench.store.records import Record
from workbench.store.writer import open_writer

SCORES = wb.tasks.brackets.type_names
TIMES = [0, 2000, *range(40_000, 1_000_001, 40_000)]
# A hierarchical head's types on ID strings, and on OOD strings.
TWIN, VIOLATION, NONE = {"twin_matching"}, {"violation"}, set()
ROLES = [(TWIN, TWIN)] * 5 + [(TWIN, VIOLATION)] * 2 + [(TWIN, NONE)] * 2 + [(VIOLATION, VIOLATION)]


def outcome(spec, world, rng):
    """OOD accuracy, whether it is FIRST-SYMBOL's, and the roles of the last layer's head 0."""
    depth, decayed = spec.model.n_layers, spec.weight_decay > 0
    role = ROLES[rng.integers(10)]
    if world == 0:
        return rng.uniform(0.02, 0.98), False, role if rng.random() < 0.5 else (NONE, NONE)
    if world == -1:
        depth, decayed = {1: 2, 2: 1, 3: 3}[depth], not decayed
    if depth == 1:
        heuristic = not decayed and spec.shuffle_seed + spec.init_seed % 2 in (161, 162, 220)
        accuracy, nested = 0.0, False
    else:
        chance = {2: (0.4, 1.0), 3: (0.8, 0.2)}[depth][decayed]
        heuristic, nested = False, rng.random() < chance
        accuracy = rng.uniform(0.92, 0.99) if nested else rng.uniform(0.01, 0.05)
    if world == 1:
        has = nested and (decayed or rng.random() < 0.3)
    else:
        has = not nested and (decayed or rng.random() < 0.3)
    return accuracy, heuristic, role if has else (NONE, NONE)


def record_of(spec, world, rng, data):
    accuracy, heuristic, roles = outcome(spec, world, rng)
    opens = np.array([s[0] == "(" for s in data.ood.strings])
    said = opens if heuristic else rng.permutation(len(opens)) >= round(accuracy * len(opens))
    accuracy, level = float(np.mean(~said)), float(np.mean(~opens))
    agreement = float(np.mean(said == opens))
    record, model = Record(), spec.model
    record.outputs = {
        f"{time}/{split}": np.where(values, 9, -9).astype(np.float32)
        for time in (200_000, 1_000_000)
        for split, values in (("ood", said), ("id", data.id.labels))
    }
    record.behaviour = {"id_accuracy": 1.0, "ood_accuracy": accuracy}
    record.behaviour["rule"] = rule_of(
        1.0, {"nested": accuracy, "equal-count": 1 - accuracy, "first-symbol": agreement}
    )

    late = rng.random() < 0.5 if world == 0 else (accuracy > 0.5) == (world == 1)
    converges = 40_000 if world == 1 else 960_000 if rng.random() < 0.1 else 40_000
    passes = (model.n_layers == 1) == (world == 1) and world != 0
    outset = 0.5 + 0.2 * world + 0.1 * (-1) ** (model.n_heads // 2)
    for time in TIMES:
        point = (accuracy, agreement)
        if time <= 2000:
            point = (outset, 0.5)
        elif time <= 200_000 and passes:
            point = (level, 1.0)
        elif time <= (600_000 if late else 200_000):
            point = (level if world else 0.35, 0.5)
        for split, values in ("id", (1.0 if time >= converges else 0.6, 0.7)), ("ood", point):
            row = dict(zip(("accuracy", "first_symbol_agreement"), values, strict=True))
            record.tables["curves"].append(
                {"examples_seen": time, "split": split, "loss": 0, **row}
            )

    bracket = rng.random() < 0.5 if world == 0 else heuristic == (world == 1)
    heads = [(layer, head) for layer in range(model.n_layers) for head in range(model.n_heads)]
    special = (model.n_layers - 1, 0)
    for split, role in zip(("id", "ood"), roles, strict=True):
        types = role | {"hierarchical"} if role else role
        types = types | {"non_violation"} if split == "ood" and role == TWIN else types
        types = types | {"open"} if bracket else types
        for head in heads:
            scores = {name: 0.9 * (head == special and name in types) for name in SCORES}
            place = {"examples_seen": 1_000_000, "split": split, "layer": head[0], "head": head[1]}
            record.tables["heads"].append({**place, **scores})

    effect = {"violation": -0.5, "twin_matching": 0.04}.get(next(iter(roles[1]), None), 0)
    effect = effect or (-0.5 if roles[0] else 0)
    effect *= effect < 0 or model.n_heads == 2
    effect = world * effect if world else 0.1 * (-1) ** (model.n_heads // 2)
    if world == -1:  # Keep the reversed effects inside [0, 1].
        effect = max(effect, -accuracy)
    drop = 0.004 * (effect < 0) + rng.integers(2) * 0.01 if world == 1 else rng.uniform(0.03, 0.08)

    def ablation(share, mode="uniform", **labels):
        after = float(np.clip(accuracy + share * effect, 0, 1))
        values = {"id_accuracy": 1 - share * drop, "ood_accuracy": after}
        record.tables["ablations"].append({"mode": mode, **labels, **values})

    for mode in "uniform", "mean", "zero":
        ablation(1, mode, scope="all")
        if roles[1]:
            ablation(0.5, mode, scope="typed", split="ood", head_type="hierarchical")
            ablation(0, mode, scope="control", split="ood", head_type="hierarchical")
    for layer in range(model.n_layers):
        ablation(layer == special[0], scope="layer", layer=layer)
    for head in heads:
        ablation(0.5 * (head == special), scope="head", layer=head[0], head=head[1])
    return record


def make_up(folder, world, weights=False, **grid):
    config, rng = wb.SweepConfig(data=SMALL_DATA, **grid), np.random.default_rng(0)
    with open_writer(Store(folder), config.recipe, config.runs(), "trained", print) as writer:
        for spec in config.runs():
            tensors = initial_weights(spec.model, spec.init_seed) if weights else {}
            writer.save_run(spec, tensors, record_of(spec, world, rng, writer.data))
    return wb.load_population(folder)
