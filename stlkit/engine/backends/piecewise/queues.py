"""The memory layout of a network: its header, its nodes and their queues of pieces.

A queue holds `count` final pieces, followed by the watermark: the instant up to which, exclusively, they are known.
Piece indices count from the start of the log, also after old pieces are discarded.
"""

import ctypes
from typing import Any

import numpy as np
from numba import types

from stlkit.engine.native.instants import Key, precedes
from stlkit.engine.native.jit import inline, intrinsic
from stlkit.engine.native.pointers import Pointer, as_floats, define_record

TIME, RANK, TOLERANCE, VALUE, CEILING = range(PIECE_SIZE := 5)
CLOCK, INPUT, MERGE, SAMPLE, HOLD, RATE, DELAY, LEFT_LIMIT, WINDOW_MAX, WINDOW_UNTIL, HOST = range(11)
# The operations of a MERGE node, of both kinds, and of an INPUT node.
MAX, PAIR, ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, DIFFER, TEXT_DIFFER, UPDATED, ABS, SQRT, EXP, LOG = range(14)
COPY, MARGIN = range(14, 16)
CONSTANT, SIGN, LAST_SAMPLE = range(16, 19)
RUNNING, CLOSED, PAUSED = range(3)  # PAUSED is closed provisionally: more rows may follow.

_START_BITS = 0x7FF8_0000_0000_0001
# The NaN that marks a value as unknown because it precedes the start of a signal or of the log.
BEFORE_START = np.array(_START_BITS).view(np.float64).item()


class Header(ctypes.Structure):
    nodes: int
    node_count: int
    readers: int  # For each node, 2 * reader + (1 if it reads its right operand).
    block_size: int
    phase: int
    times: int  # The rows from `first_row` up to `stop_row`, and each input column's address and warm-up length.
    columns: int
    first_row: int
    stop_row: int
    row_limit: int  # The end of the current block.
    end: float  # The time up to which no further row will arrive.
    output: int  # If set, receives the root's value for each row from `first_output` on.
    first_output: int
    output_count: int
    required_capacity: int


class Node(ctypes.Structure):
    kind: int
    operation: int
    left: int
    right: int
    column: int
    early_bound: int
    late_bound: int
    past: int
    is_unbounded: int
    left_sign: float
    right_sign: float
    early: float
    late: float
    threshold: float  # Also the value of a CONSTANT.
    scale: float
    tie: float
    unknown: float  # The substitutes for NaN, and for what precedes or follows the log.
    before_start: float
    after_end: float
    first_reader: int
    stop_reader: int

    buffer: int  # `capacity` pieces from index `base` on, then as many for a window's stack.
    capacity: int
    base: int
    count: int
    is_complete: int
    retained: int  # The first piece that Python has yet to read.
    left_cursor: int  # The next unread piece of each operand.
    right_cursor: int
    left_retained: int
    pivot: int
    depth: int
    floor: float  # The aggregate of a window's newest pieces, or the last two values of a rate.
    ceiling: float
    last_time: float
    previous_time: float


HEADER_DTYPE, as_header = define_record(Header)
NODE_DTYPE, as_node = define_record(Node)


@intrinsic
def get_bits(_typing_context: Any, _value: Any) -> Any:
    return types.int64(types.float64), lambda context, builder, _, values: builder.bitcast(
        values[0], context.get_value_type(types.int64)
    )


@inline
def is_before_start(value: float) -> bool:
    return bool(get_bits(abs(value)) == _START_BITS)


@inline
def get_pieces(node: Any) -> Pointer:
    return as_floats(node.buffer, -PIECE_SIZE * node.base)


@inline
def get_key(pieces: Pointer, index: int) -> Key:
    return pieces[PIECE_SIZE * index + TIME], pieces[PIECE_SIZE * index + RANK], pieces[PIECE_SIZE * index + TOLERANCE]


@inline
def get_value(pieces: Pointer, index: int) -> float:
    return pieces[PIECE_SIZE * index + VALUE]  # type: ignore[no-any-return]


@inline
def set_key(pieces: Pointer, index: int, key: Key) -> None:
    pieces[PIECE_SIZE * index + TIME], pieces[PIECE_SIZE * index + RANK], pieces[PIECE_SIZE * index + TOLERANCE] = key


@inline
def append_piece(pieces: Pointer, count: int, key: Key, value: float) -> int:
    """Append a piece unless it repeats the last value, and return the new count."""
    set_key(pieces, count, key)
    pieces[PIECE_SIZE * count + VALUE] = value
    return count + int(count == 0 or get_bits(value) != get_bits(get_value(pieces, count - 1)))


@inline
def replace_piece(pieces: Pointer, count: int, final_count: int, key: Key, value: float) -> int:
    """Like `append_piece`, but overwrite the last piece if `key` is not later and that piece is not final."""
    if count > final_count and not precedes(get_key(pieces, count - 1), key):
        last = get_key(pieces, count - 1)
        key = key if key[2] < last[2] and not precedes(key, last) else last
        count -= 1
    return append_piece(pieces, count, key, value)
