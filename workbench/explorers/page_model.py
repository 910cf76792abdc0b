"""A run as the exported page carries it: its weights, and what Python knows of it."""

from typing import Any

import numpy as np

from workbench.data.criteria import chance_of, lost_task
from workbench.data.dataset import EVAL_SPLITS, Dataset, Split
from workbench.explorers.catalogue import Plain
from workbench.explorers.panel import RunPanel, packed
from workbench.models.config import LAYER_NORM_EPS
from workbench.population.population import Population

MOST_STRINGS = 2000
"""Of each split. The browser runs them all for an ablation that is not stored."""


def _rows(split: Split) -> np.ndarray:
    return np.linspace(0, len(split) - 1, min(len(split), MOST_STRINGS)).round().astype(int)


def tests_of(data: Dataset) -> Plain:
    """The ID and OOD strings that the page holds."""
    return {
        split: {
            "strings": [data[split].strings[n] for n in _rows(data[split])],
            "labels": data[split].labels[_rows(data[split])].tolist(),
        }
        for split in EVAL_SPLITS
    }


def _network(weights: dict[str, np.ndarray]) -> Plain:
    """The weights as `transformer.js` takes them: each matrix has a row per output."""
    positions, width = weights["pos_embed.W_pos"].shape

    def norm(name: str) -> Plain:
        return {"scale": packed(weights[f"{name}.w"]), "bias": packed(weights[f"{name}.b"])}

    def linear(matrix: Any, bias: Any) -> Plain:
        return {"matrix": packed(np.swapaxes(matrix, -1, -2)), "bias": packed(bias)}

    def block(at: str) -> Plain:
        qkv = ([weights[f"{at}.attn.{kind}_{part}"] for part in "QKV"] for kind in "Wb")
        out = weights[f"{at}.attn.W_O"].reshape(width, width), weights[f"{at}.attn.b_O"]
        return {
            "ln1": norm(f"{at}.ln1"),
            "qkv": linear(*qkv),
            "out": linear(*out),
            "ln2": norm(f"{at}.ln2"),
            "up": linear(weights[f"{at}.mlp.W_in"], weights[f"{at}.mlp.b_in"]),
            "down": linear(weights[f"{at}.mlp.W_out"], weights[f"{at}.mlp.b_out"]),
        }

    layers = sum(name.endswith(".ln1.w") for name in weights)
    return {
        "width": width,
        "positions": positions,
        "heads": len(weights["blocks.0.attn.W_Q"]),
        "eps": LAYER_NORM_EPS,
        "embed": packed(weights["embed.W_E"]),
        "places": packed(weights["pos_embed.W_pos"]),
        "blocks": [block(f"blocks.{layer}") for layer in range(layers)],
        "ln": norm("ln_final"),
        "unembed": linear(weights["unembed.W_U"], weights["unembed.b_U"]),
    }


def _stored_ablations(pop: Population, run_id: str) -> Plain:
    """Accuracies by mode and heads, such as `uniform 1.0 1.1`."""
    rows = pop.ablations[pop.ablations["run_id"] == run_id].to_dict("records")
    return {f"{r['mode']} {r['heads']}": {s: r[f"{s}_accuracy"] for s in EVAL_SPLITS} for r in rows}


def carried(pop: Population, run_id: str, with_means: bool) -> Plain:
    panel = RunPanel(pop, run_id)
    facts: Plain = panel.facts | {"checkpoints": []}
    data, misjudged = panel.data, []
    sampled = any(len(data[split]) > MOST_STRINGS for split in EVAL_SPLITS)
    for split in EVAL_SPLITS:
        rows = _rows(data[split])
        wrong = (panel.margins[split][rows] > 0) != data[split].labels[rows]
        misjudged += [data[split].strings[n] for n in rows[wrong]]
        if sampled:  # Before and after must be on the same strings.
            facts[f"{split}_accuracy"] = float(1 - wrong.mean())
    on_id = Split(**tests_of(data)["id"])
    possible = np.arange(len(on_id) + 1) / len(on_id)
    kept = possible[~lost_task(np.array(facts["id_accuracy"]), possible, chance_of(on_id))]
    network = _network(pop.weights(run_id))
    heads = np.ndindex(len(network["blocks"]), network["heads"])
    return {
        "facts": facts,
        "network": network | ({"means": packed(panel.means)} if with_means else {}),
        "types": [panel.types.get(head, []) for head in heads],
        "misjudged": misjudged,
        "ablations": {} if sampled else _stored_ablations(pop, run_id),
        "least_kept": float(kept.min(initial=2)) - 1e-9,
    }
