"""Episodes: the maximal ranges of time on which the body of an `always` is certainly false."""

import numpy as np

from stlkit.checking.evaluator import Indices, find_runs, zero_ties
from stlkit.engine import Instant, StepFunction, TimeRange
from stlkit.engine.step_function import align_functions, concatenate_functions
from stlkit.signals import Floats


def find_episodes(upper: Floats) -> tuple[Indices, Indices, Floats]:
    """Return the first piece, last piece and minimum of each episode in the values of an upper bound."""
    firsts, lasts = find_runs(upper < 0)
    return firsts, lasts, zero_ties(np.minimum.reduceat(upper, firsts))


class EpisodeTracker:
    """Finds each episode of a stream once, whatever the chunks.

    An episode is reported when its start is certain. Only the stream's first violation is reported before that.
    """

    def __init__(self) -> None:
        self.episode_count = 0  # Counts those that start at a final instant.
        self._is_in_episode = self._has_reported = False  # At the last final instant, and ever.
        self._reported: StepFunction | None = None  # The provisional instants that belong to a reported episode.

    def update(self, lower: StepFunction, upper: StepFunction, final_stop: Instant) -> list[tuple[TimeRange, float]]:
        """Return the range and minimum of each new episode, as far as they are known.

        The bounds are final before `final_stop`. The rest may still narrow, and starts the next chunk.
        """
        if not len(upper):
            return []
        reported = StepFunction.from_constant(False, TimeRange(upper.get_instant(0), upper.stop))
        if self._reported:
            reported = concatenate_functions(
                [self._reported, reported.clip(TimeRange(self._reported.stop, upper.stop))]
            )
        cells, (maxima, minima, was_reported) = align_functions(upper, lower, reported)
        firsts, lasts, worst = find_episodes(maxima)
        final_count, is_violated = cells.count_pieces_before(final_stop), maxima < 0
        is_old = np.logical_or.reduceat(was_reported & is_violated, firsts)
        continued = int(self._is_in_episode and is_violated[0])
        is_old[:continued] = True
        is_new = ~is_old & (
            (firsts < cells.count_pieces_before(final_stop.get_successor())) | (firsts == 0) | (minima[firsts - 1] > 0)
        )
        if len(firsts) and not self._has_reported:
            is_new[0] = self._has_reported = True
        self.episode_count += max(int(firsts.searchsorted(final_count)) - continued, 0)
        self._is_in_episode = bool(is_violated[final_count - 1]) if final_count else self._is_in_episode
        changes = np.zeros(len(cells) + 1, int)
        changes[firsts[is_old | is_new]], changes[lasts[is_old | is_new] + 1] = 1, -1
        self._reported = cells.with_values(changes.cumsum()[:-1] > 0).clip(TimeRange(final_stop, upper.stop))
        episodes = zip(firsts[is_new].tolist(), lasts[is_new].tolist(), worst[is_new].tolist(), strict=True)
        return [(cells.get_range(first, last), minimum) for first, last, minimum in episodes]
