import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

from stlkit import STLClassifier, StlkitError
from stlkit.signals import Traces
from tests.learning.samples import make_bump_data

X, Y = make_bump_data()
X_CAL, X_NEW = make_bump_data(seed=1)[0], make_bump_data(seed=2)[0]


@pytest.fixture(scope="module")
def fitted_model():
    return STLClassifier().fit(X, Y)


@pytest.fixture
def model(fitted_model):
    return pickle.loads(pickle.dumps(fitted_model))


def test_fit_and_predict(model):
    assert model.classes_.tolist() == list(model.rules_) == ["dip", "early", "late"]
    assert model.score(X_NEW, Y) == 1
    assert model.n_features_in_ == 2
    assert (
        3
        <= model.n_predicates_
        == sum(str(formula).count("<") + str(formula).count(">") for formula in model.formulas_)
    )
    np.testing.assert_array_equal(model.classes_[model.decision_function(X_NEW).argmax(axis=1)], Y)
    assert model.evaluate(X_NEW, Y).get_figures()[0].title == "Class dip"


def test_clone_cross_validation_and_grid_search(model):
    assert not hasattr(clone(model), "classes_")
    assert not hasattr(clone(model), "formulas_")
    assert not hasattr(clone(model), "n_features_in_")
    ragged = [trace[:, : 28 + index % 3] for index, trace in enumerate(X)]
    assert cross_val_score(STLClassifier(derived=False), ragged, Y, cv=2).min() > 0.9
    binary_scores = cross_val_score(STLClassifier(derived=False), X, Y == "dip", cv=2, scoring="roc_auc")
    assert binary_scores.tolist() == [1, 1]
    search = GridSearchCV(STLClassifier(derived=False), {"max_predicates": np.arange(1, 3)}, cv=2).fit(X, Y)
    assert search.score(X_NEW, Y) > 0.95


@pytest.mark.parametrize("labels", [(10, 2, -1), ("10", "2", "1"), (0.5, 2.0, 10.0), ('a "b"', "x0", "always")])
def test_saved_model_gives_same_classes_and_sets(labels, tmp_path):
    y = np.repeat(labels, 20)
    model = STLClassifier(names=["Speed [km/h]", "x0"], tighten=True, derived=False).fit(X, y).calibrate(X_CAL, y, 0.2)
    model.save(tmp_path / "m.stl")
    loaded, noisy = (
        STLClassifier.load(tmp_path / "m.stl"),
        X_NEW + np.random.default_rng(0).normal(0, 0.3, X.shape),
    )
    assert (tmp_path / "m.stl").read_text().startswith("format 2\n")
    assert loaded.classes_.tolist() == model.classes_.tolist() == sorted(labels)
    np.testing.assert_array_equal(loaded.predict(X_NEW), y)
    np.testing.assert_array_equal(loaded.losses(noisy), model.losses(noisy))
    np.testing.assert_array_equal(loaded.predict_set(noisy), model.predict_set(noisy))
    assert model.predict_set(X_NEW)[y[:, None] == model.classes_].mean() > 0.6
    with pytest.raises(StlkitError, match="voids the coverage guarantee"):
        loaded.calibrate(X, y)


def test_data_frames_provide_signal_names():
    frames = [pd.DataFrame({"lift": trace[0], "sag": trace[1]}) for trace in X]
    model = STLClassifier(derived=False).fit(frames, pd.Series(Y))
    assert "sag" in str(model.rules_["dip"])
    assert model.score([frame[["sag", "lift"]] for frame in frames], Y) == model.score(X, Y) == 1


def test_calibration_rejects_training_traces(fitted_model):
    for rows in (slice(None), slice(2), np.arange(0, 60, 2)):
        with pytest.raises(StlkitError, match="voids the coverage guarantee"):
            fitted_model.calibrate(X[rows], Y[rows])


@pytest.mark.parametrize(
    "copied_traces",
    [
        X.astype(np.float32),
        {"extra": X_NEW[:, 0], "x1": X[:, 1], "x0": X[:, 0]},
        np.where(np.arange(60)[:, None, None] % 2, X, X_CAL),
    ],
)
def test_calibration_rejects_copied_training_traces(model, copied_traces):
    with pytest.raises(StlkitError, match="voids the coverage guarantee"):
        model.calibrate(copied_traces, Y)


