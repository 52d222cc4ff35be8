import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from asammdf import MDF, Signal
from asammdf.blocks import v4_constants as v4
from asammdf.blocks.v4_blocks import EventBlock

import stlkit
from stlkit.errors import DataError
from stlkit_plugins.recordings import mdf_file
from tests.recordings.helpers import check_formula, check_truncations, get_verdict, inspect_log, read_samples

TIME = np.arange(4.0)
GEARS = {"val_0": 0, "text_0": "Park", "val_1": 1, "text_1": "Drive", "val_2": 2, "text_2": "Reverse"}
VERSIONS = pytest.mark.parametrize("version", ["3.30", "4.10"])


def write_mdf(*groups, version="4.10", compression=0, prepare=None):
    with MDF(version=version) as mdf:
        for index, signals in enumerate(groups):
            mdf.append(signals, acq_name=f"raster{index}")
        if prepare:
            prepare(mdf)
        return mdf.save("drive", overwrite=True, compression=compression).name


def make_signal(name, values, dtype=float, time=TIME, **keywords):
    return Signal(np.array(values, dtype), time, name=name, **keywords)


@VERSIONS
def test_signals_keep_their_clocks_and_units(version):
    speed = make_signal("speed", [1, 2, 3, 4], "u1", unit="km/h", conversion={"a": 0.1, "b": 0})
    path = write_mdf([speed], [make_signal("rpm", [0.1, 0.3], "f4", np.array([0.5, 2.5]))], version=version)
    assert read_samples(path) == {"speed": [(0, 0.1), (1, 0.2), (2, 0.3), (3, 0.4)], "rpm": [(0.5, 0.1), (2.5, 0.3)]}
    assert [signal["unit"] for signal in inspect_log(path)["signals"]] == ["km/h", ""]


@VERSIONS
def test_value_table_compares_as_text_and_as_number(version):
    path = write_mdf([make_signal("gear", [0, 1, 1, 7], "u1", conversion=GEARS)], version=version)
    assert get_verdict('always (gear == "Drive" <-> gear == 1)', path) == "pass"
    assert get_verdict('always (gear != "Reverse")', path) == "pass"
    assert get_verdict('always[1s, 2s] ("Park" == delay(gear, 1s) or gear > 0)', path) == "pass"
    assert '"Drive" (1)' in check_formula('always (gear != "Drive")', path).explanation
    assert stlkit.robustness('gear == "Drive"', stlkit.read_log(path)).tolist() == [-np.inf, np.inf, np.inf, -np.inf]
    with pytest.raises(DataError, match=r'`gear` has no "Revers"[\s\S]*"Park", "Drive", "Reverse"'):
        get_verdict('always (gear != "Revers")', path)


@VERSIONS
def test_range_table_compares_as_text(version):
    table = {"lower_0": 0, "upper_0": 9, "text_0": "low", "lower_1": 10, "upper_1": 99, "text_1": "high"}
    path = write_mdf([make_signal("level", [3, 9, 10, 50], "u1", conversion=table)], version=version)
    assert get_verdict('always (level == "high" <-> level >= 10)', path) == "pass"


def test_status_code_of_a_measurement_has_a_text_but_no_number():
    table = {"val_0": 255, "text_0": "SNA", "val_1": 0, "text_1": "Off", "default_addr": {"a": 0.5, "b": 0}}
    path = write_mdf([make_signal("speed", [255, 10, 255, 0], "u1", conversion=table)])
    assert read_samples(path) == {"speed": [(0, None), (1, 5), (2, None), (3, 0)]}
    assert get_verdict("always (speed < 200)", path) == "inconclusive"
    assert get_verdict('always (speed != "SNA" -> speed < 6)', path) == "pass"
    assert len(check_formula('always (speed != "SNA")', path).episodes) == 2


