import gzip
from pathlib import Path

import can
import numpy as np
import pytest
from asammdf import MDF, Signal

import stlkit
from stlkit.cli.main import main
from stlkit.errors import DataError
from tests.recordings.helpers import check_truncations, get_verdict, inspect_log, read_samples

DBC = """VERSION ""
BU_: ECU
BO_ 256 Motion: 3 ECU
 SG_ Speed : 0|16@1+ (0.1,0) [0|6553.5] "km/h" ECU
 SG_ State : 16|2@1+ (1,0) [0|3] "enum" ECU
BO_ 257 Cells: 3 ECU
 SG_ Page M : 0|8@1+ (1,0) [0|255] "" ECU
 SG_ Volts m0 : 15|16@0- (0.01,0) [0|0] "V" ECU
 SG_ Temperature m1 : 8|8@1+ (1,-40) [0|0] "°C" ECU
BO_ 2364540158 EEC1: 2 ECU
 SG_ EngineSpeed : 0|16@1+ (0.125,0) [0|0] "rpm" ECU
BA_DEF_ BO_ "VFrameFormat" ENUM "StandardCAN","ExtendedCAN","reserved","J1939PG";
BA_DEF_DEF_ "VFrameFormat" "StandardCAN";
BA_ "VFrameFormat" BO_ 2364540158 3;
VAL_ 256 State 0 "Invalid" 1 "Valid" ;
VAL_ 256 Speed 65535 "SNA" ;
"""
EXTENSIONS = ["blf", "asc", "log", "mf4"]


@pytest.fixture(autouse=True)
def database(working_directory):
    Path("car.dbc").write_text(DBC, "cp1252")


def make_frame(time, frame_id, payload, **keywords):
    keywords = {"channel": 0, "is_extended_id": frame_id > 0x7FF} | keywords
    return can.Message(timestamp=1.7e9 + time, arbitration_id=frame_id, data=bytes.fromhex(payload), **keywords)


def write_trace(extension, frames):
    with can.Logger(name := f"bus.{extension}") as logger:
        for frame in frames:
            logger(frame)
    return name


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_frames_are_decoded(extension):
    frames = [
        make_frame(0, 256, "030001"),
        make_frame(0.25, 257, "00FF9C"),
        make_frame(0.5, 257, "013200"),
        make_frame(0.6, 257, "070000"),
        make_frame(0.7, 256, "", is_remote_frame=True, dlc=3),
        make_frame(0.8, 256, "FFFF00", is_extended_id=True),
        make_frame(1, 256, "FFFF00"),
        make_frame(1.5, 0x18F00400, "401F"),
        make_frame(2, 256, "0A00"),
    ]
    path = write_trace(extension, frames)
    assert read_samples(path, "Speed", "Motion.State", "Volts", "Temperature", "EngineSpeed", dbc="car.dbc") == {
        "Speed": [(0, 0.3), (1, None), (2, 1)],
        "Motion.State": [(0, 1), (1, 0), (2, None)],
        "Volts": [(0.25, -1)],
        "Temperature": [(0.5, 10)],
        "EngineSpeed": [(1.5, 1000)],
    }
    assert stlkit.read_log(path, dbc="car.dbc").signals["Cells.Temperature"].unit == "°C"
    assert get_verdict('always[0, 1s] (State == "Valid" <-> Speed != "SNA")', path, dbc="car.dbc") == "pass"


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_raw_bytes_are_signals_without_a_database(extension):
    path = write_trace(extension, [make_frame(0, 0x64, "0102"), make_frame(1, 0x64, "03")])
    assert read_samples(path) == {
        "id_64.length": [(0, 2), (1, 1)],
        "id_64.data[0]": [(0, 1), (1, 3)],
        "id_64.data[1]": [(0, 2), (1, None)],
    }
    with pytest.raises(DataError, match=r"no signal `Speed`.\n.*2 raw CAN frames.*--dbc"):
        read_samples(path, "Speed")


def test_message_on_two_buses_is_named_by_bus():
    path = write_trace("blf", [make_frame(0, 256, "0A0000"), make_frame(0, 256, "140000", channel=1)])
    with pytest.raises(DataError, match=r"`can1\.Motion\.Speed` or `can2\.Motion\.Speed`"):
        read_samples(path, "Speed", dbc="car.dbc")
    assert read_samples(path, "can2.Motion.Speed", dbc="car.dbc") == {"can2.Motion.Speed": [(0, 2)]}


