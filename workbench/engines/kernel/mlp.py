"""The MLP with its LayerNorm, added to the residual stream in place."""

import math

from workbench.engines.kernel.elementwise import exp
from workbench.engines.kernel.jit import Matrix, jit
from workbench.engines.kernel.layer_norm import layer_norm_backward, layer_norm_forward
from workbench.engines.kernel.matmul import linear_backward, multiply
from workbench.engines.kernel.memory import Mlps, Norms
from workbench.engines.kernel.parameters import Parameters
from workbench.engines.kernel.simd import LANES, load, store

_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = _LINEAR * 0.044715


@jit
def gelu_forward(x: Matrix, slope: Matrix) -> None:
    """The tanh GELU in place, and its derivative. (1 + tanh u) / 2 is the sigmoid of 2 u."""
    for row in range(x.shape[0]):
        # Two short loops overlap better than one long chain of dependent operations.
        for column in range(0, x.shape[1], LANES):
            pre = load(x, row, column)
            store(slope, row, column, exp(pre * (pre * pre * -_CUBIC - _LINEAR)))
        for column in range(0, x.shape[1], LANES):
            pre = load(x, row, column)
            gate = 1.0 / (load(slope, row, column) + 1.0)
            post = pre * gate
            store(x, row, column, post)
            inner_slope = pre * pre * (3 * _CUBIC) + _LINEAR
            store(slope, row, column, gate + post * (1.0 - gate) * inner_slope)


@jit
def gelu_backward(gradient: Matrix, slope: Matrix) -> None:
    for row in range(gradient.shape[0]):
        for column in range(0, gradient.shape[1], LANES):
            store(gradient, row, column, load(gradient, row, column) * load(slope, row, column))


@jit
def mlp_forward(
    resid: Matrix, layer: int, p: Parameters, norms: Norms, mlps: Mlps, scratch: Matrix
) -> None:
    rows, norm = len(resid), 2 * layer + 1
    x, post = norms.out[norm, :rows], mlps.post[layer, :rows]
    layer_norm_forward(x, norms.saved[norm], resid, p.ln2[layer], norms.width)
    multiply(post, x, p.mlp_in[layer], False, scratch)
    gelu_forward(post, mlps.slope[layer])
    multiply(resid, post, p.mlp_out[layer], True, scratch)


@jit
def mlp_backward(
    d_resid: Matrix,
    layer: int,
    p: Parameters,
    g: Parameters,
    norms: Norms,
    mlps: Mlps,
    scratch: Matrix,
) -> None:
    rows, norm = len(d_resid), 2 * layer + 1
    x, post = norms.out[norm, :rows], mlps.post[layer, :rows]
    d_x, d_post = norms.d_out[:rows], mlps.d_post[:rows]
    linear_backward(d_post, g.mlp_out[layer], d_resid, post, p.mlp_out[layer], scratch)
    gelu_backward(d_post, mlps.slope[layer])
    linear_backward(d_x, g.mlp_in[layer], d_post, x, p.mlp_in[layer], scratch)
    layer_norm_backward(d_resid, g.ln2[layer], d_x, norms.saved[norm], p.ln2[layer], norms.width)
