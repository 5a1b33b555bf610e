"""The op table: one row for each public op, and the checks that every row meets.

    from ops.harness import Call, OpCase, floats

    CASES = [
        OpCase(
            paddle.flip,
            expected=np.flip,
            samples=[Call(floats(3, 4), 1), Call(floats(0, 2), axis=0)],
            rejects=[(Call(floats(3), 2), ValueError, "axis 2 is out of range")],
        ),
    ]

Every file in `cases/` exports `CASES`. It may also export `TESTED_ELSEWHERE`, a list of public functions that no
row can describe (random draws, questions that return no tensor) and that have tests of their own.

Put the most typical sample first: compiling is slow, so the compiled modes check only the first ones, unless
OARLOCK_TEST_EXHAUSTIVE=1 is set. `test_varying_sizes.py` also feeds each row other sizes than its samples have.
"""

import dataclasses
import importlib
import os
import sys
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pytest

from oarlock.core import pytree
from oarlock.core.autodiff.gradients import gradients
from oarlock.core.tensor import Tensor
from oarlock.tensor.creation import to_tensor

EXHAUSTIVE = bool(os.environ.get("OARLOCK_TEST_EXHAUSTIVE"))
_TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "complex64": 2e-5}
_DOUBLE_TOLERANCE = 1e-9
_STEP = 1e-6
_generators = {}


def _generator():
    """One stream for each file of cases, so that a new row in one leaves the others' data alone."""
    frame = sys._getframe(1)
    while frame.f_code.co_filename == __file__:
        frame = frame.f_back
    file = Path(frame.f_code.co_filename).name
    if file not in _generators:
        _generators[file] = np.random.default_rng(zlib.crc32(file.encode()))
    return _generators[file]


def floats(*shape, scale=1.0, low=None, high=None, dtype="float32"):
    """Normal numbers times `scale`, or uniform ones if a bound is given."""
    if low is None and high is None:
        return np.asarray(_generator().standard_normal(shape) * scale, dtype)
    low, high = (high - 2 if low is None else low), (low + 2 if high is None else high)
    return np.asarray(_generator().uniform(low, high, shape), dtype)


def positives(*shape, dtype="float32"):
    return floats(*shape, low=0.3, high=2.5, dtype=dtype)


def complexes(*shape, dtype="complex64"):
    return np.asarray(floats(*shape) + 1j * floats(*shape), dtype)


def ints(*shape, low=0, high=10, dtype="int64"):
    """Integers from `low` up to but without `high`."""
    return np.asarray(_generator().integers(low, high, shape), dtype)


def bools(*shape):
    return np.asarray(_generator().random(shape) < 0.5)


class Call:
    """The arguments of one call. NumPy arrays, also inside lists, reach the op as tensors."""

    def __init__(self, /, *args, **kwargs):
        self.args, self.kwargs, self.differentiable = args, kwargs, True

    def without_gradient(self):
        """For a sample that sits on a tie or a kink, where finite differences say nothing."""
        self.differentiable = False
        return self

    @property
    def arrays(self):
        return [leaf for leaf in pytree.leaves((self.args, self.kwargs)) if isinstance(leaf, np.ndarray)]

    def apply(self, function, replacements):
        rest = iter(replacements)
        args, kwargs = pytree.map_leaves(
            lambda leaf: next(rest) if isinstance(leaf, np.ndarray) else leaf, (self.args, self.kwargs)
        )
        return function(*args, **kwargs)

    def __repr__(self):
        shown = self.apply(lambda *a, **k: (a, k), [f"{array.dtype}{list(array.shape)}" for array in self.arrays])
        return f"Call{shown}"


