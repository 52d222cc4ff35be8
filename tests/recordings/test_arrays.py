"""TDMS, MAT and HDF5."""

from pathlib import Path

import numpy as np
import pytest
from nptdms import ChannelObject, TdmsWriter
from scipy.io import savemat

import stlkit
from stlkit.errors import DataError
from tests.recordings.helpers import check_truncations, get_verdict, inspect_log, read_samples

DATA = Path(__file__).parent / "data"
TIME, VALUES = np.array([0.5, 1.0, 2.0]), np.array([1.0, 2.0, 3.0])
SAMPLES = [(0, 1), (0.5, 2), (1.5, 3)]


def write_tdms(*segments):
    with TdmsWriter("bench.tdms") as writer:
        for segment in segments:
            writer.write_segment(segment)
    return "bench.tdms"


def make_waveform(name, values, start="2024-01-01T10:00:00", **properties):
    timing = {"wf_increment": 0.1, "wf_start_offset": 0.0, "wf_start_time": np.datetime64(start, "us")}
    return ChannelObject("Bench", name, values, timing | properties)


def write_mat(variables, **options):
    savemat("run.mat", variables, **options)
    return "run.mat"


def test_tdms_waveforms_keep_their_start_rate_and_unit():
    late = make_waveform("Oil  temp", VALUES, "2024-01-01T10:00:01", wf_increment=250.0, wf_xunit_string="ms")
    path = write_tdms([make_waveform("U", VALUES, unit_string="V"), late], [make_waveform("U", VALUES[:1])])
    assert read_samples(path, "U", "oil temp") == {
        "U": [(0, 1), (0.1, 2), (0.2, 3), (0.3, 1)],
        "oil temp": [(1, 1), (1.25, 2), (1.5, 3)],
    }
    log = stlkit.read_log(path, ["U"])
    assert (log.signals["U"].unit, log.end, log.clock.format_time(0)) == ("V", 1.5, "2024-01-01 10:00:00")


def test_tdms_time_channel():
    stamps = np.datetime64("2024-01-01", "us") + (TIME * 1000).astype("m8[ms]")
    channels = [ChannelObject("Bench", "Untitled", stamps), make_waveform("x", VALUES, wf_increment=1.0)]
    assert read_samples(write_tdms(channels)) == {"Bench.x": SAMPLES}


def test_tdms_spectrum_is_not_a_waveform_over_time():
    path = write_tdms([make_waveform("x", VALUES), make_waveform("spectrum", VALUES, wf_xunit_string="Hz")])
    with pytest.raises(DataError, match=r"`Bench\.spectrum` has no time array"):
        read_samples(path, "spectrum")


def test_truncated_tdms_never_passes():
    first_size = Path(write_tdms(segment := [make_waveform("x", np.ones(20))])).stat().st_size
    size = Path(path := write_tdms(segment, segment)).stat().st_size
    sizes = [0, 30, first_size - 9, *range(first_size + 1, size, 23)]
    assert check_truncations("always (x > 0)", path, sizes) == {"error", "inconclusive"}


@pytest.mark.parametrize("options", [{}, {"do_compression": True, "oned_as": "column"}, {"format": "4"}])
def test_mat_vectors_and_matrices(options):
    variables = {"t": TIME, "x": VALUES, "q": np.column_stack([VALUES] * 4), "gain": 3.0, "title": "run"}
    expected = dict.fromkeys(["x", "q[0]", "q[1]", "q[2]", "q[3]"], SAMPLES)
    assert read_samples(write_mat(variables, **options)) == expected


def test_mat_structs_have_their_own_times():
    records = np.array([(0.5, 1.0, "a"), (1.0, 2.0, "b")], [("time", object), ("x", object), ("mode", object)])
    imu = {"time_ms": TIME * 1000, "raw": {"x": VALUES}}
    path = write_mat({"imu": imu, "gps": {"t": TIME + 1, "x": VALUES}, "events": records})
    assert read_samples(path) == {
        "imu.raw.x": SAMPLES,
        "gps.x": [(1, 1), (1.5, 2), (2.5, 3)],
        "events.x": [(0, 1), (0.5, 2)],
        "events.mode": [(0, "a"), (0.5, "b")],
    }


def test_simulink_structure_with_time():
    fields = [("values", object), ("dimensions", object), ("label", object)]
    signals = np.array([(VALUES, 1, "speed"), (VALUES, 1, "")], fields)
    path = write_mat({"out": {"time": TIME, "signals": signals}, "tout": np.arange(2.0), "yout": np.arange(2.0)})
    assert read_samples(path, "out.speed", "out.signals[1].values", "yout") == {
        "out.speed": [(0.5, 1), (1, 2), (2, 3)],
        "out.signals[1].values": [(0.5, 1), (1, 2), (2, 3)],
        "yout": [(0, 0), (1, 1)],
    }


