import re
from xml.etree import ElementTree

import numpy as np
import pytest

import stlkit
from stlkit.report.downsampling import rasterize_track
from stlkit.report.html import render_html_page
from stlkit.report.time_axis import find_ticks
from stlkit.results.blocks import Chart, Track
from stlkit.signals import Clock, Log, Series

SPEC = """
const limit = 60
let revving = rpm > 2000
let within(p, d) = eventually[0, d] p
# <script>alert(1)</script>
require responds = always (revving -> not (not within(speed > limit, 5s)))
"""
TIME = np.arange(200.0)
DRIVE = {"time": TIME, "rpm": 3000 * np.isin(TIME, [20, 21, 100]), "speed": np.where(TIME < 50, 50, 10)}


def get_charts(result):
    return [block for block in result.get_page_blocks() if isinstance(block, Chart)]


def test_close_ups_mark_trigger_and_deadline_and_keep_names():
    first, worst, overview = get_charts(stlkit.check(SPEC, DRIVE))
    assert first.markers == [("trigger", 20), ("deadline", 25)]
    assert worst.markers == [("trigger", 100), ("deadline", 105)]
    assert 10 < first.start < 20 < 25 < first.end < 35
    assert (overview.start, overview.end, overview.tracks) == (0, 199, [])
    tracks = {track.label: track for track in first.tracks}
    assert "within(speed > limit, 5s) = eventually[0, 5s] (speed > limit)" in tracks
    trigger = tracks["revving = rpm > 2000"]
    assert (trigger.times[1:-1].tolist(), trigger.truths.tolist()) == ([20, 22], [-1, 1, -1])
    assert tracks["speed > limit"].windows == [(20, 25)]
    assert [threshold.label for threshold in first.plots[1].thresholds] == ["limit = 60"]


def test_truth_at_one_instant_is_visible():
    track = Track("", 0, np.array([0, 50, 50, 100.0]), np.array([-1, 1, -1.0]))
    assert rasterize_track(track, 0, 100, 4) == ["false", "false", "changes", "false"]
    text = str(stlkit.check({"r": "always (rise(rpm > 0) -> speed > 60)"}, DRIVE).explain_requirement("r"))
    assert re.search(r"  rise\(rpm > 0\)\n▁+│▁+\n", text)


def test_plots_have_units_value_names_and_limits_between_samples():
    time, values = np.array([0, 1, 4, 5.0]), np.array([5, 5, 7, 5.0])
    view = Series(time, np.array([0, 0, 1, 0.0]), "text", ("Valid", "Fault", ""))
    log = Log(
        "log", {"state": Series(time, values, text_view=view), "v": Series(time, values, unit="V")}, 5, Clock("s")
    )
    state, voltage, age = get_charts(stlkit.check('always (state == "Valid" and v < 9 and age(v) < 2)', log))[0].plots
    assert (state.value_labels, state.thresholds[0].value) == ({5: "Valid", 7: "Fault"}, 5)
    assert voltage.y_label == "v [V]"
    assert np.nanmax(age.lines[0].y) == pytest.approx(3)


def test_declared_signal_has_the_unit_of_its_column():
    result = stlkit.check("signal v = `Speed [km/h]` require slow = always (v < 1)", {"Speed [km/h]": [0, 2]})
    assert get_charts(result)[0].plots[0].y_label == "v [km/h]"


def test_long_chart_plots_the_signal_inside_an_aggregate(monkeypatch):
    monkeypatch.setattr("stlkit.checking.charts.signal_plots._MAX_AGGREGATE_ROWS", 100)
    close_up, *_, overview = get_charts(stlkit.check("always (mean[-2s, 0](rpm) < 2000)", DRIVE))
    assert [plot.y_label for plot in close_up.plots] == ["mean[-2s, 0](rpm)", "rpm"]
    assert [plot.y_label for plot in overview.plots] == ["rpm"]


def test_ticks_are_round_times_of_the_clock():
    chart = Chart("", Clock("s", 1_700_000_000.288, "date", 3600), 0, 0.5, [])
    assert [label for _, label in find_ticks(chart, 100)][:2] == ["23:13:20.400+01:00", "23:13:20.600+01:00"]


def test_map_links_each_failure_and_user_text_stays_text():
    logs = [DRIVE | {"speed": np.full(200, 10.0 * index)} for index in range(10)]
    page = render_html_page({"": stlkit.check(SPEC, logs)})
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)" in page
    targets = re.findall(r'<a class="bad" title="[^"]*" href="#(\w+)"', page)
    assert len(set(targets)) == 7
    assert all(page.count(f'id="{target}"') == 1 for target in re.findall(r'href="#(\w+)"', page))


@pytest.mark.parametrize("time", [None, [0, 1, 1, 2.5, 3, 4]])
@pytest.mark.parametrize(
    "formula",
    [
        "always (`<b>` < 3)",
        "always (`<b>` < 99)",
        "initially (`<b>` > 3)",
        "eventually (`<b>` > 99)",
        "always (`<b>` > 2 -> next (`<b>` > 9))",
        "always (`<b>` > 2 -> once[0, 2 steps] (`<b>` > 9))",
        "always (`<b>` > 0 -> (`<b>` < 5) until[0, 3] (`<b>` > 9))",
        "always (mean[-2, 0](`<b>`) < 2)",
        "always (where(`<b>` > 2, 1, 0) < 1 / (`<b>` - 4))",
        "always false",
    ],
)
def test_every_kind_of_outcome_has_well_formed_charts(formula, time):
    result = stlkit.check({"r": formula}, {"<b>": [1, 2, 4, 8, 1, np.nan]}, time=time)
    elements = re.findall(r"<svg.*?</svg>", render_html_page({"": result}))
    assert elements
    for element in elements:
        assert {node.tag for node in ElementTree.fromstring(element).iter()} <= {"svg", "path", "text", "title"}
        assert not re.search(r' d="[^"]*(nan|inf)', element)
    assert re.search("[█▁▒│]{20}", str(result.explain_requirement("r")))
