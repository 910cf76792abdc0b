"""What a trained model's weights say about its number of heads, which their shapes do not show.

A layer's attention has `d_model` inner dimensions, and each head owns a run of them. One head's
dimensions start alike and are trained alike, so their order means nothing, and they come to read
similar things. If the supposed heads' first and second halves hold together better than random
halves do, then the model really has more heads. This is an exact permutation test.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from jaxtyping import Float

N_SHUFFLES = 10_000
"""The true halves must beat so many random ones, which they do by chance once in 10,001 models."""

Vectors = Float[np.ndarray, "head d_head d_model"]
"""For each inner dimension of each head, the direction that it reads or writes."""


def _circuits(
    weights: Mapping[str, np.ndarray], n_layers: int
) -> Iterator[tuple[Vectors, Vectors]]:
    """For each layer, its queries with its keys, and then its values with its outputs."""
    for layer in range(n_layers):
        prefix = f"blocks.{layer}.attn"
        query, key, value = (weights[f"{prefix}.W_{letter}"].swapaxes(1, 2) for letter in "QKV")
        yield query, key
        yield value, weights[f"{prefix}.W_O"]


def _cohesion(
    first: Vectors, second: Vectors, sides: Float[np.ndarray, "head split d_head"]
) -> Float[np.ndarray, "split"]:
    """For each way to halve the heads, how much more alike dimensions are in a half than across.

    `first` and `second` are the two matrices of a circuit. `sides` is 1 or -1, for the half that
    each dimension is in. The result is in standard deviations from the mean over the splits.
    """
    first = first.astype(float)
    second = second.astype(float)
    # A dimension adds the outer product of its two vectors to the circuit. This is the inner
    # product of two such terms.
    similarity = (first @ first.swapaxes(1, 2)) * (second @ second.swapaxes(1, 2))
    cohesion = np.einsum("hsd,hsd->s", sides @ similarity, sides)
    return np.asarray((cohesion - cohesion.mean()) / (cohesion.std() or 1))


def heads_fall_in_two(weights: Mapping[str, np.ndarray], n_layers: int) -> bool:
    """Whether a permutation test shows that these weights' heads were each trained as several.

    The heads' true halves must be more cohesive than all of `N_SHUFFLES` random halvings.

    False proves nothing: heads that have learned little, or the same thing, look like one.
    """
    n_heads, _, d_head = weights["blocks.0.attn.W_Q"].shape
    true_halves = np.where(np.arange(d_head) < d_head / 2, 1.0, -1.0)
    # Split 0 is into the true halves, and the other splits are shuffles of split 0.
    sides = np.tile(true_halves, (n_heads, 1 + N_SHUFFLES, 1))
    sides[:, 1:] = np.random.default_rng(0).permuted(sides[:, 1:], axis=-1)

    # Often only one circuit has learned much, so large values must count for most.
    evidence = np.zeros(1 + N_SHUFFLES)
    for first, second in _circuits(weights, n_layers):
        evidence += _cohesion(first, second, sides).clip(min=0) ** 2
    return bool(evidence[0] > evidence[1:].max())
