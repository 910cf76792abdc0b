"""Named tuples of arrays, passed to compiled code as one pointer.

Numba would pass the workspace as some 500 separate arguments, and take most of its compilation
time over them. Here each array's address, shape and strides are written in a table, from which
compiled code reads a field when it uses it.
"""

from functools import cache
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core.typing.templates import AttributeTemplate

from workbench.engines.kernel.views import View, make_view

Record = TypeVar("Record", bound=tuple[Any, ...])
_WORD = ir.IntType(64)


class _TableType(types.Type):
    """`fields` has each field's name, first word in the table, and type."""

    def __init__(self, name: str, fields: tuple[tuple[str, int, types.Type], ...]) -> None:
        self.fields = fields
        super().__init__(name)

    @property
    def key(self) -> Any:
        return self.name, self.fields

    def field(self, name: str) -> tuple[int, Any]:
        """A field's first word in the table, and its type."""
        return next((start, kind) for field, start, kind in self.fields if field == name)


_table_type = cache(_TableType)  # Making Numba's types would be most of a small call's time.
_view_type = cache(lambda dtype, ndim: View(numba.from_dtype(dtype), ndim))


def _write(value: Any, words: list[int]) -> types.Type:
    """Append a named tuple, an array or a number to the table. Returns its type for Numba."""
    if isinstance(value, tuple):
        first_word = len(words)
        fields = []
        for name, part in value._asdict().items():  # type: ignore[attr-defined]
            offset = len(words) - first_word
            fields.append((name, offset, _write(part, words)))
        return _table_type(type(value).__name__, tuple(fields))
    if isinstance(value, np.ndarray):
        words += value.ctypes.data, *value.shape, *value.strides
        return _view_type(value.dtype, value.ndim)
    words.append(np.array(value).view(np.int64).item())  # A float is stored as its bits.
    return types.float64 if isinstance(value, float) else types.int64


class _Pinned:
    """A record's table. Numba takes the type from `_numba_type_`, and the value from `address`."""

    def __init__(self, record: tuple[Any, ...]) -> None:
        words: list[int] = []
        self._numba_type_ = _write(record, words)
        table = np.array(words, np.int64)
        self._kept_alive = record, table  # Compiled code has only their addresses.
        self.address = table.ctypes.data


def pinned(record: Record) -> Record:
    """What compiled code takes in place of a named tuple of arrays, numbers and such tuples."""
    return cast(Record, _Pinned(record))


@extending.register_model(_TableType)
class _TableModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@extending.unbox(_TableType)
def _unbox(kind: Any, value: Any, c: Any) -> Any:
    """Code that takes the table's pointer from a `_Pinned` object."""
    address = c.pyapi.object_getattr_string(value, "address")
    table = c.builder.bitcast(c.pyapi.long_as_voidptr(address), _WORD.as_pointer())
    c.pyapi.decref(address)
    return extending.NativeValue(table)


@extending.infer_getattr
class _Fields(AttributeTemplate):
    key = _TableType

    def generic_resolve(self, table: _TableType, name: str) -> Any:  # type: ignore[override]
        return table.field(name)[1]


@extending.lower_getattr_generic(_TableType)
def _read(context: Any, builder: Any, table: _TableType, pointer: Any, name: str) -> Any:
    """Code that reads a field: a table within the table, a number, or an array."""
    start, kind = table.field(name)

    def word(index: int) -> Any:
        value = builder.load(builder.gep(pointer, [_WORD(start + index)]))
        # The table never changes, so LLVM may move this load out of loops.
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if isinstance(kind, _TableType):
        return builder.gep(pointer, [_WORD(start)])
    if not isinstance(kind, View):
        return builder.bitcast(word(0), context.get_value_type(kind))
    data = builder.inttoptr(word(0), context.get_value_type(kind.dtype).as_pointer())
    # After the address, `_write` put the shape and then the strides.
    sizes = [word(1 + index) for index in range(2 * kind.ndim)]
    return make_view(context, builder, kind, data, sizes[: kind.ndim], sizes[kind.ndim :])
