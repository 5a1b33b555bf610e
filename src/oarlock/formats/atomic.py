"""Writes that either happen whole or leave the previous files as they were."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO

Writer = Callable[[BinaryIO], object]


def write_files(writers: Mapping[Path, Writer | None]) -> None:
    """Replace files that belong together, and remove those whose writer is None.

    All are written out before any is touched. While they are swapped the first one is absent, so that no
    reader ever finds an old file beside a new one; a kill at that moment leaves the old ones as `*.previous`.
    """
    targets = {Path(os.path.realpath(path)) if writer else path: writer for path, writer in writers.items()}
    drafts: dict[Path, Path] = {}
    try:
        for path, writer in targets.items():
            if writer is None:
                continue
            if path.is_dir():
                raise IsADirectoryError(f"cannot save to {path}, which is a folder")
            if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
                with path.open("wb") as stream:
                    writer(stream)
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path] = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.part")
            _write_draft(path, drafts[path], writer)
        _swap(drafts, [path for path in targets if len(targets) > 1 and path.is_file()])
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()


def _write_draft(path: Path, draft: Path, writer: Writer) -> None:
    try:
        with draft.open("xb") as stream:
            writer(stream)
            stream.flush()
            os.fsync(stream.fileno())
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
    if path.exists():
        shutil.copymode(path, draft)


def _swap(drafts: Mapping[Path, Path], to_set_aside: list[Path]) -> None:
    moves = [(path, path.with_name(f"{path.name}.previous")) for path in to_set_aside]
    moves += [(draft, path) for path, draft in reversed(list(drafts.items()))]
    done = []
    try:
        for source, destination in moves:
            os.replace(source, destination)
            done.append((source, destination))
    except BaseException:
        for source, destination in reversed(done):
            os.replace(destination, source)
        raise
    for _, previous in moves[: len(to_set_aside)]:
        previous.unlink()