def test_message_that_stops_early_is_inconclusive():
    frames = [make_frame(step / 10, 256 if step < 50 else 257, "000000") for step in range(200)]
    assert get_verdict("always (Speed < 1)", write_trace("log", frames), dbc="car.dbc") == "inconclusive"


def test_relative_timestamps_of_asc_include_other_events():
    lines = ["date Mon Jan 1 10:00:00 am 2024", "base hex  timestamps relative", "internal events logged"]
    lines += ["0.5 1 64 Rx d 1 01", "1.0 1 Statistic: D 1 R 0", "0.1 1 64 TxRq d 1 02", "0.4 1 64 Tx d 1 02"]
    Path("bus.asc").write_text("\n".join([*lines, "1.0 1 64 Rx d 1 03"]))
    assert read_samples("bus.asc", "id_64.data.0") == {"id_64.data.0": [(0, 1), (1.5, 2), (2.5, 3)]}


def test_decimal_asc_with_a_byte_order_mark_and_a_title():
    Path("bus.asc").write_text("Bench 4\nbase dec  timestamps absolute\n0.5 1 100 Rx d 1 16\n", "utf-8-sig")
    assert read_samples("bus.asc", "id_64.data.0") == {"id_64.data.0": [(0, 16)]}


def test_malformed_asc_frame_is_unknown():
    path = write_trace("asc", [make_frame(step, 256, f"0{step}0000") for step in range(4)])
    Path(path).write_text(Path(path).read_text().replace("02 00 00", "02 ?? 00"))
    assert get_verdict("always (Speed < 1)", path, dbc="car.dbc") == "inconclusive"
    assert "malformed" in inspect_log(path)["warnings"][0]


@pytest.mark.parametrize("extension", ["blf", "asc", "log"])
def test_truncated_trace_never_passes(extension):
    path = write_trace(extension, [make_frame(step / 10, 256, f"{step:02X}0000") for step in range(200)])
    content = Path(path).read_bytes()
    sizes = [
        size for size in range(1, len(content) - 4, len(content) // 12) if b"\n" not in content[size - 1 : size + 1]
    ]
    assert check_truncations("always (Speed < 100)", path, sizes[1:], dbc="car.dbc") <= {"error", "inconclusive"}


def test_tables_with_the_extensions_of_traces_stay_tables():
    for name in ("table.asc", "table.log"):
        Path(name).write_text("time x\n0.5 1\n1.5 2\n")
        assert read_samples(name) == {"x": [(0, 1), (1, 2)]}


def test_compressed_trace():
    Path("bus.log.gz").write_bytes(gzip.compress(Path(write_trace("log", [make_frame(0, 256, "0A0000")])).read_bytes()))
    assert read_samples("bus.log.gz", "Speed", dbc="car.dbc") == {"Speed": [(0, 1)]}


def test_mdf_combines_channels_with_frames_and_uses_its_embedded_database():
    with MDF(write_trace("mf4", [make_frame(0, 256, "0A0000")])) as mdf:
        mdf.append([Signal(np.array([5.0]), mdf.get_master(0), name="analog")])
        mdf.attach(Path("car.dbc").read_bytes(), "car.dbc", embedded=True)
        mdf.save("mixed.mf4")
    assert read_samples("mixed.mf4", "analog", "Speed") == {"analog": [(0, 5)], "Speed": [(0, 1)]}


def test_database_errors_name_the_file():
    path = write_trace("log", [make_frame(0, 256, "0A0000")])
    with pytest.raises(DataError, match=r"There is no file cars\.dbc\.\n.*`car\.dbc`"):
        read_samples(path, dbc="cars.dbc")
    Path("bad.dbc").write_text("BO_ what")
    with pytest.raises(DataError, match=r"Cannot read the CAN database bad\.dbc"):
        read_samples(path, dbc=["car.dbc", "bad.dbc"])


def test_database_in_a_spec_is_relative_to_the_spec():
    Path("project").mkdir()
    for name in ("car.dbc", write_trace("blf", [make_frame(0, 256, "0A0001")])):
        Path(name).rename(f"project/{name}")
    spec = 'data bus = table("bus.blf", dbc="car.dbc")\nrequire valid = always (State == "Valid")\ncheck on bus\n'
    Path("project/bus.stl").write_text(spec)
    assert main(["run", "project/bus.stl"]) == 0
    assert main(["check", "-f", "always (Speed > 1)", "project/bus.blf", "--dbc", "project/car.dbc"]) == 1
