"""An array type whose slices have no step and no negative bound, and so compile to little code."""

import operator
from typing import Any

from numba import extending, types
from numba.core import cgutils


class View(types.Array):
    """Any strides."""

    def __init__(self, dtype: types.Type, ndim: int) -> None:
        super().__init__(dtype, ndim, "A", name=f"View({dtype}, {ndim})")

    def copy(self, dtype: Any = None, ndim: int | None = None, **_: object) -> "View":  # type: ignore[override]
        return View(dtype or self.dtype, self.ndim if ndim is None else ndim)


extending.register_model(View)(extending.models.ArrayModel)


def make_view(context: Any, builder: Any, kind: Any, data: Any, shape: Any, strides: Any) -> Any:
    """Code that builds a view from a pointer and from a size and a stride for each axis.

    Here and in `parts_of`, Numba's own helper would go through memory, in four times the code.
    """
    place, view = (
        context.data_model_manager[kind].get_field_position,
        context.get_constant_null(kind),
    )
    view = builder.insert_value(view, cgutils.intp_t(kind.dtype.bitwidth // 8), place("itemsize"))
    view = builder.insert_value(view, data, place("data"))
    for field, values in {"shape": shape, "strides": strides}.items():
        for axis, value in enumerate(values):
            view = builder.insert_value(view, value, [place(field), axis])
    return view


def parts_of(context: Any, builder: Any, kind: Any, array: Any, field: str) -> list[Any]:
    """Code that reads an array's `shape` or `strides`."""
    place = context.data_model_manager[kind].get_field_position(field)
    return [builder.extract_value(array, [place, axis]) for axis in range(kind.ndim)]


def start_of(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    """Code that gives a pointer to an array's first byte."""
    data = context.data_model_manager[kind].get(builder, array, "data")
    return builder.bitcast(data, cgutils.voidptr_t)


@extending.lower_builtin(operator.getitem, View, types.Integer)
@extending.lower_builtin(operator.getitem, View, types.SliceType)
@extending.lower_builtin(operator.getitem, View, types.BaseTuple)
def _index(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    (source, kinds), result = signature.args, signature.return_type
    view, indices = (context, builder, source, values[0]), [(kinds, values[1])]
    if isinstance(signature.args[1], types.BaseTuple):
        indices = list(zip(kinds, cgutils.unpack_tuple(builder, values[1]), strict=True))
    shape, strides = parts_of(*view, "shape"), parts_of(*view, "strides")
    pointer, kept = start_of(*view), []
    for (kind, index), size, stride in zip(indices, shape, strides, strict=False):
        if isinstance(kind, types.SliceType):
            assert not kind.has_step
            start, stop = builder.extract_value(index, 0), builder.extract_value(index, 1)
            stop = builder.select(builder.icmp_signed("<", stop, size), stop, size)
            kept.append((builder.sub(stop, start), stride))
        else:
            start = context.cast(builder, index, kind, types.intp)
            from_end = builder.icmp_signed("<", start, start.type(0))
            start = builder.select(from_end, builder.add(start, size), start)
        pointer = builder.gep(pointer, [builder.mul(start, stride)])
    data = builder.bitcast(pointer, context.get_value_type(source.dtype).as_pointer())
    if not isinstance(result, View):
        return builder.load(data)
    kept += zip(shape[len(indices) :], strides[len(indices) :], strict=True)
    return make_view(context, builder, result, data, *zip(*kept, strict=True))


@extending.lower_getattr(View, "shape")
def _shape(context: Any, builder: Any, kind: Any, view: Any) -> Any:
    return context.data_model_manager[kind].get(builder, view, "shape")
