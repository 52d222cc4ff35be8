"""Sliding windows over pieces, at amortized constant cost per piece for any window length.

A piece enters when the window's later edge reaches its start, and exits when the earlier edge reaches its end. Piece -1
stands for what precedes the log, and the watermark of a complete operand for what follows it. NaN, which only plain
robustness admits, propagates to each window that contains it.
"""

import math
from typing import Any

from stlkit.engine.backends.piecewise.queues import (
    CEILING,
    PAUSED,
    PIECE_SIZE,
    VALUE,
    append_piece,
    get_key,
    get_pieces,
    get_value,
    replace_piece,
    set_key,
)
from stlkit.engine.native.instants import NEVER, Key, get_entry, get_exit, precedes
from stlkit.engine.native.jit import helper, inline
from stlkit.engine.native.pointers import Pointer, as_floats

type Edge = tuple[int, float]  # The kind of bound, and its offset.
type ClampMap = tuple[float, float]  # r -> max(floor, min(ceiling, r))


@inline
def _begin_window(node: Any, source: Any) -> tuple[Key, int]:
    """Return the new watermark and the count of pieces, which includes the initial one once it is final."""
    pieces, count = get_pieces(source), node.count
    watermark = get_key(pieces, source.count)
    entry = get_entry(watermark, node.late_bound, node.late)
    if not source.is_complete and precedes(entry, watermark):
        watermark = entry
    if not count and source.count and precedes(get_key(pieces, 0), watermark):
        count = append_piece(get_pieces(node), 0, get_key(pieces, 0), node.before_start)
    return watermark, count


@inline
def _get_after_end(node: Any, phase: int) -> float:
    """An unbounded window stops at the end of a closed log."""
    return node.after_end if phase == PAUSED or not node.is_unbounded else -math.inf


@inline
def _find_exit(edge: Edge, pieces: Pointer, index: int, source_count: int) -> Key:
    if index >= source_count or edge[1] == -math.inf:
        return NEVER
    return get_exit(get_key(pieces, index + 1), edge[0], edge[1])


@inline
def _find_entry(edge: Edge, pieces: Pointer, index: int, entry_stop: int) -> Key:
    return get_entry(get_key(pieces, index), edge[0], edge[1]) if index < entry_stop else NEVER


@inline
def _is_dominant(first: float, second: float) -> bool:
    return (first >= second) | (first != first)


@helper
def advance_window_max(node: Any, source: Any, phase: int) -> None:
    """The window is a stack of suffix maxima, followed by pieces of which only the maximum `best` is tracked.

    The stack is rebuilt only when `best` exits. Until then a piece costs one predictable comparison.
    """
    watermark, count = _begin_window(node, source)
    if not count:
        return
    out, pieces, stack = get_pieces(node), get_pieces(source), as_floats(node.buffer, PIECE_SIZE * node.capacity)
    early_edge, late_edge, final_count = (node.early_bound, node.early), (node.late_bound, node.late), node.count
    source_count, entry_stop, sign = source.count, source.count + source.is_complete, node.left_sign
    cursor, best_index, best, depth, late = node.left_cursor, node.pivot, node.floor, node.depth, node.late
    current = get_value(stack, depth - 1) if depth else best
    while True:
        exit_key = get_key(stack, depth - 1) if depth else _find_exit(early_edge, pieces, best_index, source_count)
        horizon = exit_key if precedes(exit_key, watermark) else watermark
        # Pieces that start before this time enter before the next exit, beyond any tolerance.
        safe_time = horizon[0] + late - 4 * horizon[2] - 1e-6 * abs(late)
        while cursor < source_count and get_key(pieces, cursor)[0] + get_key(pieces, cursor)[2] < safe_time:
            value = sign * get_value(pieces, cursor)
            if not value < current:
                break
            is_best = value >= best
            best, best_index = value if is_best else best, cursor if is_best else best_index
            cursor += 1
        key = _find_entry(late_edge, pieces, cursor, entry_stop)
        # The window is never empty: its last piece stays until the next has entered.
        enters = not precedes(exit_key, key) or (not depth and best_index + 1 == cursor)
        key = key if enters else exit_key
        if not precedes(key, watermark):
            break
        if enters:
            value = sign * get_value(pieces, cursor) if cursor < source_count else _get_after_end(node, phase)
            if _is_dominant(value, best):
                best, best_index = value, cursor
            cursor += 1
        elif depth:
            depth -= 1
        else:
            first_index, best_index = best_index + 1, cursor - 1
            running = best = (
                sign * get_value(pieces, cursor - 1) if cursor <= source_count else _get_after_end(node, phase)
            )
            for index in range(cursor - 2, first_index - 1, -1):
                value = sign * get_value(pieces, index)
                if not _is_dominant(running, value):
                    set_key(stack, depth, _find_exit(early_edge, pieces, index, source_count))
                    stack[PIECE_SIZE * depth + VALUE] = running = value
                    depth += 1
        if depth and _is_dominant(best, get_value(stack, depth - 1)):
            depth = 0
        current = get_value(stack, depth - 1) if depth else best
        if current != get_value(out, count - 1):
            count = replace_piece(out, count, final_count, key, current)
    node.count, node.left_cursor, node.pivot, node.floor, node.depth = count, cursor, best_index, best, depth
    node.left_retained = cursor - 1 if node.early == -math.inf else best_index
    set_key(out, count, watermark)


