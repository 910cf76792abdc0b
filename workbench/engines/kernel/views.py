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
    """Code that builds a view from a pointer and from a size and a stride for each axis."""
    view = context.make_array(kind)(context, builder)
    view.data = data
    view.shape, view.strides = (cgutils.pack_array(builder, part) for part in (shape, strides))
    view.itemsize = cgutils.intp_t(kind.dtype.bitwidth // 8)
    return view._getvalue()


@extending.lower_builtin(operator.getitem, View, types.Integer)
@extending.lower_builtin(operator.getitem, View, types.SliceType)
@extending.lower_builtin(operator.getitem, View, types.BaseTuple)
def _index(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    (source, kinds), result = signature.args, signature.return_type
    view, indices = context.make_array(source)(context, builder, values[0]), [(kinds, values[1])]
    if isinstance(signature.args[1], types.BaseTuple):
        indices = list(zip(kinds, cgutils.unpack_tuple(builder, values[1]), strict=True))
    shape, strides = (cgutils.unpack_tuple(builder, part) for part in (view.shape, view.strides))
    pointer, kept = builder.bitcast(view.data, cgutils.voidptr_t), []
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
    data = builder.bitcast(pointer, view.data.type)
    if not isinstance(result, View):
        return builder.load(data)
    kept += zip(shape[len(indices) :], strides[len(indices) :], strict=True)
    return make_view(context, builder, result, data, *zip(*kept, strict=True))
