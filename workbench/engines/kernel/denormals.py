"""Decay drives many weights below float32's normal range, where processors slow to a crawl.

Torch has a switch for this, but predicting must not import torch. It sets the same bits.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from workbench.engines.kernel.jit import entry
from workbench.engines.kernel.simd import intrinsic

_X86_BITS = 0x8040
"""FTZ and DAZ, in the floating-point control register MXCSR."""
_ARM_BITS = 1 << 24
"""FZ, in the floating-point control register FPCR."""


def flush_bits() -> int:
    """The bits that switch flushing on, or 0 if none are known.

    They are for the processor that code is compiled for, which under emulation is not the real one.
    """
    processor = binding.get_process_triple().split("-")[0]
    return {"x86_64": _X86_BITS, "arm64": _ARM_BITS, "aarch64": _ARM_BITS}.get(processor, 0)


_FLUSH = flush_bits()


@intrinsic
def _swap_bits(_: Any, bits: Any) -> Any:
    """Read the control register, write it back with these flushing bits, and give the old ones."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def call(name: str, result: Any, *arguments: Any) -> Any:
            kind = ir.FunctionType(result, [argument.type for argument in arguments])
            function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
            return builder.call(function, arguments)

        void = ir.VoidType()
        word = ir.IntType(32)
        long = ir.IntType(64)
        if _FLUSH == _X86_BITS:
            cell = cgutils.alloca_once(builder, word)
            address = builder.bitcast(cell, cgutils.voidptr_t)
            call("x86.sse.stmxcsr", void, address)
            old = builder.zext(builder.load(cell), long)
        else:
            old = call("aarch64.get.fpcr", long)
        new = builder.or_(builder.and_(old, long(~_FLUSH)), values[0])
        if _FLUSH == _X86_BITS:
            builder.store(builder.trunc(new, word), cell)
            call("x86.sse.ldmxcsr", void, address)
        else:
            call("aarch64.set.fpcr", void, new)
        return builder.and_(old, long(_FLUSH))

    return types.int64(types.int64), generate


@entry
def _swap(bits: int) -> int:
    """Set this thread's flushing bits. Returns what they were."""
    before: int = _swap_bits(bits)
    return before


@contextmanager
def flushed_denormals() -> Iterator[None]:
    """Treat numbers under 1.2e-38 as 0 in this thread, and restore its setting afterwards.

    On a processor other than x86-64 and ARM64 it does nothing.
    """
    before = _swap(_FLUSH) if _FLUSH else 0
    try:
        yield
    finally:
        if _FLUSH:
            _swap(before)
