"""Differences of 64-bit integers are exact, although float64 rounds each to a multiple of 256 or more."""

import io
import sys

import numpy as np
import polars as pl
import pytest

import stlkit
from stlkit.cli.main import main

EPOCH_NS = 1_700_000_000_000_000_000
LATENCY_LIMIT = "always (rx_ns - tx_ns < 100)"


@pytest.mark.parametrize("base", [EPOCH_NS, -EPOCH_NS, 2**64 - 1000])
@pytest.mark.parametrize("source", ["arrays", "frame", "csv", "parquet", "ndjson"])
def test_difference_is_exact_from_every_source(source, base, tmp_path):
    sent = np.array([base, base + 7, base + 300], np.int64 if base < 2**63 else np.uint64)
    data = {"tx_ns": sent, "rx_ns": sent + np.array([50, 120, 99], sent.dtype), "time_s": np.arange(3)}
    if source != "arrays":
        data = pl.DataFrame(data)
    if source not in ("arrays", "frame"):
        getattr(data, f"write_{source}")(data := tmp_path / f"log.{source}")
    result = stlkit.check(LATENCY_LIMIT, data)
    assert (result.verdict, result.robustness, len(result.episodes)) == ("fail", -20, 1)
    assert "120" in result.explanation


@pytest.mark.parametrize(
    ("formula", "robustness"),
    [
        ("rx < tx + 100", -20),
        ("abs(tx - rx) < 100", -20),
        ("rx != tx", 120),
        ("rx - 1.7e18 < 200", 70),
        ("tx - delay(tx, 1 steps) < 9", 2),
        ("tx - delay(tx, 500ms) < 9", 2),
        ("rate(tx) < 9", 2),
    ],
)
def test_sums_comparisons_delays_and_rates_are_exact(formula, robustness):
    sent = [EPOCH_NS + offset for offset in (0, 7, 9, 10, 10)]
    signals = {"tx": sent, "rx": [value + 120 for value in sent]}
    assert stlkit.check(f"always ({formula})", signals, time=range(5)).robustness == robustness


def test_watch_is_exact_with_empty_cells(monkeypatch):
    text = f"time_s,tx_ns,rx_ns\n0,0,0\n1,{EPOCH_NS},{EPOCH_NS}\n2,,{EPOCH_NS + 120}\n3,{EPOCH_NS + 99},\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(text.encode()))))
    assert main(["watch", "-f", LATENCY_LIMIT]) == 1