@dataclasses.dataclass
class OpCase:
    op: Callable
    expected: Callable
    """Takes a sample's arguments as they are, and gives an array or several. Their dtypes are checked too,
    except that float64 and complex128 stand for the precision of the sample's floats (float32 if it has none)."""
    samples: Sequence[Call]
    rejects: Sequence[tuple] = ()
    """(call, the exception's type, a pattern that its message has)"""
    name: str | None = None
    covers: Sequence[Callable] = ()
    """The public functions that this row tests, when `op` is a wrapper around them."""
    dtype: str | None = None
    """The dtype of every result, when that of `expected` is not it."""
    tolerance: float | None = None
    """Relative and absolute, for values."""
    gradient_tolerance: float = 2e-5
    gradients: int = 2
    """Up to which order derivatives are checked."""
    constant: Sequence[int] = ()
    """Which of a sample's arrays, counted from 0 in order, get no gradient although they hold floats."""
    skip_modes: Sequence[str] = ()
    """Names of modes, or of `varying.RECORDERS`, that cannot run it. Say why beside it."""

    def __str__(self):
        return self.name or (self.covers[0] if self.covers else self.op).__name__


def case_modules():
    files = sorted(Path(__file__).with_name("cases").glob("[a-z]*.py"))
    wanted = os.environ.get("OARLOCK_TEST_CASES")  # such as "search,logic"
    names = [file.stem for file in files if not wanted or file.stem in wanted.split(",")]
    return {name: importlib.import_module(f"ops.cases.{name}") for name in names}


def results_of(tree):
    return [leaf for leaf in pytree.leaves(list(tree) if isinstance(tree, tuple) else tree) if leaf is not None]


def _is_inexact(array):
    return array.dtype.kind in "fc" or array.dtype.name == "bfloat16"


def _widened(array):
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64) if _is_inexact(array) else array


def _wanted_dtype(expected, sample):
    floating = [array.real.dtype for array in sample.arrays if _is_inexact(array)]
    precision = max(floating, key=lambda dtype: dtype.itemsize, default=np.dtype("float32"))
    asked = str(sample.kwargs.get("dtype")).removeprefix("paddle.")
    if asked in ("float64", "complex128") or precision == np.float64:
        return expected.dtype.name
    return {"float64": precision.name, "complex128": "complex64"}.get(expected.dtype.name, expected.dtype.name)


def _tolerance(case, dtype):
    return case.tolerance or _TOLERANCES.get(dtype, _DOUBLE_TOLERANCE)


def are_close(case, actual, expected):
    tolerance = _tolerance(case, actual.dtype.name) if _is_inexact(actual) else 0
    return np.allclose(_widened(actual), _widened(expected), tolerance, tolerance, equal_nan=True)


def assert_matches(case, sample, result):
    with np.errstate(all="ignore"):
        expected = sample.apply(case.expected, [array.copy() for array in sample.arrays])
    results, expected = results_of(result), [np.asarray(item) for item in results_of(expected)]
    assert len(results) == len(expected), sample
    for tensor, array in zip(results, expected):
        dtype = case.dtype or _wanted_dtype(array, sample)
        assert (tensor.dtype.label, tensor.shape) == (dtype, list(array.shape)), sample
        if tensor.dtype.is_inexact:
            tolerance = _tolerance(case, dtype)
            actual = _widened(tensor.host_array())
            np.testing.assert_allclose(actual, _widened(array), rtol=tolerance, atol=tolerance, err_msg=repr(sample))
        else:
            np.testing.assert_array_equal(tensor.numpy(), array, err_msg=repr(sample))


def _function_of(case, sample):
    return lambda *tensors: sample.apply(case.op, tensors)


def values_and_dtypes(case, convert, limit):
    for sample in case.samples[:limit]:
        tensors = [to_tensor(array) for array in sample.arrays]
        assert_matches(case, sample, convert(_function_of(case, sample))(*tensors))


def _direction(rng, shape, is_complex):
    return np.asarray(rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if is_complex else 0))


def _inexact_results(function):
    return lambda *tensors: [r for r in results_of(function(*tensors)) if isinstance(r, Tensor) and r.dtype.is_inexact]


def _tensors(arrays, varied):
    return [to_tensor(array, stop_gradient=number not in varied) for number, array in enumerate(arrays)]


