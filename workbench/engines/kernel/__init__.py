"""The `kernel` engine: forward pass, backward pass and Adam, written out and compiled by Numba.

docs/engines.md derives the mathematics. From the bottom up:

    simd, jit, cache       a vector type; the compiler's settings, and where its code is kept
    views, pinning         arrays, and named tuples of them, in forms that compile quickly
    matmul                 every matrix product
    layer_norm, mlp, attention, eos_attention, readout, adam
                           one kind of layer each, as a forward and backward pair
    parameters, memory     the weights, and the buffers
    packing                a batch as rows
    network                the layers in order, and the step loop
    evaluation, engine     the Python side

A name that starts with `d_` is the gradient of what follows, except for the sizes `d_model`,
`d_head`, `d_attn`, `d_mlp` and `d_vocab`. A compiled function writes its results into its first
arguments, or into the buffers that its docstring names. `scratch` is memory that it may overwrite.
Calls between compiled functions take no keywords. The bare True or False that `multiply` and
`multiply_transposed` are given is `add`: whether to add to the output, and not overwrite it.
"""
