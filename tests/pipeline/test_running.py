from collections import Counter
from pathlib import Path

import pytest

import stlkit
from stlkit.errors import DataError, StlkitError
from stlkit.language.ast import Number
from stlkit.plugin import Registry
from tests.pipeline import fake_plugin

SPEC_PREFIX = (
    "data all = fake_source()\nsplit all into train 50%, cal 25%, test 25%\nlearn m = fixed_learner() on train\n"
)


@pytest.fixture(autouse=True)
def isolate_test(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fake_plugin.LEARNER_INPUTS.clear()


def run_spec(text):
    return stlkit.run(text, plugins=[fake_plugin])


def test_results_follow_step_order():
    results = run_spec(
        SPEC_PREFIX + 'score s = fixed_calibrator(m) on cal\nevaluate s on test\nsave s to "m.stl"\n'
        "data late = fake_source(seed=1)\nrequire calm = always (double(x) < 5)\ncheck on late\ncheck on late"
    )
    assert list(results) == [
        "all",
        "split all",
        "m",
        "s",
        "evaluate s on test",
        "save s",
        "late",
        "check on late",
        "check on late (2)",
    ]
    assert results.status == "fail"
    assert str(results).startswith("step")
    assert "<h2>check on late</h2>" in results._repr_html_()
    assert results["m"].classes == ("low", "high")
    assert results["m"].to_json()["tables"][0]["rows"] == [["x"], ["y"]]
    assert results["evaluate s on test"].to_json()["accuracy"] == 1
    assert Counter(outcome.verdict for outcome in results["check on late"]) == {"pass": 30, "fail": 30}


@pytest.mark.parametrize(
    ("step", "message", "span_text"),
    [
        ("learn n = fixed_lerner() on train", "Did you mean `fixed_learner`?", "fixed_lerner"),
        ("learn n = fixed_learner(mod=1) on train", "Did you mean `mode`?", "mod=1"),
        ('learn n = fixed_learner(mode="quick") on train', 'should be "fast" or "slow", not "quick"', 'mode="quick"'),
        ("learn n = fixed_learner(mode=fast) on train", 'A string needs quotes: "fast"', "fast"),
        ("learn n = fixed_learner(3) on train", "should be a formula, not 3", "3"),
        ('learn n = fixed_learner(delay="soon") on train', "should be a duration", 'delay="soon"'),
        (
            'learn n = fixed_learner(notes_path="gone.txt") on train',
            "There is no file gone.txt",
            'notes_path="gone.txt"',
        ),
        ("learn n = fixed_learner(x > 0, formula=x > 1) on train", "given twice", "formula=x > 1"),
        ("learn n = fixed_learner(F(xx > 0)) on train", "`train` has no signal `xx`", "xx"),
        ("learn n = fixed_learner(doubel(x) > 0) on train", "Did you mean `double`?", "doubel(x)"),
        ("learn n = copy_learner() on train", "requires the option `model`", "copy_learner"),
        ("learn n = copy_learner(m, m) on train", "takes 1 option", "m"),
        ("learn n = fixed_learner()", "needs data", "learn n = fixed_learner()"),
        ("learn n = fixed_learner() on trian", "Did you mean `train`?", "trian"),
        ("learn n = fixed_learner() on m", "is a model (`binary_model`); expected data", "m"),
        ("learn n = fixed_calibrator(m) on train", "Start the step with `score`", "fixed_calibrator"),
        ("data d = fake_source(n=0)", "should be greater than or equal to 1, not 0", "n=0"),
        ("data d = fake_source(n=true)", "not true", "n=true"),
        ("data d = fake_source() score s = fixed_calibrator(d) on cal", "should be a model, not data", "d"),
        (
            "learn r = rules_learner([x > 0]) on train score s = fixed_calibrator(r) on cal",
            "not a set of formulas",
            "r",
        ),
        ("score s = fixed_calibrator(m) on cal learn n = copy_learner(s) on train", "should be `binary_model`", "s"),
        ("score s = fixed_calibrator(later) on cal learn later = fixed_learner() on train", "No earlier step", "later"),
        ("evaluate train on test", "expected a model", "train"),
        ('save train to "a.stl"', "`train` is data", "train"),
        ('save m to "nowhere/a.stl"', "Cannot write nowhere/a.stl", 'save m to "nowhere/a.stl"'),
        ('save m to "spec.stl"', "would overwrite", 'save m to "spec.stl"'),
        ('save m to "a.stl" save m to "./a.stl"', "An earlier step also saves", 'save m to "./a.stl"'),
        ('graph g = name_lister(m) on all save g to "a.stl"', "cannot be saved as a `.stl` file", 'save g to "a.stl"'),
        ("check on test", "no requirement", "check on test"),
        ("require r = always (z > 0) check on test", "`test` has no signal `z`", "z"),
        ("require r = always (doubel(x) > 0) check on test", "Did you mean `double`?", "doubel(x)"),
    ],
)
def test_spec_error_has_span_and_precedes_execution(step, message, span_text):
    Path("spec.stl").write_text(SPEC_PREFIX + step)
    with pytest.raises(StlkitError) as error_info:
        run_spec("spec.stl")
    span = error_info.value.span
    assert message in str(error_info.value)
    assert (span.line, span.text[span.start : span.end]) == (4, span_text)
    assert not fake_plugin.LEARNER_INPUTS


def test_spec_without_steps_suggests_check_command():
    with pytest.raises(StlkitError, match="stlkit check"):
        run_spec("require r = always (x > 0)")


def test_unchecked_requirements_produce_warning():
    assert "Skipped 1 requirement" in str(run_spec(SPEC_PREFIX + "require r = always (x > 9)")["requirements"])


def test_options_are_converted_and_paths_are_relative_to_spec():
    Path("project").mkdir()
    Path("project/notes.txt").touch()
    Path("project/spec.stl").write_text(
        SPEC_PREFIX + 'learn n = fixed_learner(notes_path="notes.txt") on train\nsave n to "n.stl"'
    )
    run_spec("project/spec.stl")
    assert Path("project/n.stl").exists()
    learner = Registry([fake_plugin]).create_component("fixed_learner", "x > 1", delay=2)
    assert (learner.formula, learner.delay) == (stlkit.parse("x > 1"), Number(2))


def test_formula_options_keep_let_names():
    results = run_spec(
        SPEC_PREFIX + "let up = x > 1\ngraph g = name_lister([up, y > 2]) on all\ngraph h = name_lister(m) on all"
    )
    assert (str(results["g"]), str(results["h"])) == ("up y > 2", "high")


def test_learners_use_aliases_and_saved_models_use_columns():
    run_spec(
        'signal level = x\ndata all = fake_source()\nlearn m = fixed_learner(F(level > 2)) on all\nsave m to "m.stl"'
    )
    assert list(fake_plugin.LEARNER_INPUTS[0].signals) == ["level", "y"]
    assert "let high = eventually (x > 2)" in Path("m.stl").read_text()
    reloaded = run_spec('signal level = x\ninclude "m.stl"\ndata new = fake_source(seed=1)\nevaluate m on new')
    assert reloaded["evaluate m on new"].to_json()["accuracy"] == 1


def test_save_step_selects_reporter_by_extension():
    run_spec(SPEC_PREFIX + 'save m to "m.csv"')
    assert Path("m.csv").read_text() == "signal\nx\ny\n"


@pytest.mark.parametrize(
    "steps",
    [
        "score s = fixed_calibrator(m) on train",
        "score s = fixed_calibrator(m) on all",
        "learn n = copy_learner(m) on cal score s = fixed_calibrator(n) on cal",
        "learn n = copy_learner(m) on cal score s = fixed_calibrator(n) on train",
        "learn n = fixed_learner(extra_data=cal) on train score s = fixed_calibrator(n) on cal",
        "data copy = fake_source() score s = fixed_calibrator(m) on copy",
        "split all into a 50%, b 50% seed 1 score s = fixed_calibrator(m) on b",
        "score s = fixed_calibrator(m) on cal score t = fixed_calibrator(s) on train",
    ],
)
def test_calibration_rejects_training_traces(steps):
    with pytest.raises(DataError, match="voids the coverage guarantee"):
        run_spec(SPEC_PREFIX + steps)


def test_evaluation_flags_training_traces():
    results = run_spec(SPEC_PREFIX + "evaluate m on train evaluate m on test")
    assert [results[f"evaluate m on {part}"].seen_in_training for part in ("train", "test")] == [
        True,
        False,
    ]


def test_saved_model_retains_training_fingerprints():
    run_spec(SPEC_PREFIX + 'save m to "m.stl"')
    prefix = 'include "m.stl"\ndata all = fake_source()\nsplit all into train 50%, cal 25%, test 25%\n'
    assert run_spec(prefix + "score s = fixed_calibrator(m) on cal")["s"].limit == 0.5
    with pytest.raises(DataError, match="voids the coverage guarantee"):
        run_spec(prefix + "score s = fixed_calibrator(m) on train")


def write_identical_files(get_value):
    rows = [f"{trace},{step},{get_value(trace)},{trace % 2}" for trace in range(40) for step in range(2)]
    for name in ("a.csv", "b.csv"):
        Path(name).write_text("\n".join(["trace,step,x,label", *rows]))
    return 'data a = table("a.csv") data b = table("b.csv") learn m = fixed_learner() on a save m to "m.stl" '


def test_calibration_rejects_copied_training_file():
    for prefix in write_identical_files(lambda trace: trace / 7), 'include "m.stl" data b = table("b.csv") ':
        with pytest.raises(DataError, match="voids the coverage guarantee"):
            run_spec(prefix + "score s = fixed_calibrator(m) on b")


def test_calibration_accepts_coincidentally_equal_traces():
    steps = write_identical_files(lambda trace: 3 * (trace % 2)) + "score s = fixed_calibrator(m) on b"
    assert str(run_spec(steps)["a"]) == "40 traces in 2 classes, with 1 signal (x), from a.csv."


def test_calibration_accepts_other_data_with_equal_ids():
    assert (
        run_spec(SPEC_PREFIX + "data new = fake_source(seed=1) score s = fixed_calibrator(m) on new")["s"].limit == 0.5
    )


def test_split_rejects_empty_part():
    with pytest.raises(DataError, match="`b` would be empty"):
        run_spec("data one = fake_source(n=1) split one into a 50%, b 50%")


def test_built_in_graph_builder_evaluates_plugin_functions():
    results = run_spec(
        "data ward = drug_trial()\nlet dosed = always[0, 3 steps] (double(drug) > 0)\n"
        "graph g = stlcd([dosed, eventually[4 steps, 5 steps] (temperature < 100)]) on ward\n"
        'save g to "g.stl"'
    )
    assert [(edge.cause, edge.effect) for edge in results["g"].edges] == [("drug", "temperature")]
    assert run_spec('include "g.stl" data ward = drug_trial() check on ward').status == "pass"