def test_option_time_names_an_array_or_a_column():
    path = write_mat({"data": np.vstack([TIME, VALUES]), "x": VALUES})
    assert read_samples(path, time="data[0]") == {"data[1]": SAMPLES, "x": SAMPLES}
    with pytest.raises(DataError, match="has no array `clock`"):
        read_samples(path, time="clock")


def test_arrays_without_time_count_steps_or_take_a_sample_rate():
    path = write_mat({"x": VALUES, "lookup": np.arange(50.0)})
    assert stlkit.read_log(path, ["x"]).clock.unit == "steps"
    assert read_samples(path, "x", sample_rate=4) == {"x": [(0, 1), (0.25, 2), (0.5, 3)]}
    assert get_verdict("eventually[0, 500ms] (x > 2) and always (x > 0)", path, sample_rate=4) == "pass"


def test_invalid_time_of_an_unread_struct_is_no_error():
    path = write_mat({"good": {"t": TIME, "x": VALUES}, "bad": {"t": TIME[::-1], "y": VALUES[::-1]}})
    assert read_samples(path, "x") == read_samples(path, "x", sort=True) == {"x": SAMPLES}
    assert read_samples(path, "y", sort=True) == {"y": SAMPLES}
    with pytest.raises(DataError, match=r"run\.mat.*`t` decreases"):
        read_samples(path, "y")


@pytest.mark.parametrize("layout", ["binNormal", "binTrans"])
def test_modelica_result(layout):
    def make_strings(*strings):
        return np.array([list(string.ljust(12)) for string in strings])

    matrices = {
        "name": make_strings("Time", "body.v", "flange.f", "t"),
        "dataInfo": np.array([[0, 1, 0, -1], [2, 2, 0, -1], [2, -2, 0, -1], [1, 2, 0, 0]], "i4"),
        "data_1": np.array([[0.5, 9], [2, 9]]),
        "data_2": np.column_stack([TIME, VALUES]),
    }
    matrices = {name: matrix.T.copy() if layout == "binTrans" else matrix for name, matrix in matrices.items()}
    variables = {"Aclass": make_strings("Atrajectory", "1.1", "", layout)} | matrices
    variables |= {name: np.array(list(map("".join, variables[name]))) for name in ("Aclass", "name")}
    assert read_samples(write_mat(variables, format="4")) == {
        "body.v": SAMPLES,
        "flange.f": [(time, -value) for time, value in SAMPLES],
        "t": [(0, 9), (1.5, 9)],
    }


@pytest.mark.parametrize("options", [{}, {"do_compression": True}, {"format": "4"}])
def test_truncated_mat_is_an_error(options):
    path = write_mat({"x": np.sqrt(np.arange(300.0)), "t": np.sqrt(np.arange(300.0))}, **options)
    size = Path(path).stat().st_size
    assert check_truncations("always (x >= 0)", path, range(0, size - 8, size // 23)) == {"error"}


def test_hdf5_datasets():
    path = DATA / "rig.h5"
    assert read_samples(path) == {
        "gps.speed": [(0.25, 7), (0.75, 8)],
        "gps.fix": [(0.25, "2D"), (0.75, "3D")],
        "imu.packed": [(0, 1), (0.5, None), (1, 3)],
        "imu.phase": [(0, "idle"), (0.5, "läuft"), (1, "idle")],
        "imu.raw.accel[0]": [(0, 0.1), (0.5, 0.3), (1, 0.5)],
        "imu.raw.accel[1]": [(0, 2), (0.5, 4), (1, 6)],
        "imu.state": [(0, 0), (0.5, 1), (1, 1)],
        "imu.valid": [(0, 1), (0.5, 0), (1, 1)],
    }
    assert stlkit.read_log(path, ["/imu/raw/accel[1]"]).signals["/imu/raw/accel[1]"].unit == "m/s^2"
    assert get_verdict('always (state == "OFF" -> valid)', path) == "pass"
    with pytest.raises(DataError, match=r"`untimed` has no time array of 5 values.\n.*--sample-rate"):
        read_samples(path, "untimed")


def test_truncated_hdf5_is_an_error():
    size = (DATA / "rig.h5").copy("rig.h5").stat().st_size
    assert check_truncations("always (state < 2)", "rig.h5", [0, 100, size // 2, size - 1]) == {"error"}


def test_mat_version_73():
    last = {name: samples[-1] for name, samples in read_samples(DATA / "version73.mat").items()}
    assert last == {"run.ok": (1, 1), "run.q[0]": (1, 3), "run.q[1]": (1, 6)}
    assert "timeseries object" in inspect_log(str(DATA / "version73.mat"))["warnings"][0]
    with pytest.raises(DataError, match="Save it as arrays"):
        read_samples(DATA / "version73.mat", "series.Data")
