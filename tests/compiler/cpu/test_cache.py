"""Whatever state the cache folder is in, the answers are right."""

import errno
import itertools
import os
import shutil
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support.blocks import compiled
from support.systems import windows_lacks

import oarlock
from oarlock import extend
from oarlock.compiler import pipeline
from oarlock.compiler.backends.cpu import linker, machine_code
from oarlock.compiler.cache import schedules, sources, store
from oarlock.core.graph import Graph
from oarlock.core.recording import trace
from oarlock.ir import TensorType, sizes
from oarlock.ir.location import PACKAGE_FOLDER


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OARLOCK_CACHE_DIR", str(tmp_path))
    return tmp_path / "compiled"


def compilations():
    """Run a kernel as a new process would, check its answer, and say how often LLVM had to work."""
    with (
        mock.patch.object(linker, "_loaded", {}),
        mock.patch.object(machine_code, "compiled", wraps=machine_code.compiled),
    ):
        (result,) = compiled("def main(x: int32[5]): y: int32[5] = multiply(x, x); return y")(
            [np.arange(5, dtype="i4")]
        )
        assert result.tolist() == [0, 1, 4, 9, 16]
        return machine_code.compiled.call_count


def test_a_kernel_is_compiled_once(folder):
    assert compilations() > 0
    assert compilations() == 0


