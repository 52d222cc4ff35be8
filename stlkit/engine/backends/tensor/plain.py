"""The reductions as plain torch operations: for any device, and differentiable in any mode and to any order.

A range is a union of blocks whose lengths are distinct powers of two, so the cost grows with the logarithm of the
longest range. The ranges may be computed on the device.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from stlkit.engine.backends.tensor.ranges import HEADROOM, MAX, PAIR, SINCE, SUM, UNTIL, Layout, Scalars

type _Elements = Sequence[Tensor]  # The values; for until, the floors, knees and gains.


def reduce_ranges(
    values: Tensor, others: Tensor | None, indices: Tensor | None, layout: Layout, scalars: Scalars
) -> Tensor:
    """See `operators.reduce_ranges`."""
    reduction, size, count, sharpness = layout.reduction, layout.size, layout.range_count, scalars.sharpness
    limit = math.inf if sharpness == math.inf else torch.finfo(values.dtype).max / HEADROOM
    elements = [(values.narrow(-1, layout.values_start, size) - scalars.values_threshold) * scalars.values_sign]
    if others is not None:
        elements.append((others.narrow(-1, layout.others_start, size) - scalars.others_threshold) * scalars.others_sign)
    if limit < math.inf:
        elements = [part.clamp(-limit, limit) for part in elements]
    if reduction == PAIR:
        result = _order_pair(elements[0], elements[1], sharpness)[0]
    else:
        if indices is None:
            now = torch.arange(count, device=values.device)
            firsts, stops = ((now + offset).clamp(0, size) for offset in (layout.first, layout.stop))
        else:
            firsts, stops = indices[:count], indices[count : 2 * count]
        if reduction in (UNTIL, SINCE):
            elements.append(torch.zeros_like(elements[0]))
        result = _reduce_blocks(elements, firsts, (stops - firsts).clamp(min=0), layout, sharpness, limit)
    if limit < math.inf:
        result = torch.where(result.abs() > limit / 2, result.detach() * math.inf, result)
    return result * scalars.result_sign


def _reduce_blocks(
    blocks: _Elements, firsts: Tensor, lengths: Tensor, layout: Layout, sharpness: float, limit: float
) -> Tensor:
    def combine(earlier: _Elements, later: _Elements) -> _Elements:
        if layout.reduction == SUM:
            return [earlier[0] + later[0]]
        if layout.reduction == MAX:
            return _order_pair(earlier[0], later[0], sharpness)[:1]
        outer, inner = (later, earlier) if layout.reduction == SINCE else (earlier, later)
        return _compose_maps(outer, inner, sharpness, limit)

    identity = [0.0] if layout.reduction == SUM else [-limit, limit, 0.0][: len(blocks)]
    totals = [blocks[0].new_full((), value) for value in identity]
    for level in range(layout.max_length.bit_length()):
        width = 1 << level
        if level:
            blocks = combine(
                [part[..., : -width // 2] for part in blocks], [part[..., width // 2 :] for part in blocks]
            )
        starts = (firsts + lengths % width).clamp(max=layout.size - width)
        extended = combine(totals, [part.index_select(-1, starts) for part in blocks])
        has_block = lengths & width > 0
        totals = [torch.where(has_block, *pair) for pair in zip(extended, totals, strict=True)]
    # Even if no range reads the left operand of until, its gradient must be zero and not missing.
    return torch.where(lengths < 0, totals[1], totals[0]) if len(totals) > 1 else totals[0]


def _order_pair(first: Tensor, second: Tensor, sharpness: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return the maximum, the minimum, and the excess of `second`, of which exact mode needs only the sign.

    Selection, unlike `abs` and `maximum`, has the right derivatives of every order at a tie.
    """
    is_ascending = first < second
    high = torch.where(is_ascending | second.isnan(), second, first)
    low = torch.where(is_ascending | first.isnan(), first, second)
    if sharpness == math.inf:
        return high, low, is_ascending.to(high.dtype)
    correction = torch.nn.functional.softplus(low - high, beta=sharpness)
    return high + correction, low - correction, torch.where(is_ascending, high - low, 0) + correction


def _compose_maps(outer: _Elements, inner: _Elements, sharpness: float, limit: float) -> _Elements:
    def attenuate(value: Tensor, gain: Tensor) -> Tensor:
        return value + gain if sharpness < math.inf else value.masked_fill((gain < 0) & ~value.isnan(), -math.inf)

    high, low, excess = _order_pair(outer[1], inner[0], sharpness)
    floor = _order_pair(outer[0], attenuate(low, outer[2]), sharpness)[0]
    knee = _order_pair(-attenuate(-high, inner[2]), inner[1], sharpness)[1]
    return floor, knee, (outer[2] + inner[2] - 2 * excess).clamp(min=-4 * limit)
