"""`FLAGS_check_nan_inf` for compiled code: a call runs natively, and is only interpreted to explain a bad result."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.compiler.backends.reference import interpret
from oarlock.compiler.passes.dead_code import remove_dead_code
from oarlock.compiler.passes.decompose import decompose
from oarlock.core.devices import on_host
from oarlock.core.engine import Executable
from oarlock.core.instruments import NotFiniteError, check_values, inexact_arrays
from oarlock.core.tensor import Array
from oarlock.ir import Block, Operation
from oarlock.ir.location import located, user_location


def with_finite_results(block: Block, executable: Executable, title: str) -> Executable:
    """The executable must leave its inputs as they are."""
    primitives = remove_dead_code(decompose(block))
    # Other processes would not take part in a second run.
    can_repeat = not any(op.definition.communicates for op in primitives.walk())

    def run(arrays: Sequence[Array]) -> list[Array]:
        results = executable(arrays)
        with np.errstate(all="ignore"):
            suspects = [array for array in inexact_arrays(results) if not np.isfinite(array).all()]
            if suspects and can_repeat:
                interpret(primitives, [on_host(array) for array in arrays], {}, _check)
            if any(np.isnan(array).any() for array in suspects):
                raise NotFiniteError(located(f"FLAGS_check_nan_inf: a result of {title} holds NaN", user_location()))
        return results

    return run


def _check(op: Operation, operands: Sequence[Array], results: Sequence[Array]) -> None:
    check_values(op.definition, operands, results, op.location)
