"""The `kernel` engine: forward pass, backward pass and Adam, written out and compiled by Numba.

docs/engines.md derives the mathematics. From the bottom up:

    simd, jit              a vector type, and the compiler's settings
    matmul                 every matrix product
    layer_norm, mlp, attention, eos_attention, readout, adam
                           one kind of layer each, as a forward and backward pair
    packing, memory        a batch as rows; the parameters and buffers
    network                the layers in order, and the step loop
    engine                 the Python side
"""
