"""Scratch files, replacing files, locking a folder, and making changes last."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from oarlock.core.platform import libraries


def scratch_path(folder: Path) -> Path:
    """An unused name. On Windows, `tempfile` tries two billion of them in a folder that forbids writing."""
    return folder / f".{os.urandom(8).hex()}.part"


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    folder = scratch_path(parent)
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if sys.platform == "win32":
    PATIENCE_SECONDS = 10.0
    _PAUSE_MILLISECONDS = 20
    _WAIT_TIMEOUT = 0x102

    def replace(source: Path, destination: Path) -> None:
        """Windows refuses while either is open, as it is for a moment in a reader or a virus scanner."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return os.replace(source, destination)
            except PermissionError as error:
                if time.monotonic() > deadline:
                    reason = "a file is read-only, or a program keeps it open"
                    raise PermissionError(errno.EACCES, reason, str(source), None, str(destination)) from error
                time.sleep(_PAUSE_MILLISECONDS / 1000)

    @contextlib.contextmanager
    def locked(folder: Path, *, shared: bool) -> Iterator[None]:
        """A mutex that is named after the folder, which cannot be locked itself. Readers take turns too."""
        digest = hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(folder)))).hexdigest()
        mutex = libraries.new_handle("CreateMutexW", None, False, f"Global\\oarlock-{digest}")
        try:  # if the mutex is another user's, these calls fail and there is no lock
            while libraries.kernel32.WaitForSingleObject(mutex, _PAUSE_MILLISECONDS) == _WAIT_TIMEOUT:
                pass  # Python looks for Ctrl-C here
            yield
        finally:
            libraries.kernel32.ReleaseMutex(mutex)
            libraries.kernel32.CloseHandle(mutex)

    def sync(folder: Path) -> None:
        """Windows cannot sync a folder. NTFS keeps renames in its journal."""

else:
    import fcntl

    def replace(source: Path, destination: Path) -> None:
        os.replace(source, destination)

    @contextlib.contextmanager
    def locked(folder: Path, *, shared: bool) -> Iterator[None]:
        """The lock is on the folder itself, so that it leaves no file behind, and ends with its process."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # the folder is absent or unlisted, or its file system has no locks
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # closing is not enough after a fork
            yield

    def sync(folder: Path) -> None:
        """Until its folder is synced, a power cut can undo a rename."""
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):  # some folders cannot be synced
                raise
