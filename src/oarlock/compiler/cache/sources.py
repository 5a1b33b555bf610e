"""A version that changes with every source file of the package, so that no release or edit meets a stale entry.

It follows from the files' contents, so a cache may be copied to another installation. Reading them all would slow
every start, so their digests are themselves cached, under what the file system says of them.
"""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Iterator
from pathlib import Path

from oarlock.compiler.cache import store
from oarlock.ir.location import PACKAGE_FOLDER


@functools.cache
def source_version(folders: tuple[str, ...] | None = None) -> str:
    """Of the whole package, or of some of its top folders."""
    digests = _digests()
    return store.key_of([digests[name] for name in folders or digests])


@functools.cache
def _digests() -> dict[str, str]:
    """Of each top folder and file."""
    files = {top.name: list(_sources_in(top)) for top in _entries(PACKAGE_FOLDER)}
    key = store.key_of([_identity(file) for group in files.values() for file in group])
    if (known := store.load(key)) is not None:
        return dict(json.loads(known))
    digests = {
        name: store.digest(b"".join([Path(f).read_bytes() for f in group])).hex() for name, group in files.items()
    }
    store.save(key, json.dumps(digests).encode())
    return digests


def _entries(folder: str) -> list[os.DirEntry[str]]:
    return sorted([entry for entry in os.scandir(folder) if entry.name != "__pycache__"], key=lambda entry: entry.name)


def _sources_in(entry: os.DirEntry[str]) -> Iterator[os.DirEntry[str]]:
    if entry.name.endswith(".py"):
        yield entry
    elif entry.is_dir():
        for inner in _entries(entry.path):
            yield from _sources_in(inner)


def _identity(file: os.DirEntry[str]) -> tuple[str, int, int, int]:
    """An installer may give every file one date, but it cannot set the time of their last change."""
    status = file.stat()
    return file.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
