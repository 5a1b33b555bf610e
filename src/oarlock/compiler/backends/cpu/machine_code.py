"""LLVM's text to object code.

As a script, it serves `helper_processes`. It imports nothing of ours, which keeps their start short.
"""

from __future__ import annotations

import functools
import os
import pickle
import sys
import threading
from typing import TypeAlias, cast

import llvmlite.binding as llvm

Machine: TypeAlias = tuple[str, str, str]
"""A triple, a CPU's name and its features."""

_IDLE_SECONDS = 5
_SKIPPED = ("lsr", "machine-sink")
"""One gives each of a tile's addresses a register of its own, and the other pulls interleaved sums apart."""
_SKIPPED_ON_X86 = (
    *_SKIPPED,
    *("cgp", "post-ra", "copyprop", "early-ifcvt"),
    *("tail-duplicate", "early-taildup", "block-placement", "branch-fold"),
)
"""Together they take two fifths of the time, and gain nothing on our kernels."""


@functools.cache
def _set_up() -> llvm.ModulePassManager:
    """Gives the passes, which are made once because llvmlite never frees them.

    Explicit vectors need none of LLVM's middle end but its promotion of variables to registers, and a block
    before each loop into which the back end can move what does not change.
    """
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # The stack probe of Windows takes r11, which may be in use where LLVM would move a prologue to.
    if "-windows" in llvm.get_process_triple():
        llvm.set_option("oarlock", "-enable-shrink-wrap=false")
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_simplify_pass()
    return passes


@functools.cache
def target_machine(machine: Machine) -> llvm.TargetMachine:
    _set_up()
    triple, cpu, features = machine
    # Without JITLink, an object's code and constants may land over 2 GiB apart, so addresses must be whole.
    reloc, model = ("static", "large") if "-windows" in triple else ("pic", "small")
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=2, reloc=reloc, codemodel=model)


def compiled(text: str, machine: Machine) -> bytes:
    """LLVM's options are the whole process's, so they are put back for its other users, such as Numba."""
    try:
        _skip_passes(machine, True)
        return _emitted(text, machine)
    finally:
        _skip_passes(machine, False)


def _skip_passes(machine: Machine, skips: bool) -> None:
    _set_up()
    for name in _SKIPPED_ON_X86 if machine[0].startswith("x86") else _SKIPPED:
        llvm.set_option("oarlock", f"-disable-{name}={int(skips)}")


def _emitted(text: str, machine: Machine) -> bytes:
    generator, module = target_machine(machine), llvm.parse_assembly(text)
    module.triple, module.data_layout = machine[0], str(generator.target_data)
    _set_up().run(module, llvm.create_pass_builder(generator, llvm.create_pipeline_tuning_options(speed_level=1)))
    return cast(bytes, generator.emit_object(module))


def _serve() -> None:
    """Say that it is ready, then answer each request, until none comes for a while."""
    _set_up()
    answer, set_up_for = b"", None
    while True:
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        leaving = threading.Timer(_IDLE_SECONDS, os._exit, [0])
        leaving.daemon = True
        leaving.start()
        text, machine = pickle.load(sys.stdin.buffer)
        leaving.cancel()
        if machine != set_up_for:
            _skip_passes(set_up_for := machine, True)
        answer = _emitted(text, machine)


if __name__ == "__main__":
    _serve()
