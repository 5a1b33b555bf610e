"""`OARLOCK_VERIFY`: runs each native call beside the reference interpreter, and finds where they part."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from oarlock.compiler import pipeline
from oarlock.compiler.backends import reference
from oarlock.compiler.backends.cpu.executable import NativeExecutable
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import Layout
from oarlock.compiler.schedule.printer import summary
from oarlock.core.engine import Executable
from oarlock.core.tensor import Array
from oarlock.ir import Block, PassManager, TensorType, dtypes
from oarlock.ir.location import located, user_location

_TOLERANCES = {2: 3e-2, 4: 1e-3, 8: 1e-8}
"""By the bytes of a real number, and relative to the largest element of a result."""
_ABSOLUTE_SHARE = 1e-3
_NUDGE = {2: 2**-7, 4: 2**-16, 8: 2**-45}
"""More than the rounding that a deep network gathers, so that it tips every comparison that rounding could."""
_NOISE_MARGIN = 8


class Disagreement(RuntimeError):
    """Compiled code and the reference interpreter gave different results."""


def verified(block: Block, donations: Mapping[int, int], executable: Executable, title: str) -> Executable:
    if any(op.definition.communicates for op in block.walk()):  # other processes would not repeat their part
        return executable

    def run(arrays: Sequence[Array]) -> list[Array]:
        inputs = [array.copy(order="K") for array in arrays]
        results = executable(arrays)
        if (problem := _Expectation(block, inputs).problem_with(results)) is None:
            return results
        for position in donations.values():  # as after any failed call, the weights are as they were
            arrays[position][...] = inputs[position]
        raise Disagreement(
            f"{title} disagrees with the reference interpreter: {problem}.\n{_first_wrong_pass(block, inputs)}"
        )

    return run


class _Expectation:
    """What a block should give for some inputs."""

    def __init__(self, block: Block, inputs: Sequence[Array]) -> None:
        self.interpreted, self.inputs = reference.compile_block(block), inputs
        self.results = self.interpreted(inputs)

    def problem_with(self, found: Sequence[Array]) -> str | None:
        if _difference(found, self.results, []) is None:
            return None
        # Where the last bits of an input move a result as much, so may another order of summation.
        return _difference(found, self.results, [self._nudged_results(direction) for direction in (1, -1)])

    def _nudged_results(self, direction: int) -> Sequence[Array]:
        """The directions are opposite, so a ReLU at its kink tips over in one of them."""
        generator = np.random.default_rng(0)
        try:
            return self.interpreted([_nudged(array, direction, generator) for array in self.inputs])
        except (ArithmeticError, AssertionError, LookupError, ValueError, RuntimeError):
            return self.results


def _real_bytes(array: Array) -> int:
    """Zero for integers."""
    dtype = dtypes.BY_NUMPY[array.dtype]
    if dtype.is_complex:
        return dtype.itemsize // 2
    return dtype.itemsize if dtype.is_inexact else 0


def _nudged(array: Array, direction: int, generator: np.random.Generator) -> Array:
    if not (size := _real_bytes(array)):
        return array
    factors = 1 + direction * _NUDGE[size] * generator.uniform(-1, 1, array.shape)
    return np.asarray(_wide(array) * factors).astype(array.dtype)


def _wide(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


@np.errstate(all="ignore")
def _difference(found: Sequence[Array], expected: Sequence[Array], nudged: Sequence[Sequence[Array]]) -> str | None:
    for number, (actual, wanted, *others) in enumerate(zip(found, expected, *nudged, strict=True)):
        if actual.shape != wanted.shape:
            return f"result {number} has the shape {list(actual.shape)} instead of {list(wanted.shape)}"
        others = [other for other in others if other.shape == wanted.shape]
        if size := _real_bytes(wanted):
            a, b = _wide(actual), _wide(wanted)
            noise = max([_largest(_wide(other) - b) for other in others], default=0)
            allowed = _TOLERANCES[size] * (_largest(b) + _ABSOLUTE_SHARE) + _NOISE_MARGIN * noise
            wrong = ~((abs(a - b) <= allowed) | (a == b) | (np.isnan(a) & np.isnan(b)))
        else:
            wrong = np.all([actual != wanted, *[other == wanted for other in others]], axis=0)
        if wrong.any():
            at = tuple(map(int, np.unravel_index(np.argmax(wrong), wanted.shape)))
            return (
                f"result {number} differs in {int(wrong.sum())} of {wanted.size} elements, "
                f"first at {list(at)} with {actual[at]!s} instead of {wanted[at]!s}"
            )
    return None


def _largest(array: Array) -> float:
    return float(np.max(abs(array), where=np.isfinite(array), initial=0))


def _first_wrong_pass(block: Block, inputs: Sequence[Array]) -> str:
    expected = _Expectation(block, inputs)
    for name, run in pipeline.block_passes():
        block = run(block)
        if expected.problem_with(reference.compile_block(block)(inputs)):
            return located(f"The first pass that disagrees is {name!r}.", user_location())
    *names, last = [name for name, _ in pipeline.schedule_passes((), {}, reuse=False)]
    for count, name in enumerate(names, 1):
        if expected.problem_with(_run_natively(block, inputs, count)[0]):
            origin = "Before any fusion" if count == 1 else f"The first pass that disagrees is {name!r}. After it"
            return f"{origin}, {_first_wrong_kernel(block, inputs, count)}"
    return f"The first pass that disagrees is {last!r}: the results are right while no memory is reused."


def _run_natively(block: Block, inputs: Sequence[Array], pass_count: int) -> tuple[list[Array], S.Schedule]:
    """With only the first few passes on the schedule, and the last, without which there is no program."""
    schedules: list[S.Schedule] = []

    def schedule(layouts: Sequence[Layout]) -> S.Schedule:
        passes = pipeline.schedule_passes(layouts, {}, reuse=False)
        schedules.append(PassManager([*passes[:pass_count], passes[-1]]).run(block))
        return schedules[-1]

    executable = NativeExecutable([value.tensor_type for value in block.arguments], schedule, "verification")
    return executable(inputs), schedules[-1]


def _prefix(block: Block, length: int) -> Block:
    """The first operations, giving all that the rest would read."""
    needed = {*block.results, *(value for op in block.ops[length:] for value in op.operands)}
    made = [value for op in block.ops[:length] for value in op.results]
    return Block(block.arguments, block.ops[:length], [v for v in made if v in needed and type(v.type) is TensorType])


def _first_wrong_kernel(block: Block, inputs: Sequence[Array], pass_count: int) -> str:
    def is_wrong(length: int) -> bool:
        part = _prefix(block, length)
        return _Expectation(part, inputs).problem_with(_run_natively(part, inputs, pass_count)[0]) is not None

    length = _first(is_wrong, len(block.ops))
    op, part = block.ops[length - 1], _prefix(block, length)
    schedule = _run_natively(part, inputs, pass_count)[1]
    steps = [step for step in schedule.body.steps if step.location == op.location and any(step.writes())]
    name = summary(steps[-1]) if steps else op.name
    types = ", ".join(str(value.type) for value in op.operands)
    message = f"the first kernel that disagrees is {name!r}, which computes {op.name}({types})."
    return located(message, op.location or user_location())


def _first(holds: Callable[[int], bool], last: int) -> int:
    """The least number from 1 to `last` for which something holds that holds for `last`."""
    return 1 + bisect.bisect_left(range(1, last), True, key=holds)
