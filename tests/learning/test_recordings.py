from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stlkit
from stlkit import STLClassifier, StlkitError, read_windows
from tests.learning.samples import make_bump_data, make_recording, write_recordings


def test_windows_cover_the_recording_and_take_the_longest_label():
    table = pd.DataFrame({"time_s": [0, 1, 2, 3, 5.5, 6, 7, 8, 9], "x": range(9), "label": list("aaabaaaab")})
    windows = read_windows(table, "4s", "3s")
    assert windows.ids == ("0@0", "0@3", "0@5")
    assert windows.labels == ("a", "b", "a")
    assert windows.signal_names == ("x",)
    assert np.split(windows.time, windows.offsets[1:-1])[0].tolist() == [0, 1, 2, 3, 4]
    assert [values.tolist() for values in np.split(windows.signals["x"], windows.offsets[1:-1])] == [
        [0, 1, 2, 3, 3],
        [3, 4, 5, 6],
        [3, 4, 5, 6, 7, 8],
    ]
    assert read_windows(table, "4 steps").lengths.tolist() == [4, 4, 4]


def test_windows_with_a_pause_or_a_short_recording_are_left_out():
    paused = make_recording(0, 200).drop(range(100, 150))
    with pytest.warns(UserWarning, match="Left out") as caught:
        windows = read_windows([paused, make_recording(1, 5)], "20s", label="state")
    assert [name.partition("@")[2] for name in windows.ids] == ["0", "20", "40", "60", "80", "160", "179"]
    assert ["1 of 2 recordings" in str(caught[0].message), "a gap in `flow`" in str(caught[1].message)] == [True] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": "soon"}, "not a duration"),
        ({"window": "0s"}, "must be a positive time"),
        ({"window": "2.5 steps"}, "whole number of steps"),
        ({"window": "30s", "stride": "3 steps"}, "both be times or both be steps"),
        ({"window": "30s", "time": "none"}, "no times in a known unit"),
        ({"window": "1h"}, "no window to learn from"),
        ({"window": "30s", "stride": "1ns"}, "Raise the stride"),
        ({"window": "30s", "label": "stat"}, "state"),
        ({"window": "30s", "group": "subject"}, "subject"),
        ({"window": "30s", "ignore": ["hat"]}, "heat"),
    ],
)
def test_invalid_windows_are_rejected(options, message):
    with pytest.raises(StlkitError, match=message):
        read_windows(make_recording(0), **options)


def test_learn_from_recordings_then_predict_a_timeline(run_cli):
    write_recordings("runs", 20)
    steps = run_cli("learn runs --label state --window 20s --stride 10s --ignore heat -o m.stl --json")["steps"]
    groups = [part["groups"] for part in steps["split"]["parts"].values()]
    assert [len(part) for part in groups] == [7, 9, 4]
    assert len(set().union(*groups)) == 20
    assert "a window of a new recording" in steps["test"]["guarantee"]
    assert "window=20s" in Path("m.stl").read_text()
    assert "heat" not in Path("m.stl").read_text()
    make_recording(99, 401, (200, 260)).drop(range(320, 360)).to_csv("new.csv", index=False)
    windows = run_cli("predict m.stl new.csv --label state --json")["predictions"]
    assert [item["start"] for item in windows] == list(range(0, 381, 10))
    classes = {item["start"]: item["class"] for item in windows}
    assert [classes[start] for start in (0, 170, 210, 230, 280, 330, 380)] == [
        "ok",
        "ok",
        "leak",
        "leak",
        "ok",
        None,
        "ok",
    ]
    assert (windows[33]["undecided"], windows[33]["set"], windows[33]["held"]) == ("gap", ["leak", "ok"], [])
    assert "none: gap" in run_cli("predict m.stl new.csv --html page.html")
    assert len(run_cli("predict m.stl new.csv --stride 100s --json")["predictions"]) == 5
    assert "has its own window" in run_cli("predict m.stl new.csv --window 5s", 2)
    make_recording(0, 10).to_csv("short.csv", index=False)
    assert "too short" in run_cli("predict m.stl short.csv", 2)


