"""Runs AArch64 kernels under emulation. On Debian: apt install qemu-user libc6-arm64-cross binutils-aarch64-linux-gnu

A schedule becomes an executable that reads an image of all its buffers, calls its kernels, and writes the image.
"""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.blocks import block_of, object_code
from support.random_blocks import sample

from oarlock.compiler import driver
from oarlock.compiler.backends import reference
from oarlock.compiler.backends.cpu.assembler import line_kernel_for
from oarlock.compiler.backends.cpu.codegen import contraction_kernel, map_kernel
from oarlock.compiler.backends.cpu.codegen.abi import ROUTINE_PARAMETERS, SCRATCH_BYTES
from oarlock.compiler.backends.cpu.codegen.emitter import I32, I64, POINTER, Module, Val
from oarlock.compiler.backends.cpu.codegen.subroutine import EntryPoint
from oarlock.compiler.backends.cpu.codegen.target import NAMED_TARGETS
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import Arena, ConstantMemory, GrowingMemory
from oarlock.ir import sizes

TARGET, ROOT = NAMED_TARGETS["aarch64"], Path("/usr/aarch64-linux-gnu")
LINKER, EMULATOR = shutil.which("aarch64-linux-gnu-ld"), shutil.which("qemu-aarch64")
pytestmark = pytest.mark.skipif(not (LINKER and EMULATOR and ROOT.exists()), reason="no AArch64 emulator and linker")


class Image:
    def __init__(self, schedule, known_sizes):
        self.known = lambda item: sizes.substitute(item, known_sizes)
        self.data, self.starts = bytearray(schedule.arena_bytes), {}
        reserved = [self.known(step.nbytes) for step in schedule.body.steps if isinstance(step, S.Reserve)]
        self.slot_bytes = max(reserved, default=0)

    def position(self, pointer):
        buffer, place = pointer.buffer, pointer.buffer.place
        key = type(place), place
        if isinstance(place, Arena):
            self.starts[key] = place.offset
        elif key not in self.starts:
            self.starts[key] = len(self.data)
            room = self.slot_bytes if isinstance(place, GrowingMemory) else self.known(buffer.nbytes)
            self.data += place.array.tobytes() if isinstance(place, ConstantMemory) else bytes(room)
        return self.starts[key] + self.known(pointer.offset) * buffer.dtype.itemsize

    def array(self, view):
        shape, dtype = self.known(view.shape), view.buffer.dtype.numpy
        strides = [stride * dtype.itemsize for stride in self.known(view.strides)]
        return (
            np.empty(shape, dtype) if 0 in shape else np.ndarray(shape, dtype, self.data, self.position(view), strides)
        )


def described(step):
    if isinstance(step, S.LineCall):
        return line_kernel_for(step.method), step.arguments, step.chunks
    return (map_kernel if isinstance(step, S.Map) else contraction_kernel).describe(step, TARGET, 2)


def module_for(schedule, image):
    module = Module(TARGET)
    f = module.function("run", 1)
    scratch = f.call(I64, "malloc", SCRATCH_BYTES)

    def word(item):
        if isinstance(item, EntryPoint):
            name = f"subroutine{len(module.functions)}"
            item.subroutine.emit(module.function(name, ROUTINE_PARAMETERS), TARGET)
            return Val(f, POINTER, f"@{name}").convert("ptrtoint", "i64")
        item = item.target if isinstance(item, S.Output) else item
        return f.parameters[0] + image.position(item) if hasattr(item, "buffer") else f.integer(image.known(item))

    for number, step in enumerate(schedule.body.steps):
        if type(step) is S.Call:
            assert step.routine == "copy_bytes"
            f.call(I64, "memmove", *map(word, step.arguments))
        elif not isinstance(step, S.Reserve):
            kernel, arguments, chunks = described(step)
            kernel.emit(module.function(f"kernel{number}", ROUTINE_PARAMETERS), TARGET)
            table = f.on_stack(8 * len(arguments))
            for position, argument in enumerate(arguments):
                f.set_word(table, position, word(argument))
            with f.count(0, image.known(chunks)) as chunk:
                f.call(I64, f"kernel{number}", table, chunk, 0, scratch)
    return module


