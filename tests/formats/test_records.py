"""Tensor records, whose headers are spelled out here byte by byte."""

import io
import struct

import numpy as np
import pytest

from oarlock.formats.errors import Damage
from oarlock.formats.records import read_records, write_records


def record(description, data=b""):
    return io.BytesIO(struct.pack("<IQIi", 0, 0, 0, len(description)) + description + data)


@pytest.mark.parametrize(
    ("description", "shape"),
    [(b"\x08\x14", ()), (b"\x08\x14\x10\x10\x10\x08", (16, 8)), (b"\x08\x14\x10\xac\x02\x10\x00", (300, 0))],
)
def test_a_header_gives_the_type(description, shape):
    (array,) = read_records(record(description, bytes(int(np.prod(shape)))))
    assert (array.dtype, array.shape) == (np.uint8, shape)


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        (b"", "no record starts at byte 0"),
        (b"\x08\x05\x10", "no record starts"),
        (b"\x08\x05\x10\x80", "no record starts"),
        (b"\x08\x05\x10" + b"\xff" * 9 + b"\x01", "negative size"),
        (b"\x08\x63", "unknown element type 99"),
    ],
)
def test_a_damaged_header_is_refused(description, cause):
    with pytest.raises(Damage, match=cause):
        list(read_records(record(description)))


def test_large_records_outlive_each_other_and_can_be_written_to():
    arrays, stream = [np.arange(n, dtype="float32") for n in (700_000, 3, 40_001, 300_000)], io.BytesIO()
    write_records(stream, arrays)
    stream.seek(0)
    kept = list(read_records(stream))[1::2]
    for found, expected in zip(kept, arrays[1::2], strict=True):
        found += 1
        np.testing.assert_array_equal(found, expected + 1)
