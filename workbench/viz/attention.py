"""One model's attention on one string: the static forms of the attention explorer."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from jaxtyping import Float

from workbench.analysis.ablation import usual_convention
from workbench.data.classes import chosen_class
from workbench.data.dataset import Split
from workbench.data.examples import Example
from workbench.data.head_types import TYPE_THRESHOLD, HeadType
from workbench.data.task import Task
from workbench.errors import RulesNeeded, WorkbenchError
from workbench.population.population import Population
from workbench.viz.heads import NO_TYPES, Types, checked_types
from workbench.viz.layout import for_width
from workbench.viz.parts import add_note, canvas, note_if_empty
from workbench.viz.strips import reads_text, strips_figure, token_axis, tokens_of
from workbench.viz.theme import ATTENTION_SCALE, escape, label

_MAX_CANDIDATES = 12
"""Heads of one type that are tried as its example. Each costs a pass of its model."""
_NEAR_BEST_SCORE = 0.05
"""A head within this of its type's best score is as good an example as the best."""


def _rule_answers(task: Task, string: Any) -> str:
    """What each of the task's rules says of the string, as a note; or why that is unknown."""
    try:
        answers = [f"{label(rule, task)} {task.says(rule, string)}" for rule in task.listed_rules]
    except RulesNeeded:
        return "The rules' code is not loaded, so their answers for this string are unknown."
    return ", ".join(answers)


def _checked_layer(layer: int, n_layers: int) -> int:
    """The layer's number from 0. A negative one counts from the end."""
    if not -n_layers <= layer < n_layers:
        raise WorkbenchError(f"No layer {layer}: this model has {n_layers}, from 0.")
    return layer % n_layers


def _probability_title(model: Any, task: Task, string: Example, of: object) -> str:
    """Such as "P(True) = 0.981". Without `of`, a task of several classes shows the likeliest."""
    from workbench.classifiers.calls import probabilities

    by_class = probabilities(model, [string]).to_numpy()[0]
    if of is None and len(task.classes) > 2:
        chosen = int(by_class.argmax())
    else:
        chosen = chosen_class(of, task.classes)
    return f"P({escape(task.classes[chosen])}) = {by_class[chosen]:.3f}"


def attention_strips(
    model: Any,
    string: Example,
    stretch: bool | None = None,
    of: object = None,
    layer: int | None = None,
) -> go.Figure:
    """Each head's attention from where the model answers, as a strip over the string's tokens.

    Inside `with ablate(...)` it shows the ablated model. If the task has a profile, that is drawn
    above the strips.

    Args:
        model: A `HookedTransformer` or a `HookedEncoder`.
        string: A string, or a pair of texts as a tuple.
        stretch: Whether to shade each strip from its lowest weight to its highest, which shows
            their order. The strip is then labelled with its *spread*: highest minus lowest, over
            the highest. That is the default for a task of symbols, whose head types depend only on
            the order. For text, by default each token is shaded by its true weight, and the tokens
            that the tokenizer adds, such as [CLS] and [SEP], are drawn too.
        of: The class whose probability is the title. By default True, or the likeliest of several.
        layer: The one layer to show. By default every layer is shown.
    """
    from workbench.interpret.attention import eos_attention  # TransformerLens takes seconds.
    from workbench.models.usable import task_of

    attention = eos_attention(model, [string])[0].numpy()
    n_layers, n_heads, _ = attention.shape
    task = task_of(model)
    (string,) = task.alphabet.checked([string])
    n_tokens = len(tokens_of(task.alphabet, string).names)

    layers = range(n_layers) if layer is None else [_checked_layer(layer, n_layers)]
    names = [f"head {each}.{head}" for each in layers for head in range(n_heads)]
    weights = attention[layers].reshape(len(names), -1)[:, :n_tokens]
    if stretch is None:
        stretch = not reads_text(task)
    title = _probability_title(model, task, string, of)
    figure = strips_figure(title, task, string, names, weights, stretch)
    return for_width(add_note(figure, _rule_answers(task, string)))


