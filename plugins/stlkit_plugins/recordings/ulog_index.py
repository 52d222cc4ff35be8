"""The positions of a ULog's messages.

pyulog parses every message of a file, stops silently at a cut, and dates a dropout by the largest timestamp so far.
This index follows only the message lengths, so that pyulog can be given just the messages to decode, and so that each
loss has its position among them.
"""

import os
from array import array
from collections.abc import Callable, Iterator
from functools import cache
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

lazy from stlkit.plugin import make_kernel_decorator

type Rows = NDArray[np.intp]

_FILE_HEADER_SIZE = 16
_HEADER_SIZE = 3  # uint16 payload size, uint8 type
_MIN_DATA_SIZE = _HEADER_SIZE + 2 + 8  # With the uint16 ID and the uint64 timestamp.
_SYNC_MESSAGE = b"\x08\x00S\x2f\x73\x13\x20\x25\x0c\xbb\x12"
_BLOCK_SIZE = 1 << 20
_ID_COUNT = 1 << 16
_MIN_COMPILED_SIZE = 1 << 26  # Below this file size, loading the kernel takes longer than it saves.


class MessageIndex:
    """A row is a data message. Row `i` has the subscription ID `ids[i]` and starts at `offsets[i]`.

    Attributes:
        definitions: The file header and the format messages.
        subscriptions: The message that subscribes each ID.
        loss_rows: The rows that follow a recorded dropout or damaged bytes.
    """

    def __init__(self, stream: IO[bytes], end: int | None) -> None:
        self._stream, self._end = stream, stream.seek(0, os.SEEK_END) if end is None else end
        self.definitions = bytearray(self._read_bytes(0, _FILE_HEADER_SIZE))
        self.subscriptions: dict[int, bytes] = {}
        self.loss_rows: list[int] = []
        self.is_truncated = self.is_damaged = False
        self._is_subscribed, self._sizes = np.zeros(_ID_COUNT, bool), np.zeros(_ID_COUNT, np.int64)
        self._ids, self._offsets = array("H"), array("I" if self._end < 1 << 32 else "Q")
        position = _FILE_HEADER_SIZE
        while position < self._end:
            position = self._index_block(position)
        self.ids = np.frombuffer(self._ids, np.uint16)
        self.offsets: NDArray[Any] = np.frombuffer(self._offsets, self._offsets.typecode)

    def read_messages(self, rows: Rows) -> Iterator[bytes]:
        """Yield the messages in the sorted `rows`, concatenated in batches."""
        first = 0
        offsets = self.offsets[rows]
        while first < len(rows):
            position = int(offsets[first])
            limit = offsets.dtype.type(min(position + 8 * _BLOCK_SIZE, self._end))
            batch = slice(first, first := int(offsets.searchsorted(limit)))
            starts = offsets[batch].astype(np.int64) - position
            stops = starts + self._sizes[self.ids[rows[batch]]]
            block = self._read_bytes(position, int(stops[-1]))
            yield b"".join([block[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)])

    def _read_bytes(self, position: int, size: int) -> bytes:
        self._stream.seek(position)
        return self._stream.read(min(size, self._end - position))

    def _index_block(self, position: int) -> int:
        """Index the complete messages in one block from `position`, and return the position at which to continue."""
        block = self._read_bytes(position, _BLOCK_SIZE)
        find_boundaries = _find_boundaries if self._end < _MIN_COMPILED_SIZE else _compile_boundary_finder()
        boundaries = np.empty(len(block) // _HEADER_SIZE + 1, np.int64)
        boundaries = boundaries[: find_boundaries(block, boundaries)]
        if len(boundaries) == 1:  # The message's length exceeds the file.
            return self._resynchronize(position)
        content = np.frombuffer(block + bytes(3), np.uint8)
        starts, sizes = boundaries[:-1], np.diff(boundaries)
        types = content[starts + 2]
        id_starts = starts + _HEADER_SIZE + (types == ord("A"))
        ids = content[id_starts] | content[id_starts + 1].astype(np.uint16) << 8
        is_valid = (types >= ord("A")) & (types <= ord("Z")) & (sizes > _HEADER_SIZE)  # Unknown types are permitted.
        if not is_valid.all():  # The damage may start inside the preceding message.
            types[max(is_valid.argmin() - 1, 0) :] = 0
        for row in np.flatnonzero(types == ord("F")):
            self.definitions += block[boundaries[row] : boundaries[row + 1]]
        for row in np.flatnonzero(types == ord("A")):
            self.subscriptions[int(ids[row])] = block[boundaries[row] : boundaries[row + 1]]
            self._is_subscribed[ids[row]] = True
        is_data = types == ord("D")
        new_rows = np.flatnonzero(is_data & (self._sizes[ids] == 0))[::-1]
        self._sizes[ids[new_rows]] = sizes[new_rows]
        is_malformed = is_data & ~(self._is_subscribed[ids] & (self._sizes[ids] == sizes))
        rows = np.flatnonzero(is_data & ~is_malformed & (sizes >= _MIN_DATA_SIZE))
        losses = np.flatnonzero(is_malformed | (types == ord("O")))
        self.loss_rows += np.unique(len(self._ids) + rows.searchsorted(losses)).tolist()
        self.is_damaged |= bool(is_malformed.any())
        self._ids.frombytes(ids[rows].tobytes())
        self._offsets.frombytes((position + starts[rows]).astype(self._offsets.typecode).tobytes())
        if is_valid.all():
            return position + int(boundaries[-1])
        return self._resynchronize(position + int(starts[is_valid.argmin()]))

    def _resynchronize(self, position: int) -> int:
        """Return the position of the next sync message after damage at `position`, or else the end."""
        for start in range(position + 1, self._end, _BLOCK_SIZE):
            if (index := self._read_bytes(start, _BLOCK_SIZE + len(_SYNC_MESSAGE)).find(_SYNC_MESSAGE)) >= 0:
                self.loss_rows.append(len(self._ids))
                self.is_damaged = True
                return start + index
        self.is_truncated = True
        return self._end


def _find_boundaries(block: bytes, boundaries: NDArray[np.int64]) -> int:
    """Store the start of each complete message in `block` and the end of the last, and return their count."""
    count = position = 0
    while position <= len(block):
        boundaries[count] = position
        count += 1
        if position + _HEADER_SIZE > len(block):
            break
        position += _HEADER_SIZE + block[position] + 256 * block[position + 1]
    return count


@cache
def _compile_boundary_finder() -> Callable[[bytes, NDArray[np.int64]], int]:
    return make_kernel_decorator(nogil=True)(_find_boundaries)
