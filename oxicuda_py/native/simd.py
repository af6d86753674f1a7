"""A vector of 16 float32 lanes for compiled code, which LLVM maps onto AVX-512, AVX2 or NEON.

Explicit vectors cannot silently fail to vectorise, and need no fast-math. `+`, `-`, `*`, `/` and
`abs` work lane by lane. Loads and stores check no bounds.
"""

import operator
from collections.abc import Callable
from functools import wraps
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16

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


def _instruction(result: Any, *operands: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a function that emits LLVM code callable from compiled code, with these types."""

    def define(emit: Callable[..., Any]) -> Any:
        def typer(typing: Any, *_: Any) -> Any:
            return result(*operands), lambda _, builder, __, arguments: emit(builder, *arguments)

        # Numba reads the parameters from `emit`, where the builder stands for the typing context.
        return intrinsic(wraps(emit)(typer))

    return define


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start fetching the cache line that `load(array, index)` would begin at."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(
            _address(context, builder, signature, arguments), cgutils.voidptr_t
        )
        hints = _INT32(0), _INT32(3), _INT32(1)  # for reading, into the nearest data cache
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *hints)

    return types.void(array, index), build


@_instruction(vector, types.float32)
def splat(builder: Any, value: Any) -> Any:
    """The value in every lane."""
    first = builder.insert_element(_FLOATS(None), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, LANES)(None))


@_instruction(types.float32, vector, types.intp)
def lane(builder: Any, lanes: Any, index: Any) -> Any:
    return builder.extract_element(lanes, index)


@_instruction(vector)
def lane_numbers(builder: Any) -> Any:
    """0, 1, …, 15."""
    return _FLOATS([float(number) for number in range(LANES)])


@_instruction(vector, vector, vector, vector)
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c, fused where the processor can."""
    return _call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, a, b, c)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


maximum = _instruction(vector, vector, vector)(_larger)


@_instruction(types.float32, vector)
def largest_lane(builder: Any, lanes: Any) -> Any:
    for distance in (8, 4, 2, 1):
        partners = ir.VectorType(_INT32, LANES)([i ^ distance for i in range(LANES)])
        lanes = _larger(builder, lanes, builder.shuffle_vector(lanes, lanes, partners))
    return builder.extract_element(lanes, _INT32(0))


@_instruction(vector, vector, vector, vector, vector)
def where_above(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where a > b, and `otherwise` in the rest."""
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


@_instruction(types.int64, vector, vector)
def lanes_above(builder: Any, a: Any, b: Any) -> Any:
    """A bit for each lane in which a > b."""
    bits = builder.bitcast(builder.fcmp_ordered(">", a, b), ir.IntType(LANES))
    return builder.zext(bits, ir.IntType(64))


@_instruction(types.int64, types.int64)
def count_bits(builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


@_instruction(types.int64, types.int64)
def lowest_bit(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, cgutils.false_bit)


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
