"""The instructions that multiply the small integers in a vector of words, for `packed_contract`."""

from __future__ import annotations

from oarlock.compiler.backends.cpu.codegen.emitter import Type, Val
from oarlock.compiler.backends.cpu.codegen.target import Target

_PMADDWD_BY_LANES = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


def packing_for(target: Target) -> int | None:
    """How many numbers a word should hold. None if the CPU multiplies floats as quickly."""
    if target.is_x86:
        return 2
    return 4 if "+dotprod" in target.features.split(",") else None


def add_dot_products(a: Val, b: Val, total: Val, packing: int) -> Val:
    f, words = total.f, total.type
    assert packing == packing_for(f.module.target)
    numbers = Type(f"i{words.bits // packing}", words.lanes * packing)
    a, b = (f.emit(numbers, f"bitcast {operand} to {numbers}") for operand in (a, b))
    if f.module.target.is_x86:  # with VNNI, LLVM may join the two instructions into vpdpwssd
        return total + f.call(words, f"llvm.x86.{_PMADDWD_BY_LANES[words.lanes]}", a, b)
    return f.call(words, f"llvm.aarch64.neon.sdot.{words.suffix}.{numbers.suffix}", total, a, b)
