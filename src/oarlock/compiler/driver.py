"""Takes a block through the passes to a back end."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping
from typing import Any

from oarlock.compiler.backends import reference
from oarlock.compiler.passes.dead_code import remove_dead_code
from oarlock.compiler.passes.decompose import decompose
from oarlock.compiler.passes.fold import fold_constants, merge_duplicates
from oarlock.compiler.passes.fuse import fuse
from oarlock.compiler.passes.layout import lay_out
from oarlock.compiler.passes.parallelize import parallelize
from oarlock.compiler.passes.plan_memory import plan_memory
from oarlock.compiler.passes.restructure import restructure
from oarlock.compiler.passes.simplify import simplify
from oarlock.core.devices import CPU, OnAnyDevice
from oarlock.core.engine import Executable
from oarlock.core.settings import settings
from oarlock.ir import Block, Pass, PassManager, to_text, verify

BLOCK_PASSES = [
    Pass("decompose", decompose),
    Pass("constant folding", fold_constants),
    Pass("common subexpressions", merge_duplicates),
    Pass("simplify", simplify),
    Pass("dead code", remove_dead_code),
    Pass("restructure", lambda block: remove_dead_code(restructure(block))),
]


def compile_block(block: Block, overwrites: Mapping[int, int], title: str) -> Executable:
    if not settings.uses_devices:
        return _compile_for_cpu(block, overwrites, title)

    def compile_for(device: str) -> Executable:
        if device == CPU:
            return _compile_for_cpu(block, overwrites, title)
        from oarlock.compiler.backends.xla import executable as xla  # JAX is an optional extra

        passes = [Pass("decompose", xla.decompose), *BLOCK_PASSES[1:]]
        optimized = _run(passes, block, _observers(title), first_stage="capture")
        return xla.XlaExecutable(
            optimized, overwrites if settings.flags["FLAGS_pir_apply_inplace_pass"] else {}, device
        )

    return OnAnyDevice(block, overwrites.values(), compile_for)


def _observers(title: str) -> list[Any]:
    return [functools.partial(_print_stage, title)] if settings.flags["FLAGS_print_ir"] else []


def _compile_for_cpu(block: Block, overwrites: Mapping[int, int], title: str) -> Executable:
    if settings.backend == "reference":
        verify(block)
        return reference.compile_block(block)
    if settings.backend != "cpu":
        raise ValueError(f"OARLOCK_BACKEND must be cpu or reference, not {settings.backend!r}")
    from oarlock.compiler.backends.cpu.executable import NativeExecutable  # loading LLVM takes a while

    observers = _observers(title)
    optimized = _run(BLOCK_PASSES, block, observers, first_stage="capture")
    reuse = settings.flags["FLAGS_pir_apply_inplace_pass"]

    def schedule(orders: Any) -> Any:
        passes = [
            Pass("layout", lambda source: lay_out(source, orders, overwrites)),
            Pass("fuse", fuse),
            Pass("parallelize", parallelize),
            Pass("plan memory", functools.partial(plan_memory, reuse=reuse)),
        ]
        return _run(passes, optimized, observers)

    return NativeExecutable([value.type for value in block.arguments], schedule, title)


def _run(passes: list[Pass], program: Any, observers: Any, first_stage: str | None = None) -> Any:
    manager = PassManager(passes, verify_each=settings.verifies_ir)
    manager.observers += observers
    if first_stage is not None:
        manager.show(first_stage, program)
    return manager.run(program)


def _print_stage(title: str, stage: str, program: Any) -> None:
    text = to_text(program, locations=True, brief=True) if isinstance(program, Block) else str(program)
    print(f"# ===== {title}: after {stage} =====\n{text}\n", file=sys.stdout, flush=True)
