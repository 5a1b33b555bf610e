import gc
import mmap
import sys
from pathlib import Path

import pytest
from support.processes import run_alone
from support.trainer import Trainer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def resident_megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 2**20


def assert_flat(work, warm_up, count, most_megabytes):
    for number in range(warm_up):
        work(number)
    before = resident_megabytes()
    for number in range(warm_up, count):
        work(number)
    after = resident_megabytes()
    print(f"{before:.1f} MB after {warm_up}, {after:.1f} MB after {count}")
    assert after - before < most_megabytes


def many_steps():
    trainer = Trainer()
    assert_flat(lambda _: trainer.train(1), 1000, 100_000, most_megabytes=1)


def many_models():
    """Each has sizes, and so kernels, of its own. The first ones fill the caches that have a bound.

    They are small, so that what the allocators keep of their tensors does not hide a leak.
    """
    assert_flat(lambda n: Trainer(width=1 + n % 40, batch=1 + n // 40).train(2), 500, 1000, most_megabytes=20)


@pytest.mark.parametrize("scenario", [many_steps, many_models])
def test_memory_stays_flat(scenario, tmp_path):
    print(run_alone(scenario, timeout=1800, OARLOCK_CACHE_DIR=tmp_path))