def test_status_code_of_an_unscaled_measurement():
    table = {"val_0": 255, "text_0": "SNA", "default_addr": {"a": 1, "b": 0}}
    path = write_mdf([make_signal("speed", [1, 255, 3, 4], "u1", unit="km/h", conversion=table)])
    assert read_samples(path) == {"speed": [(0, 1), (1, None), (2, 3), (3, 4)]}


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16-le", "utf-16-be"])
def test_string_encodings(encoding):
    values = [text.encode(encoding) for text in ("läuft", "aus", "aus", "aus")]
    path = write_mdf([make_signal("mode", values, "S10", encoding=encoding)])
    assert read_samples(path)["mode"][:2] == [(0, "läuft"), (1, "aus")]


def test_value_table_of_a_late_signal():
    time = np.arange(50.0)
    gear = make_signal("gear", np.ones(50), "u1", time + 0.5, conversion=GEARS)
    path = write_mdf([make_signal("x", time, time=time)], [gear])
    assert get_verdict('always (gear == "Drive" and x >= 0)', path) == "pass"


def test_watch_replays_a_redirected_file():
    gear = make_signal("gear", [0, 0, 2, 1], "u1", TIME + 0.5, conversion=GEARS)
    command = [sys.executable, "-m", "stlkit", "watch", "-f", 'always (gear != "Reverse")']
    with Path(write_mdf([make_signal("x", TIME)], [gear])).open("rb") as stdin:
        process = subprocess.run(command, stdin=stdin, capture_output=True, text=True, check=False)
    assert (process.returncode, process.stderr) == (1, "")
    assert '"Reverse" (2) at 2.5 s' in process.stdout


def test_differences_of_64_bit_integers_are_exact():
    sent = np.full(4, 1_700_000_000_000_000_000)
    path = write_mdf([make_signal("tx_ns", sent, "u8"), make_signal("rx_ns", sent + 120, "u8")])
    assert get_verdict("always (rx_ns - tx_ns == 120)", path) == "pass"


def test_invalid_samples_are_unknown():
    def mark_all_invalid(mdf):
        mdf.groups[0].channels[2].flags |= v4.FLAG_CN_ALL_INVALID

    signals = [make_signal("x", [1, 99, 3, 4], invalidation_bits=np.array([0, 1, 0, 0], bool)), make_signal("y", TIME)]
    assert read_samples(write_mdf([*signals, make_signal("z", TIME)], prepare=mark_all_invalid)) == {
        "x": [(0, 1), (1, None), (2, 3), (3, 4)],
        "y": [(time, None) for time in TIME],
        "z": [(time, time) for time in TIME],
    }


def test_recording_interruption_is_unknown():
    def add_event(mdf):
        event_type, sync_type = v4.EVENT_TYPE_RECORDING_INTERRUPT, v4.EVENT_SYNC_TYPE_S
        mdf.events.append(EventBlock(event_type=event_type, sync_type=sync_type, sync_base=15, sync_factor=0.1))

    path = write_mdf([make_signal("x", TIME)], prepare=add_event)
    assert read_samples(path) == {"x": [(0, 0), (1, 1), (1.5, None), (2, 2), (3, 3)]}


def test_arrays_structures_and_strings():
    array = np.rec.fromarrays([np.arange(8.0).reshape(4, 2)], dtype=[("wheels", "f8", (2,))])
    structure = np.rec.fromarrays([TIME, -TIME], dtype=[("pose.x", "f8"), ("pose.y", "f8")])
    signals = [Signal(array, TIME, name="wheels"), Signal(structure, TIME, name="pose")]
    signals += [make_signal("raw", [[1, 2]] * 4, "u1"), make_signal("mode", ["ä".encode()] * 4, "S2", encoding="utf-8")]
    last = {name: samples[-1][1] for name, samples in read_samples(write_mdf(signals)).items()}
    assert last == {"wheels[0]": 6, "wheels[1]": 7, "pose.x": 3, "pose.y": -3, "raw[0]": 1, "raw[1]": 2, "mode": "ä"}


def test_repeated_name_is_qualified_by_its_group_or_device():
    path = write_mdf([make_signal("x", TIME), make_signal("n\\ETK:1", TIME)], [make_signal("x", -TIME)])
    assert list(read_samples(path)) == ["raster0.x", "n", "raster1.x"]
    assert read_samples(path, "raster1.x")["raster1.x"][-1] == (3, -3)
    with pytest.raises(DataError, match=r"`x` matches 2 signals of drive\.mf4\.\n.*`raster0\.x` or `raster1\.x`"):
        read_samples(path, "x")


