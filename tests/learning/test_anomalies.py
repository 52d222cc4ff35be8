import numpy as np
import pytest

import stlkit
from stlkit import STLClassifier, StlkitError
from tests.learning.samples import make_bump_data, make_recording, write_recordings


def test_false_alarms_keep_their_bound():
    rng = np.random.default_rng(0)
    train, new = rng.standard_t(5, (30, 2, 12)), rng.standard_t(5, (1000, 2, 12))
    model = STLClassifier().fit(train, ["ok"] * 30)
    assert set(model.predict(train)) == {"ok"}
    rates = [
        np.mean(model.calibrate(rng.standard_t(5, (19, 2, 12)), ["ok"] * 19).predict(new) == "anomalous")
        for _ in range(150)
    ]
    assert np.mean(rates) == pytest.approx(0.1, abs=0.018)
    with pytest.raises(StlkitError, match="needs 9 traces"):
        model.calibrate(new[:8], ["ok"] * 8)


def test_aligned_traces_get_bands_for_their_parts(tmp_path):
    X, y = make_bump_data(40)
    with pytest.warns(UserWarning, match="counts as normal"):
        model = STLClassifier().fit(X[:20]).calibrate(X[20:40])
    assert model.predict(X[y != "early"]).tolist() == ["anomalous"] * 80
    assert model.evaluate(X[20:80], ["normal"] * 20 + ["late"] * 40).to_json()["detection_rate"] == 1
    model.save(tmp_path / "m.stl")
    verdicts = [stlkit.check(tmp_path / "m.stl", {"x0": x0, "x1": x1}).verdict for x0, x1 in X[20:44]]
    assert verdicts == ["pass" if name == "normal" else "fail" for name in model.predict(X[20:44])]


def test_constant_signal_must_stay_constant():
    X = np.random.default_rng(0).normal(size=(41, 2, 10)) * [[1], [0]]
    X[40, 1, 5] = 1
    model = STLClassifier().fit(X[:20], [0] * 20).calibrate(X[20:39], [0] * 19, alpha=0.5)
    assert np.mean(model.predict(X[20:39]) == 0) == pytest.approx(0.5, abs=0.1)
    assert next(iter(model.predict_timeline(X[40:]))).failed[-1] == "x1_range"


def test_normal_recordings_give_a_spec_and_named_alarms(run_cli):
    write_recordings("runs", 20, fault=(0, 0))
    report = run_cli("learn runs --label state --window 20s -o normal.stl")
    assert "a window of a new recording that is normal raises a false alarm at most 10% of the time" in report
    make_recording(99).to_csv("leak.csv", index=False)
    windows = run_cli("predict normal.stl leak.csv --label state --json")["predictions"]
    assert {"flow_mean", "flow_range"} <= set(windows[7]["failed"])
    assert (windows[7]["class"], windows[7]["label"]) == ("anomalous", "anomalous")
    assert not any(name.startswith("heat") for name in windows[7]["failed"])
    assert "Detected: 100.0% of 4 anomalous windows" in run_cli("predict normal.stl leak.csv --label state")
    every_window = run_cli("predict normal.stl leak.csv --stride 1s --json")["predictions"]
    results = run_cli("check normal.stl leak.csv --json", 1)["results"]
    failed = {item["requirement"] for item in results if item["verdict"] == "fail"}
    assert failed >= {name for item in every_window for name in item["failed"]}
    assert "pass" in {item["verdict"] for item in results}


def test_one_recording_gives_formulas_but_no_bound(run_cli):
    make_recording(0, fault=(0, 0)).drop(columns="state").to_csv("run.csv", index=False)
    assert "pass --window" in run_cli("learn run.csv", 2)
    report = run_cli("learn run.csv --window 20s --stride 1s -o normal.stl")
    assert "No bound on false alarms: alpha = 0.1 needs 19 recordings" in report
    assert "counts as normal" in report
    run_cli("check normal.stl run.csv")
