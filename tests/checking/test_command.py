import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from stlkit.cli.main import main

SPECS_DIRECTORY = Path(__file__).parents[2] / "specs"
SPEC = """
signal rpm   = `Engine [rpm]`
signal speed = `Speed [km/h]`
require below_redline = always (rpm < 6500)
require pulls_away    = always (rpm > 2000 -> eventually[0, 2] speed > 60)
"""
HEADER = "Time,Engine [rpm],Speed [km/h]\n"
ROWS = {
    "good": [(900, 0), (2500, 40), (2500, 70), (900, 70), (900, 70)],
    "slow": [(900, 0), (2500, 10), (900, 19), (900, 15), (900, 0)],
    "short": [(900, 0), (900, 0), (2500, 10)],
    "idle": [(900, 0), (900, 0)],
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cruise.stl").write_text(SPEC)
    Path("logs").mkdir()
    for name, rows in ROWS.items():
        lines = [f"17:58:3{second}.5,{rpm},{speed}\n" for second, (rpm, speed) in enumerate(rows)]
        Path(f"logs/{name}.csv").write_text(HEADER + "".join(lines))


@pytest.fixture
def run_check(capsys):
    def run_command(*arguments):
        status = main(["check", *map(str, arguments)])
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in arguments and out else " ".join((out + err).split())

    return run_command


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        (["logs/good.csv"], 0, "PASS: 2 passed on logs/good.csv"),
        (["logs/good.csv"], 0, "Bounds without a unit are in seconds."),
        (
            ["logs/slow.csv"],
            1,
            "rpm rose above 2000 at 17:58:31.500; speed had to exceed 60 by 17:58:33.500 and reached 19",
        ),
        (["logs/short.csv"], 3, "is still open"),
        (["logs/short.csv", "--allow-pending"], 0, "counts as passed"),
        (["logs/idle.csv"], 0, "pulls_away passed vacuously. The trigger `rpm > 2000` never fired."),
        (["logs"], 1, "FAIL: 1 failed, 1 inconclusive, 6 passed (1 vacuously) on 4 logs"),
        (["logs/s*.csv", "logs/slow.csv"], 1, "on 2 logs"),
        (["logs/good.csv", "--missing", "900"], 3, "rpm is missing from 17:58:33.500"),
    ],
)
def test_statuses_and_reports(run_check, arguments, status, text):
    actual_status, report = run_check("cruise.stl", *arguments)
    assert actual_status == status
    assert text in report


def test_json_result(run_check):
    status, data = run_check("cruise.stl", "logs/slow.csv", "--json")
    expected = {
        "log": "logs/slow.csv",
        "requirement": "pulls_away",
        "verdict": "fail",
        "robustness": -41.0,
        "episodes": [{"start": 1, "end": 2, "worst": -41.0, "margin": -41.0}],
        "triggers": 1,
    }
    assert status == 1
    assert {key: data["results"][1][key] for key in expected} == expected


def test_json_encodes_infinity_as_string(run_check):
    _, data = run_check("-f", "always true", "-f", "eventually[0, 1h] false", "logs/good.csv", "--json")
    assert [entry["robustness"] for entry in data["results"]] == ["inf", None]


def test_summary_ranks_requirements_by_failures_and_logs_by_margin(run_check):
    summary = run_check("cruise.stl", "logs", "--json")[1]["summary"]
    assert [(entry["requirement"], entry["failed"]) for entry in summary["requirements"]] == [
        ("pulls_away", 1),
        ("below_redline", 0),
    ]
    assert [(Path(entry["log"]).stem, entry["robustness"]) for entry in summary["logs"]] == [
        ("slow", -41),
        ("short", None),
        ("good", 10),
        ("idle", 1100),
    ]


@pytest.mark.parametrize("content", [b"", HEADER.encode(), b"\x00\xff\x01", b"to,do\nmilk,eggs\n"])
def test_unreadable_log_is_reported_and_others_are_checked(run_check, content):
    Path("bad.csv").write_bytes(content)
    status, data = run_check("cruise.stl", "logs/good.csv", "bad.csv", "logs/slow.csv", "--json")
    assert (status, len(data["results"]), [entry["log"] for entry in data["errors"]]) == (2, 4, ["bad.csv"])
    assert run_check("cruise.stl", "bad.csv")[0] == 2


