"""Parsing of a chunk with polars, after checks for the malformed rows that polars would accept silently."""

from collections.abc import Collection
from contextlib import suppress
from functools import cache, partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stlkit.io.formats.csv.header import CsvLayout


def parse_regular_rows(
    chunk: bytes, layout: CsvLayout, requested: Collection[int], numeric: set[int], decimal_comma: bool
) -> pl.DataFrame | None:
    """Read the columns at the indices `requested`, as floats if they are in `numeric` and otherwise as text.

    A column that proves to contain text is removed from `numeric`, for the next chunk.
    Returns None if a line may be too short or too long, a comment, a repeated header or incorrectly quoted.
    """
    chunk += b"" if chunk.endswith(b"\n") else b"\n"
    mask_blank_rows = cache(partial(_mask_blank_rows, chunk, layout))
    if (b'"' in chunk or b"\r" in chunk) and mask_blank_rows() is None:
        return None
    columns = sorted({0, *requested, *range(len(layout.names) - 1, layout.width)})
    frame = _scan_chunk(chunk, layout, columns, predicted := numeric.copy(), decimal_comma)
    if frame is None and predicted and (frame := _scan_chunk(chunk, layout, columns, (), False)) is not None:
        texts = frame.select(pl.all().str.replace(",", ".", literal=True)) if decimal_comma else frame
        numeric -= {int(c.name) for c in texts if c.cast(pl.Float64, strict=False).null_count() > c.null_count()}
    if frame is None:
        return None
    # If no row lacks its last cell, the total of delimiters shows whether any row has more.
    delimiter_count = np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord(layout.delimiter))
    has_empty_edges = frame["0"].null_count() or frame[str(layout.width - 1)].null_count()
    if has_empty_edges or delimiter_count != len(frame) * (layout.width - 1):
        if (is_blank := mask_blank_rows()) is None or len(frame) != len(is_blank):
            return None
        if frame["0"].null_count() or is_blank.any():
            if (is_blank != np.logical_and.reduce([column.is_null().to_numpy() for column in frame])).any():
                return None
            frame = frame.filter(~is_blank)
    if any(column.null_count() < len(frame) for column in frame if int(column.name) >= len(layout.names)):
        return None
    header = pl.escape_regex("".join(layout.header[:1]))
    if frame["0"].dtype == pl.String and frame["0"].str.contains(rf"^\s*(?:[#/,;\x1a]|(?:{header})?\s*$)").any():
        return None
    return frame


def _scan_chunk(
    chunk: bytes, layout: CsvLayout, columns: list[int], numeric: Collection[int], decimal_comma: bool
) -> pl.DataFrame | None:
    with suppress(pl.exceptions.PolarsError):
        query = pl.scan_csv(
            chunk,
            has_header=False,
            separator=layout.delimiter,
            quote_char='"' if b'"' in chunk else None,
            decimal_comma=decimal_comma,
            schema={str(index): pl.Float64 if index in numeric else pl.String for index in range(layout.width)},
        )
        frame = query.select(map(str, columns)).collect(engine="streaming")
        if not (decimal_comma and numeric and b"." in chunk):
            return frame
        # polars parses 1.234 like 1,234, so every point must be in a text column.
        point_counts = (column.str.count_matches(".", literal=True).sum() for column in frame.select(pl.col(pl.String)))
        return frame if sum(point_counts) == chunk.count(b".") else None
    return None


def _mask_blank_rows(chunk: bytes, layout: CsvLayout) -> NDArray[np.bool_] | None:
    """Return which rows contain only delimiters, or None unless all others have `layout.width` well-formed cells."""
    data = np.frombuffer(chunk, np.uint8)
    is_delimiter, is_end = data == ord(layout.delimiter), data == ord("\n")
    if b'"' in chunk:  # Each quote must open a cell, close one, or be part of an escaped pair.
        quotes = np.flatnonzero(data == ord('"'))
        neighbors = np.append(data[quotes[::2] - 1], data[quotes[1::2] + 1])  # Index -1 is the final line feed.
        if len(quotes) % 2 or neighbors.tobytes().translate(None, f'{layout.delimiter}"\r\n'.encode()):
            return None
        is_unquoted = np.repeat(np.arange(len(quotes) + 1) & 1 == 0, np.diff(quotes, prepend=0, append=len(data)))
        is_delimiter, is_end = is_delimiter & is_unquoted, is_end & is_unquoted
    ends = np.flatnonzero(is_end)
    starts = np.append(0, ends[:-1] + 1)
    if b"\r" in chunk:
        ends -= (has_return := data[ends - 1] == ord("\r"))
        if np.count_nonzero(has_return) != np.count_nonzero(data == ord("\r")):
            return None
    # The narrowest type is several times as fast, and the total reveals an overflow.
    counts = np.add.reduceat(is_delimiter.view(np.uint8), starts, dtype=np.min_scalar_type(layout.width))
    is_blank: NDArray[np.bool_] = counts == ends - starts
    is_regular = ((counts == layout.width - 1) | is_blank).all() and counts.sum() == np.count_nonzero(is_delimiter)
    return is_blank if is_regular else None