@inline
def _compose_maps(earlier: ClampMap, later: ClampMap, past: int) -> ClampMap:
    outer, inner = (later, earlier) if past else (earlier, later)
    floor = max(outer[0], min(outer[1], inner[0]))
    return math.nan if (outer[0] != outer[0]) | (inner[0] != inner[0]) else floor, min(outer[1], inner[1])


@inline
def _get_map(node: Any, pieces: Pointer, index: int, source_count: int, phase: int) -> ClampMap:
    if index < 0:
        return node.before_start, math.inf
    if index == source_count:
        return _get_after_end(node, phase), math.inf
    return get_value(pieces, index), pieces[PIECE_SIZE * index + CEILING]


@helper
def advance_window_until(node: Any, source: Any, phase: int) -> None:
    """Compose the maps r -> max(q, min(p, r)) of the window's pieces, in a queue made of two stacks."""
    watermark, count = _begin_window(node, source)
    if not count:
        return
    out, pieces, stack = get_pieces(node), get_pieces(source), as_floats(node.buffer, PIECE_SIZE * node.capacity)
    early_edge, late_edge, final_count = (node.early_bound, node.early), (node.late_bound, node.late), node.count
    source_count, entry_stop, past = source.count, source.count + source.is_complete, node.past
    cursor, first, depth, back = node.left_cursor, node.pivot, node.depth, (node.floor, node.ceiling)
    exit_key = _find_exit(early_edge, pieces, first, source_count)
    entry_key = _find_entry(late_edge, pieces, cursor, entry_stop)
    while True:
        enters = not precedes(exit_key, entry_key) or first + 1 == cursor
        key = entry_key if enters else exit_key
        if not precedes(key, watermark):
            break
        if enters:
            back = _compose_maps(back, _get_map(node, pieces, cursor, source_count, phase), past)
            cursor += 1
            entry_key = _find_entry(late_edge, pieces, cursor, entry_stop)
        else:
            first += 1
            exit_key = _find_exit(early_edge, pieces, first, source_count)
            if depth:
                depth -= 1
            else:
                front = back = -math.inf, math.inf
                for index in range(cursor - 1, first - 1, -1):
                    front = _compose_maps(_get_map(node, pieces, index, source_count, phase), front, past)
                    stack[2 * depth], stack[2 * depth + 1] = front
                    depth += 1
        whole = _compose_maps((stack[2 * depth - 2], stack[2 * depth - 1]), back, past) if depth else back
        if whole[0] != get_value(out, count - 1):
            count = replace_piece(out, count, final_count, key, whole[0])
    node.count, node.left_cursor, node.pivot, node.depth = count, cursor, first, depth
    node.floor, node.ceiling = back
    node.left_retained = cursor - 1 if node.early == -math.inf else first
    set_key(out, count, watermark)
