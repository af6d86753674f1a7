"""A vector of 16 float32 lanes for compiled code, which LLVM maps onto AVX-512, AVX2 or NEON.

Explicit vectors cannot silently fail to vectorise, and need no fast-math. `+`, `-`, `*`, `/` and
`abs` work lane by lane. Loads and stores check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from oxicuda_py.native.jit import inlined

LANES = 16
CACHE_LINE = 64
HUGE_PAGE = 2**21
LINES_PREFETCHED = 16

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INT32 = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Vector")


vector = VectorType()


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def padded(length: int) -> int:
    """The length rounded up to whole vectors."""
    return -(-length // LANES) * LANES


def aligned_zeros(shape: int | tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    # NumPy asks for huge pages from twice their size up. Random access is faster in them.
    alignment = HUGE_PAGE if size > HUGE_PAGE // 2 else CACHE_LINE
    raw = np.zeros(size + 2 * alignment, np.uint8)
    first = -raw.ctypes.data % alignment
    return raw[first : first + size].view(dtype).reshape(shape)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """A vector's place: an element of a flat array, or a row of an array that is LANES wide."""
    array_type, index_type = signature.args[:2]
    data = context.make_array(array_type)(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], index_type, types.intp)
    if array_type.ndim == 2:
        index = builder.mul(index, index.type(LANES))
    lanes = ir.VectorType(context.get_data_type(array_type.dtype), LANES)
    return builder.bitcast(builder.gep(data, [index]), lanes.as_pointer())


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Read a vector from float32 or unsigned integer elements."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = builder.load(_address(context, builder, signature, arguments), align=1)
        return lanes if array.dtype == types.float32 else builder.uitofp(lanes, _FLOATS)

    return vector(array, index), build


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=1)

    return (types.void(array, index, vector), build) if array.dtype == types.float32 else None


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start fetching the cache line that `load(array, index)` would begin at."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        for_reading, keep_close, data_cache = _INT32(0), _INT32(3), _INT32(1)
        pointer = builder.bitcast(address, cgutils.voidptr_t)
        _call(
            builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, keep_close, data_cache
        )

    return types.void(array, index), build


@inlined
def prefetch_range(array: Any, begin: int, end: int) -> None:
    """Of 4-byte elements. The processor follows a longer range by itself."""
    for index in range(begin, min(end, begin + LINES_PREFETCHED * LANES), LANES):
        prefetch(array, index)


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """The value in every lane."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_FLOATS(None), arguments[0], _INT32(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INT32, LANES)(None))

    return vector(types.float32), build


@intrinsic
def lane(typing: Any, value: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return types.float32(vector, types.intp), build


@intrinsic
def lane_numbers(typing: Any) -> Any:
    """0, 1, …, 15."""
    return vector(), lambda *_: _FLOATS([float(number) for number in range(LANES)])


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c, fused where the processor can."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, *arguments)

    return vector(vector, vector, vector), build


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    return vector(vector, vector), lambda _, builder, __, arguments: _larger(builder, *arguments)


@intrinsic
def largest_lane(typing: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = arguments[0]
        for distance in (8, 4, 2, 1):
            partners = ir.VectorType(_INT32, LANES)([i ^ distance for i in range(LANES)])
            lanes = _larger(builder, lanes, builder.shuffle_vector(lanes, lanes, partners))
        return builder.extract_element(lanes, _INT32(0))

    return types.float32(vector), build


@intrinsic
def where_above(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where a > b, and `otherwise` in the rest."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return vector(vector, vector, vector, vector), build


@intrinsic
def lanes_above(typing: Any, a: Any, b: Any) -> Any:
    """A bit for each lane in which a > b."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", *arguments), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(vector, vector), build


@intrinsic
def count_bits(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.int64), build


def _define_operator(function: Any, n_operands: int, emit: Callable[..., Any]) -> None:
    def unary(a: Any) -> Any:
        return vector if a == vector else None

    def binary(a: Any, b: Any) -> Any:
        return vector if a == b == vector else None

    type_callable(function)(lambda _: unary if n_operands == 1 else binary)
    lower_builtin(function, *[VectorType] * n_operands)(
        lambda _, builder, __, arguments: emit(builder, *arguments)
    )


_define_operator(operator.add, 2, ir.IRBuilder.fadd)
_define_operator(operator.sub, 2, ir.IRBuilder.fsub)
_define_operator(operator.mul, 2, ir.IRBuilder.fmul)
_define_operator(operator.truediv, 2, ir.IRBuilder.fdiv)
_define_operator(operator.neg, 1, ir.IRBuilder.fneg)
_define_operator(abs, 1, lambda builder, a: _call(builder, f"llvm.fabs.v{LANES}f32", _FLOATS, a))
