"""Turns kernel descriptions into machine code, and frees that when no program uses it any more."""

from __future__ import annotations

import collections
import ctypes
import functools
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from oarlock.compiler.backends.cpu import machine_code, teams
from oarlock.compiler.backends.cpu.codegen.abi import ROUTINE_PARAMETERS
from oarlock.compiler.backends.cpu.codegen.emitter import Module
from oarlock.compiler.backends.cpu.codegen.target import Target, host_target
from oarlock.compiler.cache import store
from oarlock.core.locks import Lock, delaying_forks
from oarlock.core.platform.memory import ALLOCATOR

_RECENT_KERNELS = 512
"""Kept although unused, since the next program is likely to want some of them."""
_CODE_GENERATOR_IMPORTS = ("ir", "core", "compiler")
"""By the order of the layers, no other source can decide what code a description becomes."""


class Code:
    """A routine's address, and the library that must live as long as anything calls it."""

    def __init__(self, address: int, library: Any) -> None:
        self.address, self.library = address, library


lock = delaying_forks(Lock())
_loaded: weakref.WeakValueDictionary[Any, Code] = weakref.WeakValueDictionary()
_recent: collections.deque[Code] = collections.deque(maxlen=_RECENT_KERNELS)


def _machine(target: Target) -> machine_code.Machine:
    return target.triple, target.cpu, target.features


def immortal(item: Any) -> Any:
    """Keep something through the interpreter's shutdown, when workers may still be running its code."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))
    return item


def kernel_module(description: Any, name: str, target: Target) -> Module:
    module = Module(target)
    description.emit(module.function(name, ROUTINE_PARAMETERS), target)
    return module


def key_of(description: Any) -> str:
    sources = [store.source_version(folder) for folder in _CODE_GENERATOR_IMPORTS]
    return store.key_of(*sources, llvmlite.__version__, host_target(), description)


def cached_objects(builders: Mapping[str, Callable[[], Module]], title: str) -> list[bytes]:
    """The object code under each key, which is compiled from its builder's module if the disk cache lacks it."""
    found = {key: store.load(key) or b"" for key in builders}
    if missing := [key for key, code in found.items() if not code]:
        from oarlock.compiler.backends.cpu.helper_processes import all_compiled  # a warm start does without it

        texts, cores = [str(builders[key]()) for key in missing], teams.current_share().most_threads
        for key, code in zip(missing, all_compiled(texts, _machine(host_target()), cores, title)):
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
    # A JIT keeps a record of every library that it ever had, so each library gets its own, and both go together.
    # JITLink maps an object in one piece, but llvmlite has only the older linker on Windows.
    target = host_target()
    machine = machine_code.target_machine(_machine(target))
    jit = llvm.create_lljit_compiler(machine, use_jit_link=not target.is_windows, suppress_errors=True)
    library = builder.link(jit, "oarlock")
    return {name: Code(library[name], library) for name in names}


def load_kernels(descriptions: Iterable[Any], title: str) -> dict[Any, Code]:
    """The code of each kernel. Equal kernels are compiled once, whatever programs they are in."""
    target = host_target()
    with lock:
        found = {description: _loaded.get(description) for description in descriptions}
        missing = {f"k{key_of(d)}": d for d, code in found.items() if code is None}
        builders = {name[1:]: functools.partial(kernel_module, d, name, target) for name, d in missing.items()}
        objects = cached_objects(builders, f"compiling {title}")
        for name, code in link(objects, missing).items() if missing else ():
            found[missing[name]] = _loaded[missing[name]] = code
            _recent.append(code)
    return found  # type: ignore[return-value]
