"""Paddle's passes by name, and the manager that runs them on a program."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import TypeAlias

from oarlock.pir import cleanups, fusions
from oarlock.pir.matching import rewrite_of
from oarlock.pir.patterns import DrrPatternContext
from oarlock.pir.rewriting import Rewrite, apply_rewrites
from oarlock.static.program import Program, checked_program
from oarlock.static.scope import Scope

Pass: TypeAlias = Callable[[Program], int]
"""Rewrites a program in place, and gives the number of its matches."""


def _pass_of(*rewrites: Rewrite) -> Pass:
    return lambda program: apply_rewrites(program, *rewrites)


_PASSES: dict[str, Pass] = {
    "common_subexpression_elimination_pass": cleanups.merge_duplicates,
    "constant_folding_pass": cleanups.fold_constants,
    "conv2d_add_act_fuse_pass": _pass_of(fusions.convolution_and_bias, fusions.convolution_and_activation),
    "conv2d_add_fuse_pass": _pass_of(fusions.convolution_and_bias),
    "conv2d_bn_fuse_pass": _pass_of(fusions.convolution_and_bias, fusions.convolution_and_norm),
    "dead_code_elimination_pass": cleanups.remove_dead_code,
    "decompose_pass": cleanups.decompose,
    "identity_op_clean_pass": cleanups.remove_identities,
    "inplace_pass": cleanups.mark_in_place,
    "matmul_add_act_fuse_pass": _pass_of(fusions.product_and_bias, fusions.layer_and_activation),
    "matmul_scale_fuse_pass": _pass_of(fusions.scaled_product),
    "matmul_transpose_fuse_pass": _pass_of(fusions.transposed_operands, fusions.transposed_product),
    "remove_redundant_transpose_pass": cleanups.merge_transposes,
    "rms_norm_fuse_pass": _pass_of(fusions.root_mean_square),
    "silu_fuse_pass": _pass_of(fusions.gated_by_sigmoid),
}
_SCOPE = "__param_scope__"


def apply_cse_pass(program: Program) -> Program:
    """Merge the program's common subexpressions in place."""
    checked_program(program).recording.release_variables()
    cleanups.merge_duplicates(program)
    return program


class PassManager:
    """Runs chosen passes on a program. Whichever are chosen, the Executor applies all of the compiler's afterwards."""

    def __init__(self, opt_level: int = 2) -> None:
        self._passes: list[tuple[str, Pass]] = []
        self._prints_programs = self._prints_statistics = False
        self.statistics: dict[str, int] = {}
        """How often each pass matched in the last `run`."""

    def add_pass(self, name: str, attrs: Mapping[str, object] | None = None) -> None:
        """Given a scope as `__param_scope__`, constant folding takes that scope's weights for constants."""
        if name not in _PASSES:
            raise ValueError(f"{name!r} is not a pass; the passes are {', '.join(_PASSES)}")
        run, options = _PASSES[name], dict(attrs or {})
        if run is cleanups.fold_constants and isinstance(scope := options.get(_SCOPE), Scope):
            run = functools.partial(cleanups.fold_constants, scope=scope)
            del options[_SCOPE]
        if options:
            raise NotImplementedError(f"{name} does not take {min(options)}={options[min(options)]!r}")
        self._passes.append((name, run))

    def register_pass(self, name: str, context: DrrPatternContext) -> None:
        """Add a pass that rewrites by a pattern."""
        self._passes.append((name, _pass_of(rewrite_of(context))))

    def passes(self) -> list[str]:
        return [name for name, _ in self._passes]

    def empty(self) -> bool:
        return not self._passes

    def clear(self) -> None:
        self._passes.clear()

    def enable_ir_printing(self) -> None:
        """Make `run` print the program after each pass."""
        self._prints_programs = True

    def enable_print_statistics(self) -> None:
        """Make `run` print how often each pass matched."""
        self._prints_statistics = True

    def run(self, program: Program) -> None:
        """Rewrite the program in place. Each of its tensors can still be fetched."""
        checked_program(program).recording.release_variables()
        self.statistics = {}
        for name, run in self._passes:
            count = run(program)
            self.statistics[name] = self.statistics.get(name, 0) + count
            if self._prints_statistics:
                print(f"--- {name}: {count} matches")
            if self._prints_programs:
                print(f"// after {name}\n{program}")
