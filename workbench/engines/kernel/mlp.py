"""The MLP with its LayerNorm, added to the residual stream in place."""

import math

from workbench.engines.kernel.elementwise import exp
from workbench.engines.kernel.jit import Matrix, jit
from workbench.engines.kernel.layer_norm import layer_norm_backward, layer_norm_forward
from workbench.engines.kernel.matmul import linear_backward, multiply
from workbench.engines.kernel.memory import Mlps, Norms
from workbench.engines.kernel.parameters import Parameters
from workbench.engines.kernel.simd import LANES, load, store

# GELU(x) is x times the sigmoid of `_LINEAR * x + _CUBIC * x ** 3`.
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = _LINEAR * 0.044715


@jit
def gelu_forward(x: Matrix, slope: Matrix) -> None:
    """Apply the tanh GELU in place, and leave its derivative in `slope`."""
    for row in range(x.shape[0]):
        # Two short loops overlap better than one long chain of dependent operations. The first
        # leaves the sigmoid's exponential in `slope`.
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
    """Multiply the gradient, in place, by the derivative that `gelu_forward` left."""
    for row in range(gradient.shape[0]):
        for column in range(0, gradient.shape[1], LANES):
            store(gradient, row, column, load(gradient, row, column) * load(slope, row, column))


@jit
def mlp_forward(
    resid: Matrix, layer: int, params: Parameters, norms: Norms, mlps: Mlps, scratch: Matrix
) -> None:
    """Add the MLP's output to `resid`. `norms` and `mlps` keep what `mlp_backward` needs."""
    n_rows = len(resid)
    norm = 2 * layer + 1
    x = norms.out[norm, :n_rows]
    post = mlps.post[layer, :n_rows]
    layer_norm_forward(x, norms.saved[norm], resid, params.ln2[layer], norms.width)
    multiply(post, x, params.mlp_in[layer], False, scratch)
    gelu_forward(post, mlps.slope[layer])
    multiply(resid, post, params.mlp_out[layer], True, scratch)


@jit
def mlp_backward(
    d_resid: Matrix,
    layer: int,
    params: Parameters,
    grads: Parameters,
    norms: Norms,
    mlps: Mlps,
    scratch: Matrix,
) -> None:
    """Add the gradient through the MLP to `d_resid`, and write the weights' into `grads`."""
    n_rows = len(d_resid)
    norm = 2 * layer + 1
    x = norms.out[norm, :n_rows]
    post = mlps.post[layer, :n_rows]
    d_x = norms.d_out[:n_rows]
    d_post = mlps.d_post[:n_rows]
    linear_backward(d_post, grads.mlp_out[layer], d_resid, post, params.mlp_out[layer], scratch)
    gelu_backward(d_post, mlps.slope[layer])
    linear_backward(d_x, grads.mlp_in[layer], d_post, x, params.mlp_in[layer], scratch)
    layer_norm_backward(
        d_resid, grads.ln2[layer], d_x, norms.saved[norm], params.ln2[layer], norms.width
    )