def add_entry_point(module, nbytes):
    f = module.function("_start", 0)
    memory = f.call(I64, "malloc", nbytes)
    f.call(I64, "pread", f.constant(0, I32), memory, nbytes, 0)
    f.call(I64, "run", memory)
    f.call(I64, "pwrite", f.constant(0, I32), memory, nbytes, 0)
    f.call(None, "_exit", f.constant(0, I32))


def emulated(block, inputs, overwrites, known_sizes, folder):
    orders = [tuple(np.argsort([-stride for stride in array.strides], kind="stable").tolist()) for array in inputs]
    schedule = driver.compile_block(block, overwrites, "test").schedule(orders)
    if any(step.is_barrier for step in schedule.body.steps):
        pytest.skip("control flow and host calls are the runtime's work")
    image = Image(schedule, known_sizes)
    module = module_for(schedule, image)
    for view in (*schedule.inputs, *schedule.results):
        image.position(view)
    for view, array in zip(schedule.inputs, inputs):
        image.array(view)[...] = array
    add_entry_point(module, len(image.data))
    (folder / "kernels.o").write_bytes(object_code(module, TARGET))
    (folder / "image").write_bytes(image.data)
    libraries = ["-dynamic-linker", "/lib/ld-linux-aarch64.so.1", "-rpath-link", ROOT / "lib"]
    libraries += [ROOT / "lib" / name for name in ("libc.so.6", "libm.so.6")]
    subprocess.run([LINKER, "kernels.o", *libraries, "-o", "program"], cwd=folder, check=True)
    with open(folder / "image", "r+b") as file:
        subprocess.run([EMULATOR, "-L", ROOT, folder / "program"], stdin=file, check=True, timeout=120)
    image.data = (folder / "image").read_bytes()
    return [image.array(view) for view in schedule.results]


@pytest.mark.parametrize("seed", range(30_000, 30_150))
def test_random_blocks(seed, tmp_path):
    case = sample(seed)
    expected = reference.compile_block(case.block)(case.inputs)
    for result, wanted in zip(emulated(*case, tmp_path), expected, strict=True):
        assert np.array_equal(result, wanted)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "sigmoid", "erf", "sqrt"])
def test_transcendental_functions(name, dtype, tmp_path):
    x = np.append(np.linspace(-30, 30, 997), [0, np.inf, -np.inf, np.nan]).astype(dtype)
    block = block_of(f"def main(x: {dtype}[1001]): y: {dtype}[1001] = {name}(x); return y")
    (result,), (expected,) = emulated(block, [x], {}, {}, tmp_path), reference.compile_block(block)([x])
    np.testing.assert_allclose(result, expected, rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("rows", "words", "columns"), [(1, 4, 3), (37, 75, 50), (200, 300, 64)])
def test_dot_products_of_bytes(rows, words, columns, tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "TARGET", TARGET._replace(features="+neon,+dotprod"))
    x, y = (np.random.default_rng(n).integers(-128, 128, (n, 4 * words), "int8") for n in (rows, columns))
    block = block_of(
        f"def main(x: int32[{rows}, {words}], y: int32[{columns}, {words}]): z: int32[{rows}, {columns}] ="
        " packed_contract(x, y, x_axes='mk', y_axes='nk', out_axes='mn', packing=4); return z"
    )
    (result,) = emulated(block, [x.view("int32"), y.view("int32")], {}, {}, tmp_path)
    assert np.array_equal(result, x.astype("int64") @ y.T)


def test_sorting_transforms_and_shared_scatters(tmp_path):
    chance = np.random.default_rng(0)
    x, index = chance.uniform(-1, 1, (1200, 60)).astype("float32"), chance.integers(0, 1200, 1200)
    block = block_of("""
def main(x: float32[1200, 60], i: int64[1200]):
    order: int64[1200, 5] = sorted_positions(x, axis=1, count=5, descending=False, stable=False)
    spectrum: complex64[601, 60] = half_spectrum(x, axis=0)
    angles: float32[1200, 60] = asin(x)
    sums: float32[1200, 60] = scatter(x, i, angles, axis=0, accumulate=True)
    return order, spectrum, sums
""")
    order, spectrum, sums = emulated(block, [x, index], {}, {}, tmp_path)
    np.testing.assert_array_equal(order, x.argsort(1, kind="stable")[:, :5])
    np.testing.assert_allclose(spectrum, np.fft.rfft(x.astype("float64"), axis=0), atol=5e-5)
    np.add.at(x, index, np.arcsin(x))
    np.testing.assert_allclose(sums, x, atol=1e-5)