def _first_rule_can_label(task: Task, string: str) -> bool:
    """False for a data set, and for a string that was not stored if the rule's code is missing."""
    try:
        task.says(task.first_rule, string)
    except RulesNeeded:
        return False
    return True


def example_string(pop: Population) -> Any:
    """The task's example, if its first rule can label that example.

    Otherwise it is the first OOD string, or with no OOD set the first ID string.
    """
    example = pop.task.example
    if example and _first_rule_can_label(pop.task, example):
        return example
    data = pop.sources[0].data
    return data[data.tested[-1]].strings[0]


def _checkable_types(task: Task, string: Any) -> dict[str, HeadType]:
    """The task's head types for which this string is eligible, by name.

    The result is empty if any type needs code that is not loaded to mark the string.
    """
    with suppress(RulesNeeded):
        return {
            head_type.name: head_type
            for head_type in task.head_types
            if head_type.marks(string, task.alphabet) is not None
        }
    return {}


def _distinct_types(pop: Population, string: Any) -> list[str]:
    """The names of the head types that mark this string, without repeats of the same marks.

    If no type can mark the string, the result is all of the population's types.
    """
    name_by_marks: dict[bytes, str] = {}
    for name, head_type in _checkable_types(pop.task, string).items():
        marks = np.asarray(head_type.marks(string, pop.task.alphabet))
        name_by_marks.setdefault(marks.tobytes(), name)
    return list(name_by_marks.values()) or pop.head_types


def _readout_attention(
    pop: Population, run_id: str, string: Example
) -> Float[np.ndarray, "layer head pos"]:
    """Each head's attention from where the run's model answers.

    The run's engine computes the attention, so that the report need not import TransformerLens.
    """
    subject = pop.member(run_id).subject()
    alone = Split([string], [True], subject.task.alphabet)  # The label is not used.
    _, attention = subject.run(alone, attention=True)
    return np.asarray(attention[0])


def _shows_type(head_type: HeadType, marks: np.ndarray, weights: np.ndarray) -> bool:
    """Whether a head with these weights on a string's symbols is an example of the type.

    The marked symbols must all get more weight than any other, or for an `either_way` type all
    less. A type that is scored by its share of attention asks for no order, so any head passes.
    """
    if head_type.share:
        return True
    marked = weights[marks]
    unmarked = weights[~marks]
    if marked.min() > unmarked.max():
        return True
    return bool(head_type.either_way and unmarked.min() > marked.max())


class _Candidate(NamedTuple):
    """A head that could stand as the example of its type."""

    name: str
    weights: Float[np.ndarray, "pos"]
    contrast: float
    """Its highest weight minus its lowest, frame aside. For symbols, as a share of the highest."""


def _candidates(
    pop: Population, heads: pd.DataFrame, type_name: str, string: Any
) -> Iterator[_Candidate]:
    """The best heads of a type that also show it on this string.

    If the type cannot mark this string, the scores alone decide.
    """
    task = pop.task
    tokens = tokens_of(task.alphabet, string)
    head_type = _checkable_types(task, string).get(type_name)
    min_score = max(heads[type_name].max() - _NEAR_BEST_SCORE, TYPE_THRESHOLD)
    best = heads[heads[type_name] >= min_score].nlargest(_MAX_CANDIDATES, type_name)
    for head in best.to_dict("records"):
        attention = _readout_attention(pop, head["run_id"], string)
        weights = attention[head["layer"], head["head"], : len(tokens.names)]
        own_weights = weights[~tokens.is_frame]
        if head_type:
            marks = np.asarray(head_type.marks(string, task.alphabet))
            # There is a mark for each symbol, which includes the separator inside a pair.
            is_separator = tokens.is_frame[tokens.symbol_span]
            own_marks = marks[~is_separator]
            if not _shows_type(head_type, own_marks, own_weights):
                continue
        contrast = np.ptp(own_weights)
        if not reads_text(task):  # A strip of symbols shows weights only relative to its highest.
            contrast /= max(own_weights.max(), 1e-30)
        lines = [
            f"<b>{label(type_name, task)}</b>, score {head[type_name]:.2f}",
            escape(head["run_id"]),
            f"head {head['layer']}.{head['head']}",
        ]
        yield _Candidate("<br>".join(lines), weights, contrast)


