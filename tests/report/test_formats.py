import csv
import io
import json
import re

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from stlkit import check, parse
from stlkit.language import parse_spec
from stlkit.report.downsampling import downsample_line, rasterize_intervals
from stlkit.report.html import render_html_page
from stlkit.report.json import render_json
from stlkit.report.reporters import CsvReporter
from stlkit.report.terminal import print_report
from stlkit.results import Code, Figure, Line, Note, Plot, Report, Table
from tests.report.samples import MARKUP_TEXT, make_sample_report


@pytest.fixture
def render_terminal(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)

    def render(results, full=False):
        print_report(results if isinstance(results, dict) else {"": Report(results)}, full)
        return capsys.readouterr().out

    return render


def test_terminal_escapes_user_text(render_terminal):
    output = render_terminal({MARKUP_TEXT: make_sample_report(MARKUP_TEXT)})
    assert "\x1b" not in output
    assert "[red]" in output
    assert "\\x1b[2J" in output


def test_color_follows_force_color_and_no_color(render_terminal, monkeypatch):
    blocks = [Note("FAIL", "bad"), Code("always (x > 0)")]
    assert render_terminal(blocks) == "FAIL\nalways (x > 0)\n"
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "\x1b[31mFAIL\x1b[0m\n\x1b[35malways" in render_terminal(blocks)
    monkeypatch.setenv("NO_COLOR", "1")
    assert render_terminal(blocks) == "FAIL\nalways (x > 0)\n"


def test_wide_table_fits_80_columns_without_losing_cells(render_terminal):
    classes = [f"クラス {index}" for index in range(50)]
    rows = [[name, *range(1000 + 50 * row, 1050 + 50 * row)] for row, name in enumerate(classes)]
    output = render_terminal(
        [Table("Confusion", ["true", *classes], rows), *make_sample_report("long name " * 7).get_blocks()]
    )
    assert max(map(cell_len, output.splitlines())) <= 80
    assert {str(count) for count in range(1000, 3500)} <= set(output.split())


def test_truncated_table_retains_failed_rows(render_terminal):
    rows = [[f"log{index}", Note("fail", "bad") if index == 444 else Note("pass", "good")] for index in range(500)]
    output = render_terminal([Table("", ["log", "verdict"], rows)])
    assert "log444  fail" in output
    assert "440 more rows" in output
    assert render_terminal([Table("", ["log", "verdict"], rows)], full=True).count("pass") == 499


def test_wrapped_code_parses_to_the_same_spec(render_terminal):
    text = "require r = always (" + " and ".join(f"`a long column name {i}` > {i}" for i in range(9)) + ")"
    output = render_terminal([Code(text)])
    assert output.count("\n") > 2
    assert parse_spec(output) == parse_spec(text)


def test_multi_step_report_starts_with_an_overview(render_terminal):
    output = render_terminal({"first": Report([Note("Fine.")]), "second": Report([Note("Bad."), Note("Because.")])})
    assert re.match(r"step +result\n.*\nfirst +Fine.\nsecond +Bad.\n\n━━ second", output)


def test_json_is_strict():
    data = {"values": np.array([np.inf, -np.inf, np.nan, 1.5]), np.int64(1): np.True_, "f": parse("x > 0")}
    expected = {"values": ["inf", "-inf", None, 1.5], "1": True, "f": "x > 0"}
    assert json.loads(render_json({"": Report([], data)})) == expected


def test_csv_escapes_spreadsheet_formulas():
    cells = ["=1+1", " @SUM(A1)", "+x", "-2+3", "\t=1", "-1", -1.5, 'a,"b"\nc']
    text = CsvReporter().render({"": Report([Table("", ["=title"], [[cell] for cell in cells])])})
    first_column = [row[0] for row in csv.reader(io.StringIO(text))]
    assert first_column == ["'=title", "'=1+1", "' @SUM(A1)", "'+x", "'-2+3", "'\\t=1", "-1", "-1.5", 'a,"b"\nc']


@given(st.integers(0, 19_999), st.integers(0, 19_999), st.integers(0, 19_999))
def test_downsampling_preserves_extrema_and_nan(spike, dip, gap):
    x, y = np.arange(20_000.0) ** 1.5, np.sin(np.arange(20_000.0))
    y[spike], y[dip], y[gap] = 9, -9, np.nan
    sampled_x, sampled_y = downsample_line(x, y, 50)
    assert len(sampled_x) <= 201
    assert {x[spike], x[dip], x[gap], x[0], x[-1]} <= set(sampled_x)
    assert np.array_equal(sampled_y, y[np.searchsorted(x, sampled_x)], equal_nan=True)


def test_zero_length_interval_covers_a_cell_and_bad_tone_has_priority():
    intervals = [(50, 50, "bad"), (0, 59, "warning"), (100, 100, "bad")]
    assert rasterize_intervals(intervals, 0, 100, 5) == ["warning", "warning", "bad", "plain", "bad"]
    assert rasterize_intervals([(0, 0, "bad")], 0, 0, 2) == ["bad", "bad"]


def test_html_size_is_bounded_for_a_long_log():
    x = np.arange(1e6)
    episodes = [(start, start + 3, "bad") for start in range(0, 1_000_000, 20)]
    plot = Plot("y", [Line("y", x, np.random.default_rng(0).normal(size=len(x)), style="held")], shaded=episodes)
    assert len(render_html_page({"": Report([Figure("Long", "time", [plot])])})) < 100_000


def test_result_converts_to_data_frame_html_and_plot():
    matplotlib.use("agg")
    result = make_sample_report("name")
    assert result.to_frame().iloc[0].tolist() == ["name", "name", "name > 0", 1.5]
    assert "<svg" in result._repr_html_()
    assert "<html" not in result._repr_html_()
    figure = result.plot()
    assert len(figure.axes) == 2
    matplotlib.pyplot.close(figure)


def test_report_forwards_the_status_of_a_failed_check():
    failed = check("always (x > 0)", {"x": [1, -1]})
    assert Report([], value=failed).status == "fail"


def test_html_omits_figures_beyond_the_limit(monkeypatch):
    monkeypatch.setattr("stlkit.report.html.MAX_FIGURES", 1)
    page = render_html_page({"": Report([Figure("Repeated", "time", [])] * 3)})
    assert page.count("<figure>") == 1
    assert "2 more plots" in page
