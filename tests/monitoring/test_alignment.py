from functools import reduce
from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stlkit.monitoring.alignment import StreamAligner
from stlkit.signals import Clock, Frame, Log, Series
from stlkit.signals.alignment import align_signals


def make_log(time, values, end):
    return Log("log", {"x": Series(time, values)}, end, Clock("s"))


@given(st.integers(0, 2**32), st.integers(1, 50))
def test_stream_finds_expiries_of_batch_after_dropping_old_samples(seed, chunk_size):
    # The long intervals lie near the hold limit, so expiry depends on each of the last 32 intervals.
    intervals = np.random.default_rng(seed).choice([0, 1, 2, 25, 45], 150, p=[0.1, 0.5, 0.3, 0.05, 0.05])
    time, values = np.cumsum([0.0, *intervals]), np.arange(151.0)
    aligner, chunks = StreamAligner(["x"], {}), pairwise([*range(0, len(time), chunk_size), len(time)])
    frames = [
        aligner.add_chunk(make_log(time[start:stop], values[start:stop], time[stop - 1])) for start, stop in chunks
    ]
    actual = reduce(Frame.concatenate, [*frames, aligner.close()])
    expected = align_signals(make_log(time, values, time[-1]), ["x"])
    np.testing.assert_array_equal(actual.time, expected.time)
    np.testing.assert_array_equal(actual.values["x"], expected.values["x"])