def test_calibration_accepts_frequently_repeated_binary_traces():
    old, new = np.random.default_rng(0).integers(0, 2, (2, 200, 9))
    model = STLClassifier(derived=False).fit(old, old[:, 4]).calibrate(new, new[:, 4])
    assert model.predict_set(new)[np.arange(200), new[:, 4]].all()


def test_ragged_model_accepts_moderately_shorter_traces():
    model = STLClassifier(derived=False).fit([trace[:, : 27 + i % 4] for i, trace in enumerate(X)], Y)
    assert model.score(X_NEW[Y == "dip", :, :18], Y[Y == "dip"]) == 1
    with pytest.raises(StlkitError, match="too short"):
        model.predict(X_NEW[:, :, :3])


def test_step_windows_reject_different_sampling_rate(tmp_path):
    def sample_at(rate):
        return Traces.from_arrays(X, Y, time=np.arange(30) / rate)

    STLClassifier(derived=False).fit(sample_at(30)).save(tmp_path / "m.stl")
    model = STLClassifier.load(tmp_path / "m.stl")
    assert model.evaluate(sample_at(30.1)).accuracy == 1
    with pytest.raises(StlkitError, match=r"steps of 0\.03333 s, but these samples are 0\.01667 s apart"):
        model.predict(sample_at(60))


def test_calibration_accepts_a_few_duplicate_traces(model):
    assert model.calibrate(np.concatenate([X[:5], X_CAL[5:]]), Y).predict_set(X_NEW).shape == (60, 3)


def test_refitting_discards_calibration(model):
    model.calibrate(X_CAL, Y).fit(X, Y)
    with pytest.raises(StlkitError, match="not calibrated"):
        model.predict_set(X)


def test_too_few_calibration_traces_warn(model):
    with pytest.warns(UserWarning, match="Every set holds dip"):
        model.calibrate(X_CAL[:45], Y[:45])


def make_data_with_nan():
    data = X.copy()
    data[7, :, 3] = np.nan
    return data


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda model: model.set_params(code="long").fit(X, ["a"] * 60), "at least two classes"),
        (lambda model: model.fit(X, Y[:5]), "60 traces"),
        (lambda model: model.fit(X, [0.0, 1.0, np.nan] * 20), "label of trace 2 is missing"),
        (lambda model: model.fit(X, pd.Series([None, *Y[1:]], dtype="string")), "trace 0 is missing"),
        (lambda model: model.fit(X, X[:, 0, :1]), "not measurements"),
        (lambda model: model.fit(np.ones_like(X), Y), "No signal differs"),
        (lambda model: model.fit([[0.3] * 5, [0.1 + 0.2] * 5], ["a", "b"]), "No signal differs"),
        (lambda model: model.fit(make_data_with_nan(), Y), r"`x0` is missing \(NaN\) at step 3 of trace `7`"),
        (lambda model: model.set_params(code="short").fit(X, Y), "code"),
        (lambda model: model.predict(make_data_with_nan()), "of trace `7`"),
        (lambda model: model.predict(X[:, :1]), "reads 2 signals, but X has 1"),
        (lambda model: model.predict({"x0": X[:, 0]}), "no signal `x1`"),
        (lambda model: model.predict(X[:, :, :10]), "too short for the model: it has 10 samples"),
        (lambda model: model.calibrate(X_CAL, ["new"] * 60), "no class `new`"),
        (lambda model: model.calibrate(X_CAL, Y, alpha=1.5), "alpha"),
    ],
)
def test_invalid_input_is_rejected(model, action, message):
    with pytest.raises(StlkitError, match=message) as caught:
        action(model)
    assert isinstance(caught.value, ValueError) == (message not in ("code", "alpha"))


def test_predict_before_fit_raises_not_fitted_error():
    with pytest.raises(NotFittedError):
        STLClassifier().predict(X)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("format 2", "format 99"),
        ("window=30 steps", "window=0"),
        ("[1, -1, -1]", "[1, -1]"),
        ("[1, -1, -1]", "[1, 0, -1]"),
        ("let dip", "let gone"),
        ('{"dip": 0', '{"pip": 0'),
        ('"signals"', ""),
    ],
)
def test_corrupt_model_file_is_rejected(model, tmp_path, old, new):
    model.calibrate(X_CAL, Y).save(path := tmp_path / "m.stl")
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(StlkitError):
        STLClassifier.load(path)