def test_spec_cuts_and_splits_recordings(run_cli):
    write_recordings("runs", 6)
    Path("s.stl").write_text(
        'data runs = table("runs", label="state")\n'
        "data cut = windows(runs, length=20 steps, stride=10 steps)\n"
        "split cut into train 50%, test 50%\n"
        'learn m = codeword(derived=false) on train\nevaluate m on test\nsave m to "m.stl"'
    )
    assert "on 87 windows of 3 recordings" in run_cli("run s.stl")
    assert len(run_cli("predict m.stl runs/run0.csv --json")["predictions"]) == 29


def test_long_recording_is_never_classified_by_its_start(run_cli):
    X, y = make_bump_data()
    model = STLClassifier(derived=False, names=["lift", "sag"]).fit(X, y)
    model.save("m.stl")
    recording = np.hstack([X[0], X[20], X[40], X[1]])
    pd.DataFrame({"lift": recording[0], "Sag": recording[1]}).to_csv("long.csv", index=False)
    expected = ["early", "late", "dip", "early"]
    assert [item["class"] for item in run_cli("predict m.stl long.csv --json")["predictions"]] == expected
    assert [window.predicted for window in model.predict_timeline([recording])] == expected
    with pytest.raises(ValueError, match="much longer than the model's window, 30 steps"):
        model.predict([recording])


def test_model_without_a_window_warns_and_takes_one(run_cli):
    Path("m.stl").write_text('format 1\nmodel m = codewords([always[0, 2s] (flow > 8)], {"ok": [1], "leak": [-1]})')
    make_recording(0).to_csv("run.csv", index=False)
    assert "read only the start" in run_cli("predict m.stl run.csv")
    windows = run_cli("predict m.stl run.csv --window 2s --stride 50s --json")["predictions"]
    assert [item["class"] for item in windows] == ["ok"] * 3 + ["leak"] + ["ok"] * 3


@pytest.mark.parametrize(("gap", "expected"), [(range(20, 60), None), (range(70, 95), "ok")])
@pytest.mark.parametrize("is_pause", [False, True])
def test_only_a_gap_in_the_deciding_stretch_leaves_no_class(run_cli, gap, expected, is_pause):
    formula = "always[40s, 50s] (flow > 8)"
    Path("m.stl").write_text(
        f'format 1\nmodel m = class_sets(codewords([{formula}], {{"ok": [1], "leak": [-1]}}),'
        f'0.1, {{"ok": 0, "leak": 0}})'
    )
    table = make_recording(0, 100)
    table.loc[gap, "flow"] = np.nan
    (table.dropna() if is_pause else table).to_csv("run.csv", index=False, na_rep="nan")
    (prediction,) = run_cli("predict m.stl run.csv --json")["predictions"]
    assert (prediction["class"], prediction["set"]) == (expected, ["ok"] if expected else ["ok", "leak"])
    assert stlkit.check(formula, "run.csv").verdict == ("pass" if expected else "inconclusive")
    if expected is None:
        with pytest.raises(ValueError, match="depends on a gap"):
            STLClassifier.load("m.stl").predict(stlkit.read_traces("run.csv"))


@pytest.mark.parametrize("seed", range(4))
def test_one_short_trace_does_not_stop_learn(run_cli, seed):
    X, y = make_bump_data()
    rows = [f"{n},{a},{b},{y[n]}" for n in range(60) for a, b in X[n].T[: {0: 1, 25: 20}.get(n, 30)]]
    Path("data.csv").write_text("\n".join(["trace,a,b,label", *rows]))
    report = run_cli(f"learn data.csv --no-derived --seed {seed}")
    assert "Left out" in report
    assert "Accuracy" in report
