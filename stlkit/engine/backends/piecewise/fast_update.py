"""`Monitor.update` as a compiled CPython built-in that reads the sample's dict directly.

One Python frame, or numba's argument wrapper, costs more than all the work on a sample.
"""

import math
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from stlkit.engine.backends.piecewise import sample_buffer
from stlkit.engine.backends.piecewise.sample_buffer import OMITTED, SampleBuffer, as_sample_record, push_sample
from stlkit.engine.native import cpython
from stlkit.engine.native.cpython import get_tuple_item
from stlkit.engine.native.jit import inline
from stlkit.engine.native.pointers import Address, Pointer, as_floats, as_ints, get_buffer_address
from stlkit.signals.arrays import MIN_WIDE_INTEGER

# Indices into the closure tuple, which ends with the name and the text codes of each signal.
_RECORD, _FALLBACK, _RESUME, _NONE, _FLOAT32, _DICT, _STR, _SIGNALS = range(8)


@inline
def _read_number(closure: Address, item: Address, sample: Pointer, index: int, width: int) -> bool:
    if cpython.get_type(item) == get_tuple_item(closure, _FLOAT32):  # The fallback widens it as a decimal.
        return False
    sample[index] = sample[width + index] = number = cpython.unbox_float(item)
    if number == -1 and cpython.get_error():
        cpython.clear_error()
        return False
    return not index or not MIN_WIDE_INTEGER <= abs(number) < math.inf  # The fallback keeps wide integers exact.


@inline
def _read_sample(closure: Address, time: Address, values: Address, sample: Pointer, width: int) -> bool:
    if cpython.get_type(values) != get_tuple_item(closure, _DICT) or not _read_number(closure, time, sample, 0, width):
        return False
    has_signal = False
    for index in range(1, width):
        item = cpython.get_dict_item(values, get_tuple_item(closure, _SIGNALS + 2 * index - 2))
        text_codes = get_tuple_item(closure, _SIGNALS + 2 * index - 1)
        has_signal |= item != 0
        if not item:
            sample[index] = sample[width + index] = OMITTED
        elif cpython.get_dict_size(text_codes):
            codes = (
                cpython.get_dict_item(text_codes, item)
                if cpython.get_type(item) == get_tuple_item(closure, _STR)
                else 0
            )
            if not codes:
                return False
            sample[index] = cpython.unbox_float(get_tuple_item(codes, 0))
            sample[width + index] = cpython.unbox_float(get_tuple_item(codes, 1))
        elif not _read_number(closure, item, sample, index, width):
            return False
    return has_signal


def _update_monitor(closure: Address, arguments: Address, argument_count: int, keyword_names: Address) -> Any:
    address = cpython.unbox_int(get_tuple_item(closure, _RECORD))
    record, items = as_sample_record(address, 0), as_ints(arguments, 0)
    sample, width = as_floats(record.sample, 0), record.signal_count + 1
    if argument_count == 2 and not keyword_names and _read_sample(closure, items[0], items[1], sample, width):
        value = push_sample(address)
        if record.status == sample_buffer.PUSH_FINAL:
            return cpython.box_float(value)
        if record.status == sample_buffer.PUSH_PENDING:
            return cpython.add_reference(get_tuple_item(closure, _NONE))
        if record.status == sample_buffer.PUSH_STALLED:
            return cpython.call_object(get_tuple_item(closure, _RESUME), arguments, 0, 0)
    return cpython.call_object(get_tuple_item(closure, _FALLBACK), arguments, argument_count, keyword_names)


@cache
def _get_definition() -> cpython.BuiltinDefinition:
    doc = b"update(time, values)\n--\n\nAppend one sample, and return the newest final value, or None."
    return cpython.BuiltinDefinition(b"update", _update_monitor, doc)


def make_update_function(buffer: SampleBuffer, fallback: Callable[..., Any]) -> Callable[..., Any]:
    """Return `update(time, values)`, which pushes numbers and known texts, and passes the rest to `fallback`."""
    if not buffer.is_supported:
        return fallback
    signals = [
        item
        for name, codes in zip(buffer.names, buffer.text_codes, strict=True)
        for item in (sys.intern(str(name)), codes)
    ]
    closure = get_buffer_address(buffer.record), fallback, buffer.resume_sample, None, np.float32, dict, str, *signals
    return _get_definition().bind(closure)
