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
    **{name: getattr(np, name) for name in ("log2", "log10", "sinh", "cosh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "sinh", "cosh", "tanh")},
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
    limits = np.finfo(dtype if dtype in ("float16", "float64") else "float32")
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
    assert (np.signbit(result) == np.signbit(rounded))[(x == 0) & ~np.isnan(rounded)].all()
    errors = np.where(special, 0, np.abs(result - exact) / np.spacing(np.abs(rounded)))
    assert errors.max() <= 4, f"{errors.max()} units at {x[errors.argmax()]!r}"


@pytest.mark.parametrize(("name", "exact"), [("atan2", np.arctan2), ("power", np.power)])
def test_functions_of_two_floats_are_within_one_unit_in_the_last_place(name, exact):
    chance = np.random.default_rng(0)
    special = np.array(list(itertools.product(extremes("float32"), repeat=2))).T
    drawn = [chance.uniform([[0], [-limit]], limit, (2, 10_000)) for limit in (1, 30, 1e4)]
    x, y = np.concatenate([special, *drawn, chance.normal(size=(2, 10_000))], 1, dtype="float32")
    result, rounded = native(name, x, y), exact(x.astype("float64"), y.astype("float64")).astype("float32")
    is_number = ~np.isnan(rounded)
    assert (np.isnan(result) != is_number).all() and (np.signbit(result) == np.signbit(rounded))[is_number].all()
    np.testing.assert_array_max_ulp(result[is_number], rounded[is_number], 1)


def test_logarithms_of_whole_powers_are_exact():
    assert native("log2", 2 ** np.arange(-149, 128, dtype="float32")).tolist() == list(range(-149, 128))
    assert native("log10", (10.0 ** np.arange(11)).astype("float32")).tolist() == list(range(11))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("name", ["multiply", "divide", "subtract"])
def test_complex_arithmetic_on_zeros_infinities_and_wide_ranges(name, dtype):
    parts = np.array(list(itertools.product([0, 1.5, -3, 1e-15, 1e15, np.inf, np.nan], repeat=4)))
    x, y = np.ascontiguousarray(parts.view("complex128").T, dtype)
    result, expected = native(name, x, y), getattr(np, name)(x, y)
    is_finite = np.isfinite(expected)
    assert (np.isfinite(result) == is_finite).all()
    np.testing.assert_allclose(result[is_finite], expected[is_finite], rtol=4 * np.finfo(dtype).eps)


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
