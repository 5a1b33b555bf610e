"""Elementwise kernels on the values that random blocks avoid."""

import itertools
import math

import numpy as np
import pytest
from support.blocks import compiled

import oarlock
from oarlock.core import primitives as P
from oarlock.ir import dtypes

EXACT = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "sin", "cos", "tanh")},
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    "erf": lambda x: np.array([math.erf(number) for number in x.astype("float64")]),
}
REAL_TYPES = [label for label, dtype in dtypes.BY_LABEL.items() if not dtype.is_complex]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def native(name, *arrays):
    names, type_ = ["x", "y"][: len(arrays)], f"{arrays[0].dtype}[{len(arrays[0])}]"
    header = ", ".join(f"{argument}: {type_}" for argument in names)
    return compiled(f"def main({header}): out: {type_} = {name}({', '.join(names)}); return out")(arrays)[0]


def extremes(dtype):
    if np.dtype(dtype).kind in "iub":
        limits = [0, 1] if dtype == "bool" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
        return np.array([*limits, 0, 1, -1, 2, -2, 7, -7, 31, 64]).astype(dtype)
    limits = np.finfo(dtype if dtype != "bfloat16" else "float32")
    sizes = [0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 1.5, 2.5, 7, 300, 2.0**31, 2.0**63, limits.max, np.inf]
    return np.array([np.nan, *sizes, *np.negative(sizes)]).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", EXACT)
def test_transcendental_functions_are_within_four_units_in_the_last_place(name, dtype):
    chance = np.random.default_rng(0)
    any_bits = np.frombuffer(chance.bytes(160_000), dtype)
    ranges = [chance.uniform(-limit, limit, 10_000) for limit in (1e-3, 1, 5, 20, 110, 750, 2e5)]
    x = np.concatenate([extremes(dtype), any_bits, *ranges], dtype=dtype, casting="same_kind")
    result, exact = native(name, x), EXACT[name](x.astype(np.longdouble))
    rounded = exact.astype(dtype)
    special = ~np.isfinite(rounded) | (x == 0)
    np.testing.assert_array_equal(result[special], rounded[special])
    assert (np.signbit(result) == np.signbit(rounded))[x == 0].all()
    errors = np.where(special, 0, np.abs(result - exact) / np.spacing(np.abs(rounded)))
    assert errors.max() <= 4, f"{errors.max()} units at {x[errors.argmax()]!r}"


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int64"])
@pytest.mark.parametrize("name", ["floor_divide", "remainder", "maximum", "minimum", "power"])
def test_binary_functions_of_extreme_values(name, dtype):
    x, y = (np.array(column, dtype) for column in zip(*itertools.product(extremes(dtype), repeat=2)))
    result, expected = native(name, x, y), getattr(P, name).reference(x, y)
    if (name, dtype) == ("power", "float32"):
        np.testing.assert_allclose(result, expected, rtol=1e-6)
    else:
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("source", REAL_TYPES)
def test_casts_of_extreme_values(source):
    x = extremes(source)
    casts = "; ".join(f"to_{target}: {target}[{len(x)}] = cast(x, dtype={target})" for target in REAL_TYPES)
    results = compiled(f"def main(x: {source}[{len(x)}]): {casts}; return to_{', to_'.join(REAL_TYPES)}")([x])
    for target, result in zip(REAL_TYPES, results):
        expected = P.cast.reference(x, dtype=dtypes.BY_LABEL[target])
        np.testing.assert_array_equal(result.astype("float64"), expected.astype("float64"), err_msg=target)


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_every_half_widens_exactly_and_every_tie_rounds_to_even(half):
    def converted(x, target):
        return compiled(f"def main(x: {x.dtype}[n]): y: {target}[n] = cast(x, dtype={target}); return y")([x])[0]

    every = np.arange(1 << 16, dtype="uint16").view(half)
    wide = every.astype("float32")
    np.testing.assert_array_equal(converted(every, "float32"), wide)
    ties = np.append(wide[:-1] / 2 + wide[1:] / 2, np.float32(65520))
    x = np.concatenate([wide, ties, np.nextafter(ties, np.float32(np.inf)), np.nextafter(ties, np.float32(-np.inf))])
    result, expected = converted(x, half).astype("float32"), x.astype(half).astype("float32")
    np.testing.assert_array_equal(result, expected)
    assert (np.signbit(result) == np.signbit(expected))[~np.isnan(x)].all()


def test_half_of_a_negated_number_that_is_known_to_be_small():
    def steps_to_the_end(start):
        return (-1 * start.clip(0, 127) // 2 + 64).clip(min=0)

    for start in (0, 119, 124, 125):
        found = oarlock.jit.to_static(steps_to_the_end)(oarlock.to_tensor([start]))
        assert found.item() == len(range(start, 127, 2))
