from pathlib import Path

import numpy as np
import pytest
from pyulog import ULog

import stlkit
from stlkit.errors import DataError
from stlkit_plugins.recordings import ulog_index
from tests.recordings.helpers import check_formula, check_truncations, get_verdict, inspect_log, read_samples
from tests.recordings.ulog_writer import SYNC, Topic, make_dropout, make_message, make_ramp, write_ulog

POSITION, BATTERY, MISSION = Topic(0, "position", "float z"), Topic(1, "battery", "float volts"), Topic(2, "mission")


def test_fields_keep_their_types():
    topic = Topic(7, "status", "float[2] q;bool armed;char[4] mode;uint8_t[3] _padding0;uint8_t count")
    path = write_ulog(
        [topic], [topic.make_data(5, 0.1, 2, True, b"GO\0x", 3), topic.make_data(6, 0.3, 4, False, b"HOLD", 9)]
    )
    assert read_samples(path) == {
        "status.q[0]": [(0, 0.1), (1, 0.3)],
        "status.q[1]": [(0, 2), (1, 4)],
        "status.armed": [(0, 1), (1, 0)],
        "status.mode": [(0, "GO"), (1, "HOLD")],
        "status.count": [(0, 3), (1, 9)],
    }
    assert stlkit.read_log(path).signals["status.armed"].kind == "boolean"
    assert read_samples(path, "status.timestamp") == {"status.timestamp": [(0, 5e6), (1, 6e6)]}


def test_first_instance_has_the_same_name_in_every_flight():
    first, second = Topic(0, "accel"), Topic(1, "accel", instance=1)
    one = write_ulog([first], [first.make_data(1, 5)], name="one.ulg")
    two = write_ulog([first, second], [second.make_data(1, 6), first.make_data(1, 5)], name="two.ulg")
    assert read_samples(one) == {"accel.x": [(0, 5)]}
    assert read_samples(two) == {"accel.x": [(0, 5)], "accel_1.x": [(0, 6)]}
    assert read_samples(two, "accel_0.x") == {"accel_0.x": [(0, 5)]}


def test_samples_equal_those_of_pyulog_across_blocks(monkeypatch):
    monkeypatch.setattr(ulog_index, "_BLOCK_SIZE", 100)
    rng, topics = np.random.default_rng(0), [POSITION, BATTERY, MISSION]
    others = [SYNC, make_message("L", b"6" + bytes(8) + b"armed"), make_message("Z", b"a future message type")]
    messages = [
        topics[kind].make_data(1 + step / 100, step) if kind < 3 else others[kind - 3]
        for step, kind in enumerate(rng.integers(6, size=600))
    ]
    log = stlkit.read_log(path := write_ulog(topics, messages), ["z", "volts"])
    for name, topic in (("z", "position"), ("volts", "battery")):
        expected = ULog(path).get_dataset(topic).data
        assert log.signals[name].values.tolist() == expected[name].tolist()
        assert log.signals[name].time + log.clock.origin == pytest.approx(expected["timestamp"] / 1e6)


@pytest.mark.parametrize("times", [[0], [1194], [0, 1194], [20, 22, 1194], [1.7e9, 1.7e9 + 1, 1.7e9 + 2]])
def test_stray_timestamps_of_unread_topics_do_not_extend_the_log(times):
    path = write_ulog([POSITION, MISSION], [MISSION.make_data(time, 0) for time in times] + make_ramp(POSITION, 20, 27))
    assert stlkit.read_log(path, ["z"]).end == 6.9
    assert get_verdict("always (z > 0)", path) == "pass"


def test_sample_latched_before_logging_moves_to_the_start():
    path = write_ulog([POSITION, MISSION], [MISSION.make_data(2, 7), *make_ramp(POSITION, 20, 21)], start=20)
    log = stlkit.read_log(path)
    assert (log.clock.origin, log.end, log.signals["mission.x"].time.tolist()) == (20, 0.9, [0])


def test_topic_that_stops_early_is_inconclusive():
    path = write_ulog([POSITION, BATTERY], make_ramp(POSITION, 20, 25) + make_ramp(BATTERY, 20, 60))
    assert "z is stale" in check_formula("always (z > 0)", path).explanation


def test_dropout_is_unknown_at_its_position_in_the_file():
    messages = [MISSION.make_data(1194, 0), *make_ramp(POSITION, 20, 23), make_dropout(200)]
    path = write_ulog([POSITION, MISSION], messages + make_ramp(POSITION, 23.2, 27))
    outcome = check_formula("always (z > 0)", path)
    assert (outcome.verdict, outcome.explanation) == ("inconclusive", "z is missing from 22.900001 s until 23.2 s")
    assert get_verdict("always[0, 2s] (z > 0)", path) == "pass"
    assert get_verdict("always (z > 2)", path) == "fail"


def test_dropout_before_any_topic_repeats_is_ignored():
    messages = [POSITION.make_data(20, 1), BATTERY.make_data(20, 1), make_dropout(30), *make_ramp(POSITION, 20.2, 25)]
    assert get_verdict("always (z > 0)", write_ulog([POSITION, BATTERY], messages)) == "pass"


def test_out_of_order_messages_are_sorted():
    path = write_ulog([POSITION], [POSITION.make_data(time, time) for time in (1, 3, 2)])
    assert read_samples(path, "z") == {"z": [(0, 1), (1, 2), (2, 3)]}


def test_truncated_file_never_passes():
    path = write_ulog([POSITION], make_ramp(POSITION, 20, 25))
    size = Path(path).stat().st_size
    cuts = [0, 10, 40, 70, *range(size - 16, size)]
    assert check_truncations("always (z > 0)", path, cuts) == {"error", "inconclusive"}
    assert check_formula("always (z > 0)", f"cut_{path}").explanation == "the file is truncated at 24.8 s"
    assert get_verdict("always[0, 2s] (z > 0)", f"cut_{path}") == "pass"
    assert "truncated" in inspect_log(f"cut_{path}")["warnings"][0]


@pytest.mark.parametrize(
    "damage",
    [bytes(50) + SYNC, b"\xff" * 50 + SYNC, make_message("D", b"\x09" + bytes(13))],
    ids=["zeros", "erased flash", "unknown ID"],
)
def test_damaged_part_is_unknown_and_later_samples_are_read(damage):
    messages = [*make_ramp(POSITION, 20, 23), damage, *make_ramp(POSITION, 23, 25), POSITION.make_data(25, -1)]
    path = write_ulog([POSITION], messages)
    assert get_verdict("always (z > -2)", path) == "inconclusive"
    assert get_verdict("always (z > 0)", path) == "fail"


def test_log_with_a_crash_dump_is_truncated():
    messages = [*make_ramp(POSITION, 20, 25), POSITION.make_data(25, 1)[:-3]]
    path = write_ulog([POSITION], messages, appended=make_message("M", b"\0\x0bchar[3] dump" + bytes(40)))
    assert read_samples(path, "z")["z"][-2][0] == 4.9
    assert get_verdict("always (z > 0)", path) == "inconclusive"


def test_other_content_is_an_error():
    Path("flight.ulg").write_text("time,x\n0,1\n1,2\n2,3\n")
    with pytest.raises(DataError, match=r"Cannot read flight.ulg as `ulog`.*Invalid file format"):
        stlkit.read_log("flight.ulg")
