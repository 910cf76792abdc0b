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
SLOTS, NODES = 0, 1


@jit
def _common_prefix(tokens: Tokens, first: int, second: int, limit: int) -> int:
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
    order, last = batch.examples, tokens.shape[1] - 1
    for count in range(len(examples)):
        example, place, stop = examples[count], 0, count
        middle = count - 1  # Examples that come sorted then take one comparison each.
        while place < stop:
            split = _common_prefix(tokens, order[middle], example, last)
            if tokens[order[middle], split] <= tokens[example, split]:
                place = middle + 1
            else:
                stop = middle
            middle = (place + stop) // 2
        for later in range(count, place, -1):
            order[later] = order[later - 1]
        order[place] = example

    table, mask = batch.slot_table, batch.slot_table.shape[1] - 1
    slots = nodes = cleared = 0
    for string in range(len(examples)):
        example = order[string]
        length, shared = ends[example] + 1, 0
        if string > 0:
            limit = min(length, batch.lengths[string - 1])
            shared = _common_prefix(tokens, order[string - 1], example, limit)
        batch.lengths[string], batch.shared[string] = length, shared
        for position in range(length):
            token = tokens[example, position]
            if position == cleared:
                for bucket in range(mask + 1):
                    table[position, bucket] = -1
                cleared += 1
            bucket = token & mask
            slot = table[position, bucket]
            while slot >= 0 and batch.slot_keys[0, slot] != token:
                bucket = (bucket + 1) & mask
                slot = table[position, bucket]
            if slot < 0:
                slot = table[position, bucket] = slots
                batch.slot_keys[0, slot], batch.slot_keys[1, slot] = token, position
                slots += 1
            batch.paths[SLOTS, string, position] = slot
            if position < shared:
                batch.paths[NODES, string, position] = batch.paths[NODES, string - 1, position]
            else:
                batch.paths[NODES, string, position] = nodes
                batch.node_slot[nodes] = slot
                nodes += 1
        for kind in range(2):
            batch.eos_rows[kind, string] = batch.paths[kind, string, length - 1]
    return slots, nodes
