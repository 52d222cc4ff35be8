"""The nodes without a window. Each reads its operands up to their watermarks, and sets its own."""

import math
from typing import Any

import numpy as np

from stlkit.engine.backends.piecewise import queues
from stlkit.engine.backends.piecewise.queues import (
    BEFORE_START,
    CEILING,
    PIECE_SIZE,
    VALUE,
    append_piece,
    get_bits,
    get_key,
    get_pieces,
    get_value,
    is_before_start,
    replace_piece,
    set_key,
)
from stlkit.engine.native.instants import BOUND_CLOSED, RANK_AFTER, get_entry, precedes
from stlkit.engine.native.jit import helper, inline
from stlkit.engine.native.pointers import as_floats, as_ints


@inline
def advance_clock(header: Any, node: Any) -> None:
    """Append a piece for each row, whose value is the row's index."""
    out, times, count = get_pieces(node), as_floats(header.times, -header.first_row), node.count
    time, rank, _ = get_key(out, count - 1) if count else (-math.inf, 0.0, 0.0)
    for row in range(count, header.row_limit):
        time, rank = times[row], rank + 1 if times[row] == time else 0.0
        set_key(out, row, (time, rank, 0.0))
        out[PIECE_SIZE * row + VALUE] = row
    node.count = count = header.row_limit
    is_last_block = count == header.stop_row
    node.is_complete = is_last_block and header.phase != queues.RUNNING
    watermark = time, rank + 1, 0.0
    if is_last_block and header.phase == queues.CLOSED:
        watermark = max(time, header.end), RANK_AFTER, 0.0
    elif is_last_block and count and header.end > time:
        watermark = header.end, 0.0, 0.0
    set_key(out, count, watermark)


@inline
def _compute_margin(node: Any, value: float) -> float:
    margin = value - node.threshold
    if node.scale != 1 and margin != 0:
        margin /= node.scale
    if margin != margin:
        return node.before_start if is_before_start(value) else node.unknown  # type: ignore[no-any-return]
    return node.tie if margin == 0 else margin  # type: ignore[no-any-return]


@inline
def advance_input(header: Any, node: Any, clock: Any) -> None:
    """Read a column. For LAST_SAMPLE it is +inf at a sample and -inf elsewhere, and the result is that sample's row."""
    out, rows, count, operation = get_pieces(node), get_pieces(clock), node.count, node.operation
    if operation != queues.CONSTANT:
        column = as_ints(header.columns, 2 * node.column)
        values, warmup_stop = as_floats(column[0], -header.first_row), header.first_row + column[1]
        last, threshold, scale = get_value(out, count - 1) if count else -1.0, node.threshold, node.scale
        row, stop = node.left_cursor, clock.count
        while row < stop:
            # The two common cases have loops of their own, which stop at NaN and at a margin of zero.
            while operation == queues.MARGIN and scale == 1 and count and row < stop:
                value = values[row] - threshold
                if not abs(value) > 0:
                    break
                set_key(out, count, get_key(rows, row))
                out[PIECE_SIZE * count + VALUE] = value
                count, last, row = count + int(value != last), value, row + 1
            while operation == queues.SIGN and count and row < stop and (values[row] - threshold) * last > 0:
                row += 1
            if row == stop:
                break
            value = values[row]
            if value != value:
                value = BEFORE_START if row < warmup_stop else math.nan
            if operation == queues.MARGIN:
                value = _compute_margin(node, value)
            elif operation == queues.SIGN and value == value:
                value = np.sign(value - threshold)
            elif operation == queues.LAST_SAMPLE:
                value = last if value < 0 else row if value > 0 else value
            count, last, row = append_piece(out, count, get_key(rows, row), value), value, row + 1
    elif node.left_cursor < clock.count:
        count = append_piece(out, count, get_key(rows, node.left_cursor), node.threshold)
    node.count, node.left_cursor, node.left_retained = count, clock.count, clock.count
    set_key(out, count, get_key(rows, clock.count))


@helper
def _apply_operation(operation: int, left: float, right: float) -> float:
    result = left
    if operation == queues.ADD:
        result = left + right
    elif operation == queues.SUBTRACT:
        result = left - right
    elif operation == queues.MULTIPLY:
        result = left * right
    elif operation == queues.DIVIDE:
        result = left / right
    elif operation == queues.POWER:
        result = left**right
    elif operation == queues.DIFFER:
        result = abs(left - right)
    elif operation == queues.TEXT_DIFFER:
        result = math.nan if left != left or right != right else -math.inf if left == right else math.inf
    elif operation == queues.UPDATED:  # Compares LAST_SAMPLE with its left limit.
        return math.nan if left != left else -math.inf if left == right else math.inf
    elif operation == queues.ABS:
        result = abs(left)
    elif operation == queues.SQRT:
        result = np.sqrt(left)
    elif operation == queues.EXP:
        result = np.exp(left)
    elif operation == queues.LOG:
        result = np.log(left)
    if result == result:
        return result
    return BEFORE_START if is_before_start(left) or is_before_start(right) else math.nan