def test_signal_missing_from_one_log_is_inconclusive_for_that_log(run_check):
    Path("partial.csv").write_text("Time,Engine [rpm]\n17:00:00,900\n17:00:01,900\n")
    status, data = run_check("cruise.stl", "logs/good.csv", "partial.csv", "--json")
    assert (status, [entry["verdict"] for entry in data["results"]]) == (3, [*["pass"] * 3, "inconclusive"])
    assert data["results"][3]["causes"][0]["signal"] == "speed"
    assert run_check("cruise.stl", "partial.csv")[0] == 2


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["-f", "G(`Engin [rpm]` < 1)", "logs"], "Did you mean `Engine [rpm]`?"),
        (["-f", "G(`Engine [rpm]` < sped)", "logs"], "has no signal `sped`"),
        (["-f", "`Engine [rpm]` < 6500", "logs"], "always ("),
        (["-f", "G(sqr(x) < 1)", "logs"], "Did you mean `sqrt`?"),
        (["-f", "G(x < 1)", "cruise.stl", "logs"], "cannot be combined with -f"),
        (["cruise.stl"], "at least one log"),
        (["logs/good.csv", "cruise.stl"], "the first argument must be the spec"),
        (["cruise.stl", "logs/god.csv"], "Did you mean `good.csv`?"),
        (["cruise.stl", "--junit", "logs/good.csv", "logs/slow.csv"], "would overwrite"),
    ],
)
def test_invalid_usage_is_rejected(run_check, arguments, text):
    status, message = run_check(*arguments)
    assert status == 2
    assert text in message


@pytest.mark.parametrize(
    ("spec", "text"),
    [
        ("let fast = speed > 60", "has no requirement"),
        ("param top in [0, 9]\nrequire r = G(x < top)", "stlkit mine"),
        ("signal x = `Engine [rpm]` hold 3 steps\nrequire r = G(x < 1)", "Give it as a time"),
    ],
)
def test_invalid_spec_is_rejected(run_check, spec, text):
    Path("bad.stl").write_text(spec)
    status, message = run_check("bad.stl", "logs/good.csv")
    assert status == 2
    assert text in message


def test_steps_of_the_spec_are_not_run(run_check):
    Path("cruise.stl").write_text(SPEC + 'data d = table("nowhere.csv")\ncheck on d')
    assert run_check("cruise.stl", "logs/good.csv")[0] == 0


def test_junit_report(run_check):
    Path("logs/<odd> & \x07.csv").write_text("")
    run_check("cruise.stl", "logs", "--junit", "report.xml")
    root = ElementTree.parse("report.xml").getroot()
    assert [root.get(total) for total in ("tests", "failures", "errors")] == ["9", "1", "2"]
    failure = root.find("testsuite[@name='logs/slow.csv']/testcase[@name='pulls_away']/failure")
    assert failure.get("message").startswith("rpm rose above 2000")
    assert "17:58:31.500 to 17:58:32.500: -41" in failure.text
    assert root.find("testsuite[@name='logs/<odd> & \\x07.csv']/testcase/error") is not None


def test_html_report_plots_failure_among_many_logs(run_check):
    run_check("cruise.stl", "logs", "--html", "report.html")
    assert "<svg" in Path("report.html").read_text().partition("pulls_away failed on logs/slow.csv")[2]


def test_function_from_plugin(run_check):
    Path("halves.py").write_text(
        "from stlkit.plugin import component, hookimpl\n"
        "@component\n"
        "class Half:\n"
        '    """Half of a value."""\n'
        "    def __call__(self, x): return x / 2\n"
        "@hookimpl\n"
        "def stlkit_functions(): return [Half]\n"
    )
    _, data = run_check("-f", "G(half(`Engine [rpm]`) < 500)", "logs/idle.csv", "--plugin", "halves.py", "--json")
    assert data["results"][0]["robustness"] == 50


def test_requirements_are_checked_per_trace_and_expectations_pooled(run_check):
    Path("runs.csv").write_text("trace,step,x\na,0,1\na,1,1\nb,0,1\nb,1,9\n")
    Path("runs.stl").write_text("require low = G(x < 5)\nexpect stays = x < 5 -> next(x < 5) at least 50%")
    results = run_check("runs.stl", "runs.csv", "--json")[1]["results"]
    assert [(entry["log"], entry["verdict"]) for entry in results] == [
        ("runs.csv#a", "pass"),
        ("runs.csv#b", "fail"),
        ("runs.csv", "pass"),
    ]
    assert results[2]["frequency"]["observed"] == 0.5


def test_small_check_imports_no_heavy_library():
    heavy_modules = "torch", "sklearn", "scipy.stats", "matplotlib", "pandas"
    script = (
        "import sys; from stlkit.cli.main import main;"
        "status = main(['check', 'cruise.stl', 'logs/slow.csv']);"
        f"print(status, [name for name in {heavy_modules} if name in sys.modules])"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert output.splitlines()[-1] == "1 []"


@pytest.mark.parametrize("name", ["transmission", "fuel_control", "platoon"])
def test_example_specs_pass_non_vacuously(name, capsys):
    assert main(["run", str(SPECS_DIRECTORY / f"{name}.stl")]) == 0
    assert "vacuous" not in capsys.readouterr().out


def test_early_gear_shift_example_fails(run_check):
    status, report = run_check(SPECS_DIRECTORY / "transmission.stl", SPECS_DIRECTORY / "data/transmission_hasty.csv")
    assert status == 1
    assert "gear became 2 at 17.7 s; gear had to stay 2 until 20.2 s, but was 1 at 18.8 s" in report
