"""What the C library does with large freed blocks."""

import platform

import pytest
from support.processes import run_alone

from oarlock.core.platform.memory import keep_freed_blocks

BLOCK_BYTES = 48 << 20
LIBRARY, VERSION = platform.libc_ver()


def faults_of_a_third_block(is_kept):
    import resource

    if is_kept:
        keep_freed_blocks(BLOCK_BYTES)
    for _ in range(3):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        block = b"x" * BLOCK_BYTES
        del block
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)


@pytest.mark.skipif(LIBRARY != "glibc" or VERSION < "2.36", reason="needs a recent glibc")
def test_a_kept_block_is_not_faulted_in_again():
    kept, unmapped = (int(run_alone(faults_of_a_third_block, is_kept)) for is_kept in (True, False))
    assert kept < 10 < unmapped
