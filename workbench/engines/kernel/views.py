"""An array type whose slices have no step and no negative bound, and so compile to little code."""

import operator
from typing import Any

from numba import extending, types
from numba.core import cgutils


class View(types.Array):
    """Numba's type for such an array. It may have any strides."""

    def __init__(self, dtype: types.Type, ndim: int) -> None:
        super().__init__(dtype, ndim, "A", name=f"View({dtype}, {ndim})")

    def copy(self, dtype: Any = None, ndim: int | None = None, **_: object) -> "View":  # type: ignore[override]
        return View(dtype or self.dtype, self.ndim if ndim is None else ndim)


extending.register_model(View)(extending.models.ArrayModel)


def make_view(context: Any, builder: Any, kind: Any, data: Any, shape: Any, strides: Any) -> Any:
    """Code that builds a view from a pointer and from a size and a stride for each axis.

    Here and in `parts_of`, Numba's own helper would go through memory, in four times the code.
    """
    place = context.data_model_manager[kind].get_field_position
    view = context.get_constant_null(kind)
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
    """Code for `view[...]`, with a whole number or a slice for each of the first axes."""
    view_type, index_type = signature.args
    view, index_value = values
    if isinstance(index_type, types.BaseTuple):
        index_types: Any = index_type
        indices = list(zip(index_types, cgutils.unpack_tuple(builder, index_value), strict=True))
    else:
        indices = [(index_type, index_value)]
    shape = parts_of(context, builder, view_type, view, "shape")
    strides = parts_of(context, builder, view_type, view, "strides")
    pointer = start_of(context, builder, view_type, view)

    new_shape = []
    new_strides = []
    for (kind, index), size, stride in zip(indices, shape, strides, strict=False):
        if isinstance(kind, types.SliceType):
            assert not kind.has_step
            start = builder.extract_value(index, 0)
            stop = builder.extract_value(index, 1)
            stop = builder.select(builder.icmp_signed("<", stop, size), stop, size)
            new_shape.append(builder.sub(stop, start))
            new_strides.append(stride)
        else:
            start = context.cast(builder, index, kind, types.intp)
            from_end = builder.icmp_signed("<", start, start.type(0))
            start = builder.select(from_end, builder.add(start, size), start)
        pointer = builder.gep(pointer, [builder.mul(start, stride)])
    data = builder.bitcast(pointer, context.get_value_type(view_type.dtype).as_pointer())
    if not isinstance(signature.return_type, View):
        return builder.load(data)
    new_shape += shape[len(indices) :]
    new_strides += strides[len(indices) :]
    return make_view(context, builder, signature.return_type, data, new_shape, new_strides)


@extending.lower_getattr(View, "shape")
def _shape(context: Any, builder: Any, kind: Any, view: Any) -> Any:
    return context.data_model_manager[kind].get(builder, view, "shape")
