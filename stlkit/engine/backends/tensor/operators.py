"""The reductions as PyTorch operators: their derivatives, shapes and batching rules, and the choice of a kernel."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stlkit.engine.backends.tensor import cpu_kernels, plain
from stlkit.engine.backends.tensor.ranges import Layout, Scalars
from stlkit.engine.backends.tensor.runtime import is_eager, is_forward_mode
lazy from stlkit.engine.backends.tensor import triton_kernels


class Reduction(NamedTuple):
    """Reduces the ranges of `layout` and `indices` along the last axis of one or two operands, given by their index."""

    operands: tuple[int, ...]
    indices: Tensor | None
    layout: Layout
    scalars: Scalars


def run_reductions(inputs: Sequence[Tensor], reductions: Sequence[Reduction]) -> Tensor:
    """Append the result of each reduction to a copy of `inputs`, and return the last.

    `inputs` are all float32 or all float64, and have the same batch axes. An empty range gives -inf, or 0 for a sum.
    NaN propagates to the ranges that contain it.
    """
    # The Triton kernels add gradients atomically, in no fixed order.
    must_be_deterministic = not inputs[0].is_cpu and torch.are_deterministic_algorithms_enabled()
    if is_forward_mode() or must_be_deterministic or not _find_kernels(inputs[0]):
        return _run_in_order(plain.reduce_ranges, inputs, reductions)[-1]
    if not is_eager(*inputs):
        return _run_in_order(_Reduce.apply, inputs, reductions)[-1]
    result: Tensor = _EagerReductions.apply(reductions, *[tensor.contiguous() for tensor in inputs])
    return result


def _run_in_order(
    reduce: Callable[..., Tensor], inputs: Sequence[Tensor], reductions: Sequence[Reduction]
) -> list[Tensor]:
    tensors = list(inputs)
    for operands, indices, layout, scalars in reductions:
        others = tensors[operands[1]] if len(operands) > 1 else None
        tensors.append(reduce(tensors[operands[0]], others, indices, layout, scalars))
    return tensors


def _find_kernels(values: Tensor) -> Any:
    """Return the module of kernels for the device of `values`, or None."""
    if values.is_cpu:
        return cpu_kernels
    return triton_kernels if values.is_cuda and _supports_triton(values.get_device()) else None


@cache
def _supports_triton(device_index: int) -> bool:
    if os.environ.get("STLKIT_TRITON") != "1":
        return False
    is_recent_nvidia = torch.version.cuda is not None and torch.cuda.get_device_capability(device_index) >= (8, 0)
    return is_recent_nvidia and find_spec("triton") is not None


def _compute_forward(
    values: Tensor, others: Tensor | None, indices: Tensor | None, layout: Layout, scalars: Scalars
) -> Tensor:
    result, operands = (
        values.new_empty((*values.shape[:-1], layout.range_count)),
        (values, values if others is None else others),
    )
    _find_kernels(values).run_kernel(operands, indices, layout, scalars, result, None)
    return result


def _prepare_operands(values: Tensor, others: Tensor | None) -> tuple[Tensor, Tensor]:
    """Kernels take addresses, so they rely on the dtype and the memory layout."""
    values = values.contiguous()
    others = values if others is None else others.contiguous()
    if values.dtype != others.dtype or values.dtype not in (torch.float32, torch.float64):
        raise TypeError(f"The operands must both be float32 or float64, not {values.dtype} and {others.dtype}.")
    return values, others


@torch.library.custom_op("stlkit::reduce_ranges", mutates_args=())
def forward_operator(
    values: Tensor, others: Tensor | None, indices: Tensor | None, layout: list[int], scalars: list[float]
) -> Tensor:
    """One `Reduction`, with the fields of its `Layout` and `Scalars` as lists."""
    return _compute_forward(*_prepare_operands(values, others), indices, Layout(*layout), Scalars(*scalars))


@torch.library.custom_op("stlkit::reduce_ranges_backward", mutates_args=())
def backward_operator(
    gradient: Tensor,
    values: Tensor,
    others: Tensor | None,
    indices: Tensor | None,
    layout: list[int],
    scalars: list[float],
) -> tuple[Tensor, Tensor]:
    """Return the gradients of `values` and `others` from that of the result. Without `others`, the second is empty."""
    operands, settings = _prepare_operands(values, others), (indices, Layout(*layout), Scalars(*scalars))
    d_values, d_others = (tensor.zero_() for tensor in _allocate_gradients(gradient, values, others))
    _find_kernels(values).run_kernel(operands, *settings, gradient.contiguous(), (d_values, d_others))
    return d_values, d_others


@forward_operator.register_fake
def _allocate_result(values: Tensor, _others: Any, _indices: Any, layout: list[int], _scalars: Any) -> Tensor:
    return values.new_empty((*values.shape[:-1], Layout(*layout).range_count))


def _allocate_gradients(_gradient: Tensor, values: Tensor, others: Tensor | None, *_: Any) -> tuple[Tensor, Tensor]:
    return values.new_empty(values.shape), values.new_empty((*values.shape[:-1], 0) if others is None else others.shape)


def _register_batching_rule(operator: Any) -> None:
    def run_batched(info: Any, axes: tuple[Any, ...], *arguments: Any) -> tuple[Any, Any]:
        """The mapped axis becomes the first batch axis of each operand."""
        operands = [
            None if operand is None else operand.expand(info.batch_size, *operand.shape) if axis is None
            else operand.movedim(axis, 0)
            for operand, axis in zip(arguments[:-3], axes, strict=False)
        ]  # fmt: skip
        result = operator(*operands, *arguments[-3:])
        return result, (0, 0) if isinstance(result, tuple) else 0

    operator.register_vmap(run_batched)


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    *tensors, layout, scalars = inputs
    ctx.save_for_backward(*tensors)
    ctx.settings = Layout(*layout), Scalars(*scalars)


def _differentiate_forward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    values, others, indices = ctx.saved_tensors
    gradients = _ReduceBackward.apply(gradient, values, others, indices, *ctx.settings)
    return gradients[0], None if others is None else gradients[1], None, None, None


def _differentiate_backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
    """Higher derivatives are those of the plain implementation."""
    gradient, *operands, indices = ctx.saved_tensors
    operands = [operand for operand in operands if operand is not None]

    def compute_result(values: Tensor, others: Tensor | None = None) -> Tensor:
        return plain.reduce_ranges(values, others, indices, *ctx.settings)

    def compute_gradients(gradient: Tensor, *operands: Tensor) -> Any:
        return torch.func.vjp(compute_result, *operands)[1](gradient)

    gradients = torch.func.vjp(compute_gradients, gradient, *operands)[1](cotangents[: len(operands)])
    return *gradients, *[None] * (6 - len(gradients))


backward_operator.register_fake(_allocate_gradients)
forward_operator.register_autograd(_differentiate_forward, setup_context=_save_inputs)
backward_operator.register_autograd(_differentiate_backward, setup_context=_save_inputs)
_register_batching_rule(forward_operator)
_register_batching_rule(backward_operator)


# `torch.func` does not use an operator's registered derivative; it needs a `Function`.
class _Reduce(torch.autograd.Function):
    generate_vmap_rule = True
    setup_context, backward = staticmethod(_save_inputs), staticmethod(_differentiate_forward)

    @staticmethod
    def forward(*inputs: Any) -> Any:
        return forward_operator(*inputs)


class _ReduceBackward(torch.autograd.Function):
    generate_vmap_rule = True
    setup_context, backward = staticmethod(_save_inputs), staticmethod(_differentiate_backward)

    @staticmethod
    def forward(*inputs: Any) -> Any:
        return backward_operator(*inputs)


class _EagerReductions(torch.autograd.Function):
    """All reductions as one node that bypasses the dispatcher, which costs more than the kernels on a small batch."""

    @staticmethod
    def forward(ctx: Any, reductions: Sequence[Reduction], *inputs: Tensor) -> Tensor:
        *operands, result = _run_in_order(_compute_forward, inputs, reductions)
        ctx.save_for_backward(*operands)
        ctx.reductions, ctx.input_count = reductions, len(inputs)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        tensors, reductions = ctx.saved_tensors, ctx.reductions
        if torch.is_grad_enabled() or not is_eager(gradient):

            def compute_result(*inputs: Tensor) -> Tensor:
                return _run_in_order(_Reduce.apply, inputs, reductions)[-1]

            return None, *torch.func.vjp(compute_result, *tensors[: ctx.input_count])[1](gradient)
        tensors = [tensor.contiguous() for tensor in tensors]  # A hook may have changed their layout.
        gradients, kernels = [*map(torch.zeros_like, tensors), gradient.contiguous()], _find_kernels(gradient)
        for operands, *settings in reversed(reductions):
            first, last = operands[0], operands[-1]
            d_operands = gradients[first], gradients[last]
            kernels.run_kernel((tensors[first], tensors[last]), *settings, gradients.pop(), d_operands)
        return None, *gradients
