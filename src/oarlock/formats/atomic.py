"""Writes that either happen whole or leave the previous files as they were."""

from __future__ import annotations

import contextlib
import os
import secrets
import stat
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO

from oarlock.core.platform import files

Writer = Callable[[BinaryIO], object]


def write_files(writers: Mapping[Path, Writer | None]) -> None:
    """Replace files that belong together, and remove those whose writer is None.

    All are written out before any is touched. While they are swapped the first one is absent, so that no
    reader ever finds an old file beside a new one; a kill at that moment leaves the old ones as `*.previous`.
    Processes take turns at swapping, and the files are on the disk when this returns.
    """
    targets = {Path(os.path.realpath(path)) if writer else path: writer for path, writer in writers.items()}
    drafts: dict[Path, Path] = {}
    changed_folders: set[Path] = set()
    try:
        for path, writer in targets.items():
            if writer is None:
                continue
            mode = _mode_of(path)  # asked once, as another process may be replacing the file
            if mode is not None and stat.S_ISDIR(mode):
                raise IsADirectoryError(f"cannot save to {path}, which is a folder")
            if mode is not None and not stat.S_ISREG(mode):  # a device or a pipe must not be replaced
                with path.open("wb") as stream:
                    writer(stream)
                continue
            changed_folders.update(
                child.parent for child in (path, *path.parents) if child is path or not child.exists()
            )
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path] = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.part")
            _write_draft(path, drafts[path], writer, mode)
        if len(targets) > 1:
            with files.locked(next(iter(writers)).parent, shared=False):
                _swap(drafts, [path for path in targets if path.is_file()])
        else:
            _swap(drafts, [])
        for folder in changed_folders:
            files.sync(folder)
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()


def unchanging(folder: Path) -> contextlib.AbstractContextManager[None]:
    """Within it, `write_files` swaps no set of files in this folder, so those that are read belong together."""
    return files.locked(folder, shared=True)


def _mode_of(path: Path) -> int | None:
    try:
        return path.stat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return None


def _write_draft(path: Path, draft: Path, writer: Writer, mode: int | None) -> None:
    try:
        with draft.open("xb") as stream:
            writer(stream)
            stream.flush()
            os.fsync(stream.fileno())
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
    if mode is not None:
        draft.chmod(stat.S_IMODE(mode))


def _swap(drafts: Mapping[Path, Path], to_set_aside: list[Path]) -> None:
    moves = [(path, path.with_name(f"{path.name}.previous")) for path in to_set_aside]
    moves += [(draft, path) for path, draft in reversed(list(drafts.items()))]
    done = []
    try:
        for source, destination in moves:
            files.replace(source, destination)
            done.append((source, destination))
    except BaseException:
        for source, destination in reversed(done):
            files.replace(destination, source)
        raise
    for _, previous in moves[: len(to_set_aside)]:
        previous.unlink()
