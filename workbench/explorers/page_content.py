"""What the exported page carries: the models, and what only Python can say of their strings."""

import json

import numpy as np
from tokenizers import Tokenizer

from workbench.data.dataset import Split
from workbench.data.examples import FIELD_MARK, Example
from workbench.data.pieces import CONTINUED, Pieces
from workbench.data.tokens import Alphabet
from workbench.explorers import catalogue, scripts
from workbench.explorers.catalogue import Plain
from workbench.explorers.panel import RunPanel, packed, spaced
from workbench.population.population import Population
from workbench.viz.dynamics import training_curve

MAX_RUNNING_WEIGHTS = 1_200_000
"""A model with more weights would take half of the page's size alone, and type slowly."""
N_STORED_STRINGS = 12
"""For each split, where the browser cannot run the models and their attention is stored."""
_MAX_MEAN_POSITIONS = 128
"""Mean patterns grow with the square of the length, so longer tasks go without mean ablation."""
_ROUNDING = 1e-9
"""The browser and NumPy may round the same accuracy differently."""


def _tokenizer_parts(pieces: Pieces) -> tuple[Plain, Plain]:
    """What a tokenizer learned from its training text, and the rest of its definition.

    The rest has no length limit, so it is equal for any two tokenizers that were made the same way.
    """
    definition = json.loads(Tokenizer.from_str(pieces.tokenizer).to_str())
    learned = {name: definition["model"].pop(name, None) for name in ("vocab", "merges")}
    design = pieces.record() | {"tokenizer": definition, "max_length": None}
    return learned, design


def _alphabet_for_typing(alphabet: Alphabet) -> Plain | None:
    """What the browser needs to turn typed text into tokens, or None if it cannot do that."""
    if not isinstance(alphabet, Pieces):
        return {"symbols": alphabet.symbols}
    learned, design = _tokenizer_parts(alphabet)
    _, usual_design = _tokenizer_parts(Pieces.fitted([]))
    if design != usual_design:  # static/pieces.js follows `Pieces.fitted`, and no other tokenizer.
        return None
    marks = {"continued": CONTINUED, "field_mark": FIELD_MARK}
    return {"pieces": learned | marks | {"max_length": alphabet.max_length}}


def _network(panel: RunPanel, with_means: bool) -> Plain:
    """What the browser needs to run a model, and `with_means` to mean-ablate it."""
    cfg = panel.model.cfg
    means = {}
    if with_means:
        for_symbols, for_eos = panel.means("mean").tables(cfg.n_ctx)
        means = {"symbols": packed(for_symbols), "eos": packed(for_eos)}
    return {
        "weights": {name: packed(array.detach()) for name, array in panel.model.named_parameters()},
        "means": means,
        "layers": cfg.n_layers,
        "heads": cfg.n_heads,
        "positions": cfg.n_ctx,
        "eps": cfg.eps,
    }


def _stored_ablations(pop: Population, panel: RunPanel) -> dict[str, Plain]:
    """The run's stored accuracies under ablation, by names such as "zero 0.1 1.0".

    They save the browser from computing them. There are none if the page has a sample of a split.
    """
    is_sampled = any(sample["count"] < sample["of"] for sample in panel.facts["sample"].values())
    if is_sampled:  # The population measured its ablations on other strings than the page has.
        return {}
    ablations = {}
    for row in pop.select(panel.facts["run_id"]).ablations.to_dict("records"):
        name = f"{row['mode']} {row['heads']}"
        ablations[name] = {split: row[f"{split}_accuracy"] for split in panel.tests}
    return ablations


def _least_kept_accuracy(panel: RunPanel) -> float:
    """The lowest ID accuracy at which an ablation keeps the task; above 1 if no accuracy would."""
    possible = np.linspace(0, 1, len(panel.tests["id"]) + 1)
    keeping_the_task = possible[~panel.loses_task(possible)]
    out_of_reach = 2
    return float(keeping_the_task.min(initial=out_of_reach)) - _ROUNDING


def _carried_tests(panel: RunPanel, can_run: bool) -> dict[str, Split]:
    """The test strings that go into the page: only a few, unless the browser can run the model."""
    if can_run:
        return panel.tests
    return {
        split: test.take(spaced(len(test), N_STORED_STRINGS)) for split, test in panel.tests.items()
    }


def _reading_with_tokens(panel: RunPanel, example: Example) -> Plain:
    """The task's reading of an example, with its label and its symbols' token ids."""
    reading = catalogue.reading(panel.task, example)
    alphabet = panel.task.alphabet
    start = len(alphabet.opening)
    tokens = alphabet.encode([example])[0, start : start + len(reading["symbols"])]
    return reading | {"label": panel.labels.get(example), "tokens": tokens.tolist()}


def _model_entry(pop: Population, panel: RunPanel, tests: dict[str, Split]) -> Plain:
    """What the page has of a model, whether or not the browser can run the model."""
    misjudged = set(panel.examples["misjudged"])
    return {
        "facts": panel.facts | {"checkpoints": []},  # A page carries only the final weights.
        "tests": {
            split: {"strings": test.strings, "targets": test.targets.tolist()}
            for split, test in tests.items()
        },
        "misjudged": [string for test in tests.values() for string in test if string in misjudged],
        "curve": training_curve(pop, panel.facts["run_id"]),
    }


def _ablation_modes(panels: list[RunPanel], can_run: bool) -> list[str]:
    if not can_run:
        return []
    if max(panel.model.cfg.n_ctx for panel in panels) > _MAX_MEAN_POSITIONS:
        return ["uniform", "zero"]
    return ["uniform", "mean", "zero"]


def page_content(pop: Population, panels: list[RunPanel], opening_string: Example) -> Plain:
    """The page's data: each model's weights if the browser can run them all, or else its views."""
    task = panels[0].task
    splits = tuple(panels[0].tests)
    are_small = all(panel.n_weights <= MAX_RUNNING_WEIGHTS for panel in panels)
    can_run = are_small and not task.alphabet.from_hub
    alphabet = _alphabet_for_typing(task.alphabet) if can_run else None
    modes = _ablation_modes(panels, can_run)
    setup = catalogue.setup_of(task, filters=[], splits=splits)
    setup |= {"typing": alphabet is not None, "modes": modes, "has_kernel": False}

    models = []
    readings = {opening_string: _reading_with_tokens(panels[0], opening_string)}
    for panel in panels:
        tests = _carried_tests(panel, can_run)
        models.append(_model_entry(pop, panel, tests))
        for test in tests.values():
            for string in test:
                if string not in readings:
                    readings[string] = _reading_with_tokens(panel, string)

    for panel, model in zip(panels, models, strict=True):
        if can_run:
            model["network"] = _network(panel, with_means="mean" in modes)
            model["ablations"] = _stored_ablations(pop, panel)
            model["least_kept"] = _least_kept_accuracy(panel)
        else:
            model["views"] = [
                (string, panel.view(string, ablated=[], mode="uniform") | {"patterns": None})
                for string in readings
            ]

    carried = pop.select(panel.facts["run_id"] for panel in panels)
    runs, _ = catalogue.runs_and_filters(carried, splits)
    return {
        "state": {"setup": setup, "catalogue": runs, "string": opening_string},
        "alphabet": alphabet,
        "models": models,
        "readings": list(readings.values()),
        "worker": scripts.static("transformer.js", "accuracy_worker.js"),
    }
