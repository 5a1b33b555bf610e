import gc
import mmap
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support.processes import run_alone
from support.trainer import Trainer

import oarlock
from oarlock import inference, nn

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


def many_images():
    """A predictor serves 2,000 images of changing sizes, one of them huge, and is never asked to shrink."""
    layers = [nn.Conv2D(3, 32, 3, padding=1), nn.ReLU(), nn.Conv2D(32, 32, 3, 2, 1), nn.ReLU(), nn.Conv2D(32, 16, 1)]
    with tempfile.TemporaryDirectory() as folder:
        oarlock.jit.save(nn.Sequential(*layers), f"{folder}/model", [oarlock.static.InputSpec([1, 3, None, None])])
        predictor = inference.create_predictor(inference.Config(f"{folder}/model"))
    image = predictor.get_input_handle(predictor.get_input_names()[0])

    def serve(sizes):
        for height, width in sizes:
            image.copy_from_cpu(np.ones((1, 3, height, width), "float32"))
            predictor.run()
            predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()
        return resident_megabytes()

    usual = np.random.default_rng(0).integers(32, 400, (1999, 2))
    before, peak, after = serve(usual[:1800]), serve([(2000, 2000)]), serve(usual[1800:])
    print(f"{before:.0f} MB before the huge image, {peak:.0f} MB with it, {after:.0f} MB at the end")
    assert after < before + 50 < peak - 500


@pytest.mark.parametrize("scenario", [many_steps, many_models, many_images])
def test_memory_stays_flat(scenario, tmp_path):
    print(run_alone(scenario, timeout=1800, OARLOCK_CACHE_DIR=tmp_path))
