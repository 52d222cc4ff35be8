"""Text in a file or in memory, optionally compressed, as UTF-8 chunks of complete rows."""

import codecs
import csv
import io
import json
import lzma
import re
import zlib
from collections.abc import Iterable, Iterator
from compression import bz2, gzip, zstd
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from stlkit.errors import DataError
from stlkit.io.options import format_option

CHUNK_BYTES = 1 << 21
MAX_ROW_BYTES = 1 << 24
MAX_EXPANDED_BYTES, MAX_COMPRESSION_RATIO = 1 << 28, 500  # A file is refused only if it exceeds both.
_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma, b"\x28\xb5\x2f\xfd": zstd}
_OPENING_QUOTE = re.compile(rb'(?<![^,;\t|\n])"')
_QUOTED_CELL = re.compile(_OPENING_QUOTE.pattern + rb'(?:[^"]|"")*+"')
_MIN_HEAD_CHARACTERS, _MIN_HEAD_LINES = 1 << 14, 20
type Chunk = tuple[int, bytes]  # The number of preceding lines, and the text.


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Convert I/O and decoding errors to a `DataError` about the source `name`."""
    try:
        yield
    except UnicodeError as error:
        hint = f"Specify its encoding, such as {format_option('encoding', 'cp1252')} for Excel on Windows."
        raise DataError(f"{name} is not {getattr(error, 'encoding', 'Unicode').upper()} text.", hint) from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, csv.Error) as error:
        raise DataError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}.") from error


@contextmanager
def open_binary(content: Path | bytes, name: str) -> Iterator[IO[bytes]]:
    with translate_read_errors(name), io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
        yield file


def validate_expansion(name: str, expanded_bytes: int, compressed_bytes: int) -> None:
    if expanded_bytes > max(MAX_EXPANDED_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes):
        message = f"{name} expands to over {MAX_EXPANDED_BYTES >> 20} MB and {MAX_COMPRESSION_RATIO} times its size."
        raise DataError(message, "If it is a log, save it uncompressed.")


def count_lines(content: bytes) -> int:
    """Count line feeds or, if there is none, carriage returns. numpy is several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n"))) or content.count(b"\r")


def split_chunks(blocks: Iterable[bytes], name: str, encoding: str | None, is_csv: bool = True) -> Iterator[bytes]:
    """Transcode `blocks` to UTF-8, and regroup them into complete lines or, if `is_csv`, complete rows."""
    buffer, decoder = b"", None
    with translate_read_errors(name):
        for block in blocks:
            if decoder is None:
                encoding = codecs.lookup(encoding or json.detect_encoding(block)).name
                decoder = codecs.getincrementaldecoder("utf-8-sig" if encoding == "utf-8" else encoding)()
            is_utf8 = encoding == "utf-8" and block.isascii() and not decoder.getstate()[0]
            buffer += block if is_utf8 else decoder.decode(block).encode()
            if buffer.endswith(b"\0"):  # The padding of a preallocated file may exceed the row limit.
                buffer = buffer.rstrip(b"\0") + b"\0"
            rows = buffer[: buffer.rfind(b"\n") + 1 or buffer.rfind(b"\r", 0, -1) + 1]
            if rows and (len(rows) > MAX_ROW_BYTES or not is_csv or not _ends_inside_quotes(rows)):
                buffer = buffer[len(rows) :]
                yield rows
            if len(buffer) > MAX_ROW_BYTES:
                raise DataError(f"{name} has a row of over {MAX_ROW_BYTES >> 20} MB, or an unclosed quote.")
        if decoder and (buffer := buffer + decoder.decode(b"", True).encode()).strip(b"\0"):
            yield buffer


def _measure_block(file: IO[bytes], size: int) -> int:
    """Return the distance to the first line end after `size` bytes."""
    start = file.seek(size, io.SEEK_CUR) - size
    size += len(file.readline(size))
    file.seek(start)
    return size


def _ends_inside_quotes(rows: bytes) -> bool:
    is_odd = b'"' in rows and not rows.startswith(b"{") and rows.count(b'"') % 2 == 1
    return is_odd and _OPENING_QUOTE.search(_QUOTED_CELL.sub(b"", rows)) is not None


@dataclass(frozen=True)
class TextSource:
    """A whole text, or a chunk of a stream that is preceded by `line_offset` lines."""

    content: Path | bytes
    name: str
    encoding: str | None
    short_rows: str | None = None
    line_offset: int = 0

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size

    @cached_property
    def head(self) -> list[str]:
        """The first lines."""
        lines, size = list[str](), 0
        for line in self.iter_lines():
            lines.append(line)
            if (size := size + len(line)) >= _MIN_HEAD_CHARACTERS and len(lines) >= _MIN_HEAD_LINES:
                break
        return lines

    def iter_blocks(self, size: int) -> Iterator[bytes]:
        """Yield the decompressed bytes. Blocks that end a line save `split_chunks` two copies."""
        with open_binary(self.content, self.name) as raw:
            magic, _ = raw.read(6), raw.seek(0)
            file = next((codec.open(raw) for key, codec in _DECOMPRESSORS.items() if magic.startswith(key)), raw)
            while block := file.read(_measure_block(raw, size) if file is raw else size):
                validate_expansion(self.name, file.tell(), raw.tell())
                yield block

    def read_text(self, limit: int | None = None) -> str:
        """Return the text regardless of its rows or, with `limit`, its first bytes with invalid ones replaced."""
        content = next(self.iter_blocks(limit), b"") if limit else b"".join(self.iter_blocks(CHUNK_BYTES))
        with translate_read_errors(self.name):
            text = content.decode(self.encoding or json.detect_encoding(content), "replace" if limit else "strict")
        return text.removeprefix("\ufeff")

    def iter_lines(self) -> Iterator[str]:
        for _, chunk in self.iter_chunks(1 << 16, is_csv=False):
            yield from io.TextIOWrapper(io.BytesIO(chunk), "utf-8", newline="")

    def iter_chunks(self, size: int, is_csv: bool = True) -> Iterator[Chunk]:
        """Yield chunks of about `size` bytes, without the NUL bytes that a power loss leaves at the end of a file."""
        line_offset = self.line_offset
        for chunk in split_chunks(self.iter_blocks(size), self.name, self.encoding, is_csv):
            if (index := chunk.find(b"\0")) >= 0:
                if (line_number := line_offset + count_lines(chunk[:index]) + 1) == 1:
                    hint = f"Specify its format with {format_option('file_format', 'NAME')}, or pass --encoding."
                    raise DataError(f"{self.name} is not a text file.", hint)
                location = f"{self.name}, line {line_number}"
                if index < len(chunk) - 1:
                    raise DataError(f"{location}: the row has NUL bytes, as after a power loss.", "Remove them.")
                if not self.short_rows:
                    hint = f"Skip it with {format_option('short_rows', 'skip')}, or keep it with `pad`."
                    raise DataError(f"{location}: the row ends in NUL bytes, so a power loss may have cut it.", hint)
                chunk = chunk[: chunk.rfind(b"\n") + 1 if self.short_rows == "skip" else -1]
            yield line_offset, chunk
            line_offset += count_lines(chunk)
