"""A vector of 16 floats for Numba, with `+ - * /` and a few functions.

LLVM lowers it to whatever the processor has: one AVX-512 register, two of AVX2, or four of NEON.
Spelling the vectors out keeps accumulators in registers and fixes the order of every sum, which
automatic vectorisation does neither of. A scalar operand is copied to every lane.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from workbench.engines.kernel.views import parts_of, start_of

LANES = 16
Vector = Any
"""Exists only inside compiled code."""

_FLOAT = ir.FloatType()
_INT = ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, LANES)
_Emit = Callable[..., Any]
intrinsic: Callable[[_Emit], _Emit] = extending.intrinsic
"""Its functions take a typing context first, which their callers do not pass."""


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


_vector = VectorType()


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _shuffle(builder: Any, a: Any, b: Any, picks: Sequence[int]) -> Any:
    """Code that picks lanes by number from `a` followed by `b`."""
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INT, len(picks)), list(picks)))


def _broadcast(builder: Any, scalar: Any) -> Any:
    one = builder.insert_element(ir.Constant(_VECTOR, ir.Undefined), scalar, _INT(0))
    return _shuffle(builder, one, one, [0] * LANES)


def _lanewise(emit: _Emit) -> _Emit:
    """Code that turns every argument into a vector and then calls `emit(builder, *vectors)`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = [
            value
            if kind == _vector
            else _broadcast(builder, context.cast(builder, value, kind, types.float32))
            for kind, value in zip(signature.args, values, strict=True)
        ]
        return emit(builder, *vectors)

    return generate


def _define_operator(symbols: Sequence[Any], instruction: str) -> None:
    """Let these operators take two vectors, or a vector and a number."""
    # "contract" lets LLVM fuse a product and a sum into one instruction.
    code = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for symbol in symbols:
        type_callable(symbol)(lambda _: lambda a, b: _vector if _vector in (a, b) else None)
        lower_builtin(symbol, _vector, _vector)(code)
        lower_builtin(symbol, _vector, types.Number)(code)
        lower_builtin(symbol, types.Number, _vector)(code)


_define_operator([operator.add, operator.iadd], "fadd")
_define_operator([operator.sub], "fsub")
_define_operator([operator.mul], "fmul")
_define_operator([operator.truediv], "fdiv")


def _address(context: Any, builder: Any, kinds: Any, values: Any, pointee: Any) -> Any:
    """Code for a pointer to `matrix[row, column]`, where those are the first three `values`."""
    matrix = context, builder, kinds[0], values[0]
    pointer = start_of(*matrix)
    strides = parts_of(*matrix, "strides")
    for kind, index, stride in zip(kinds[1:3], values[1:3], strides, strict=True):
        offset = builder.mul(context.cast(builder, index, kind, types.intp), stride)
        pointer = builder.gep(pointer, [offset])
    return builder.bitcast(pointer, pointee.as_pointer())


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column : column + LANES]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature.args, values, _VECTOR), align=4)

    return _vector(matrix, row, column), generate


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """`matrix[row, column : column + LANES] = value`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _address(context, builder, signature.args, values, _VECTOR), 4)

    return types.void(matrix, row, column, _vector), generate


@intrinsic
def spread(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column]` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _address(context, builder, signature.args, values, _FLOAT)
        return _broadcast(builder, builder.load(pointer))

    return _vector(matrix, row, column), generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """A scalar in every lane."""
    return _vector(value), _lanewise(lambda builder, vector: vector)


@intrinsic
def lane_numbers(_: Any) -> Any:
    """0, 1, 2 and so on."""
    return _vector(), lambda *_: ir.Constant(_VECTOR, [float(lane) for lane in range(LANES)])


def _select_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then if a < b else otherwise`, lane by lane."""
    return _vector(a, b, then, otherwise), _lanewise(_select_less)


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        name = f"llvm.sqrt.v{LANES}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [vector])

    return _vector(value), _lanewise(emit)


@intrinsic
def bits_to_exponent(_: Any, value: Any) -> Any:
    """Shift each lane's lowest bits into the exponent field: n + 127 there becomes 2 ** n."""

    def emit(builder: Any, vector: Any) -> Any:
        integers = ir.VectorType(_INT, LANES)
        shifted = builder.shl(builder.bitcast(vector, integers), integers([23] * LANES))
        return builder.bitcast(shifted, _VECTOR)

    return _vector(value), _lanewise(emit)


def _reduction(combine: _Emit) -> _Emit:
    """Code that combines a vector's two halves, again and again, until one lane is left."""

    def emit(builder: Any, vector: Any) -> Any:
        while vector.type.count > 1:
            half = vector.type.count // 2
            low = _shuffle(builder, vector, vector, range(half))
            high = _shuffle(builder, vector, vector, range(half, 2 * half))
            vector = combine(builder, low, high)
        return builder.extract_element(vector, _INT(0))

    return _lanewise(emit)


@intrinsic
def lane_sum(_: Any, value: Any) -> Any:
    return types.float32(value), _reduction(lambda builder, a, b: builder.fadd(a, b))


@intrinsic
def lane_max(_: Any, value: Any) -> Any:
    return types.float32(value), _reduction(lambda builder, a, b: _select_less(builder, a, b, b, a))


# In each round, lines that are `gap` apart are paired. The first becomes the lanes `low` of the
# two, and the second the lanes `high`. Each such shuffle is one instruction.
_TRANSPOSE_ROUNDS = (
    (1, [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
    (2, [0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]),
    (4, [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]),
)


_TRANSPOSED_ORDER = 0, 2, 1, 3, 4, 6, 5, 7
"""The column that each line holds after those rounds."""


@intrinsic
def transpose_8x8(_: Any, out: Any, source: Any, row: Any, column: Any) -> Any:
    """`out[column : column + 8, row : row + 8] = source[row : row + 8, column : column + 8].T`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _, _, row, column = values
        in_out = 0  # The places of the two matrices among the arguments.
        in_source = 1

        def line(matrix: int, first_row: Any, offset: int, first_column: Any) -> Any:
            """A pointer to 8 floats, in the row that is `offset` after `first_row`."""
            kinds = signature.args[matrix], types.intp, types.intp
            place = values[matrix], builder.add(first_row, first_row.type(offset)), first_column
            return _address(context, builder, kinds, place, ir.VectorType(_FLOAT, 8))

        lines = [builder.load(line(in_source, row, n, column), align=4) for n in range(8)]
        for gap, low, high in _TRANSPOSE_ROUNDS:
            lines = [
                _shuffle(builder, lines[n & ~gap], lines[n | gap], high if n & gap else low)
                for n in range(8)
            ]
        for vector, n in zip(lines, _TRANSPOSED_ORDER, strict=True):
            builder.store(vector, line(in_out, column, n, row), align=4)

    return types.void(out, source, types.intp, types.intp), generate