def _last_layer_heads(pop: Population, split: str) -> pd.DataFrame:
    heads = pop.final_heads.merge(pop.runs[["run_id", "n_layers"]])
    return heads[(heads["split"] == split) & (heads["layer"] == heads["n_layers"] - 1)]


def head_examples(pop: Population, string: Example | None = None, types: Types = None) -> go.Figure:
    """A strip for one head of each type, as an example of that type.

    The head is in a last layer, is among those that score highest for the type, and shows the type
    on this string. Of several such heads, the one whose attention is least even is drawn. A type
    with no such head is named in a note.

    Heads are scored on the OOD strings, if there are any. By default the string is the task's
    example, or else a test string; and of types that mark the same symbols, only the first is
    drawn.
    """
    pop.require_attention("head_examples")
    task = pop.task
    split = usual_convention(pop).split
    (string,) = task.alphabet.checked([example_string(pop) if string is None else string])
    type_names = _distinct_types(pop, string) if types is None else checked_types(pop, types, split)
    heads = _last_layer_heads(pop, split)

    examples = []
    types_without_example = []
    for name in type_names:
        candidates = list(_candidates(pop, heads, name, string)) if string else []
        if candidates:
            examples.append(max(candidates, key=lambda candidate: candidate.contrast))
        else:
            types_without_example.append(label(name, task))

    title = "A high-scoring head of each type"
    no_head = f"No last-layer head scores {TYPE_THRESHOLD:g} on {split.upper()} strings and shows"
    if not examples:
        reason = f"{no_head} its type on this string." if type_names else NO_TYPES
        return note_if_empty(canvas(title, x="", y=""), reason)
    names = [example.name for example in examples]
    weights = np.stack([example.weights for example in examples])
    figure = strips_figure(title, task, string, names, weights, stretch=not reads_text(task))
    if types_without_example:
        listed = ", ".join(types_without_example)
        add_note(figure, f"{no_head} these types on this string: {listed}.")
    return for_width(figure)


def pattern_heatmaps(model: Any, string: Example, layer: int = -1) -> go.Figure:
    """The whole pattern of each head of one layer, by default the last."""
    from workbench.interpret.attention import attention_patterns
    from workbench.models.usable import task_of

    patterns = attention_patterns(model, string).numpy()
    layer = _checked_layer(layer, len(patterns))
    panels = [f"head {layer}.{head}" for head in range(patterns.shape[1])]
    figure = canvas("Attention patterns", "Key (attended to)", "Query (attending)", panels)
    hover = "query %{y}, key %{x}: %{z:.4f}<extra></extra>"
    for column, pattern in enumerate(patterns[layer], 1):
        cells = go.Heatmap(z=pattern, coloraxis="coloraxis", hovertemplate=hover)
        figure.add_trace(cells, row=1, col=column)
    bar = {"title": {"text": "Weight", "side": "right"}, "thickness": 14}
    figure.update_layout(
        coloraxis={"colorscale": ATTENTION_SCALE, "cmin": 0, "cmax": 1, "colorbar": bar}
    )
    alphabet = task_of(model).alphabet
    (string,) = alphabet.checked([string])
    axis = token_axis(tokens_of(alphabet, string).names)
    figure.update_xaxes(**axis, tickfont_size=12)
    figure.update_yaxes(**axis, tickfont_size=12, autorange="reversed")
    return for_width(figure)
