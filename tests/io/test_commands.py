import json
from dataclasses import fields

import stlkit
from stlkit.cli.main import main
from stlkit.io.options import ReadOptions
from stlkit.language import parse_spec
from stlkit_plugins.sources.table import TableSource

TIMES = [*range(20), 500, 500, 501]
LOG = "time_ms,Speed [km/h],speed,mode,level\n" + "".join(
    f"{time},{index},{-999 if index == 3 else 1},idle,{'oops' if index == 5 else 2}\n"
    for index, time in enumerate(TIMES)
)


def test_inspect_reports_inferred_layout_as_json(write_file, capsys):
    assert main(["inspect", write_file(LOG), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    first, second, third = report["signals"]
    assert (report["rows"], report["duration"], report["tables"][0]["time"]) == (23, 0.501, ["time_ms"])
    assert (first["highest"], round(first["interval"], 9), first["gaps"], first["repeated_times"]) == (22, 0.001, 1, 1)
    assert (first["longest_gap"]["start"], first["longest_gap"]["end"]) == (0.019, 0.5)
    assert (second["suspect"], third["words"]) == (-999, ["idle"])
    assert "line 7" in report["unreadable"]["level"]
    (signal,) = parse_spec("\n".join(report["signal_lines"]), "pasted").signals.values()
    assert (signal.name, signal.column) == ("speed_km_h", "Speed [km/h]")


def test_inspect_prints_terminal_summary(write_file, capsys):
    assert main(["inspect", write_file(LOG), "--missing", "oops", "--missing", "-999"]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert "23 rows and 4 signals, from 0 ms to 501 ms" in output
    assert "Every signal: a gap of 481 ms, from 19 ms to 500 ms." in output
    assert "23 (1 missing)" in output


def test_every_option_is_a_flag_and_an_option_of_table(capsys):
    main(["inspect", "--help"])
    flags = capsys.readouterr().out.split()
    assert all("--" + option.name.replace("_", "-") in flags for option in fields(ReadOptions))
    assert {option.name for option in fields(TableSource)} == {"path", *(option.name for option in fields(ReadOptions))}


def test_table_source_forwards_options(write_file):
    write_file("d;h;x\n01/02/2024;10:00:02;-200\n01/02/2024;10:00:00;1\n")
    options = 'time=["d", "h"], date_order="dmy", sort=true, missing=-200'
    spec = write_file(f'data drive = table("*.csv", {options})\nrequire r = always (x > 0)\ncheck on drive\n', "a.stl")
    assert main(["run", spec]) == 3
    assert stlkit.read_log("log.csv", time=["d", "h"], date_order="dmy", sort=True).end == 2
