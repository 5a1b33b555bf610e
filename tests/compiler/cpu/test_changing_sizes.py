"""One program, called with many sizes, and programs whose sizes only a run reveals."""

import numpy as np
import pytest
from support.blocks import block_of, compiled

import oarlock
from oarlock.compiler.backends import reference
from oarlock.compiler.backends.cpu import linker

PROGRAMS = {
    "one element beyond whole vectors": """
    def main(x: int64[n, 16]):
        flat: int64[16*n] = reshape(x, shape=(16*n,))
        count: int64[16*n + 1] = iota(size=16*n + 1)
        part: int16[16*n + 1] = cast(count, dtype=int16)
        five: int16[()] = constant(value=array([5], int16, ()))
        fives: int16[16*n + 9] = broadcast(five, shape=(16*n + 9,))
        new: int16[16*n + 9] = update_slice(fives, part, starts=(0,), steps=(1,))
        return new, flat
    """,
    "products and sums over the size": """
    def main(x: int64[n, 16]):
        f: float32[n, 16] = cast(x, dtype=float32)
        t: float32[16, n] = transpose(f, perm=(1, 0))
        gram: float32[16, 16] = matmul(t, f)
        rows: float32[n, 16] = matmul(f, gram)
        most: float32[1, 16] = reduce_max(rows, axes=(0,))
        total: float32[1, 1] = reduce_sum(f, axes=(0, 1))
        return gram, rows, most, total
    """,
    "a size from the host": """
    def main(x: int64[n, 16]):
        where: int64[m] = nonzero(x)
        flat: int64[16*n] = reshape(x, shape=(16*n,))
        found: int64[m] = gather(flat, where, axis=0)
        sums: int64[m] = cumulative_sum(found, axis=0)
        least: int64[1] = reduce_min(sums, axes=(0,))
        return sums, least, where
    """,
    "carries that grow and swap": """
    def main(x: int64[n, 16]):
        def body(a: int64[p, 16], b: int64[q, 16], left: int64[()]):
            joined: int64[p + q, 16] = concatenate(a, b, axis=0)
            one: int64[()] = constant(value=array([1], int64, ()))
            fewer: int64[()] = subtract(left, one)
            more: bool[()] = less(one, left)
            return more, b, joined, fewer
        go: bool[()] = constant(value=array([True], bool, ()))
        iterations: int64[()] = constant(value=array([4], int64, ()))
        negated: int64[n, 16] = negative(x)
        first: int64[r, 16]; second: int64[s, 16]; rest: int64[()]
        first, second, rest = while_loop(go, x, negated, iterations, regions=[body])
        return first, second
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_agrees_with_the_reference_at_every_size(name):
    native, interpreted = compiled(PROGRAMS[name]), reference.compile_block(block_of(PROGRAMS[name]))
    for rows in (3, 0, 1, 20_011, 257, 0, 2):
        x = np.random.default_rng(rows).integers(-2, 3, (rows, 16))
        for result, expected in zip(native([x]), interpreted([x]), strict=True):
            np.testing.assert_array_equal(result, expected, strict=True, err_msg=f"{rows} rows")


@pytest.mark.parametrize(
    "function",
    [
        lambda column, row: column @ row,
        lambda column, row: column * row.expand([1, 5]),
        lambda column, row: column * row.expand([1, 5]).expand([3, 5]),
    ],
    ids=["product", "broadcast", "two broadcasts"],
)
def test_a_varying_size_that_is_known_to_be_one(function):
    run = oarlock.jit.to_static(lambda column, x: function(column, x[x.shape[0] // 2 :]))
    column = np.arange(3.0).reshape(3, 1)
    for rows in (1, 2, 1, 2):
        x = np.arange(5.0 * rows).reshape(rows, 5)
        np.testing.assert_array_equal(run(oarlock.to_tensor(column), oarlock.to_tensor(x)).numpy(), column * x[-1])


@pytest.mark.parametrize("perm", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
@pytest.mark.parametrize("extra", [0, 1])
def test_a_result_whose_size_is_a_difference_of_unknown_ones(extra, perm):
    length = f"n - m + {extra}"
    run = compiled(f"""
        def main(x: int64[2, n, 3], skipped: int64[m]):
            rest: int64[2, {length}, 3] = strided_slice(x, starts=(0, 0, 0), shape=(2, {length}, 3), steps=(1, 1, 1))
            doubled: int64[2, {length}, 3] = add(rest, rest)
            turned: int64[{", ".join(["2", length, "3"][axis] for axis in perm)}] = transpose(doubled, perm={perm})
            return turned
    """)
    x = np.arange(42).reshape(2, 7, 3)
    np.testing.assert_array_equal(run([x, np.arange(3)])[0], 2 * x[:, : 4 + extra].transpose(perm))


def test_layers_of_other_sizes_share_their_kernels(monkeypatch):
    def step(x, w):
        return oarlock.nn.functional.softmax(oarlock.tanh(x @ w) * 0.8125).sum(0)

    def run(rows, depth, columns):
        rng = np.random.default_rng(rows)
        x, w = rng.standard_normal((rows, depth), "float32"), rng.standard_normal((depth, columns), "float32")
        powers = np.exp(np.tanh(x.astype("float64") @ w) * 0.8125)
        found = oarlock.jit.to_static(step)(oarlock.to_tensor(x), oarlock.to_tensor(w))
        np.testing.assert_allclose(found.numpy(), (powers / powers.sum(1, keepdims=True)).sum(0), rtol=1e-4)

    run(48, 40, 64)
    monkeypatch.setattr(linker, "link", None)
    run(96, 56, 128)
