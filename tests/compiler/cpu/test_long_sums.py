"""Float32 sums keep counting past 2^24, eagerly and natively, whether or not their length is known when compiling."""

import numpy as np
import pytest
from support.blocks import compiled

import oarlock
from oarlock.core import primitives as P

COUNT = 3 << 20
HUGE = np.float32(1 << 24)
"""Adding one to it changes nothing, so a sum that starts with it stalls as if it had had that many terms."""


def huge_then_ones(shape, axis):
    x = np.ones(shape, "float32")
    np.moveaxis(x, axis, 0)[0] = HUGE
    return x


def spelled(shape, length):
    return ", ".join(length if size == COUNT else str(size) for size in shape)


def eager(operation, *arrays, **attrs):
    return operation(*map(oarlock.to_tensor, arrays), **attrs).numpy()


@pytest.mark.parametrize("length", ["eager", str(COUNT), "n"])
@pytest.mark.parametrize(("shape", "axis"), [((COUNT, 2), 0), ((2, COUNT), 1), ((2, COUNT, 2), 1)])
def test_sums(shape, axis, length):
    x, kept = huge_then_ones(shape, axis), [1 if size == COUNT else size for size in shape]
    if length == "eager":
        found = eager(P.reduce_sum, x, axes=(axis,))
    else:
        (found,) = compiled(f"""
            def main(x: float32[{spelled(shape, length)}]):
                total: float32{kept} = reduce_sum(x, axes=({axis},))
                return total
        """)([x])
    np.testing.assert_allclose(found, np.full(kept, float(HUGE) + COUNT - 1), rtol=1e-5)


@pytest.mark.parametrize("length", ["eager", str(COUNT), "n"])
def test_cumulative_sums(length):
    x = huge_then_ones([COUNT], 0)
    text = f"def main(x: float32[{length}]): y: float32[{length}] = cumulative_sum(x, axis=0); return y"
    found = eager(P.cumulative_sum, x, axis=0) if length == "eager" else compiled(text)([x])[0]
    np.testing.assert_array_equal(found, (float(HUGE) + np.arange(COUNT)).astype("float32"))


@pytest.mark.parametrize("length", ["reference", str(COUNT), "n"])
def test_scattered_sums(length):
    def run(*arrays):
        if length == "reference":
            return P.scatter.reference(*arrays, axis=0, accumulate=True)
        return compiled(f"""
            def main(table: float32[3, 2], index: int64[{length}], updates: float32[{length}, 2]):
                new: float32[3, 2] = scatter(table, index, updates, axis=0, accumulate=True)
                return new
        """)(arrays)[0]

    for count, start in [(COUNT, HUGE), (6, 1), (0, 1)] if length == "n" else [(COUNT, HUGE)]:
        found = run(np.full((3, 2), start, "float32"), np.arange(count) % 2, np.ones((count, 2), "float32"))
        assert found.tolist() == [[start + count // 2] * 2] * 2 + [[start] * 2]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_scattered_sums_of_halves(dtype):
    index, updates = oarlock.zeros([4096], "int64"), oarlock.ones([4096], dtype)
    assert oarlock.index_add(oarlock.zeros([2], dtype), index, 0, updates).astype("float32").tolist() == [4096, 0]


def test_a_long_product():
    x = oarlock.to_tensor(huge_then_ones([1, COUNT], 1))
    np.testing.assert_allclose((x @ oarlock.ones([COUNT, 2])).numpy(), [[float(HUGE) + COUNT] * 2], rtol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_means_and_norms_down_the_columns(dtype):
    x = oarlock.to_tensor(np.full((COUNT, 2), 0.1, dtype))
    np.testing.assert_allclose(x.mean(0).numpy(), 0.1, rtol=1e-5)
    np.testing.assert_allclose(oarlock.linalg.norm(x.abs(), axis=0).numpy(), 0.1 * COUNT**0.5, rtol=1e-5)


@pytest.mark.parametrize("length", [30_001, None])
def test_a_sum_of_like_terms_does_not_drift(length):
    x = np.full([2, 30_001], np.exp(-1), "float32")
    total = oarlock.jit.to_static(lambda x: x.sum(1), input_spec=[oarlock.static.InputSpec([2, length])])
    np.testing.assert_allclose(total(oarlock.to_tensor(x)).numpy(), x.sum(1, "float64"), rtol=2e-6)


def test_nor_does_one_over_many_short_rows():
    x = np.full([9000, 4], np.exp(-1), "float32")
    total = oarlock.jit.to_static(lambda x: x[:, :3].sum())
    np.testing.assert_allclose(total(oarlock.to_tensor(x)).item(), x[:, :3].sum(dtype="float64"), rtol=2e-6)
