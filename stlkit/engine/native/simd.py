"""SIMD vectors of eight floats, for the scans that the compiler does not vectorize by itself.

LLVM maps them to the machine's vector registers. `+`, `*`, `maximum`, `minimum` and `less_than` accept vectors,
scalars or a mix.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from stlkit.engine.native.jit import intrinsic

type SimdVector = Any  # Or a scalar.

LANE_COUNT = 8
_LLVM_VECTOR, _LLVM_INDEX = ir.VectorType(ir.DoubleType(), LANE_COUNT), ir.IntType(64)


class _SimdVectorType(types.Type): ...


_VECTOR = _SimdVectorType("simd_vector")
register_model(_SimdVectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _LLVM_VECTOR))


def _emit_vector(builder: Any, scalars: list[Any]) -> Any:
    vector = ir.Constant(_LLVM_VECTOR, None)
    for lane, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar, _LLVM_INDEX(lane))
    return vector


def _emit_pointer(builder: Any, pointer: Any, index: Any, pointee: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), pointee.as_pointer())


def _make_codegen(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Adapt `emit(builder, *arguments)` to the signature that numba calls."""
    return lambda _context, builder, _signature, arguments: emit(builder, *arguments)


def _make_elementwise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Return the binary intrinsic that `emit` generates, with scalar operands broadcast if necessary."""

    def emit_broadcast(builder: Any, *operands: Any) -> Any:
        vectors = (x if x.type == _LLVM_VECTOR else _emit_vector(builder, [x] * LANE_COUNT) for x in operands)
        return emit(builder, *vectors)

    def apply(_typing_context: Any, left: Any, right: Any) -> Any:
        if _VECTOR not in (left, right):
            return types.float64(types.float64, types.float64), _make_codegen(emit)
        operand_types = (kind if kind == _VECTOR else types.float64 for kind in (left, right))
        return _VECTOR(*operand_types), _make_codegen(emit_broadcast)

    return intrinsic(apply)


# One machine instruction each. If an operand is NaN, they return the second operand.
maximum = _make_elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
minimum = _make_elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
less_than = _make_elementwise(lambda builder, a, b: builder.uitofp(builder.fcmp_ordered("<", a, b), a.type))  # 1 or 0


def _overload_operator(operation: Callable[..., Any], instruction: str) -> None:
    apply = _make_elementwise(lambda builder, a, b: getattr(builder, instruction)(a, b))
    overload(operation, inline="always")(lambda a, b: (lambda a, b: apply(a, b)) if _VECTOR in (a, b) else None)


_overload_operator(operator.add, "fadd")
_overload_operator(operator.mul, "fmul")


@intrinsic
def load_vector(_typing_context: Any, pointer: Any, _index: Any) -> Any:
    def emit(builder: Any, base: Any, index: Any) -> Any:
        return builder.load(_emit_pointer(builder, base, index, _LLVM_VECTOR), align=8)

    return _VECTOR(pointer, types.int64), _make_codegen(emit)


@intrinsic
def store_vector(_typing_context: Any, pointer: Any, _index: Any, _vector: Any) -> Any:
    def emit(builder: Any, base: Any, index: Any, vector: Any) -> None:
        if pointer.dtype == types.int64:
            vector = builder.fptosi(vector, ir.VectorType(_LLVM_INDEX, LANE_COUNT))
        builder.store(vector, _emit_pointer(builder, base, index, vector.type), align=8)

    return types.void(pointer, types.int64, _VECTOR), _make_codegen(emit)


@intrinsic
def broadcast_scalar(_typing_context: Any, _scalar: Any) -> Any:
    return _VECTOR(types.float64), _make_codegen(lambda builder, scalar: _emit_vector(builder, [scalar] * LANE_COUNT))


@intrinsic
def get_first_lane(_typing_context: Any, _vector: Any) -> Any:
    return types.float64(_VECTOR), _make_codegen(lambda builder, x: builder.extract_element(x, _LLVM_INDEX(0)))


@intrinsic
def shift_lanes(_typing_context: Any, _vector: Any, _distance: Any) -> Any:
    """Lane i receives lane i + distance, clipped to the vector. A constant distance compiles to one shuffle."""

    def emit(builder: Any, vector: Any, distance: Any) -> Any:
        scalars = []
        for lane in range(LANE_COUNT):
            source = builder.add(_LLVM_INDEX(lane), distance)
            for comparison, limit in (("<", _LLVM_INDEX(0)), (">", _LLVM_INDEX(LANE_COUNT - 1))):
                source = builder.select(builder.icmp_signed(comparison, source, limit), limit, source)
            scalars.append(builder.extract_element(vector, source))
        return _emit_vector(builder, scalars)

    return _VECTOR(_VECTOR, types.int64), _make_codegen(emit)


@intrinsic
def count_positive(_typing_context: Any, _vector: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        mask = builder.fcmp_ordered(">", vector, ir.Constant(_LLVM_VECTOR, None))
        return builder.zext(builder.ctpop(builder.bitcast(mask, ir.IntType(LANE_COUNT))), _LLVM_INDEX)

    return types.int64(_VECTOR), _make_codegen(emit)


@intrinsic
def prefetch(_typing_context: Any, pointer: Any, _index: Any) -> Any:
    """The index may be out of bounds."""

    def emit(builder: Any, base: Any, index: Any) -> None:
        target, flag = _emit_pointer(builder, base, index, ir.IntType(8)), ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [target.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [target, flag(0), flag(2), flag(1)])

    return types.void(pointer, types.int64), _make_codegen(emit)
