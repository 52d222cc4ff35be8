"""Random points and mutations that respect the time structure of the inputs."""

import numpy as np
from numpy.typing import NDArray

from stlkit.plugin import Floats

_MAX_STEP_RESPONSES = 4
_MAX_PIECES = 4
_BOUND_PROBABILITY = 0.6
_MIN_STEP = 0.02
# The mutations: set a block, offset a block, add noise, shift in time, amplify, and move along the line to a reference.
_MUTATION_THRESHOLDS = np.cumsum([0.22, 0.22, 0.1, 0.08, 0.08])


class Sampler:
    def __init__(self, channels: NDArray[np.intp], rng: np.random.Generator) -> None:
        self.channels, self.rng = channels, rng
        sizes = np.bincount(channels)
        self.channel_count, self._max_size = len(sizes), int(sizes.max())
        self._sizes, self._starts = sizes[channels], (sizes.cumsum() - sizes)[channels]
        self.positions = (np.arange(len(channels)) - self._starts + 0.5) / self._sizes  # In time, from 0 to 1.

    def sample_initial_points(self) -> Floats:
        """Return step responses, with one input at its upper bound, and then a few points of every other kind."""
        rng, count = self.rng, self.channel_count
        steps = rng.permutation(count)[:_MAX_STEP_RESPONSES, None] == self.channels
        corners = rng.permutation([np.ones(count), np.zeros(count), *rng.integers(2, size=(2 * (count > 2), count))])
        varying = np.stack([self.sample_pulse_trains(2), self.sample_few_switches(2)], 1).reshape(4, -1)
        return np.concatenate([steps, self.sample_uniform(1), corners[:, self.channels], varying])

    def sample_uniform(self, count: int) -> Floats:
        return self.rng.random((count, len(self.channels)))

    def _sample_levels(self, *shape: int) -> Floats:
        """Return values that lie on a bound with `_BOUND_PROBABILITY`, and are otherwise uniform."""
        return ((self.rng.random(shape) - _BOUND_PROBABILITY / 2) / (1 - _BOUND_PROBABILITY)).clip(0, 1)

    def sample_few_switches(self, count: int) -> Floats:
        """Return points whose inputs are constant on up to `_MAX_PIECES` common stretches of time."""
        rng, shape = self.rng, (count, _MAX_PIECES - 1, 1)
        is_used = np.arange(shape[1])[:, None] < rng.integers(1, _MAX_PIECES, (count, 1, 1))
        pieces = (is_used & (rng.random(shape) < self.positions)).sum(1)
        levels = self._sample_levels(count, _MAX_PIECES, self.channel_count)
        return levels[np.arange(count)[:, None], pieces, self.channels]

    def sample_pulse_trains(self, count: int) -> Floats:
        """Return points whose inputs alternate between two levels, with a common period."""
        periods = 2 / self._max_size * (self._max_size / 2) ** self.rng.random((count, 1))
        phases = self.rng.random((count, self.channel_count))[:, self.channels]
        levels = self._sample_levels(count, self.channel_count)[:, self.channels]
        return np.where((self.positions / periods + phases) % 1 < 0.5, levels, 1 - levels)

    def mutate_points(self, parents: Floats, references: Floats) -> Floats:
        """Return one mutant of each row of `parents`. It may lie outside the cube. `references` are simulated."""
        rng, (count, dimension) = self.rng, parents.shape
        kinds, selection, length_draws, start_draws, step_draws = rng.random((5, count, 1))
        is_selected = (rng.random((count, self.channel_count)) < 2 * selection - 1) | (
            np.arange(self.channel_count) == rng.integers(self.channel_count, size=(count, 1))
        )
        lengths = np.rint((self._max_size + 0.49) ** length_draws)
        starts = np.floor(start_draws * (self._max_size + lengths - 1)) - lengths + 1
        offsets = self.positions - (starts + lengths / 2) / self._max_size
        in_block = is_selected[:, self.channels] & (
            abs(offsets) < (lengths / self._max_size + 1 / self._sizes) / 2 - 1e-9
        )
        steps = _MIN_STEP**step_draws
        levels = self._sample_levels(count, self.channel_count)[:, self.channels]
        directions = rng.normal(size=(count, self.channel_count))[:, self.channels]
        shifts = np.rint(np.sign(directions[:, :1]) * np.maximum(self._sizes * steps / 4, 1)).astype(int)
        sources = (np.arange(dimension) - shifts).clip(self._starts, self._starts + self._sizes - 1)
        shifted = np.where(offsets > -lengths / self._max_size / 2, np.take_along_axis(parents, sources, 1), parents)
        mutants = [
            np.where(in_block, levels, parents),
            parents + in_block * steps * directions,
            parents + steps / 2 * rng.normal(size=parents.shape),
            shifted,
            parents + is_selected[:, self.channels] * 4 * steps * (parents - 0.5),
            parents + directions[:, :1] / 2 * (parents - references[rng.integers(len(references), size=count)]),
        ]
        return np.asarray(np.stack(mutants)[_MUTATION_THRESHOLDS.searchsorted(kinds[:, 0]), np.arange(count)])
