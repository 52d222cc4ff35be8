from hypothesis import given
from hypothesis import strategies as st

from stlkit.pipeline.splits import split_for_learning, split_traces
from stlkit.signals import Traces


def make_traces(class_sizes):
    labels = [str(label) for label, size in enumerate(class_sizes) for _ in range(size)]
    return Traces.from_arrays({"x": [[0.0]] * len(labels)}, labels)


def get_indices(parts, traces):
    return {name: [traces.ids.index(trace_id) for trace_id in part.ids] for name, part in parts.items()}


@given(st.lists(st.integers(1, 40), min_size=1, max_size=8).filter(lambda sizes: max(sizes) >= 10), st.integers(0, 5))
def test_split_is_a_stratified_partition(class_sizes, seed):
    traces, shares = make_traces(class_sizes), {"train": 0.6, "cal": 0.25, "test": 0.15}
    parts = split_traces(traces, shares, seed)
    assert sorted(trace_id for part in parts.values() for trace_id in part.ids) == sorted(traces.ids)
    assert set(parts["train"].labels) == set(traces.labels)
    for name, part in parts.items():
        for label, size in enumerate(class_sizes):
            assert abs(part.labels.count(str(label)) - size * shares[name]) <= 1


def test_seed_selects_the_released_partition():
    """A saved model is calibrated later by repeating its split, so a seed must keep its meaning."""
    traces = make_traces([9, 10])
    parts = split_traces(traces, {"train": 0.75, "test": 0.25}, seed=1)
    assert get_indices(parts, traces)["test"] == [0, 6, 9, 13, 14]
    indices = get_indices(split_for_learning(traces, 0.5, True, 1)[0], traces)
    assert list(indices) == ["train", "cal", "test"]
    assert (indices["cal"], indices["test"]) == ([0, 15, 18], [7, 9, 10])