@inline
def advance_merge(node: Any, left: Any, right: Any) -> None:
    """Apply a pointwise operation at each breakpoint of either operand. A unary one has `left` as `right` too."""
    out, lefts, rights, count = get_pieces(node), get_pieces(left), get_pieces(right), node.count
    left_index, right_index, left_count, right_count = node.left_cursor, node.right_cursor, left.count, right.count
    operation, left_sign, right_sign = node.operation, node.left_sign, node.right_sign
    while True:
        left_key, right_key = get_key(lefts, left_index), get_key(rights, right_index)
        takes_left, takes_right = not precedes(right_key, left_key), not precedes(left_key, right_key)
        if takes_left and left_index == left_count:
            set_key(out, count, left_key)
            break
        if takes_right and right_index == right_count:
            set_key(out, count, right_key)
            break
        key = left_key if takes_left and (not takes_right or left_key[2] <= right_key[2]) else right_key
        left_index, right_index = left_index + takes_left, right_index + takes_right
        first, second = left_sign * get_value(lefts, left_index - 1), right_sign * get_value(rights, right_index - 1)
        if operation == queues.MAX:
            count = append_piece(out, count, key, first if (first >= second) | (first != first) else second)
        elif operation == queues.PAIR:
            out[PIECE_SIZE * count + CEILING] = first
            is_new = count > 0 and get_bits(first) != get_bits(out[PIECE_SIZE * (count - 1) + CEILING])
            count = max(append_piece(out, count, key, second if first == first else first), count + is_new)
        elif operation == queues.MARGIN:
            count = append_piece(out, count, key, _compute_margin(node, first))
        else:
            count = append_piece(out, count, key, _apply_operation(operation, first, second))
    node.count, node.left_cursor, node.right_cursor, node.left_retained = count, left_index, right_index, left_index - 1


@inline
def _compute_rate(node: Any, time: float, value: float) -> float:
    """Return the change since the last sample with an earlier time."""
    if time > node.last_time:
        node.previous_time, node.ceiling = node.last_time, node.floor
    node.last_time, node.floor = time, value
    if node.previous_time == -math.inf:
        return node.before_start if node.before_start != 0 else value * 0.0
    change = _apply_operation(queues.SUBTRACT, value, node.ceiling)
    return change / (time - node.previous_time) if change == change else change


@inline
def advance_sample(node: Any, source: Any, clock: Any) -> None:
    """Read `source` at each piece of `clock`. SAMPLE puts the values on the row axis, and RATE differences them."""
    out, pieces, rows, count = get_pieces(node), get_pieces(source), get_pieces(clock), node.count
    index, row, source_count, row_count = node.left_cursor, node.right_cursor, source.count, clock.count
    is_rate, sign = node.kind == queues.RATE, node.left_sign
    while row < row_count:
        key = get_key(rows, row)
        while index < source_count and not precedes(key, get_key(pieces, index)):
            index += 1
        following = get_key(pieces, index)
        if not precedes(key, following):
            break
        value = sign * get_value(pieces, index - 1)
        row += 1
        if is_rate:
            count = append_piece(out, count, key, _compute_rate(node, key[0], value))
        else:
            count = append_piece(out, count, (row - 1.0, 0.0, 0.0), value)
            while row < row_count and rows[PIECE_SIZE * row] < following[0] - following[2]:
                row += 1
    node.count, node.left_cursor, node.right_cursor, node.left_retained = count, index, row, index - 1
    set_key(out, count, get_key(rows, row) if is_rate else (float(row), 0.0, 0.0))


@inline
def advance_hold(node: Any, source: Any, clock: Any) -> None:
    """Move `source` from the axis of row indices to the time axis."""
    out, pieces, rows, count = get_pieces(node), get_pieces(source), get_pieces(clock), node.count
    index, row_stop = node.left_cursor, int(max(0.0, min(get_key(pieces, source.count)[0], clock.count)))
    while index < source.count and get_key(pieces, index)[0] < row_stop:
        count = append_piece(out, count, get_key(rows, int(get_key(pieces, index)[0])), get_value(pieces, index))
        index += 1
    node.count, node.left_cursor, node.left_retained, node.right_cursor = count, index, index, row_stop + 1
    set_key(out, count, get_key(rows, row_stop))


@helper
def advance_shift(node: Any, source: Any, clock: Any) -> None:
    """Postpone each change of `source`: by `late` for DELAY, and to the next instant for LEFT_LIMIT."""
    out, pieces, rows, count = get_pieces(node), get_pieces(source), get_pieces(clock), node.count
    index, row, watermark = node.left_cursor, node.right_cursor, get_key(pieces, source.count)
    if not source.count:
        return
    if not count:
        initial = node.before_start if node.before_start != 0 else node.left_sign * get_value(pieces, 0)
        count = append_piece(out, 0, get_key(pieces, 0), initial)
    while index < source.count:
        key = get_key(pieces, index)
        if node.kind == queues.DELAY:
            key = get_entry(key, BOUND_CLOSED, node.late)
        else:
            while row < clock.count and not precedes(key, get_key(rows, row)):
                row += 1
            key = key[0], max(key[1] + 1, RANK_AFTER), key[2]
            if row < clock.count and precedes(get_key(rows, row), key):
                key = get_key(rows, row)
        if not precedes(key, watermark):
            break
        count = replace_piece(out, count, node.count, key, node.left_sign * get_value(pieces, index))
        index += 1
    while node.kind == queues.LEFT_LIMIT and index == source.count and precedes(get_key(rows, row), watermark):
        row += 1
    node.count, node.left_cursor, node.left_retained, node.right_cursor = count, index, index, row
    set_key(out, count, watermark)
