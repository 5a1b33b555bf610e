"""Takes a block through the passes to a back end."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from oarlock.compiler.backends import reference
from oarlock.compiler.backends.cpu import helper_processes, teams
from oarlock.compiler.cache import schedules, store
from oarlock.compiler.schedule.memory import Layout
from oarlock.core.devices import CPU, OnAnyDevice
from oarlock.core.engine import Arrays, Executable
from oarlock.core.settings import settings
from oarlock.core.state import unrecorded
from oarlock.core.tensor import Array
from oarlock.ir import Block, Pass, PassManager, verify
from oarlock.ir.pass_manager import Observer, collector_paused
from oarlock.ir.printer import print_stage

if TYPE_CHECKING:
    from oarlock.compiler.backends.cpu.executable import NativeExecutable
    from oarlock.compiler.schedule import steps as S


def compile_block(block: Block, donations: Mapping[int, int], title: str) -> Executable:
    if settings.flags["FLAGS_check_nan_inf"]:
        from oarlock.compiler.checks.finite import with_finite_results

        executable = with_finite_results(block, _compile(block, {}, title), title)
    else:
        executable = _compile(block, donations, title)
    if (watch := settings.on_compiled_call) is None:
        return executable

    def watched(arrays: Sequence[Array]) -> list[Array]:
        watch(block, donations, title, arrays)
        return executable(arrays)

    return watched


def compile_ahead(block: Block, arrays: Sequence[Array], title: str) -> None:
    """Fill the disk cache with the machine code that a call on arrays like these would need, and run nothing."""
    _native(block, {}, title).variant_for(arrays)


def anticipate(callee: Callable[[], Executable], arrays: Arrays) -> Arrays | None:
    """An `engine.Anticipator`. It only has work while kernels are being compiled, and there are cores to spare."""
    if settings.backend == "cpu" and not settings.uses_devices:
        _before_loading_llvm()
        from oarlock.compiler.backends.cpu.executable import NativeExecutable

        if helper_processes.are_at_work() and isinstance(executable := callee(), NativeExecutable):
            return executable.anticipate(arrays)
    return None


def _compile(block: Block, donations: Mapping[int, int], title: str) -> Executable:
    if not settings.uses_devices:
        return _compile_for_cpu(block, donations, title)

    def compile_for(device: str) -> Executable:
        if device == CPU:
            return _compile_for_cpu(block, donations, title)
        from oarlock.compiler import pipeline
        from oarlock.compiler.backends.xla import executable as xla  # JAX is an optional extra

        passes = pipeline.block_passes([Pass("decompose", xla.decompose)])
        optimized = _run(passes, block, _observers(title), first_stage="capture")
        return xla.XlaExecutable(optimized, donations if settings.flags["FLAGS_pir_apply_inplace_pass"] else {}, device)

    return OnAnyDevice(block, donations.values(), compile_for)


def _observers(title: str) -> list[Observer]:
    return [functools.partial(print_stage, title)] if settings.flags["FLAGS_print_ir"] else []


def _compile_for_cpu(block: Block, donations: Mapping[int, int], title: str) -> Executable:
    if settings.backend == "reference":
        verify(block)
        return reference.compile_block(block)
    if settings.backend != "cpu":
        raise ValueError(f"OARLOCK_BACKEND must be cpu or reference, not {settings.backend!r}")
    executable = _native(block, donations, title)
    if not settings.verifies_results:
        return executable
    from oarlock.compiler.checks.agreement import verified

    return verified(block, donations, executable, title)


@collector_paused()
def _native(block: Block, donations: Mapping[int, int], title: str) -> NativeExecutable:
    _before_loading_llvm()
    from oarlock.compiler.backends.cpu.executable import NativeExecutable  # loading LLVM takes a while
    from oarlock.compiler.backends.cpu.input_layouts import StridedInputs

    observers, key = _observers(title), schedules.key_of(block, donations)
    reuse = settings.flags["FLAGS_pir_apply_inplace_pass"]

    @functools.cache
    def optimized() -> Block:
        from oarlock.compiler import pipeline  # a process that finds its programs on disk needs no pass

        return cast(Block, _run(pipeline.block_passes(), block, observers, first_stage="capture"))

    def plan(layouts: Sequence[Layout]) -> S.Schedule:
        from oarlock.compiler import pipeline

        with unrecorded():
            passes = pipeline.schedule_passes(layouts, donations, reuse=reuse)
            return cast("S.Schedule", _run(passes, optimized(), observers))

    types = [value.tensor_type for value in block.arguments]
    return NativeExecutable(types, plan, title, key, StridedInputs(block, donations.values()))


@functools.cache
def _before_loading_llvm() -> None:
    if store.is_empty():
        helper_processes.hire_one(teams.current_share().most_threads)


def _run(passes: list[Pass], program: Any, observers: Sequence[Observer], first_stage: str | None = None) -> Any:
    manager = PassManager(passes, verify_each=settings.verifies_ir)
    manager.observers += observers
    if first_stage is not None:
        manager.show(first_stage, program)
    return manager.run(program)
