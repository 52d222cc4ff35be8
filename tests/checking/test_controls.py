import hashlib
import json
import os
from datetime import datetime, time, timedelta
from importlib import metadata
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import stlkit
from stlkit.cli.main import main
from stlkit.errors import DataError, SpecError

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released" / "13dbd36"
SPEC = """# The header of the file.

const limit = 100
const deadline = 2s
const tolerance = 5%
const gear_name = "D"
signal speed = `Speed [km/h]`

# ----------
# REQ-1: The speed stays
#   below the limit.
require speed_limit = always (speed < limit)
require speed_drops = always (brake > 0.5 -> eventually[0, deadline] (speed < 50))  # Not a description.
"""
LOGS = {
    "good": [(40, 0), (90, 1), (70, 0), (40, 0), (40, 0), (40, 0)],
    "fast": [(120, 0), (90, 1), (70, 0), (40, 0), (40, 0), (130, 0)],
    "idle": [(10, 0)] * 6,
}


def write_log(path, rows):
    Path(path).parent.mkdir(exist_ok=True)
    lines = [f"{index},{speed},{brake}\n" for index, (speed, brake) in enumerate(rows)]
    Path(path).write_text("time [s],Speed [km/h],brake\n" + "".join(lines))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("car.stl").write_text(SPEC)
    for name, rows in LOGS.items():
        write_log(f"{name}.csv", rows)


@pytest.fixture
def run_check(capsys):
    def run_command(*arguments):
        status = main(["check", *arguments])
        output = capsys.readouterr()
        return status, output.out + output.err

    return run_command


def test_description_is_in_every_report(run_check):
    description = "REQ-1: The speed stays below the limit."
    assert stlkit.check("car.stl", "good.csv").descriptions == {"speed_limit": description}
    for log in ("good.csv", "fast.csv"):
        reports = ["--junit", "r.xml", "--html", "r.html", "--report", "csv=r.table", "--report", "json=r.out"]
        assert description in run_check("car.stl", log, *reports)[1]
        for suffix in ("xml", "html", "table", "out"):
            assert description in Path(f"r.{suffix}").read_text()


def test_descriptions_and_names_stay_text(run_check):
    description, name = '=HYPERLINK("x") [bold]<script>&amp;]]>\x1b[2J', "@<i>[red]"
    Path("odd.stl").write_text(f"# {description}\nrequire `{name}` = always (brake < 1)")
    _, output = run_check("odd.stl", "good.csv", "--junit", "r.xml", "--html", "r.html", "--report", "csv=r.table")
    escaped = description.replace("\x1b", "\\x1b")
    assert escaped in output
    assert name in output
    assert ElementTree.parse("r.xml").find(".//testcase//property").get("value") == escaped
    assert "<script>" not in Path("r.html").read_text()
    assert "<i>[red]" not in Path("r.html").read_text()
    assert "'=HYPERLINK" in Path("r.table").read_text()


def test_reports_record_version_digests_and_options(run_check):
    Path("all.stl").write_text('include "car.stl"\n')
    digests = {name: hashlib.sha256(Path(name).read_bytes()).hexdigest() for name in ("all.stl", "car.stl", "good.csv")}
    _, output = run_check("all.stl", "good.csv", "--set", "limit=95", "--json", "--junit", "r.xml")
    assert json.loads(output)["provenance"] == {
        "stlkit": metadata.version("stlkit"),
        "specs": {name: digests[name] for name in ("all.stl", "car.stl")},
        "logs": {"good.csv": digests["good.csv"]},
        "options": {"set": {"limit": "95"}},
    }
    values = [item.get("value") for item in ElementTree.parse("r.xml").iterfind("testsuite/properties/property")]
    assert values == [metadata.version("stlkit"), "--set limit=95", *digests.values()]


def test_library_is_recorded_by_name_not_by_path():
    Path("all.stl").write_text('include "stlkit:patterns"\ninclude "car.stl"\n')
    assert set(stlkit.check("all.stl", "good.csv").provenance.spec_digests) == {"all.stl", "car.stl", "stlkit:patterns"}


def test_log_that_changed_after_the_check_has_no_digest():
    result = stlkit.check("car.stl", ["good.csv", "idle.csv"])
    write_log("good.csv", LOGS["fast"])
    assert [digest is None for digest in result.provenance.log_digests.values()] == [True, False]


def test_select_allows_absent_signals(run_check):
    Path("partial.csv").write_text("time [s],Speed [km/h]\n0,1\n1,2\n")
    assert run_check("car.stl", "partial.csv")[0] == 2
    assert run_check("car.stl", "partial.csv", "--select", "*_limit")[0] == 0
    assert len(stlkit.check("car.stl", "good.csv", select=["speed_drops", "*limit"])) == 2
    for _ in range(2):  # The pattern matches the report file, which is no input.
        assert run_check("car.stl", "good.csv", "--select", "*", "--junit", "r.xml")[0] == 0


