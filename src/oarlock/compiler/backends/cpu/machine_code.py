"""LLVM's text to object code, on several cores if there is much of it.

llvmlite lets only one thread into LLVM, so the other cores run this file as a script. It imports nothing of ours, which
keeps their start short.
"""

from __future__ import annotations

import functools
import pickle
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias, cast

import llvmlite.binding as llvm

Machine: TypeAlias = tuple[str, str, str]
"""A triple, a CPU's name and its features."""

_CHARACTERS_PER_PROCESS = 200_000
"""About a fifth of a second's work, beside which starting a process pays."""
_MOST_PROCESSES = 8
_X86_OPTIONS = [
    *[f"-disable-{name}" for name in ("post-ra", "cgp", "machine-sink", "copyprop", "early-ifcvt")],
    *[f"-disable-{name}" for name in ("tail-duplicate", "early-taildup", "block-placement", "branch-fold")],
]
"""These passes take a third of the time, and do nothing for explicit vectors on a CPU that reorders instructions."""


@functools.cache
def _set_up() -> llvm.ModulePassManager:
    """Gives the passes, which are made once because llvmlite never frees them.

    Explicit vectors need none of LLVM's middle end but its promotion of variables to registers.
    """
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    host = llvm.get_process_triple()
    for option in _X86_OPTIONS if host.startswith("x86") else ():
        llvm.set_option("oarlock", option)
    if "-windows" in host:  # its stack probe takes r11, which may be in use where LLVM would move a prologue to
        llvm.set_option("oarlock", "-enable-shrink-wrap=false")
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    return passes


@functools.cache
def target_machine(machine: Machine) -> llvm.TargetMachine:
    _set_up()
    triple, cpu, features = machine
    # Without JITLink, an object's code and constants may land over 2 GiB apart, so addresses must be whole.
    reloc, model = ("static", "large") if "-windows" in triple else ("pic", "small")
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=2, reloc=reloc, codemodel=model)


def compiled(text: str, machine: Machine) -> bytes:
    generator, module = target_machine(machine), llvm.parse_assembly(text)
    module.triple, module.data_layout = machine[0], str(generator.target_data)
    _set_up().run(module, llvm.create_pass_builder(generator, llvm.create_pipeline_tuning_options(speed_level=1)))
    return cast(bytes, generator.emit_object(module))


def all_compiled(
    texts: Sequence[str], machine: Machine, cores: int, watched: Callable[[list[str]], Iterable[str]] = iter
) -> list[bytes]:
    """This process's share goes through `watched`, which may show progress."""
    count = min(cores, _MOST_PROCESSES, 1 + sum(map(len, texts)) // _CHARACTERS_PER_PROCESS)
    if count == 1 or getattr(sys, "frozen", False):  # a bundled application's executable is no Python
        return [compiled(text, machine) for text in watched(list(texts))]
    from concurrent.futures import ThreadPoolExecutor

    longest_first = sorted(texts, key=len, reverse=True)
    own, *others = (longest_first[number::count] for number in range(count))
    with ThreadPoolExecutor(count - 1) as pool:
        replies = [pool.submit(_compiled_elsewhere, share, machine) for share in others]
        found = {text: compiled(text, machine) for text in watched(own)}
    for share, reply in zip(others, replies):
        found.update(zip(share, reply.result()))
    return [found.get(text) or compiled(text, machine) for text in texts]


def _compiled_elsewhere(texts: list[str], machine: Machine) -> list[bytes]:
    """Nothing if no process can be had, which leaves the work to this one."""
    import subprocess

    command, request = [sys.executable, "-P", __file__], pickle.dumps((texts, machine))
    try:
        return list(pickle.loads(subprocess.run(command, input=request, capture_output=True, check=True).stdout))
    except (OSError, EOFError, subprocess.CalledProcessError, pickle.UnpicklingError):
        return []


if __name__ == "__main__":
    given_texts, given_machine = pickle.load(sys.stdin.buffer)
    pickle.dump([compiled(text, given_machine) for text in given_texts], sys.stdout.buffer)