def test_angle_master_is_not_a_time():
    path = write_mdf([make_signal("x", TIME)], [make_signal("p", TIME, time=TIME * 360, master_metadata=("angle", 2))])
    assert stlkit.read_log(path, ["x"]).end == 3
    with pytest.raises(DataError, match="`p` is not recorded over time"):
        read_samples(path, "p")
    assert list(inspect_log(path)["unreadable"]) == ["p"]


@pytest.mark.parametrize("compression", [0, 2])
def test_group_that_stops_early_is_inconclusive(compression):
    time = np.arange(1000) / 10
    groups = [make_signal("x", time[:100], time=time[:100])], [make_signal("y", time, time=time)]
    path = write_mdf(*groups, [make_signal("note", [1], time=np.array([9e4]))], compression=compression)
    assert stlkit.read_log(path, ["x"]).end == 99.9
    assert get_verdict("always (x >= 0)", path) == "inconclusive"
    assert get_verdict("always (y >= 0)", path) == "pass"


@VERSIONS
def test_records_that_span_blocks(version, monkeypatch):
    monkeypatch.setattr(mdf_file, "_BLOCK_SIZE", 50)
    monkeypatch.setattr(mdf_file, "_FRAGMENT_SIZE", 300)
    time, is_invalid = 0.3 + np.arange(101) / 10, (np.arange(101) % 7 == 1) & (version > "4")
    x = make_signal("x", np.arange(101), "u1", time, invalidation_bits=is_invalid)
    log = stlkit.read_log(write_mdf([x], [make_signal("y", time, "f4", time + 2)], version=version), ["x"])
    assert (log.end, log.signals["x"].time.tolist()) == (12, (np.arange(101) / 10).tolist())
    np.testing.assert_array_equal(log.signals["x"].values, np.where(is_invalid, np.nan, np.arange(101)))


def test_decreasing_time_needs_the_option_sort():
    path = write_mdf([make_signal("x", TIME)])
    Path(path).write_bytes(
        Path(path).read_bytes().replace(np.array([2.0, 2.0]).tobytes(), np.array([0.5, 2.0]).tobytes())
    )
    with pytest.raises(DataError, match=r"the time of `x` decreases from 1 to 0\.5 s"):
        read_samples(path)
    assert read_samples(path, sort=True) == {"x": [(0, 0), (0.5, 2), (1, 1), (3, 3)]}


@VERSIONS
def test_truncated_file_is_an_error(version):
    time = np.arange(500.0)
    path = write_mdf([make_signal("x", time, time=time)], version=version)
    assert check_truncations("always (x >= 0)", path, range(0, Path(path).stat().st_size - 400, 397)) == {"error"}


def test_unfinalized_file_is_truncated_only_if_it_ends_inside_a_record():
    with MDF(path := write_mdf([make_signal("x", TIME)])) as mdf:
        group_address, data_address = mdf.groups[0].data_group.address, mdf.groups[0].data_group.data_block_addr
    content = bytearray(Path(path).read_bytes())
    data_block = content[data_address : data_address + 24 + 4 * 16]
    # Move the data to the end of the file, and flag its length as unknown, as a logger writes it.
    content[group_address + 40 : group_address + 48] = len(content).to_bytes(8, "little")
    content[:8], content[60] = b"UnFinMF ", v4.FLAG_UNFIN_UPDATE_LAST_DT_LENGTH
    Path(path).write_bytes(content + data_block)
    assert get_verdict("always (x >= 0)", path) == "pass"
    Path(path).write_bytes(content + data_block + bytes(5))
    assert get_verdict("always (x >= 0)", path) == "inconclusive"


def test_dat_file_is_recognized_by_content():
    Path(write_mdf([make_signal("x", TIME)], version="3.30")).rename("drive.dat")
    assert read_samples("drive.dat")["x"][-1] == (3, 3)