def forget_the_sources():
    for function in (sources.source_version, sources._digests, linker.kernel_of):
        function.cache_clear()


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a copy of the package, which the cache takes for the installed one."""

    def copied(name):
        copy = shutil.copytree(PACKAGE_FOLDER, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
        monkeypatch.setattr(sources, "PACKAGE_FOLDER", str(copy))
        forget_the_sources()
        return copy

    yield copied
    forget_the_sources()


def test_editing_a_primitive_leaves_no_stale_kernel(folder, install):
    assert compilations() > 0
    definitions = install("copy") / "core" / "primitives" / "elementwise.py"
    assert compilations() == 0

    definitions.write_bytes(definitions.read_bytes().replace(b"np.multiply(x, y)", b"np.multiply(y, x)"))
    forget_the_sources()
    assert compilations() > 0


@windows_lacks("time of a file's last change")
def test_an_upgrade_that_keeps_a_files_size_and_date_is_noticed(folder, install):
    path = install("copy") / "version.py"
    before, status = sources.source_version(), path.stat()
    path.write_bytes(path.read_bytes().swapcase())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    forget_the_sources()
    assert sources.source_version() != before


def test_unchanged_sources_are_read_once(folder, install):
    install("copy")
    before = sources.source_version()
    forget_the_sources()
    with mock.patch.object(Path, "read_bytes", side_effect=AssertionError):
        assert sources.source_version() == before


@pytest.mark.parametrize(
    "damage",
    [lambda code: b"", lambda code: code[:100], lambda code: code[:-1] + b"x"],
    ids=["empty", "cut", "changed"],
)
def test_damaged_files_are_replaced(folder, damage):
    compilations()
    for path in folder.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert (compilations(), compilations()) == (1, 0)


def test_folders_in_place_of_files(folder):
    compilations()
    for path in folder.iterdir():
        path.unlink()
        path.mkdir()
    assert compilations() == 1


def test_a_file_in_place_of_the_folder(folder):
    folder.write_text("not a folder")
    assert compilations() > 0


def test_a_read_only_folder(folder):
    # Permissions do not bind the superuser, whom containers often run as.
    with mock.patch.object(os, "open", side_effect=PermissionError(errno.EACCES, "access is denied")):
        assert compilations() > 0
        assert compilations() == 1


@windows_lacks("limit on the size of files")
def test_a_full_disk_leaves_no_partial_files(folder):
    import resource

    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        compilations()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert list(folder.iterdir()) == []


def test_entries_that_a_reader_keeps_open(folder):
    for key in "ab":
        store.save(key, b"old")
    with (folder / "a").open("rb"):
        store.save("a", b"old")
        assert store.load("a") == b"old"
        store.trim(folder, 0)
    assert {path.name for path in folder.iterdir()} <= {"a"}


def test_trimming_drops_the_least_recently_used(folder):
    for key, moment in zip("abc", itertools.count(1000)):
        store.save(key, bytes(1000))
        os.utime(folder / key, (moment, moment))
    store.load("a")
    store.trim(folder, 2500)
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "c"]


ITERATIONS = schedules.FEWEST_OPS


def planned_anew(function, *arrays):
    """Call a function as a new process would. Returns its result, and whether the passes had to run."""
    with mock.patch.object(pipeline, "schedule_passes", wraps=pipeline.schedule_passes) as passes:
        result = oarlock.jit.to_static(function, full_graph=True)(*map(oarlock.to_tensor, arrays))
    return result.numpy(), passes.called


def long_function(addend=1, then=lambda x: x):
    def function(x, index):
        for _ in range(ITERATIONS):
            x = x + addend
        return then(x[index].sort())

    return function


X, INDEX = np.array([5.0, 3.0, 4.0], "float32"), np.array([0, 1])


def test_a_long_function_is_planned_once(folder):
    for is_first in (True, False):
        result, was_planned = planned_anew(long_function(), X, INDEX)
        assert (result.tolist(), was_planned) == ([3 + ITERATIONS, 5 + ITERATIONS], is_first)


def test_another_constant_gets_its_own_schedule(folder):
    planned_anew(long_function(1), X, INDEX)
    assert planned_anew(long_function(2), X, INDEX)[0].tolist() == [3 + 2 * ITERATIONS, 5 + 2 * ITERATIONS]


def test_a_cached_schedule_still_names_the_failing_line(folder):
    planned_anew(long_function(), X, INDEX)
    with pytest.raises(IndexError, match=r"return then\(x\[index\]"):
        planned_anew(long_function(), X, np.array([0, 7]))


def test_a_damaged_schedule_is_planned_again(folder):
    planned_anew(long_function(), X, INDEX)
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    result, was_planned = planned_anew(long_function(), X, INDEX)
    assert (result.tolist(), was_planned) == ([3 + ITERATIONS, 5 + ITERATIONS], True)


def test_a_cached_program_whose_kernels_are_gone_only_generates_them(folder):
    with mock.patch.object(linker, "_loaded", {}):
        planned_anew(long_function(), X, INDEX)
        keys = list(linker._loaded)
    assert keys
    for key in keys:
        (folder / key).unlink()
    with mock.patch.object(linker, "_loaded", {}):
        result, was_planned = planned_anew(long_function(), X, INDEX)
    assert (result.tolist(), was_planned) == ([3 + ITERATIONS, 5 + ITERATIONS], False)


def test_a_users_primitive_is_never_cached(folder):
    @extend.primitive(lambda x: x, lowering=lambda x: x * 2)
    def doubled_by_a_user(x):
        return x * 2

    for _ in range(2):
        result, was_planned = planned_anew(long_function(then=doubled_by_a_user), X, INDEX)
        assert (result.tolist(), was_planned) == ([6 + 2 * ITERATIONS, 10 + 2 * ITERATIONS], True)


def test_a_block_with_many_symbolic_sizes_has_a_key():
    types = [TensorType(oarlock.float32, (sizes.fresh_symbol(),))]
    assert schedules.key_of(trace(lambda x: [oarlock.concat([x] * count) for count in range(1, 70)], types), {})


def test_a_small_symbolic_block_is_planned_once_whatever_its_symbols_are_called(folder):
    def planned_for_any_length():
        length = sizes.fresh_symbol(4)
        block = trace(lambda x: [x[x > 3].sum() + x[: x.shape[0] // 2]], [TensorType(oarlock.float32, (length,))])
        with mock.patch.object(pipeline, "schedule_passes", wraps=pipeline.schedule_passes) as passes:
            (result,) = Graph(block, "test").run([np.arange(6, dtype="float32")])
        return result.tolist(), passes.called

    assert planned_for_any_length() == ([9, 10, 11], True)
    assert planned_for_any_length() == ([9, 10, 11], False)
