"""A batch as the fewest rows that give the same result.

Padding gets no row. Under causal attention a token's activations depend only on the tokens up to
it, so strings that start alike share rows: a *node* is a distinct prefix. Before any attention,
activations depend on the token and its position alone: a *slot* is a distinct such pair.
"""

import numpy as np
from jaxtyping import Int16

from workbench.engines.kernel.jit import Indices, jit
from workbench.engines.kernel.memory import Batch

Tokens = Int16[np.ndarray, "example pos"]
# The two kinds of row, as indices into `Batch.paths` and `Batch.eos_rows`.
SLOTS = 0
NODES = 1


@jit
def _common_prefix(tokens: Tokens, first: int, second: int, limit: int) -> int:
    """How many tokens two examples have in common at their start, up to `limit`."""
    length = 0
    while length < limit and tokens[first, length] == tokens[second, length]:
        length += 1
    return length


@jit
def pack(batch: Batch, tokens: Tokens, ends: Indices, examples: Indices) -> tuple[int, int]:
    """Fill `batch` with the examples in lexicographic order. Returns the slot and node counts.

    In that order a string shares its longest prefix with the string just before it, and the nodes
    that are new with it are consecutive.
    """
    order = batch.examples
    last = tokens.shape[1] - 1
    # Sort by insertion, with a binary search for each example's place.
    for n_sorted in range(len(examples)):
        example = examples[n_sorted]
        place = 0
        stop = n_sorted
        middle = n_sorted - 1  # Examples that come sorted then take one comparison each.
        while place < stop:
            n_alike = _common_prefix(tokens, order[middle], example, last)
            if tokens[order[middle], n_alike] <= tokens[example, n_alike]:
                place = middle + 1
            else:
                stop = middle
            middle = (place + stop) // 2
        for later in range(n_sorted, place, -1):
            order[later] = order[later - 1]
        order[place] = example

    # Give each token its slot and its node.
    table = batch.slot_table
    last_bucket = batch.slot_table.shape[1] - 1  # All ones in binary, so `&` wraps round.
    n_slots = 0
    n_nodes = 0
    n_cleared = 0
    for string in range(len(examples)):
        example = order[string]
        length = ends[example] + 1
        shared = 0
        if string > 0:
            limit = min(length, batch.lengths[string - 1])
            shared = _common_prefix(tokens, order[string - 1], example, limit)
        batch.lengths[string] = length
        batch.shared[string] = shared
        for position in range(length):
            token = tokens[example, position]
            if position == n_cleared:  # No string of this batch has reached this far before.
                for bucket in range(last_bucket + 1):
                    table[position, bucket] = -1  # Empty.
                n_cleared += 1
            # Look for the token in this position's hash table, going on past other tokens.
            bucket = token & last_bucket
            slot = table[position, bucket]
            while slot >= 0 and batch.slot_keys[0, slot] != token:
                bucket = (bucket + 1) & last_bucket
                slot = table[position, bucket]
            if slot < 0:  # An empty bucket: the token is new at this position.
                slot = table[position, bucket] = n_slots
                batch.slot_keys[0, slot] = token
                batch.slot_keys[1, slot] = position
                n_slots += 1
            batch.paths[SLOTS, string, position] = slot
            if position < shared:
                batch.paths[NODES, string, position] = batch.paths[NODES, string - 1, position]
            else:
                batch.paths[NODES, string, position] = n_nodes
                batch.node_slot[n_nodes] = slot
                n_nodes += 1
        for kind in range(2):
            batch.eos_rows[kind, string] = batch.paths[kind, string, length - 1]
    return n_slots, n_nodes
