"""Turns kernel descriptions into machine code, and frees that when no program uses it any more."""

from __future__ import annotations

import collections
import ctypes
import functools
import itertools
import pickle
import weakref
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from oarlock.compiler.backends.cpu import helper_processes, machine_code, teams
from oarlock.compiler.backends.cpu.codegen.abi import ROUTINE_PARAMETERS
from oarlock.compiler.backends.cpu.codegen.emitter import Module
from oarlock.compiler.backends.cpu.codegen.target import Target, host_target
from oarlock.compiler.cache import store
from oarlock.compiler.cache.sources import source_version
from oarlock.core.locks import Lock, delaying_forks
from oarlock.core.platform.memory import ALLOCATOR

_RECENT_KERNELS = 512
"""Kept although unused, since the next program is likely to want some of them."""
_LIBRARIES_PER_JIT = 16
"""A JIT is slow to make, but keeps a record of every library that it ever had. It goes with its last one."""
_CODE_GENERATOR_IMPORTS = ("ir", "core", "compiler")
"""By the order of the layers, no other source can decide what code a description becomes."""


class Code:
    """A routine's address, and the library that must live as long as anything calls it."""

    def __init__(self, address: int, library: Any) -> None:
        self.address, self.library = address, library


class Kernel(NamedTuple):
    key: str
    """That of its code."""
    description: bytes
    """Pickled, as reading it imports the code generator, which is only needed where the code is missing."""


lock = delaying_forks(Lock())
_loaded: weakref.WeakValueDictionary[str, Code] = weakref.WeakValueDictionary()
_library_numbers = itertools.count()
_recent: collections.deque[Code] = collections.deque(maxlen=_RECENT_KERNELS)


def _machine(target: Target) -> machine_code.Machine:
    return target.triple, target.cpu, target.features


def immortal(item: Any) -> Any:
    """Keep something through the interpreter's shutdown, when workers may still be running its code."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))
    return item


def kernel_text(kernel: Kernel, target: Target) -> str:
    module = Module(target)
    pickle.loads(kernel.description).emit(module.function(f"k{kernel.key}", ROUTINE_PARAMETERS), target)
    return str(module)


def code_version() -> tuple[object, ...]:
    """All but its description that decides a kernel's code."""
    return source_version(_CODE_GENERATOR_IMPORTS), llvmlite.__version__, host_target()


def key_of(description: Hashable) -> str:
    return store.key_of(code_version(), description)


@functools.lru_cache(maxsize=_RECENT_KERNELS, typed=True)
def kernel_of(description: Hashable) -> Kernel:
    return Kernel(key_of(description), pickle.dumps(description))


def _started(writers: Mapping[str, Callable[[], str]]) -> dict[str, bytes]:
    """What the disk cache has under each key. For what it lacks, the writer's text is queued to be compiled."""
    found = {key: store.load(key) or b"" for key in writers}
    for key in [key for key, code in found.items() if not code]:
        helper_processes.start(key, writers[key], _machine(host_target()), teams.current_share().most_threads)
    return found


def cached_objects(writers: Mapping[str, Callable[[], str]], title: str) -> list[bytes]:
    """The object code under each key."""
    found = _started(writers)
    missing = [key for key, code in found.items() if not code]
    for key, code in zip(missing, helper_processes.finish(missing, title)):
        store.save(key, code)
        found[key] = code
    return list(found.values())


def link(objects: Iterable[bytes], names: Iterable[str]) -> dict[str, Code]:
    builder, names = llvm.JITLibraryBuilder().add_current_process(), list(names)
    for code in objects:
        builder.add_object_img(code)
    for name, address in ALLOCATOR.items():
        builder.import_symbol(name, address)
    for name in names:
        builder.export_symbol(name)
    number = next(_library_numbers)
    library = builder.link(_jit(number // _LIBRARIES_PER_JIT), f"oarlock{number}")
    return {name: Code(library[name], library) for name in names}


@functools.lru_cache(maxsize=1)
def _jit(generation: int) -> llvm.LLJIT:
    # JITLink maps an object in one piece, but llvmlite has only the older linker on Windows.
    target = host_target()
    machine = machine_code.target_machine(_machine(target))
    return llvm.create_lljit_compiler(machine, use_jit_link=not target.is_windows, suppress_errors=True)


def _writers(kernels: Iterable[Kernel]) -> dict[str, Callable[[], str]]:
    return {kernel.key: functools.partial(kernel_text, kernel, host_target()) for kernel in kernels}


def anticipate_kernels(kernels: Iterable[Kernel]) -> None:
    """Have the other cores compile these, if they can before `load_kernels` is asked for them."""
    with lock:
        if helper_processes.are_at_work():
            _started(_writers([kernel for kernel in kernels if kernel.key not in _loaded]))
            helper_processes.leave_to_helpers()


def load_kernels(kernels: Collection[Kernel], title: str) -> dict[Kernel, Code]:
    """The code of each. Equal kernels are compiled once, whatever programs they are in."""
    with lock:
        found = {kernel.key: code for kernel in kernels if (code := _loaded.get(kernel.key))}
        if writers := _writers([kernel for kernel in kernels if kernel.key not in found]):
            linked = link(cached_objects(writers, f"compiling {title}"), [f"k{key}" for key in writers])
            for key, code in zip(writers, linked.values(), strict=True):
                found[key] = _loaded[key] = code
                _recent.append(code)
    return {kernel: found[kernel.key] for kernel in kernels}