def test_explain_prints_tracks_and_rejects_an_unknown_name(capsys):
    assert main(["check", "car.stl", "good.csv", "--explain", "speed_drops"]) == 0
    assert "█ true" in capsys.readouterr().out
    assert main(["check", "car.stl", "good.csv", "--explain", "speed_drop"]) == 2
    assert "speed_drops" in capsys.readouterr().err


def test_set_overrides_constants(run_check):
    assert run_check("car.stl", "good.csv", "--set", "limit=80")[0] == 1
    assert run_check("car.stl", "good.csv", "--set", "deadline = 1500ms", "--set", "gear_name=N")[0] == 1
    assert run_check("-f", "always[0, span] (brake < top)", "good.csv", "--set", "top=2", "--set", "span=3s")[0] == 0
    assert stlkit.check("car.stl", "fast.csv", constants={"limit": np.float32(140)})["speed_limit"].robustness == 10
    spec = "param top in [0, 9] const twice = 2 * base const base = 1 require r = always (brake < top + twice)"
    assert stlkit.check(spec, "good.csv", constants={"top": 3, "base": 2}).robustness == 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--select", "speed_limt"], "Did you mean `speed_limit`?"),
        (["--select", "speed_limit", "--select", "x*"], "no requirement matches `x*`"),
        (["--set", "limt=3"], "Did you mean `limit`?"),
        (["--set", "limit"], "needs NAME=VALUE"),
        (["--set", "limit=1", "--set", "limit=2"], "two values"),
        (["--set", "limit=fast"], "must be a plain number"),
        (["--set", "limit=1,5"], "separator"),
        (["--set", "limit=1 require r = true"], "contains a statement"),
        (["--set", "deadline=300"], "must be a duration with a unit"),
        (["--set", "tolerance=10"], "must be a percentage"),
        (["--start", "soon"], "is not a time"),
        (["--start", "9s"], "nothing remains"),
        (["--start", "3", "--end", "2"], "nothing remains"),
        (["--end", "12:00"], "is not on the clock"),
        (["--end", "2 steps"], "has a unit that does not apply"),
        (["--reference", "idle.csv"], "no requirement reads the reference"),
        (["--baseline", "absent.json"], "Cannot read the baseline"),
        (["--baseline", "car.stl"], "is not the JSON report"),
        (["--baseline", str(RELEASED_DIRECTORY / "ships.predictions.json")], "is not the JSON report"),
    ],
)
def test_invalid_flag_is_an_error(run_check, arguments, message):
    status, output = run_check("car.stl", "good.csv", *arguments)
    assert status == 2
    assert message in output


@pytest.mark.parametrize(
    ("start", "end", "episode_count"),
    [("1", "4", 0), ("start+1s", "end-1s", 0), ("999ms", "4.5s", 1), (1, None, 1), (timedelta(0), 99, 2), (1, 5, 1)],
)
def test_range_includes_its_bounds_and_held_values(start, end, episode_count):
    assert len(stlkit.check("car.stl", "fast.csv", start=start, end=end)["speed_limit"].episodes) == episode_count


def test_range_is_on_the_clock_of_the_log():
    timestamps = np.datetime64("2027-01-08T23:59:58.1") + np.arange(5) * np.timedelta64(1, "s")
    data, formula = {"x": [9, 0, 0, 0, 9]}, "always (x < 1)"
    for start, end in [("23:59:59.1", time(0, 0, 2)), (datetime(2027, 1, 8, 23, 59, 59, 100000), "3s")]:
        assert stlkit.check(formula, data, timestamps, start=start, end=end)
    assert "2027-01-09 00:00:02.100" in stlkit.check(formula, data, timestamps, start="0:00").explanation
    assert stlkit.check(formula, data, 1000.1 + np.arange(5), start="1001.1 s", end=1004)
    assert stlkit.check(formula, data, start="step 1", end=3)
    with pytest.raises(DataError, match="before the first row"):
        stlkit.check(formula, data, 1000 + np.arange(5), start="1s")


def test_value_held_at_the_start_is_no_sample_and_still_expires():
    times = np.arange(100) / 10
    ramp = {"x": times}
    assert stlkit.check("always (rate(x) < 1.01)", ramp, times, start=5.05)
    assert stlkit.check("initially (not updated(x))", ramp, times, start=5.05)
    spec, sparse = "signal x hold 3s require r = always (x > 0)", {"time": [0, 1, 10], "x": [1, 1, 1]}
    assert stlkit.check(spec, sparse, start=2, end=3.9).verdict == "pass"
    assert stlkit.check(spec, sparse, start=2, end=4.1).verdict == "inconclusive"
    assert stlkit.check(spec, sparse, start=5, end=6).verdict == "inconclusive"


@pytest.mark.parametrize("formula", ["always (x > 1 -> eventually[0, 0.3s] (x < 0))", "always (mean[-0.5s, 0](x) < 1)"])
def test_range_equals_a_log_of_those_rows(formula):
    times, values = np.arange(20_000) / 10, np.random.default_rng(0).normal(size=20_000)
    actual = stlkit.check(formula, {"x": values}, times, start=1700.3, end=1900)
    expected = stlkit.check(formula, {"x": values[17_003:19_001]}, times[17_003:19_001])
    assert (actual.robustness, actual.episodes, actual.explanation) == (
        expected.robustness,
        expected.episodes,
        expected.explanation,
    )


