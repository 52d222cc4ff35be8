import io
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stlkit import StlkitError
from stlkit.io import read_log, read_stream
from tests.io.samples import get_samples

STREAMS = {
    "wide.csv": 'Rig 4\ntime;x;mode\ns;V;-\n10,1;1,5;"a\nb"\n10,2;;é\n\n10,2;NA;"a\nb"\n10,4;3;c',
    "midnight.csv": "Time,x\r\n23:59:59.5,1\r\n00:00:00.25,2\r\n13:00:00,3\r\n00:00:01,4\r\n",
    "long.csv": "time_ms,name,value\n100,a,1\n200,b,true\n300,a,2\n300,b,false\n",
    "units.csv": "t,x,y\nmin,counts,raw\n0.5,1 V,0x1\n1.0,2 V,0x2\n",
    "ros.csv": "stamp.sec,stamp.nanosec,x\n7,900000000,1\n8,0,2\n",
    "ids.csv": "time,id,x\n0,1,1\n1,2,1\n2,1,1\n3,2,1\n\0\0",
    "steps.csv": "x\n1\n2\n3\n",
    "log.jsonl": "".join(
        json.dumps(record) + "\n"
        for record in [
            {"t": 1700000000.1, "x": 1},
            {"x": None},
            {"t": 1700000000.2, "y": "on"},
            {"t": 1700000000.4, "x": 2},
        ]
    ),
}


class ChunkedPipe(io.BytesIO):
    def __init__(self, text, sizes):
        super().__init__(text.encode())
        self.sizes = iter(sizes)

    def read1(self, size):
        return super().read1(next(self.sizes, size))


def concatenate_samples(logs):
    combined = {}
    for log in logs:
        for name, pairs in get_samples(log).items():
            combined.setdefault(name, []).extend(pairs)
    return combined


@pytest.fixture(scope="module")
def file_samples(tmp_path_factory):
    directory = tmp_path_factory.mktemp("streams")
    for name, text in STREAMS.items():
        (directory / name).write_bytes(text.encode())
    return {name: get_samples(read_log(directory / name)) for name in STREAMS}


@given(name=st.sampled_from(list(STREAMS)), sizes=st.lists(st.integers(1, 12), min_size=8, max_size=40))
def test_any_chunking_matches_file_reader(file_samples, name, sizes):
    assert concatenate_samples(read_stream(ChunkedPipe(STREAMS[name], sizes))) == file_samples[name]


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,trace,x\n0,a,1\n1,a,1\n2,b,1\n", "line 4: `trace` identifies several traces"),
        ("time,id,x\n0,1,1\n0,2,1\n1,1,1\n1,2,1\n", "`id` identifies several traces"),
        ("run,x\n1,1\n1,1\n2,1\n2,1\n", "`run` identifies several traces"),
        ("Date,x\n24/01/13,1\n24/01/14,1\n", "day or the year first"),
        ("time,x\n125958,1\n125959,1\n130000,1\n", "line 4: .*hours, minutes and seconds"),
    ],
)
def test_ambiguity_is_detected_at_any_chunk_size(text, message, size):
    with pytest.raises(StlkitError, match=message):
        list(read_stream(ChunkedPipe(text, [size] * 99), ["x"]))


def test_rows_are_yielded_while_pipe_is_open():
    reader, writer = os.pipe()
    with open(reader, "rb") as pipe, open(writer, "wb", buffering=0) as source:
        logs = read_stream(pipe, ["x"])
        source.write(b"time,x\n5,1\n7,")
        assert get_samples(next(logs)) == {"x": [(0, 1)]}
        source.write(b"2\n")
        assert get_samples(next(logs)) == {"x": [(2, 2)]}


def test_needs_seconds_waits_for_second_row():
    first = next(read_stream(ChunkedPipe("time,x\n0,1\n0.5,2\n", [7, 4, 6]), ["x"], needs_seconds=True))
    assert (first.clock.unit, first.end) == ("s", 0.5)


@pytest.mark.parametrize(("row", "message"), [("0,2\n", "decreases"), ("2,oops\n", "is numeric"), ("2", "truncated")])
def test_error_in_later_chunk_reports_line_number(row, message):
    logs = read_stream(ChunkedPipe("time,x\n1,1\n" + row, [11]))
    assert get_samples(next(logs)) == {"x": [(0, 1)]}
    with pytest.raises(StlkitError, match=f"stdin, line 3: .*{message}"):
        next(logs)


@pytest.mark.parametrize("text", ["", "\n", "time,x\n"])
def test_stream_without_rows_yields_nothing(text):
    assert not list(read_stream(io.BytesIO(text.encode())))


def test_can_trace_on_a_pipe_is_rejected():
    with pytest.raises(StlkitError, match="from a pipe"):
        next(read_stream(io.BytesIO(b"(1.0) can0 123#00\n"), ["Speed"], dbc="car.dbc"))
