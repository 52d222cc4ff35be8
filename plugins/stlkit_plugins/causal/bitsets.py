"""Contingency tables and information measures for many pairs of formulas, from truth values packed in 64-bit words."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stlkit.plugin import Floats
from stlkit_plugins.causal.arrays import Indices, Mask
from stlkit_plugins.causal.jit import kernel

type Bitset = NDArray[np.uint64]

_N_LOG_N = np.arange(1 << 16) * np.log2(np.arange(1 << 16).clip(1))


def pack_bits(mask: Mask) -> Bitset:
    """Pack the last axis of `mask` into words."""
    packed = np.packbits(mask, axis=-1)
    padded = np.zeros((*packed.shape[:-1], -(-packed.shape[-1] // 8) * 8), np.uint8)
    padded[..., : packed.shape[-1]] = packed
    return padded.view(np.uint64)


def delay_mask(mask: Mask, steps: int) -> Mask:
    """Shift the last axis `steps` later (earlier if negative), padding with False."""
    delayed = np.zeros_like(mask)
    if (overlap := mask.shape[-1] - abs(steps)) > 0:
        delayed[..., max(steps, 0) :][..., :overlap] = mask[..., max(-steps, 0) :][..., :overlap]
    return delayed


def partition_cells(known: Mask, bits: Sequence[Mask]) -> Bitset:
    """Return one bitset per combination of `bits`, along a new first axis. `bits[0]` is the least significant."""
    cells = pack_bits(known)[None]
    for bit in map(pack_bits, bits):
        cells = np.concatenate([cells & ~bit, cells & bit])
    return cells


def count_joint_states(causes: Bitset, effects: Bitset, pairs: Indices) -> NDArray[np.int64]:
    """Return counts of (pair, state, effect, cause) from `causes` (rows, ...) and `effects` (rows, cells, ...)."""
    effects = np.ascontiguousarray(effects).reshape(*effects.shape[:2], -1)
    totals = np.bitwise_count(effects).sum(axis=2, dtype=np.int64)
    counts = np.empty((len(pairs), effects.shape[1], 2), np.int64)
    _count_intersections(np.ascontiguousarray(causes).reshape(len(causes), -1), effects, totals, pairs, counts)
    return counts.reshape(len(pairs), effects.shape[1] // 2, 2, 2)


def compute_information(counts: NDArray[np.int64]) -> tuple[Floats, Floats]:
    """Return I(effect; cause | state) and H(effect, cause) in bits, from `counts` of (pair, state, effect, cause)."""
    information, joint_entropy = np.zeros((2, len(counts)))
    _fill_information(counts, _N_LOG_N, information, joint_entropy)
    return information, joint_entropy


@kernel
def _count_intersections(causes: Any, effects: Any, totals: Any, pairs: Any, counts: Any) -> None:
    for pair in range(len(pairs)):
        cause, effect = np.uint64(pairs[pair, 0]), np.uint64(pairs[pair, 1])
        for cell in range(effects.shape[1]):
            total = 0
            for word in range(causes.shape[1]):
                intersection = causes[cause, word] & effects[effect, cell, word]
                bit_count = 0
                while intersection:  # LLVM compiles this loop to one popcount instruction.
                    intersection &= intersection - np.uint64(1)
                    bit_count += 1
                total += bit_count
            counts[pair, cell, 0], counts[pair, cell, 1] = totals[effect, cell] - total, total


@kernel
def _fill_information(counts: Any, table: Any, information: Any, joint_entropy: Any) -> None:
    def n_log_n(count: int) -> Any:
        return table[np.uint64(count)] if count < len(table) else count * math.log2(count)

    pair_count, state_count, effect_count, cause_count = counts.shape
    for pair in range(pair_count):
        total, bits, joint_sum = 0, 0.0, 0.0
        for state in range(state_count):
            state_total = 0
            for effect in range(effect_count):
                effect_total = 0
                for cause in range(cause_count):
                    effect_total += counts[pair, state, effect, cause]
                    bits += n_log_n(counts[pair, state, effect, cause])
                bits -= n_log_n(effect_total)
                state_total += effect_total
            for cause in range(cause_count):
                cause_total = 0
                for effect in range(effect_count):
                    cause_total += counts[pair, state, effect, cause]
                bits -= n_log_n(cause_total)
            bits += n_log_n(state_total)
            total += state_total
        for effect in range(effect_count):
            for cause in range(cause_count):
                joint_total = 0
                for state in range(state_count):
                    joint_total += counts[pair, state, effect, cause]
                joint_sum += n_log_n(joint_total)
        if bits > 1e-12 * n_log_n(total):  # Anything smaller is cancellation error.
            information[pair] = bits / total
        if total:
            joint_entropy[pair] = (n_log_n(total) - joint_sum) / total
