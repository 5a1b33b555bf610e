"""Finding where a run overflows, and which operations run in which precision. Operations here are primitives."""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

import numpy as np

from oarlock.amp.figures import Figures, compare_accuracy
from oarlock.amp.observation import Execution, add_observer, remove_observer
from oarlock.core import pytree
from oarlock.core.conversion import as_tensor
from oarlock.core.errors import warn
from oarlock.core.instruments import NotFiniteError, fault_in, inexact_arrays
from oarlock.core.notices import effect
from oarlock.core.primitive import Primitive
from oarlock.core.tensor import Tensor
from oarlock.ir import Kind, OpDef
from oarlock.ir.location import located, user_location

__all__ = [
    "DebugMode",
    "TensorCheckerConfig",
    "check_layer_numerics",
    "check_numerics",
    "collect_operator_stats",
    "compare_accuracy",
    "disable_operator_stats_collection",
    "disable_tensor_checker",
    "enable_operator_stats_collection",
    "enable_tensor_checker",
]

Owner = TypeVar("Owner")
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_PADDLES_NAMES = {
    "elementwise_add": "add",
    "elementwise_sub": "subtract",
    "elementwise_mul": "multiply",
    "elementwise_div": "divide",
    "elementwise_pow": "power",
    "pow": "power",
    "matmul_v2": "matmul",
}
_COUNTED_DTYPES = ("float16", "bfloat16", "float32", "other")


class DebugMode(enum.Enum):
    """What the checker does: raise at NaN or inf, log them, log also what float16 could not hold, or log everything."""

    CHECK_NAN_INF_AND_ABORT = 0
    CHECK_NAN_INF = 1
    CHECK_ALL_FOR_OVERFLOW = 2
    CHECK_ALL = 3

    def logs(self, figures: Figures) -> bool:
        if self is DebugMode.CHECK_ALL or not figures.are_finite:
            return True
        return self is DebugMode.CHECK_ALL_FOR_OVERFLOW and figures.overflow_float16


def _primitive_names(names: Iterable[str] | None) -> frozenset[str]:
    found = frozenset(_PADDLES_NAMES.get(name, name) for name in names or ())
    if unknown := sorted(name for name in found if not isinstance(OpDef.registry.get(name), Primitive)):
        warn(f"no primitive is named {', '.join(unknown)}; collect_operator_stats lists them")
    return found


class TensorCheckerConfig:
    """What `enable_tensor_checker` checks. `debug_step` is the range of that function's calls that take effect.

    An error names the user's line, whatever `stack_height_limit` says.
    """

    current_step_id = 0

    def __init__(
        self,
        enable: bool,
        debug_mode: DebugMode = DebugMode.CHECK_NAN_INF_AND_ABORT,
        output_dir: str | None = None,
        checked_op_list: Iterable[str] | None = None,
        skipped_op_list: Iterable[str] | None = None,
        debug_step: Sequence[int] | None = None,
        stack_height_limit: int = 1,
    ) -> None:
        if debug_step is not None and (len(debug_step) != 2 or debug_step[0] >= debug_step[1]):
            raise ValueError(f"debug_step must be a first step and a later end, not {debug_step}")
        self.enable, self.debug_mode, self.output_dir = enable, DebugMode(debug_mode), output_dir
        self.checked_op_list = _primitive_names(checked_op_list)
        self.skipped_op_list = _primitive_names(skipped_op_list)
        self.debug_step = debug_step

    def update_and_check_step_id(self) -> bool:
        """Count a step, and say whether it is to be checked."""
        effect("counts a step of the tensor checker")
        step, self.current_step_id = self.current_step_id, self.current_step_id + 1
        return bool(self.enable) and (self.debug_step is None or step in range(*self.debug_step))

    def start_check_nan_inf(self) -> None:
        """Check every operation from now on, in place of any other checker."""
        disable_tensor_checker()
        if self.enable:
            _checkers.append(self._check)
            add_observer(self._check)

    def stop_check_nan_inf(self) -> None:
        """Stop checking."""
        disable_tensor_checker()

    def _check(self, execution: Execution) -> None:
        op, operands, results, location = execution
        is_chosen = op.name in self.checked_op_list or not self.checked_op_list
        if not is_chosen or op.name in self.skipped_op_list or op.kind in (Kind.CREATION, Kind.VIEW):
            return
        if self.debug_mode is DebugMode.CHECK_NAN_INF_AND_ABORT:
            if fault := fault_in(op, operands, results):
                raise NotFiniteError(located(f"the tensor checker: {fault}", location))
            return
        place = "" if location is None else f"{Path(location.file).name}:{location.line}"
        for result in inexact_arrays(results):
            if self.debug_mode.logs(figures := Figures.of(result)):
                self._log(figures.line(op.name, place, result.dtype.name))

    def _log(self, line: str) -> None:
        if not self.output_dir:
            print(line)
            return
        os.makedirs(self.output_dir, exist_ok=True)
        with Path(self.output_dir, "worker_cpu").open("a", encoding="utf-8") as file:
            print(line, file=file)


