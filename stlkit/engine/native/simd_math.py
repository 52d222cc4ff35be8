"""More operations on `simd` vectors: subtraction, division, exp, log1p, and access to eight rows of a matrix."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from stlkit.engine.native import simd
from stlkit.engine.native.jit import intrinsic
from stlkit.engine.native.simd import LANE_COUNT

_FLOATS, _INTEGERS = ir.VectorType(ir.DoubleType(), LANE_COUNT), ir.VectorType(ir.IntType(64), LANE_COUNT)
_FUSED = ("contract",)
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # Small multiples of the first are exact.
_ROUNDER = 1.5 * 2**52 + 1023  # Adding it leaves the nearest integer, plus the exponent bias, in the lowest bits.

simd._overload_operator(operator.sub, "fsub")
simd._overload_operator(operator.truediv, "fdiv")


def _make_unary(emit: Callable[..., Any]) -> Callable[..., Any]:
    return intrinsic(lambda _typing_context, vector: (vector(vector), simd._make_codegen(emit)))


def _emit_polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """Estrin's scheme, whose dependency chain is logarithmic in the degree."""
    terms = [_FLOATS(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        sums = [builder.fadd(low, builder.fmul(high, x, flags=_FUSED), flags=_FUSED) for low, high in pairs]
        terms, x = sums + terms[2 * len(sums) :], builder.fmul(x, x)
    return terms[0]


@_make_unary
def exp(builder: Any, x: Any) -> Any:
    """For x <= 0. A result below 1e-300 is 0."""
    rounded = builder.fadd(builder.fmul(x, _FLOATS(1 / math.log(2))), _FLOATS(_ROUNDER))
    exponent, remainder = builder.fsub(rounded, _FLOATS(_ROUNDER)), x
    for part in (_LN2_HIGH, _LN2_LOW):
        remainder = builder.fsub(remainder, builder.fmul(exponent, _FLOATS(part), flags=_FUSED), flags=_FUSED)
    power = builder.bitcast(builder.shl(builder.bitcast(rounded, _INTEGERS), _INTEGERS([52] * LANE_COUNT)), _FLOATS)
    result = builder.fmul(power, _emit_polynomial(builder, remainder, [1 / math.factorial(n) for n in range(14)]))
    return builder.select(builder.fcmp_ordered("<", x, _FLOATS(-690.0)), _FLOATS(0.0), result)


@_make_unary
def log1p(builder: Any, x: Any) -> Any:
    """For 0 <= x <= 1, as the series of 2 atanh(x / (2 + x))."""
    ratio = builder.fdiv(x, builder.fadd(x, _FLOATS(2.0)))
    series = _emit_polynomial(builder, builder.fmul(ratio, ratio), [2 / (2 * n + 1) for n in range(16)])
    return builder.fmul(ratio, series)


def _emit_lane_pointers(builder: Any, arguments: Any) -> Iterator[list[Any]]:
    """Yield the pointers of a column twice, in the branches for float64 and float32."""
    matrix, row, column = arguments[:3]
    address, row_count, width, item_size = cgutils.unpack_tuple(builder, matrix)
    with builder.if_else(builder.icmp_signed("==", item_size, item_size.type(8))) as branches:
        for branch, element in zip(branches, (ir.DoubleType(), ir.FloatType()), strict=True):
            with branch:
                base = builder.gep(builder.inttoptr(address, element.as_pointer()), [column])
                rows = (builder.add(row, row.type(lane)) for lane in range(LANE_COUNT))
                rows = (builder.select(builder.icmp_signed("<", lane, row_count), lane, row) for lane in rows)
                yield [builder.gep(base, [builder.mul(lane, width)]) for lane in rows]


@intrinsic
def load_column(_typing_context: Any, matrix: Any, _row: Any, _column: Any) -> Any:
    """Load `matrix[row : row + 8, column]`. Lanes past the last row repeat lane 0.

    `matrix` is the address, row count, width and item size of contiguous float32 or float64 values.
    """

    def emit(builder: Any, *arguments: Any) -> Any:
        result = cgutils.alloca_once(builder, _FLOATS)
        for pointers in _emit_lane_pointers(builder, arguments):
            scalars = [builder.fpext(builder.load(pointer), ir.DoubleType()) for pointer in pointers]
            builder.store(simd._emit_vector(builder, scalars), result)
        return builder.load(result)

    return simd._VECTOR(matrix, types.int64, types.int64), simd._make_codegen(emit)


@intrinsic
def store_column(_typing_context: Any, matrix: Any, _row: Any, _column: Any, vector: Any) -> Any:
    """The inverse of `load_column`."""

    def emit(builder: Any, *arguments: Any) -> None:
        for pointers in _emit_lane_pointers(builder, arguments):
            for lane, pointer in enumerate(pointers):
                scalar = builder.extract_element(arguments[3], ir.IntType(32)(lane))
                builder.store(builder.fptrunc(scalar, pointer.type.pointee), pointer)

    return types.void(matrix, types.int64, types.int64, vector), simd._make_codegen(emit)
