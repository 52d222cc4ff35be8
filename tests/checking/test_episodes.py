from itertools import groupby

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stlkit.checking.episodes import EpisodeTracker, find_episodes
from stlkit.engine import Instant, StepFunction

MARGINS = st.lists(st.sampled_from([-2.0, -1.0, 1.0]), max_size=30)


def find_episodes_naively(margins):
    runs = [list(run) for violated, run in groupby(range(len(margins)), lambda index: margins[index] < 0) if violated]
    return [(run[0], run[-1], min(margins[index] for index in run)) for run in runs]


@given(MARGINS)
def test_single_chunk_yields_all_episodes(margins):
    episodes = find_episodes(np.array(margins))
    assert list(zip(*episodes, strict=True)) == find_episodes_naively(margins)


@given(MARGINS, st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5))))
def test_each_episode_is_reported_once_for_any_chunks(margins, increments):
    tracker, starts, offset, stop = EpisodeTracker(), [], 0, 0
    for new_count, final_count in [*increments, (len(margins), len(margins))]:
        stop = min(stop + new_count, len(margins))
        final_count = min(final_count, stop - offset)
        bounds = StepFunction(np.arange(float(offset), stop), np.array(margins[offset:stop]), Instant(stop))
        starts += [episode.start.time for episode, _ in tracker.update(bounds, bounds, Instant(offset + final_count))]
        offset += final_count
    assert starts == [first for first, _, _ in find_episodes_naively(margins)]
    assert tracker.episode_count == len(starts)
