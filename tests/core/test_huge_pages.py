"""Blocks that are cut from one range are separate, and each goes back to the system by itself."""

import pathlib
import sys

import pytest

from oarlock.core.platform.huge_pages import BlockCutter

SIZES = [1 << 17, 3_000_001, 100, 15 << 20, 15 << 20, 15 << 20, 15 << 20, 15 << 20, 20 << 20]


def is_mapped(address):
    ranges = (line.split()[0].split("-") for line in pathlib.Path("/proc/self/maps").read_text().splitlines())
    return any(int(start, 16) <= address < int(end, 16) for start, end in ranges)


def test_blocks_keep_their_contents_when_their_neighbours_go():
    cutter = BlockCutter()
    blocks = {number: cutter.new_block(size) for number, size in enumerate(SIZES)}
    for number in blocks:
        blocks[number][:] = number
    cutter.release()
    for number, size in enumerate(SIZES):
        assert len(blocks[number]) == size and (blocks.pop(number) == number).all()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems use the C allocator")
def test_a_dropped_block_is_unmapped_while_the_next_lives():
    cutter = BlockCutter()
    first, second, third = (cutter.new_block(1 << 17) for _ in range(3))
    address = second.ctypes.data
    del second
    assert not is_mapped(address) and is_mapped(first.ctypes.data) and is_mapped(third.ctypes.data)
    cutter.release()
