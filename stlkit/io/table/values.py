"""Conversion of a column's cells to signal values."""

from dataclasses import dataclass, replace
from unicodedata import normalize

import numpy as np

from stlkit.io.options import ReadOptions, as_list, format_option
from stlkit.io.table import numbers as syntax
from stlkit.io.table.base import Cells, ErrorFactory, Indices
from stlkit.signals.arrays import Floats, SignalKind, compute_residuals, encode_values, widen_float32

DECIMAL_HINT = f"Specify the decimal separator with {format_option('decimal', ',')} or with `.`."


@dataclass(frozen=True, eq=False)
class DecodedColumn:
    """A signal's values, and the indices of the `rows` that have a sample (None for all rows)."""

    values: Floats
    kind: SignalKind = "number"
    categories: tuple[str, ...] = ()
    rows: Indices | None = None
    residuals: Floats | None = None


class ValueDecoder:
    """Decodes the cells of one signal. Its kind and categories persist across the chunks of a stream."""

    def __init__(self, name: str, options: ReadOptions, separators: frozenset[str]) -> None:
        self.name, self.decimal_separators, self.has_explicit_decimal = name, separators, options.decimal is not None
        self.kind: SignalKind | None = "text" if name in as_list(options.text) else None
        self.categories: dict[str, int] = {}
        self.unit = ""
        markers = [str(marker).strip() for marker in as_list(options.missing)]
        self.custom_markers = {marker.casefold() for marker in markers}
        self.sentinels = [syntax.parse_number(m, frozenset(".")) or 0.0 for m in markers if syntax.is_number(m)]

    def decode_cells(self, cells: Cells, make_error: ErrorFactory, is_dense: bool = False) -> DecodedColumn:
        """Skip empty cells or, if `is_dense`, decode them as missing values."""
        if is_dense:
            return self._decode_all(cells.to_dense(), make_error)
        rows = None if cells.is_filled is None else np.flatnonzero(cells.is_filled)
        cells = replace(cells, is_filled=None)
        if cells.codes is not None and (empty := cells.mask_empty()).any():
            cells, rows = cells.take_rows(kept := np.flatnonzero(~empty)), kept if rows is None else rows[kept]
        if rows is None:
            return self._decode_all(cells, make_error)
        return replace(self._decode_all(cells, lambda row, *rest: make_error(int(rows[row]), *rest)), rows=rows)

    def _decode_all(self, cells: Cells, make_error: ErrorFactory) -> DecodedColumn:
        numbers, dtype_kind, _ = encode_values(widen_float32(cells.numbers), self.name)
        residuals = compute_residuals(cells.numbers)
        if cells.codes is None and self.kind != "text":
            self.kind = self.kind or (dtype_kind if len(cells) else None)
            return DecodedColumn(self._mask_sentinels(numbers), self.kind or dtype_kind, residuals=residuals)
        counts = {text: count for text, count in cells.count_strings().items() if text}
        is_numeric = np.ones(len(cells), bool) if cells.codes is None else cells.codes < 0
        self.kind = self.kind or self._infer_kind(counts, numbers[is_numeric], dtype_kind)
        if self.kind == "text":
            lookup = [self._encode_category(text) if text in counts else np.nan for text in cells.strings]
            values = np.empty(len(cells)) if cells.codes is None else np.array([*lookup, np.nan])[cells.codes]
            distinct, inverse = np.unique(numbers[is_numeric], return_inverse=True)
            texts = map(syntax.format_as_category, distinct.tolist())
            values[is_numeric] = np.array([self._encode_category(text) for text in texts])[inverse]
        else:
            values = self._mask_sentinels(np.where(is_numeric, numbers, self._parse_strings(cells, counts, make_error)))
        return DecodedColumn(values, self.kind or "number", tuple(self.categories), residuals=residuals)

    def _is_missing(self, text: str, markers: frozenset[str] = syntax.NUMERIC_MISSING_MARKERS) -> bool:
        return text.casefold() in markers or text.casefold() in self.custom_markers

    def _infer_kind(self, counts: dict[str, int], numbers: Floats, dtype_kind: SignalKind) -> SignalKind | None:
        """A column is text if most of its cells are non-numeric; in any other column such a cell is an error."""
        counts = {text: count for text, count in counts.items() if not self._is_missing(text)}
        numbers = numbers[~np.isnan(numbers)]
        if counts and all(text.lower() in syntax.BOOLEAN_VALUES for text in counts) and np.isin(numbers, (0, 1)).all():
            return "boolean"
        self.unit = "" if len(numbers) else syntax.find_common_unit(counts)
        numeric_count = sum(count for text, count in counts.items() if syntax.is_number(self._normalize_text(text)))
        if sum(counts.values()) - numeric_count > len(numbers) + numeric_count:
            return "text"
        return dtype_kind if counts or len(numbers) else None

    def _normalize_text(self, text: str) -> str:
        return syntax.normalize_number(text, self.unit)

    def _encode_category(self, text: str) -> float:
        if self._is_missing(text, syntax.MISSING_MARKERS):
            return np.nan
        return self.categories.setdefault(normalize("NFC", text), len(self.categories))

    def _parse_strings(self, cells: Cells, counts: dict[str, int], make_error: ErrorFactory) -> Floats:
        found = syntax.find_decimal_separators(() if self.has_explicit_decimal else map(self._normalize_text, counts))
        self.decimal_separators |= found
        separators = found or self.decimal_separators
        lookup = [self._parse_string(text, separators) if text in counts else np.nan for text in cells.strings]
        if None in lookup:
            row = int(cells.mask_strings([value is None for value in lookup]).argmax())
            raise make_error(row, *self._describe_invalid_cell(cells.get_string(row)))
        return np.array([*lookup, np.nan])[cells.codes]

    def _parse_string(self, text: str, separators: frozenset[str]) -> float | None:
        if self._is_missing(text):
            return np.nan
        if syntax.is_number(number := self._normalize_text(text)):
            return syntax.parse_number(number, separators)
        return syntax.BOOLEAN_VALUES.get(text.lower()) if self.kind == "boolean" else None

    def _describe_invalid_cell(self, text: str) -> tuple[str, str]:
        if syntax.is_number(self._normalize_text(text)):
            return f"`{self.name}` has {text}, where the comma may be a decimal or a thousands separator.", DECIMAL_HINT
        excerpt = text if len(text) < 40 else text[:37] + "..."
        return (
            f'`{self.name}` is {"Boolean" if self.kind == "boolean" else "numeric"}, but has the value "{excerpt}".',
            f"If that marks a missing value, pass {format_option('missing', excerpt)}.\n"
            f"If the column is text, pass {format_option('text', self.name)}.",
        )

    def _mask_sentinels(self, values: Floats) -> Floats:
        return np.where(np.isin(values, self.sentinels), np.nan, values) if self.sentinels else values
