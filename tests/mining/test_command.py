import json
import pickle
from pathlib import Path

import pytest

from stlkit.checking import make_file_sources
from stlkit.cli.main import main
from stlkit.io.options import ReadOptions
from stlkit.language.syntax import SourceFile
from stlkit.mining import mine_parameters


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("names.stl").write_text("signal v = `Speed [km/h]`\nparam top in [0, 50] step 0.5  # km/h\n")
    Path("s.stl").write_text('include "names.stl"\n# The limit\nrequire slow = always (v <= top)\n')
    for name, peak in zip("abcd", [1.6, 0.4, 1.8, 1.8], strict=True):
        Path(f"{name}.csv").write_text(f"time,Speed [km/h]\n0,0\n0.5,{peak}\n1,0\n")


def test_completed_spec_passes_and_keeps_comments(capsys):
    Path("out").mkdir()
    assert main(["mine", "s.stl", "*.csv", "--json", "-o", "out/mined.stl"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["parameters"] == {"top": 2.0}
    assert (report["set_by"]["top"]["log"], report["set_by"]["top"]["time"]) == ("c.csv", 0.5)
    assert "const top = 2  # km/h" in Path("out/mined.stl").read_text()
    assert main(["check", "out/mined.stl", "*.csv"]) == 0


def test_report_shows_pareto_front_and_unmet_requirements(capsys):
    with open("s.stl", "a") as spec:
        spec.write("""
            param wait in [0, 9s] step 0.5s  param calm in [0, 5] step 0.5
            require settles = always[wait, inf] (v <= calm)
            require moving = always (v > 0)""")
    assert main(["mine", "s.stl", "*.csv", "--html", "page.html"]) == 1
    report = " ".join(capsys.readouterr().out.split())
    assert "wait and calm trade off" in report
    assert "moving has no parameter, and fails on 4 logs" in report
    assert "calm against wait" in Path("page.html").read_text()


def test_missing_log_and_overwriting_an_input_are_errors(capsys):
    assert main(["mine", "s.stl", "a.csv", "missing.csv", "-o", "mined.stl"]) == 2
    assert "missing.csv" in capsys.readouterr().err
    assert not Path("mined.stl").exists()
    assert main(["mine", "s.stl", "-o", "a.csv", "b.csv"]) == 2
    assert main(["mine", "s.stl", "-o", "s.stl", "b.csv"]) == 2


@pytest.mark.parametrize("worker_count", [2, 4])
def test_result_is_independent_of_worker_count_and_order(worker_count):
    def map_in_reverse(function, items, label):
        copies = [pickle.loads(pickle.dumps(function)) for _ in range(worker_count)]
        return reversed([copies[index % worker_count](item) for index, item in enumerate(reversed(items))])

    spec_file = SourceFile("s.stl", Path("s.stl").read_text())
    sources = make_file_sources(sorted(Path().glob("*.csv")), ReadOptions())
    assert mine_parameters(spec_file, sources, map_in_reverse) == mine_parameters(
        spec_file, sources, lambda function, items, _: map(function, items)
    )
