"""Whatever state the cache folder is in, the answers are right."""

import errno
import itertools
import os
import resource
import signal
import tempfile
from unittest import mock

import numpy as np
import pytest
from support.blocks import compiled

from oarlock.compiler.backends.cpu import linker, object_cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OARLOCK_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels"


def compilations():
    """Run a kernel as a new process would, check its answer, and say how often LLVM had to work."""
    with mock.patch.object(linker, "_loaded", {}), mock.patch.object(linker, "object_code", wraps=linker.object_code):
        (result,) = compiled("def main(x: int32[5]): y: int32[5] = multiply(x, x); return y")(
            [np.arange(5, dtype="i4")]
        )
        assert result.tolist() == [0, 1, 4, 9, 16]
        return linker.object_code.call_count


def test_a_kernel_is_compiled_once(folder):
    assert compilations() > 0
    assert compilations() == 0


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
    with mock.patch.object(tempfile, "mkstemp", side_effect=OSError(errno.EROFS, "read-only file system")):
        assert compilations() > 0
        assert compilations() == 1


def test_a_full_disk_leaves_no_partial_files(folder):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        compilations()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert list(folder.iterdir()) == []


def test_trimming_drops_the_least_recently_used(folder):
    for key, moment in zip("abc", itertools.count(1000)):
        object_cache.store(key, bytes(1000))
        os.utime(folder / f"{key}.o", (moment, moment))
    object_cache.load("a")
    object_cache.trim(folder, 2500)
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "c"]
