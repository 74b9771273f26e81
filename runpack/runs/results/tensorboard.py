"""Reads the scalars of a TensorBoard events file: protocol buffers in TFRecord frames."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterator
from typing import IO

_FRAME = struct.Struct("<Q4x")  # a record's length and that number's checksum
_LARGEST_RECORD = 64 << 20
# Field numbers in event.proto, summary.proto and tensor.proto.
_STEP, _SUMMARY = 2, 5
_TAG, _SIMPLE_VALUE, _TENSOR = 1, 2, 8
_DTYPE, _CONTENT, _FLOAT_VALUES = 1, 4, 5
_FLOAT32 = b"\x01"


def is_events_file(name: str) -> bool:
    return ".tfevents." in name


def scalars(file: IO[bytes]) -> Iterator[tuple[str, float, float]]:
    """The tag, step and value of each, up to where the file is cut or is something else."""
    with contextlib.suppress(struct.error, IndexError, KeyError, OverflowError, OSError):
        while True:
            (length,) = _FRAME.unpack(file.read(_FRAME.size))
            if length > _LARGEST_RECORD:  # an image or a graph
                file.seek(length + 4, 1)
                continue
            event = dict(_fields(file.read(length + 4)[:length]))
            for _, value in _fields(event.get(_SUMMARY, b"")):
                fields = dict(_fields(value))
                tensor = dict(_fields(fields.get(_TENSOR, b"")))
                in_tensor = tensor.get(_DTYPE) == _FLOAT32 and (tensor.get(_FLOAT_VALUES) or tensor.get(_CONTENT))
                if len(number := fields.get(_SIMPLE_VALUE) or in_tensor or b"") == 4:
                    step = _varint(event.get(_STEP, b"\0"), 0)[0]
                    yield fields[_TAG].decode(errors="replace"), step, struct.unpack("<f", number)[0]


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position < len(message):
        key, start = _varint(message, position)
        if key & 7 == 0:
            position = _varint(message, start)[1]
        elif key & 7 == 2:
            size, start = _varint(message, start)
            position = start + size
        else:
            position = start + {1: 8, 5: 4}[key & 7]
        yield key >> 3, message[start:position]


def _varint(data: bytes, position: int) -> tuple[int, int]:
    """The number, and the position after it."""
    number = shift = 0
    while data[position] & 0x80:
        number, shift, position = number | (data[position] & 0x7F) << shift, shift + 7, position + 1
    return number | data[position] << shift, position + 1
