import numpy as np
import pyinform
import pytest

from stlkit_plugins.causal import CausationEntropy, RatioTE, TransferEntropy
from stlkit_plugins.causal.bitsets import count_joint_states, delay_mask, pack_bits, partition_cells
from stlkit_plugins.causal.entropy import count_transitions


def simulate_coupled_pair(seed, shape=(3, 150)):
    rng = np.random.default_rng(seed)
    cause = rng.random(shape) < rng.uniform(0.2, 0.8)
    return cause, delay_mask(cause, 1) ^ (rng.random(shape) < rng.uniform(0, 0.5))


@pytest.mark.parametrize("history", [1, 2, 4])
@pytest.mark.parametrize("seed", range(4))
def test_transfer_entropy_matches_pyinform(seed, history):
    cause, effect = simulate_coupled_pair(seed)
    for source, target in ((cause, effect), (effect, cause)):
        expected = pyinform.transfer_entropy(source.astype(int), target.astype(int), k=history)
        assert TransferEntropy(history).score(source, target) == pytest.approx(expected, abs=1e-9)


def test_counts_beyond_logarithm_table_match_pyinform():
    cause, effect = simulate_coupled_pair(0, (1, 400_000))
    expected = pyinform.transfer_entropy(cause.astype(int), effect.astype(int), k=1)
    assert TransferEntropy().score(cause, effect) == pytest.approx(expected, abs=1e-9)


def test_causation_entropy_matches_pyinform():
    (cause, effect), (other, _) = simulate_coupled_pair(1, (1, 500)), simulate_coupled_pair(2, (1, 500))
    expected = pyinform.transfer_entropy(cause[0] * 1, effect[0] * 1, k=2, condition=other[0] * 1)
    assert CausationEntropy(2).score(cause, effect, [other]) == pytest.approx(expected, abs=1e-9)
    assert CausationEntropy(2).score(cause, effect, [cause]) == 0


def test_ratio_te_divides_by_joint_entropy():
    cause, effect = simulate_coupled_pair(3)
    probabilities = np.bincount((2 * cause[:, :-1] + effect[:, 1:]).ravel()) / cause[:, 1:].size
    expected = TransferEntropy().score(cause, effect) / -(probabilities * np.log2(probabilities)).sum()
    assert RatioTE().score(cause, effect) == pytest.approx(expected)


def test_bitset_counts_match_unpacked_counts():
    cause, effect = simulate_coupled_pair(4)
    known = delay_mask(np.ones_like(effect), -1)
    cells = partition_cells(known, [delay_mask(effect, -1), effect])
    packed = count_joint_states(pack_bits(cause)[None], cells[None], np.zeros((1, 2), np.intp))
    assert packed.tolist() == count_transitions(cause, effect, 1).tolist()
