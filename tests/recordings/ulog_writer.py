"""Writes ULog files message by message, so that tests can place dropouts and damage."""

import struct
from pathlib import Path

SYNC = b"\x08\x00S\x2f\x73\x13\x20\x25\x0c\xbb\x12"
_CODES = {"float": "f", "bool": "?", "uint8_t": "B", "char[4]": "4s", "float[2]": "2f", "uint8_t[3]": "3x"}


def make_message(message_type, payload):
    return struct.pack("<HB", len(payload), ord(message_type)) + payload


def make_dropout(milliseconds):
    return make_message("O", struct.pack("<H", milliseconds))


class Topic:
    def __init__(self, message_id, name, fields="float x", instance=0):
        self.message_id, self.name, self.fields, self.instance = message_id, name, fields, instance
        self.layout = "<HQ" + "".join(_CODES[field.split()[0]] for field in fields.split(";"))

    def make_data(self, seconds, *values):
        return make_message("D", struct.pack(self.layout, self.message_id, round(seconds * 1e6), *values))


def write_ulog(topics, messages, start=0.0, name="flight.ulg", appended=b""):
    formats = [make_message("F", f"{topic.name}:uint64_t timestamp;{topic.fields};".encode()) for topic in topics]
    subscriptions = [
        make_message("A", struct.pack("<BH", topic.instance, topic.message_id) + topic.name.encode())
        for topic in topics
    ]
    header, body = b"ULog\x01\x12\x35\x01" + struct.pack("<Q", round(start * 1e6)), b"".join(formats + subscriptions)
    body += b"".join(messages)
    flags = struct.pack("<8xB7xQ16x", bool(appended), bool(appended) * (16 + 43 + len(body)))
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(header + make_message("B", flags) + body + appended)
    return name


def make_ramp(topic, start, stop, value=1.0):
    """Return messages at 10 Hz in [start, stop)."""
    return [topic.make_data(step / 10, value) for step in range(round(start * 10), round(stop * 10))]