def test_vacuous_pass_is_skipped_or_fails(run_check):
    assert run_check("car.stl", "idle.csv", "--junit", "r.xml")[0] == 0
    root = ElementTree.parse("r.xml").getroot()
    assert (root.get("skipped"), root.find(".//skipped/..").get("name")) == ("1", "speed_drops")
    status, output = run_check("car.stl", "idle.csv", "--fail-on-vacuous", "--junit", "r.xml", "--html", "r.html")
    assert (status, ElementTree.parse("r.xml").getroot().get("failures")) == (1, "1")
    assert "no log triggered it" in output
    assert stlkit.check("car.stl", ["idle.csv", "good.csv"], fail_on_vacuous=True)


def test_reference_follows_aliases_and_starts_at_zero(run_check):
    Path("same.stl").write_text('include "car.stl"\nrequire same = always (abs(speed - reference.speed) < 85)')
    rows = [f"{500 + index},{speed}\n" for index, (speed, _) in enumerate(LOGS["good"] * 2)]
    Path("golden.csv").write_text("time [s],Speed [km/h]\n" + "".join(rows))
    result = stlkit.check("same.stl", ["good.csv", "fast.csv"], select="same", reference="golden.csv")
    assert {outcome.log: outcome.robustness for outcome in result} == {"good.csv": 85, "fast.csv": -5}
    assert result.get_figures()
    assert run_check("same.stl", "fast.csv", "--select", "same", "--reference", "golden.csv", "--end", "4")[0] == 0
    assert "absent.csv" in run_check("same.stl", "good.csv", "--reference", "absent.csv")[1]
    assert "--reference LOG" in run_check("same.stl", "good.csv")[1]
    _, output = run_check("-f", "always (brake == reference.brake)", "good.csv", "--reference", "golden.csv")
    assert "the reference golden.csv has no signal `brake`" in output


def test_reference_in_memory():
    values, formula = np.arange(100.0), "always (x == reference.x)"
    data = {"time": values / 10, "x": values}
    assert stlkit.check(formula, data, reference={"time": values * 0.1, "x": values})
    short = {name: column[:50] for name, column in data.items()}
    assert stlkit.check("always (reference.x >= 0)", data, reference=short).verdict == "inconclusive"
    with pytest.raises(DataError, match="has no times"):
        stlkit.check(formula, data, reference={"x": values})
    with pytest.raises(DataError, match="2 traces"):
        stlkit.check(formula, data, reference={"x": np.zeros((2, 3))})
    with pytest.raises(SpecError, match="no formula has a name `y`"):
        stlkit.check(formula, data, constants={"y": 1})


def test_baseline_pairs_logs_across_directories(run_check):
    builds = {"a": ("good", "fast"), "b": ("fast", "good"), "c": ("good", "idle"), "d": ("good", "good")}
    for name, (old, new) in builds.items():
        write_log(f"old/{name}.csv", LOGS[old])
        write_log(f"new/{name}.csv", LOGS[new])
    write_log("new/d.csv", [(95, 0), *LOGS["good"][1:]])
    write_log("old/e.csv", LOGS["good"])
    Path("old.json").write_text(run_check("car.stl", "old", "--json")[1])
    for baseline in ("old.json", stlkit.check("car.stl", "old")):
        changes = stlkit.check("car.stl", "new", baseline=baseline).comparison.changes
        assert [(change.kind, os.path.basename(change.log)) for change in changes] == [
            ("new failure", "a.csv"),
            ("now vacuous", "c.csv"),
            ("margin shrank", "d.csv"),
            ("not checked", "e.csv"),
            ("not checked", "e.csv"),
            ("fixed", "b.csv"),
        ]
        assert changes[2][-2:] == (10, 5)
    status, output = run_check("car.stl", "new", "--baseline", "old.json", "--set", "limit=101")
    assert status == 1
    assert "new failure: 1" in output
    assert "The formula changed for speed_limit." in output
    assert "would overwrite" in run_check("car.stl", "new", "--baseline", "old.json", "--report", "json=old.json")[1]


def test_baseline_of_the_released_version_loads():
    spec, log, baseline = (RELEASED_DIRECTORY / f"plant.{suffix}" for suffix in ("stl", "csv", "results.json"))
    comparison = stlkit.check(spec, log, baseline=baseline).comparison
    assert (comparison.matched_count, comparison.changes, comparison.edited_requirements) == (2, [], [])


def test_baseline_without_margins_compares_robustness():
    result = stlkit.check("car.stl", "good.csv")
    report = result.to_json()
    for row in report["results"]:
        del row["margin"]
    Path("old.json").write_text(json.dumps(report, default=str))
    comparison = stlkit.check("car.stl", "good.csv", baseline="old.json", constants={"limit": 99}).comparison
    assert [(change.requirement, *change[-2:]) for change in comparison.changes] == [("speed_limit", 10, 9)]
