"""Checking 10 of 1,000 signals in a ULog, MDF or MCAP file, against the format's own library.

Each measurement runs in a new process, after the imports and a run on a small file. Memory is the growth of the peak
resident set size. The files have 50 topics of 20 float32 signals at 100 Hz, and the 10 signals are in different topics.

python -m benchmarks.formats [--megabytes 500] [--topics 50] [--directory DIRECTORY] [FORMAT...]
"""

import argparse
import multiprocessing
import re
import struct
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
lazy from asammdf import MDF, Signal
lazy from pyulog import ULog
lazy from rosbags.highlevel import AnyReader
lazy from rosbags.rosbag2 import StoragePlugin, Writer
lazy from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from benchmarks.timing import print_table
lazy import stlkit

SIGNAL_COUNT, SELECTED_COUNT, PERIOD_US = 1000, 10, 10_000
MESSAGE_TYPE = "benchmark_msgs/msg/Values"


def get_selection(topic_count):
    """Return the (topic index, field index) of each checked signal."""
    return [
        divmod(index, SIGNAL_COUNT // topic_count) for index in range(0, SIGNAL_COUNT, SIGNAL_COUNT // SELECTED_COUNT)
    ]


def make_values(row_count, field_count):
    return np.random.default_rng(0).standard_normal((row_count, field_count), np.float32)


def write_ulog(path, size, topic_count):
    field_count = SIGNAL_COUNT // topic_count
    dtype = np.dtype([("size", "<u2"), ("type", "S1"), ("id", "<u2"), ("time", "<u8"), ("values", "<f4", field_count)])
    fields = "".join(f"float f{field};" for field in range(field_count))
    definitions = [(b"F", f"t{topic}:uint64_t timestamp;{fields}".encode()) for topic in range(topic_count)]
    definitions += [(b"A", struct.pack("<BH", 0, topic) + f"t{topic}".encode()) for topic in range(topic_count)]
    block = np.zeros((100, topic_count), dtype)
    block["size"], block["type"], block["id"] = dtype.itemsize - 3, b"D", np.arange(topic_count)
    block["time"], block["values"] = np.arange(100)[:, None] * PERIOD_US, make_values(100, field_count)[:, None]
    with path.open("wb") as file:
        file.write(b"ULog\x01\x12\x35\x01" + bytes(8))
        file.writelines(struct.pack("<H", len(payload)) + kind + payload for kind, payload in definitions)
        for _ in range(max(size // block.nbytes, 1)):
            file.write(block.tobytes())
            block["time"] += 100 * PERIOD_US


def write_mdf(path, size, topic_count):
    field_count = SIGNAL_COUNT // topic_count
    values = make_values(size // (4 * SIGNAL_COUNT + 8 * topic_count), field_count).T
    times = 0.0132 + np.arange(values.shape[1]) * PERIOD_US / 1e6
    with MDF() as mdf:
        for topic in range(topic_count):
            signals = [Signal(column, times, name=f"t{topic}.f{field}") for field, column in enumerate(values)]
            mdf.append(signals, common_timebase=True)
        mdf.save(path, overwrite=True)


def write_mcap(path, size, topic_count):
    field_count, store = SIGNAL_COUNT // topic_count, get_typestore(Stores.EMPTY)
    store.register(get_types_from_msg("".join(f"float32 f{field}\n" for field in range(field_count)), MESSAGE_TYPE))
    payloads = [b"\0\1\0\0" + row.tobytes() for row in make_values(100, field_count)]
    with tempfile.TemporaryDirectory(dir=path.parent) as directory:
        with Writer(Path(directory, "bag"), version=9, storage_plugin=StoragePlugin.MCAP) as writer:
            topics = [
                writer.add_connection(f"/t{topic}", MESSAGE_TYPE, typestore=store) for topic in range(topic_count)
            ]
            for row in range(size // (topic_count * (len(payloads[0]) + 47))):  # With the record's header and index.
                for connection in topics:
                    writer.write(connection, row * PERIOD_US * 1000, payloads[row % 100])
        Path(directory, "bag", "bag.mcap").move(path)


def load_ulog(path, selection):
    return ULog(str(path), selection and [f"t{topic}" for topic, _ in selection])


def load_mdf(path, selection):
    with MDF(path) as mdf:
        names = [f"t{topic}.f{field}" for topic, field in selection or ()]
        return mdf.select(names or [name for name in mdf.channels_db if name != "time"], copy_master=False)


def load_mcap(path, selection):
    """Return every message, or the times and values of the selected fields."""
    fields, columns = defaultdict(list), defaultdict(list)
    for topic, field in selection or ():
        fields[f"/t{topic}"].append(f"f{field}")
    with AnyReader([path]) as reader:
        for connection, log_time, content in reader.messages(
            [one for one in reader.connections if one.topic in fields]
        ):
            message = reader.deserialize(content, connection.msgtype)
            columns[connection.topic].append(log_time if selection else (log_time, message))
            for field in fields.get(connection.topic, ()):
                columns[connection.topic, field].append(getattr(message, field))
    return columns


def check_signals(path, selection):
    result = stlkit.check([f"always (t{topic}.f{field} < 10)" for topic, field in selection], path)
    assert result.verdict == "pass", result


FORMATS = {"ulg": (write_ulog, load_ulog), "mf4": (write_mdf, load_mdf), "mcap": (write_mcap, load_mcap)}


def get_memory_megabytes(key):
    return int(re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def measure_call(function, small_path, path, selection):
    """Return the shortest time in seconds of up to five calls, and the growth and the peak of memory in the first."""
    function(small_path, selection)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    baseline, peak, durations = get_memory_megabytes("VmRSS"), None, []
    while len(durations) < 5 and sum(durations) < 3:
        start = time.perf_counter()
        result = function(path, selection)
        durations.append(time.perf_counter() - start)
        peak = peak or get_memory_megabytes("VmHWM")
        del result
    return min(durations), peak - baseline, peak


def run_in_new_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", choices=FORMATS)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--topics", type=int, default=50)
    parser.add_argument("--directory", type=Path, help="Keep the files here, and reuse them.")
    arguments, rows = parser.parse_args(), []
    selection = get_selection(arguments.topics)
    with tempfile.TemporaryDirectory() as temporary:
        for extension in arguments.formats or FORMATS:
            write_file, load_file = FORMATS[extension]
            sizes = 1, arguments.megabytes
            paths = [
                Path(arguments.directory or temporary, f"{size}MB_{arguments.topics}.{extension}") for size in sizes
            ]
            for path, size in zip(paths, sizes, strict=True):
                if not path.exists():
                    run_in_new_process(write_file, path, size * 10**6, arguments.topics)
            for title, function, signals in [
                ("stlkit.check", check_signals, selection),
                ("library, 10 signals", load_file, selection),
                ("library, whole file", load_file, None),
            ]:
                rows.append([extension, title, *run_in_new_process(measure_call, function, *paths, signals)])
    print_table(f"{arguments.megabytes} MB", ["format", "reader", "seconds", "growth (MB)", "peak (MB)"], rows)


if __name__ == "__main__":
    main()