def _check_derivative(function, reference, arrays, varied, tolerance, label):
    """Compare `function`'s gradient along a random direction for each input with `reference`'s central difference."""
    rng, inputs = np.random.default_rng(0), _tensors(arrays, varied)
    outputs = function(*inputs)
    weights = [_direction(rng, output.shape, output.dtype.is_complex) for output in outputs]
    grads = gradients(outputs, [inputs[number] for number in varied], [to_tensor(weight) for weight in weights])

    def total(number, shift):
        moved = [np.asarray(array + shift) if position == number else array for position, array in enumerate(arrays)]
        results = [result.numpy() for result in reference(*_tensors(moved, varied))]
        return sum(np.vdot(weight, np.where(np.isfinite(r), r, 0)).real for weight, r in zip(weights, results))

    for number, grad in zip(varied, grads):
        array = arrays[number]
        assert grad is None or grad.ir_type == inputs[number].ir_type, label
        direction = _direction(rng, array.shape, array.dtype.kind == "c")
        above, below = total(number, _STEP * direction), total(number, -_STEP * direction)
        actual = 0.0 if grad is None else np.vdot(grad.numpy(), direction).real
        noise = 1e-14 * abs(above) / _STEP
        difference = pytest.approx((above - below) / (2 * _STEP), rel=tolerance, abs=tolerance + noise)
        assert actual == difference, f"array {number} of {label}"


def _differentiable(case, limit):
    """The samples with something to differentiate, in double precision."""
    found = []
    for sample in case.samples:
        arrays = [_widened(array) for array in sample.arrays]
        varied = [number for number, array in enumerate(arrays) if _is_inexact(array) and number not in case.constant]
        is_narrowed = str(sample.kwargs.get("dtype")).endswith(("float32", "float16", "complex64"))
        if sample.differentiable and varied and not is_narrowed and all(np.isfinite(arrays[n]).all() for n in varied):
            found.append((sample, arrays, varied))
    return found[:limit]


def first_gradient(case, convert, limit):
    for sample, arrays, varied in _differentiable(case, limit):
        function = _inexact_results(_function_of(case, sample))
        _check_derivative(convert(function), function, arrays, varied, case.gradient_tolerance, sample)


def _pullback(function, count, varied):
    """The gradient as a function of the inputs and of the results' weights, so that linear ops are tested too."""

    def pulled(*tensors):
        inputs = [tensors[number] for number in varied]
        grads = gradients(function(*tensors[:count]), inputs, tensors[count:], retain_graph=True, create_graph=True)
        return [grad for grad in grads if grad is not None]

    return pulled


def second_gradient(case, convert, limit):
    for sample, arrays, varied in _differentiable(case, limit):
        function, rng = _inexact_results(_function_of(case, sample)), np.random.default_rng(1)
        weights = [_direction(rng, r.shape, r.dtype.is_complex) for r in function(*_tensors(arrays, ()))]
        pulled, reference = (_pullback(f, len(arrays), varied) for f in (convert(function), function))
        everything = [*varied, *range(len(arrays), len(arrays) + len(weights))]
        _check_derivative(pulled, reference, arrays + weights, everything, case.gradient_tolerance, sample)


def rejections(case, convert, limit):
    for call, error, pattern in case.rejects[:limit]:
        with pytest.raises(error, match=pattern):
            convert(_function_of(case, call))(*[to_tensor(array) for array in call.arrays])


_LIMITS = {
    "eager": {values_and_dtypes: None, first_gradient: None, second_gradient: None, rejections: None},
    "interpreted": {values_and_dtypes: None, first_gradient: 2, second_gradient: 1, rejections: None},
    "native": {values_and_dtypes: 1, first_gradient: 1, rejections: None},
    "symbolic": {values_and_dtypes: 1},
    "converted": {values_and_dtypes: 1, first_gradient: 1, rejections: 1},
    "large": {values_and_dtypes: None, first_gradient: 1, rejections: None},
}
"""How many samples each check takes in each mode. None means all."""


def checks_of(case, mode):
    """The checks that apply to a row in a mode, each with its limit."""
    limits = _LIMITS["eager" if EXHAUSTIVE else mode.name]
    order = case.gradients if _differentiable(case, 1) else 0
    applies = {first_gradient: order >= 1, second_gradient: order >= 2, rejections: bool(case.rejects)}
    return {} if mode.name in case.skip_modes else {c: n for c, n in limits.items() if applies.get(c, True)}
