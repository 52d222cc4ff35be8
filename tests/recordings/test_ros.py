import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

import stlkit
from stlkit.cli.main import main
from stlkit.errors import DataError
from tests.recordings.helpers import check_truncations, get_verdict, inspect_log, read_samples

ARM = "robot_msgs/msg/Arm"
ARM_DEFINITION = "std_msgs/Header header\nfloat32[] joints\nfloat64[2] grip\nbool[] limits\nstring mode\n"
EPOCH_NS = 1_700_000_000 * 10**9
UNDECIDED = {"error", "inconclusive"}
STORAGES = ["bag", "mcap", "db3"]


@pytest.fixture(scope="module")
def stores():
    stores = {True: get_typestore(Stores.ROS1_NOETIC), False: get_typestore(Stores.LATEST)}
    for store in stores.values():
        store.register(get_types_from_msg(ARM_DEFINITION, ARM))
    return stores


@pytest.fixture
def write_bag(stores):
    """Write (topic, seconds, value) entries: a Float64 for a number, and an Arm for (stamp, joints)."""

    def make_message(store, is_ros1, value):
        if not isinstance(value, tuple):
            return store.types["std_msgs/msg/Float64"](value)
        stamp = store.types["builtin_interfaces/msg/Time"](int(value[0]), round(value[0] % 1 * 1e9))
        header, joints = store.types["std_msgs/msg/Header"](*[0] * is_ros1, stamp, "base"), np.array(value[1], "f4")
        return store.types[ARM](header, joints, np.array([1.0, 2.0]), joints > 0, "idle")

    def write_bag(storage, entries, name="run"):
        store, connections = stores[is_ros1 := storage == "bag"], {}
        plugin = rosbag2.StoragePlugin.MCAP if storage == "mcap" else rosbag2.StoragePlugin.SQLITE3
        path = f"{name}.bag" if is_ros1 else name
        with rosbag1.Writer(path) if is_ros1 else rosbag2.Writer(path, version=9, storage_plugin=plugin) as writer:
            for topic, seconds, value in entries:
                type_name = (message := make_message(store, is_ros1, value)).__msgtype__
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, type_name, typestore=store)
                content = (store.serialize_ros1 if is_ros1 else store.serialize_cdr)(message, type_name)
                writer.write(connections[topic], EPOCH_NS + round(seconds * 1e9), content)
        return path

    return write_bag


def extract_file(path):
    """Return the storage file of a bag, alone in the working directory."""
    if Path(path).is_file():
        return path
    (file,) = (file for file in Path(path).iterdir() if file.suffix != ".yaml")
    return file.copy(file.name).name


@pytest.mark.parametrize("storage", STORAGES)
def test_fields_of_files_and_directories(write_bag, storage):
    entries = [("/left/arm", 0, (50, [0.1, -2])), ("/speed", 0.000000001, 3.0), ("/left/arm", 1, (50.5, [0.3]))]
    path = write_bag(storage, entries)
    expected = {
        "left.arm.joints[0]": [(0, 0.1), (1, 0.3)],
        "left.arm.joints[1]": [(0, -2), (1, None)],
        "left.arm.grip[0]": [(0, 1), (1, 1)],
        "left.arm.grip[1]": [(0, 2), (1, 2)],
        "left.arm.limits[0]": [(0, 1), (1, 1)],
        "left.arm.limits[1]": [(0, 0), (1, None)],
        "left.arm.mode": [(0, "idle"), (1, "idle")],
        "speed.data": [(1e-9, 3)],
    }
    assert read_samples(path) == read_samples(extract_file(path)) == expected
    assert read_samples(path, "speed", "joints.500", "/left/arm/header/frame_id", "grip[2]") == {
        "speed": [(1e-9, 3)],
        "joints.500": [(0, None), (1, None)],
        "/left/arm/header/frame_id": [(0, "base"), (1, "base")],
    }
    assert stlkit.read_log(path).clock.format_time(0) == "2023-11-14 22:13:20"


@pytest.mark.parametrize("storage", STORAGES)
def test_header_stamps(write_bag, storage):
    entries = [("/arm", step, (stamp, [stamp])) for step, stamp in enumerate([50, 51, 50.5])]
    path = write_bag(storage, entries + [("/speed", step, 1.0) for step in range(2, 10)])
    log = stlkit.read_log(path, ["joints.0"], time="header")
    assert (log.clock.origin, log.end) == (50, 8)
    assert read_samples(path, "joints.0", time="header") == {"joints.0": [(0, 50), (0.5, 50.5), (1, 51)]}
    with pytest.raises(DataError, match="/speed has no header stamps"):
        read_samples(path, "speed", time="header")


@pytest.mark.parametrize("storage", STORAGES)
def test_log_follows_regular_topics_and_not_stray_ones(write_bag, storage):
    entries = [("/once", -900, 0.0), *(("/short" if step < 30 else "/long", step, 1.0) for step in range(90))]
    path = write_bag(storage, entries)
    assert stlkit.read_log(path, ["short"]).end == 89
    assert get_verdict("always (short > 0)", path) == "inconclusive"


def test_missing_message_type_affects_only_its_topic(write_bag):
    path = extract_file(write_bag("db3", [("/arm", 0, (50, [4])), ("/speed", 0, 3.0)]))
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("DELETE FROM message_definitions")
    assert read_samples(path, "speed") == {"speed": [(0, 3)]}
    assert ARM in inspect_log(path)["warnings"][0]
    with pytest.raises(DataError, match=f"does not define the message type {ARM}.*--message-types"):
        read_samples(path, "arm.mode")
    Path("src/robot_msgs/msg").mkdir(parents=True)
    Path("src/robot_msgs/msg/Arm.msg").write_text(ARM_DEFINITION)
    assert read_samples(path, "arm.mode", message_types="src") == {"arm.mode": [(0, "idle")]}


def test_damaged_message_of_an_unread_topic_is_no_error(write_bag):
    path = extract_file(write_bag("db3", [("/arm", 0, (50, [4])), ("/speed", 0, 3.0)]))
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE messages SET data = x'00010000' WHERE topic_id = 1")
    assert read_samples(path, "speed") == read_samples(path, "speed", "absent") == {"speed": [(0, 3)]}
    assert list(read_samples(path)) == ["speed.data"]
    with pytest.raises(DataError, match=r"Cannot read run.db3 as a ROS 2 bag.*Could not deserialize"):
        read_samples(path, "arm.mode")


@pytest.mark.parametrize("storage", STORAGES)
def test_truncated_bag_never_passes(write_bag, storage):
    path = extract_file(write_bag(storage, [("/speed", step / 10, 1.0) for step in range(1000)]))
    size = Path(path).stat().st_size
    assert check_truncations("always (speed > 0)", path, [*range(0, size, size // 12), size - 1]) <= UNDECIDED


def test_directory_of_bags(write_bag, capsys):
    Path("runs").mkdir()
    write_bag("mcap", [("/speed", 0, 1.0)], "runs/monday")
    write_bag("db3", [("/speed", 0, 9.0)], "runs/tuesday")
    write_bag("bag", [("/speed", 0, 1.0)], "runs/wednesday")
    outcomes = stlkit.check("always (speed < 5)", "runs").outcomes
    assert [(Path(outcome.log).name, outcome.verdict) for outcome in outcomes] == [
        ("monday", "pass"),
        ("tuesday", "fail"),
        ("wednesday.bag", "pass"),
    ]
    assert main(["check", "-f", "always (speed < 5)", "runs/monday"]) == 0