_checkers: list[Callable[[Execution], None]] = []


def enable_tensor_checker(checker_config: TensorCheckerConfig) -> None:
    """Begin a step, and check its operations if the configuration picks it."""
    disable_tensor_checker()
    if checker_config.update_and_check_step_id():
        checker_config.start_check_nan_inf()


def disable_tensor_checker() -> None:
    """Stop checking operations."""
    if _checkers:
        remove_observer(_checkers.pop())


def check_numerics(
    tensor: Tensor, op_type: str, var_name: str, debug_mode: DebugMode = DebugMode.CHECK_NAN_INF_AND_ABORT
) -> tuple[Tensor, Tensor]:
    """Check one tensor. Returns its counts of NaN, infinities and zeros, and its maximum, minimum and mean."""
    figures = Figures.of(tensor.host_array("checks a tensor's numbers"))
    line = figures.line(op_type, var_name, tensor.dtype.label)
    if debug_mode is DebugMode.CHECK_NAN_INF_AND_ABORT and not figures.are_finite:
        raise NotFiniteError(located(f"There are NAN or INF: {line}", user_location()))
    if debug_mode.logs(figures):
        print(line)
    with np.errstate(over="ignore"):
        summary = np.array([figures.max, figures.min, figures.mean], np.float32)
    return as_tensor([figures.num_nan, figures.num_inf, figures.num_zero]), as_tensor(summary)


def check_layer_numerics(
    func: Callable[Concatenate[Owner, Parameters], Result],
) -> Callable[Concatenate[Owner, Parameters], Result]:
    """Make a layer's method raise if a tensor that it takes or gives holds NaN or inf."""

    def check(layer: Owner, role: str, tree: object) -> None:
        for leaf in pytree.leaves(tree):
            if isinstance(leaf, Tensor) and leaf.dtype.is_inexact:
                check_numerics(leaf, type(layer).__name__, role)

    @functools.wraps(func)
    def checked(self: Owner, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        check(self, "input", (args, kwargs))
        result = func(self, *args, **kwargs)
        check(self, "output", result)
        return result

    return checked


class _OperatorStats:
    def __init__(self) -> None:
        self.calls: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)

    def __call__(self, execution: Execution) -> None:
        floats = inexact_arrays([*execution.results, *execution.operands])
        dtype = floats[0].dtype.name if floats else "other"
        self.calls[execution.op.name][dtype if dtype in _COUNTED_DTYPES else "other"] += 1

    def print_table(self) -> None:
        print(f"{'Operation':<32}", *[f"{dtype:>10}" for dtype in _COUNTED_DTYPES])
        for name, counts in sorted(self.calls.items()):
            print(f"{name:<32}", *[f"{counts[dtype]:>10}" for dtype in _COUNTED_DTYPES])


_collections: list[_OperatorStats] = []


def enable_operator_stats_collection() -> None:
    """Count the calls of each operation in each precision, until `disable_operator_stats_collection`."""
    if not _collections:
        _collections.append(_OperatorStats())
        add_observer(_collections[0])


def disable_operator_stats_collection() -> None:
    """Stop counting, and print the counts."""
    if _collections:
        remove_observer(_collections[0])
        _collections.pop().print_table()


@contextlib.contextmanager
def collect_operator_stats() -> Iterator[None]:
    """Count the calls of each operation in each precision within a `with`, and print them at its end."""
    enable_operator_stats_collection()
    try:
        yield
    finally:
        disable_operator_stats_collection()
