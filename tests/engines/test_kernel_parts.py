import numba
import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from workbench.data.tokens import eos_positions
from workbench.engines.kernel import elementwise, matmul, memory, mlp, packing, simd
from workbench.engines.kernel.jit import Matrix, entry, jit
from workbench.engines.kernel.parameters import aligned
from workbench.engines.kernel.pinning import pinned
from workbench.models.config import ModelConfig
from workbench.tasks import brackets

multiply, multiply_transposed, gelu_forward, pack = (
    entry(part)
    for part in (matmul.multiply, matmul.multiply_transposed, mlp.gelu_forward, packing.pack)
)


@given(st.integers(1, 60), st.integers(1, 3), st.integers(1, 3), st.booleans(), st.booleans())
def test_products_match_numpy_and_stay_in_bounds(rows, inner, columns, bias, add):
    inner, columns, rng = 16 * inner, 16 * columns, np.random.default_rng(rows)
    a = rng.standard_normal((inner, rows), np.float32).T
    b = rng.standard_normal((inner + bias, columns), np.float32)
    before = rng.standard_normal((rows + 6, columns + 16), np.float32)
    expected = before.copy()
    expected[:rows, :columns] = add * before[:rows, :columns] + a @ b[:inner]

    out, scratch = before.copy(), aligned(64, 16)
    multiply_transposed(out, a, b[:inner].T.copy(), add, scratch)
    np.testing.assert_allclose(out, expected, atol=1e-4)
    out = before.copy()
    multiply(out, a, b, add, scratch)
    expected[:rows, :columns] += bias * b[-1]
    np.testing.assert_allclose(out, expected, atol=1e-4)


def test_exp_is_accurate_to_float32():
    exp, load, store = elementwise.exp, simd.load, simd.store

    @numba.njit
    def apply(x):
        for row in range(len(x)):
            store(x, row, 0, exp(load(x, row, 0)))

    x = np.linspace(-87, 87, 160_000, dtype=np.float32).reshape(-1, 16)
    expected = np.exp(x.astype(float))
    apply(x)
    assert np.abs(x / expected - 1).max() < 2e-7
    masked = np.full((1, 16), elementwise.MASKED, np.float32)
    apply(masked)
    assert not masked.any()


def test_gelu_and_its_slope_match_torch():
    x = np.r_[np.linspace(-12, 12, 1596), -1e4, 1e4, -100, 100].astype(np.float32).reshape(-1, 16)
    pre = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    post = torch.nn.functional.gelu(pre, approximate="tanh")
    post.sum().backward()
    slope = np.empty_like(x)
    gelu_forward(x, slope)
    np.testing.assert_allclose(x, post.detach(), atol=1e-7, rtol=1e-6)
    np.testing.assert_allclose(slope, pre.grad, atol=3e-6)


@given(st.lists(st.text("()", max_size=40), min_size=1, max_size=8))
def test_packing_gives_a_row_to_each_distinct_prefix_and_pair(strings):
    batch = memory.workspace(ModelConfig(n_layers=1, n_heads=2), 8, 5, 42, 2).batch
    tokens = brackets.alphabet.encode(strings)
    slots, nodes = pack(pinned(batch), tokens, eos_positions(tokens), np.arange(len(strings)))
    assert sorted(batch.examples[: len(strings)]) == list(range(len(strings)))
    by_prefix, by_pair = set(), set()
    for n, example in enumerate(batch.examples[: len(strings)]):
        for position in range(len(strings[example]) + 2):
            slot, node = batch.paths[:, n, position]
            by_prefix.add((tokens[example, : position + 1].tobytes(), node))
            by_pair.add((tokens[example, position], position))
            assert batch.node_slot[node] == slot
            assert batch.slot_keys[:, slot].tolist() == [tokens[example, position], position]
    assert len(by_prefix) == len(dict(by_prefix)) == len({node for _, node in by_prefix}) == nodes
    assert len(by_pair) == slots


def test_views_index_as_numpy_does():
    def pick(x: Matrix, out: Matrix):
        for n, part in enumerate((x[1:99, 2:], x[:, 3:4].T, x[2:2], x[1:][:2, :3])):
            out[n, 0], out[n, 1], out[n, 2] = len(part), part.shape[1], x[-1][n] + x[n, -2]
            for row in range(len(part)):
                out[n, 3] += part[row, 0] * (row + 1)

    compiled = jit(pick)
    x, ours, expected = np.arange(60, dtype="f").reshape(6, 10)[:, ::2], *np.zeros((2, 4, 4), "f")
    numba.njit(lambda x, out: compiled(x, out))(x, ours)
    pick(x, expected)
    np.testing.assert_equal(ours, expected)
