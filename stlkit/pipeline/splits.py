"""Seeded, stratified splits that keep groups together: by the shares of a `split` step, or for `stlkit learn`."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from stlkit.errors import DataError
from stlkit.results import Note
from stlkit.results.evaluation import format_groups
from stlkit.signals import Traces
from stlkit.signals.groups import SplitUnits
lazy from stlkit.checking.quantile import compute_min_score_count, to_exact_fraction

_HOLDOUT_FRACTION = 0.2  # Of each of the test and calibration parts.
_MIN_TRAIN_COUNT, _MIN_TRAIN_FRACTION = 5, 0.35
_TRAIN, _CAL, _TEST = range(3)


def split_traces(traces: Traces, shares: Mapping[str, float], seed: int = 0) -> dict[str, Traces]:
    """Split each class at random in proportion to `shares`. The first part gets at least one trace of every class."""
    fractions, units = np.array(list(shares.values())) / sum(shares.values()), SplitUnits.from_traces(traces)
    part_sizes, ordered_parts = np.zeros(len(shares), int), []
    for size in np.bincount(units.strata).tolist():
        counts = np.floor(size * fractions + 1e-9).astype(int)
        counts[0] = max(counts[0], 1)
        # The rounding remainder goes to the parts with the largest cumulative deficit.
        deficits = (part_sizes.sum() + size) * fractions - part_sizes - counts
        counts[np.argsort(-deficits, kind="stable")[: size - counts.sum()]] += 1
        part_sizes += counts
        ordered_parts.append(np.repeat(np.arange(len(shares)), counts))
    shuffled, parts = np.random.default_rng(seed).permutation(len(units.strata)), np.empty(len(units.strata), np.int64)
    parts[shuffled[np.argsort(units.strata[shuffled], kind="stable")]] = np.concatenate(ordered_parts)
    units.keep_all_classes(parts, 0)
    if empty := [name for index, name in enumerate(shares) if index not in parts]:
        message = f"Too few to split: with {format_groups(len(parts), traces.group_name)}, `{empty[0]}` would be empty."
        raise DataError(message, "A split assigns whole traces, or whole groups, to parts. So it needs many of them.")
    return _partition_traces(traces, parts[units.indices], list(shares))


def split_for_learning(
    traces: Traces, alpha: float | None, hold_out_test: bool, seed: int
) -> tuple[dict[str, Traces], list[Note]]:
    """Return the non-empty parts among `train`, `cal` and `test`, and warnings that explain the missing ones.

    `cal` has enough traces, or groups, of every class to calibrate at `alpha`, or is omitted.
    """
    units, test_fraction, notes = SplitUnits.from_traces(traces), _HOLDOUT_FRACTION * hold_out_test, []
    parts = _assign_parts(units, test_fraction, 0, seed)
    if alpha is not None:
        cal_count, sizes = compute_min_score_count(1 - to_exact_fraction(alpha)), units.has_class.sum(axis=0)
        min_size = _find_min_class_size(test_fraction, cal_count)
        with_cal = _assign_parts(units, test_fraction, cal_count, seed)
        if sizes.min() >= min_size and units.has_class[with_cal == _CAL].sum(axis=0).min() >= cal_count:
            parts = with_cal
        else:
            needed = format_groups(max(min_size, int(sizes.min()) + 1), traces.group_name)
            needed += f", {cal_count:,} of them for calibration"
            if len(sizes) == 1:
                text = f"No bound on false alarms: alpha = {alpha:g} needs {needed}, and the data has {sizes.min():,}."
            else:
                rarest = f"{units.classes[sizes.argmin()]} has {sizes.min():,}"
                text = f"No prediction sets: at alpha = {alpha:g} each class needs {needed}, and {rarest}."
            notes.append(Note(f"{text} Add more, or raise --alpha.", "warning"))
    if hold_out_test and _TEST not in parts:
        text = f"With {format_groups(len(parts), traces.group_name)}, none is held out, so accuracy is not measured."
        notes.append(Note(text, "warning"))
    return _partition_traces(traces, parts[units.indices], ["train", "cal", "test"]), notes


def _assign_parts(units: SplitUnits, test_fraction: float, min_cal_count: int, seed: int) -> NDArray[np.int64]:
    """In each stratum, the test units come first, then the shortest run that has enough of each class to calibrate."""
    parts = np.full(len(units.strata), _TRAIN)
    for members in units.shuffle_strata(seed):
        test_count = int(test_fraction * len(members))
        parts[members[:test_count]] = _TEST
        if min_cal_count:
            has_class = units.has_class[members][:, units.has_class[members].any(axis=0)]
            needed = np.searchsorted(has_class[test_count:].cumsum(axis=0).min(axis=1), min_cal_count) + 1
            parts[members[test_count:][: max(needed, int(_HOLDOUT_FRACTION * len(members)))]] = _CAL
    units.keep_all_classes(parts, _TRAIN)
    return parts


def _find_min_class_size(test_fraction: float, cal_count: int) -> int:
    """Return the smallest class size that leaves enough training traces after the test and calibration parts."""
    size = max(1, int(cal_count / (1 - test_fraction - _MIN_TRAIN_FRACTION)) - 2)
    while size - int(test_fraction * size) - cal_count < max(_MIN_TRAIN_COUNT, _MIN_TRAIN_FRACTION * size):
        size += 1
    return size


def _partition_traces(traces: Traces, parts: NDArray[np.int64], part_names: Sequence[str]) -> dict[str, Traces]:
    return {part_names[index]: traces.take(parts == index) for index in np.unique(parts)}
