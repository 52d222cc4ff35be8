"""Opens an MDF file with asammdf, and checks that it has the records that it declares."""

import traceback
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any, cast

import numpy as np
from asammdf import MDF
from asammdf.blocks import v4_constants as v4
from asammdf.blocks.mdf_v4 import MDF4
from asammdf.blocks.utils import DataBlockInfo
from numpy.typing import NDArray

from stlkit.plugin import EDGE_SAMPLE_COUNT, DataError, LogFile
from stlkit_plugins.recordings.diagnostics import capture_warnings

_FRAGMENT_SIZE = 1 << 20  # asammdf's default of 256 MB is slower, and is allocated for each group.
_BLOCK_SIZE = 1 << 18
_BLOCK_HEADER_SIZE = 24
_MAX_ROUNDED_TIME = 1e6  # Larger floats do not resolve nanoseconds.
_MAX_FRAME_RECORD_SIZE = 72  # A CAN FD payload with its length and record ID.


def open_mdf(file: LogFile, resources: ExitStack) -> tuple[Any, bool]:
    """Return the `MDF`, which `resources` closes, and whether it is an unfinalized file that ends inside a record.

    Raises `DataError` for any other cut file, for which asammdf omits channels or returns uninitialized memory.
    """
    path, head = resources.enter_context(file.open_as_path()), file.read_head()
    is_zipped = head.startswith(b"PK")
    unfinalized_flags = 0 if is_zipped else int.from_bytes(head[60:62], "little")
    # Given a path, asammdf maps the file into memory. It needs one to unzip the file, or to finalize a copy of it.
    source = path if is_zipped or unfinalized_flags else resources.enter_context(path.open("rb"))
    with capture_warnings("asammdf") as warnings:
        mdf = resources.enter_context(_construct_mdf(source))
    mdf.configure(read_fragment_size=_FRAGMENT_SIZE)
    file_size = (mdf.name if is_zipped else path).stat().st_size
    problems = [warning for warning in warnings if "file size" in warning]
    problems += [
        f"channel group {index} lacks some of its {count_records(group):,} records"
        for index, group in enumerate(mdf.groups)
        if not _has_all_records(group, file_size)
    ]
    if problems:
        raise DataError(f"{file.name} is truncated or damaged: {problems[0]}.")
    for group in mdf.groups if mdf.version >= "4" else ():
        group.data_blocks = [part for block in group.data_blocks for part in _split_block(block)]
    is_open_ended = bool(unfinalized_flags & v4.FLAG_UNFIN_UPDATE_LAST_DT_LENGTH) and mdf.version >= "4"
    return mdf, is_open_ended and _ends_inside_record(mdf, file_size)


def _construct_mdf(source: Any) -> Any:
    try:
        return cast(Any, MDF)(source, process_bus_logging=False)
    except Exception as error:
        # The finalizer of asammdf's partly constructed object would print a traceback.
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if isinstance(partial_file := frame.f_locals.get("self"), MDF4):
                with suppress(AttributeError):
                    partial_file.close()
        raise


def count_records(group: Any) -> int:
    """Return the number of samples of each channel. A group without channels holds another's variable-length values."""
    return group.channel_group.cycles_nr if group.channels else 0


def _get_record_size(group: Any) -> int:
    return int(group.channel_group.samples_byte_nr + getattr(group.channel_group, "invalidation_bytes_nr", 0))


def _has_all_records(group: Any, file_size: int) -> bool:
    blocks = group.data_blocks
    end = max((block.address + (block.compressed_size or 0) for block in blocks), default=0)
    if group.data_location == v4.LOCATION_ORIGINAL_FILE and end > file_size:
        return False
    expected_size: int = count_records(group) * group.channel_group.samples_byte_nr
    return sum(block.original_size or 0 for block in blocks) >= expected_size


def _ends_inside_record(mdf: Any, file_size: int) -> bool:
    """Whether the last data block has a remainder. Some loggers never finalize, so that alone is no sign of loss."""
    address = max(group.data_group.data_block_addr for group in mdf.groups)
    groups = [group for group in mdf.groups if group.channels and group.data_group.data_block_addr == address]
    remainder = file_size - address - _BLOCK_HEADER_SIZE
    for group in groups:
        variable_parts = [blocks for blocks in group.signal_data if blocks]
        record_ids_size = group.data_group.record_id_len * (1 + len(variable_parts))
        remainder -= count_records(group) * (_get_record_size(group) + record_ids_size)
        remainder -= sum(block.original_size for blocks in variable_parts for block in blocks)
    return bool(0 < remainder <= max(map(_get_record_size, groups), default=0) + _MAX_FRAME_RECORD_SIZE)


def round_times(times: NDArray[Any]) -> NDArray[Any]:
    """Round a master channel to nanoseconds, which removes the error of its conversion from ticks."""
    return np.round(times.astype(float, copy=False), 9) if np.abs(times[:1]).sum() < _MAX_ROUNDED_TIME else times


def read_edge_times(mdf: Any, group_index: int) -> NDArray[Any]:
    """Return the sorted times of the first and last records of a group."""
    record_count = count_records(mdf.groups[group_index])
    edge_count = min(record_count, EDGE_SAMPLE_COUNT)
    offsets = {0, record_count - edge_count}
    times = np.concatenate([mdf.get_master(group_index, None, offset, edge_count) for offset in offsets])
    return np.sort(round_times(times[np.isfinite(times)]))


def _split_block(block: Any) -> Iterator[Any]:
    """asammdf reads whole blocks. Small ones stay in the cache, and let it read a group's last records alone."""
    if block.block_type != v4.DT_BLOCK or block.invalidation_block or block.block_limit:
        yield block
        return
    for start in range(0, block.original_size, _BLOCK_SIZE):
        size = min(_BLOCK_SIZE, block.original_size - start)
        yield DataBlockInfo(block.address + start, v4.DT_BLOCK, size, size, 0, location=block.location)
