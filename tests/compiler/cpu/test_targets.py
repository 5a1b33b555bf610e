import hashlib
import pickle
import re
from unittest import mock

import llvmlite.binding as llvm
import numpy as np
import pytest
from support.blocks import compiled, object_code, schedule_of
from support.processes import run_alone

from oarlock.compiler.backends.cpu import assembler, linker, runtime
from oarlock.compiler.backends.cpu.codegen.contraction_kernel import ContractionKernel
from oarlock.compiler.backends.cpu.codegen.dot_products import packing_for
from oarlock.compiler.backends.cpu.codegen.panel_packer import PanelPacker
from oarlock.compiler.backends.cpu.codegen.register_tile import RegisterTile
from oarlock.compiler.backends.cpu.codegen.target import NAMED_TARGETS

MIXED = """
def main(x: float32[1500, 300], w: float32[70, 300], i: int64[9]):
    t: float32[300, 70] = transpose(w, perm=(1, 0))
    p: float32[1500, 70] = matmul(x, t)
    a: float32[1500, 70] = tanh(p)
    xt: float32[300, 1500] = transpose(x, perm=(1, 0))
    deep: float32[300, 70] = matmul(xt, a)
    s: float32[1500, 300] = sin(x)
    total: float32[1, 1] = reduce_sum(s, axes=(0, 1))
    columns: float32[1, 300] = reduce_sum(x, axes=(0,))
    picked: float32[1500, 9] = gather(x, i, axis=1)
    narrow: float16[1500, 9] = cast(picked, dtype=float16)
    return deep, total, columns, narrow
"""
LINES = """
def main(x: float32[900, 60], i: int64[900]):
    order: int64[900, 5] = sorted_positions(x, axis=1, count=5, descending=True, stable=False)
    z: complex64[900, 60] = make_complex(x, x)
    spectrum: complex64[900, 60] = fourier(z, axes=(0,), inverse=False)
    angles: float32[900, 60] = asin(x)
    sums: float32[900, 60] = scatter(x, i, angles, axis=0, accumulate=True)
    return order, spectrum, sums
"""
ELF, MACH_O = b"\x7fELF", b"\xcf\xfa\xed\xfe"
OTHER_SYSTEMS = [
    ("avx2", "x86_64-pc-windows-msvc-elf"),
    ("aarch64", "aarch64-pc-windows-msvc-elf"),
    ("avx2", "x86_64-apple-darwin"),
    ("aarch64", "arm64-apple-darwin"),
]


def modules_for(text, target, kind=tuple, threads=2):
    with mock.patch.object(assembler, "host_target", lambda: target):
        kernels = assembler.assemble(schedule_of(text), threads).kernels()
    return [linker.kernel_text(k, target) for k in kernels if isinstance(pickle.loads(k.description), kind)]


@pytest.mark.parametrize(("name", "triple"), [*((n, t.triple) for n, t in NAMED_TARGETS.items()), *OTHER_SYSTEMS])
def test_kernels_and_the_runtime_compile_for_every_target(name, triple):
    target = NAMED_TARGETS[name]._replace(triple=triple)
    modules = modules_for(MIXED, target)
    assert len(modules) > 3
    for module in [*modules, runtime.runtime_text(target), runtime.sequences_text(target)]:
        assert object_code(module, target).startswith(MACH_O if target.is_macos else ELF)


@pytest.mark.parametrize("name", NAMED_TARGETS)
def test_sorting_transforms_and_shared_scatters_compile_for_every_cpu(name):
    modules = modules_for(LINES, NAMED_TARGETS[name])
    assert len(modules) > 3
    assert all(object_code(module, NAMED_TARGETS[name]).startswith(ELF) for module in modules)


def test_products_of_different_forms_share_their_register_tile_and_their_packer():
    text = """
def main(x: float32[600, 256], w: float32[256, 192], v: float32[192, 64]):
    y: float32[600, 192] = matmul(x, w)
    z: float32[600, 64] = matmul(y, v)
    a: float32[600, 64] = tanh(z)
    return y, a
"""
    kinds = ContractionKernel, RegisterTile, PanelPacker
    assert [len(modules_for(text, NAMED_TARGETS["avx2"], kind)) for kind in kinds] == [2, 1, 1]


def test_a_neon_tile_has_24_sums_and_keeps_them_in_registers():
    target = NAMED_TARGETS["aarch64"]
    product = "def main(x: float32[840, 256], w: float32[256, 192]): y: float32[840, 192] = matmul(x, w); return y"
    (module,) = modules_for(product, target, RegisterTile)
    with mock.patch.object(llvm.TargetMachine, "emit_object", llvm.TargetMachine.emit_assembly):
        pieces = re.split(r"\n\.LBB\w+:|\n\tb\.", object_code(module, target))
    loop = max(pieces, key=lambda piece: piece.count("fmla"))
    assert loop.count("fmla") == 4 * 24  # for four depths
    assert not re.search(r"\[(sp|x29)", loop)


@pytest.mark.parametrize(
    ("name", "change", "instruction"),
    [
        ("x86-64", {}, "pmaddwd"),
        ("avx2", {}, "vpmaddwd"),
        ("avx512", {}, "vpmaddwd"),
        ("avx2", {"features": "+avxvnni"}, "vpdpwssd"),
        ("avx512", {"features": "+avx512vnni"}, "vpdpwssd"),
        ("aarch64", {"features": "+neon,+dotprod"}, "sdot"),
    ],
)
def test_a_packed_product_uses_the_dot_product_instruction_of_its_cpu(name, change, instruction):
    target = NAMED_TARGETS[name]._replace(**change)
    labels = f"x_axes='mk', y_axes='kn', out_axes='mn', packing={packing_for(target)}"
    text = f"def main(x: int32[60, 64], w: int32[64, 64]): y: int32[60, 64] = packed_contract(x, w, {labels}); return y"
    (module,) = modules_for(text, target, RegisterTile)
    with mock.patch.object(llvm.TargetMachine, "emit_object", llvm.TargetMachine.emit_assembly):
        assert f"\t{instruction}\t" in object_code(module, target)


def print_digest():
    chance = np.random.default_rng(0)
    inputs = [chance.normal(size=shape).astype("float32") for shape in ((1500, 300), (70, 300))]
    run = compiled(MIXED)
    digests = {hashlib.sha256(b"".join(r.tobytes() for r in run([*inputs, np.arange(9)]))).hexdigest() for _ in "abc"}
    print(*digests)


def test_results_do_not_depend_on_the_thread_count():
    assert run_alone(print_digest, OMP_NUM_THREADS=1) == run_alone(print_digest, OMP_NUM_THREADS=5)


@pytest.mark.parametrize("name", NAMED_TARGETS)
def test_a_wide_product_of_little_depth_fits_in_scratch_memory(name):
    labels = "x_axes='mk', y_axes='kn', out_axes='mn'"
    text = f"""
def main(x: float32[300, 1], w: float32[1, 49000]):
    y: float32[300, 49000] = contract(x, w, {labels})
    return y
"""
    assert len(modules_for(text, NAMED_TARGETS[name], ContractionKernel, threads=1)) == 1
