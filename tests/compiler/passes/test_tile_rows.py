"""Chains of kernels that run a tile of rows at a time."""

from unittest import mock

import numpy as np
import pytest
from support.blocks import block_of, compiled, schedule_of
from support.tiles import small_tiles

from oarlock.compiler.backends import reference
from oarlock.compiler.backends.cpu import runtime
from oarlock.compiler.cache import schedules
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule import tile_rows

ATTENTION = """
def main(q: float32[16, 128, 32], k: float32[16, 32, 128], v: float32[16, 128, 32]):
    s: float32[16, 128, 128] = matmul(q, k)
    m: float32[16, 128, 1] = reduce_max(s, axes=(2,))
    d: float32[16, 128, 128] = subtract(s, m)
    e: float32[16, 128, 128] = exp(d)
    y: float32[16, 128, 32] = matmul(e, v)
    return y
"""
SUMS_OVER_ROWS = """
def main(x: float32[24, 5], w: float32[5, 7], u: float32[7, 3]):
    h: float32[24, 7] = matmul(x, w)
    y: float32[24, 3] = matmul(h, u)
    top: float32[1, 3] = reduce_max(y, axes=(0,))
    t: float32[7, 24] = transpose(h, perm=(1, 0))
    g: float32[7, 3] = matmul(t, y)
    return top, g, h
"""
ROWS_IN_THE_MIDDLE = """
def main(x: float32[3, 8, 5], w: float32[3, 5, 6]):
    i: int64[8] = iota(size=8)
    f: float32[8] = cast(i, dtype=float32)
    r: float32[8, 1] = reshape(f, shape=(8, 1))
    a: float32[3, 8, 5] = add(x, r)
    h: float32[3, 8, 6] = matmul(a, w)
    y: float32[3, 8, 1] = reduce_sum(h, axes=(2,))
    return y
"""
READS_OTHER_ROWS = """
def main(x: float32[8, 5], w: float32[5, 8]):
    h: float32[8, 8] = matmul(x, w)
    r: float32[8, 8] = strided_slice(h, starts=(7, 0), shape=(8, 8), steps=(-1, 1))
    t: float32[8, 8] = transpose(h, perm=(1, 0))
    a: float32[8, 8] = add(r, t)
    y: float32[8, 8] = matmul(a, h)
    return y
"""


def tiled_steps(text):
    return [step for step in schedule_of(text).body.steps if isinstance(step, S.Tiled)]


def assert_agrees_with_the_reference(text):
    block, rng = block_of(text), np.random.default_rng(0)
    arrays = [rng.standard_normal(value.type.shape).astype("float32") for value in block.arguments]
    for found, expected in zip(compiled(text)(arrays), reference.compile_block(block)(arrays), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_the_scores_of_attention_never_leave_a_thread():
    (tiled,) = tiled_steps(ATTENTION)
    assert tiled.count == 16
    assert schedule_of(ATTENTION).arena_bytes == 0
    assert_agrees_with_the_reference(ATTENTION)


@pytest.mark.parametrize("text", [SUMS_OVER_ROWS, ROWS_IN_THE_MIDDLE], ids=["sums over rows", "rows in the middle"])
def test_tiles_give_what_whole_steps_do(text):
    with small_tiles():
        assert tiled_steps(text)
        assert_agrees_with_the_reference(text)


def test_a_step_that_reads_other_rows_waits_for_all_tiles():
    with small_tiles():
        assert_agrees_with_the_reference(READS_OTHER_ROWS)


def test_large_weights_are_not_packed_again_for_each_tile():
    assert not tiled_steps("""
    def main(x: float32[512, 768], w: float32[768, 3072], u: float32[3072, 768]):
        h: float32[512, 3072] = matmul(x, w)
        y: float32[512, 768] = matmul(h, u)
        return y
    """)


SEPARABLE = """
def main(x: float32[3, 24, 40, 16], w: float32[1, 1, 16, 48], d: float32[3, 3, 1, 48]):
    h: float32[3, 24, 40, 48] = convolution(x, w, strides=(1, 1), padding=((0, 0), (0, 0)), dilations=(1, 1), groups=1)
    y: float32[3, 24, 40, 48] = convolution(h, d, strides=(1, 1), padding=((1, 1), (1, 1)), dilations=(1, 1), groups=48)
    top: float32[3, 1, 1, 48] = reduce_max(y, axes=(1, 2))
    return top
"""


@pytest.mark.parametrize(("threads", "shares_kernels"), [(1, False), (3, False), (2, True), (16, True)])
def test_whole_samples_pass_through_convolutions(threads, shares_kernels):
    with (
        mock.patch.object(tile_rows, "_FEWEST_STEPS_FOR_SAMPLES", 0),
        mock.patch.object(schedules, "key_of", return_value=None),
        mock.patch.object(runtime, "threads", return_value=threads),
    ):
        (tiled,) = tiled_steps(SEPARABLE)
        assert tiled.count == 3 and schedule_of(SEPARABLE).arena_bytes < 24 * 40 * 48 * 4
        assert tile_rows.goes_tile_by_tile(tiled, threads) == shares_kernels
        assert_agrees_with_the_reference(SEPARABLE)


def test_a_sample_passes_through_its_channel_attention():
    text = """
    def main(x: float32[3, 960, 16], w: float32[1, 16, 48], u: float32[1, 48, 48], v: float32[1, 48, 16]):
        h: float32[3, 960, 48] = matmul(x, w)
        top: float32[3, 1, 48] = reduce_max(h, axes=(1,))
        z: float32[3, 1, 48] = matmul(top, u)
        gate: float32[3, 1, 48] = sigmoid(z)
        g: float32[3, 960, 48] = multiply(h, gate)
        y: float32[3, 960, 16] = matmul(g, v)
        return y
    """
    with (
        mock.patch.object(tile_rows, "_FEWEST_STEPS_FOR_SAMPLES", 0),
        mock.patch.object(schedules, "key_of", return_value=None),
    ):
        (tiled,) = schedule_of(text).body.steps
        assert tiled.count == 3
        assert_agrees_with_the_reference(text)
