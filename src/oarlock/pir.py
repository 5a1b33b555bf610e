"""The IR of static programs, to inspect and to run passes on. A value of a program is an ordinary Tensor."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from oarlock.compiler.passes.dead_code import remove_dead_code
from oarlock.compiler.passes.decompose import decompose
from oarlock.compiler.passes.fold import fold_constants, merge_duplicates
from oarlock.compiler.passes.simplify import simplify
from oarlock.core.tensor import Tensor as Value
from oarlock.ir import Pass, to_text
from oarlock.static.inspection import BlockView as Block
from oarlock.static.inspection import OperationView as Operation
from oarlock.static.program import Program
from oarlock.support.missing import module_getattr

__all__ = ["Block", "Operation", "PassManager", "Program", "Value"]
__getattr__ = module_getattr(__name__)

_PASSES: dict[str, Any] = {
    "common_subexpression_elimination_pass": merge_duplicates,
    "constant_folding_pass": fold_constants,
    "dead_code_elimination_pass": remove_dead_code,
    "decompose_pass": decompose,
    "identity_op_clean_pass": simplify,
}


class PassManager:
    """Runs chosen passes on a program. Whichever are chosen, the Executor applies all of the compiler's afterwards."""

    def __init__(self, opt_level: int = 2) -> None:
        self._passes: list[Pass] = []
        self._prints = False

    def add_pass(self, name: str, attrs: Mapping[str, Any] | None = None) -> None:
        if name not in _PASSES:
            raise ValueError(f"{name!r} is not a pass; the passes are {', '.join(_PASSES)}")
        if attrs:
            raise NotImplementedError(f"{name} takes no attributes")
        self._passes.append(Pass(name, _PASSES[name]))

    def passes(self) -> list[str]:
        return [name for name, _ in self._passes]

    def empty(self) -> bool:
        return not self._passes

    def clear(self) -> None:
        self._passes.clear()

    def enable_ir_printing(self) -> None:
        """Make `run` print the program after each pass."""
        self._prints = True

    def run(self, program: Program) -> None:
        """Rewrite the program, as it is shown and as it is run. Every tensor of it can still be fetched."""
        for each in self._passes:
            program.passes.append(each)
            if self._prints:
                print(f"# after {each.name}\n{to_text(program.shown_block(), brief=True)}")
