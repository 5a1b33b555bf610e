"""Object code on disk, so that a kernel is compiled once for each machine and version.

The cache only ever saves time: whatever goes wrong with it, the code is compiled afresh.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import tempfile
from pathlib import Path

import llvmlite
import platformdirs

MOST_BYTES = 256 << 20
_WRITES_BETWEEN_TRIMS = 512
_DIGEST_BYTES = 16


def cache_folder() -> Path:
    return Path(os.environ.get("OARLOCK_CACHE_DIR") or platformdirs.user_cache_dir("oarlock")) / "kernels"


@functools.cache
def _generator_version() -> bytes:
    """Changes with the code that generates kernels, so that no release or edit meets a stale one."""
    here = Path(__file__).parent
    sources = sorted([*here.glob("*.py"), *(here.parents[1] / "schedule").glob("*.py")])
    return _digest(llvmlite.__version__.encode() + b"".join(path.read_bytes() for path in sources))


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=_DIGEST_BYTES).digest()


def key_of(*parts: object) -> str:
    return _digest(_generator_version() + repr(parts).encode()).hex()


def load(key: str) -> bytes | None:
    path = cache_folder() / f"{key}.o"
    try:
        content = path.read_bytes()
    except OSError:
        return None
    code = content[_DIGEST_BYTES:]
    if content[:_DIGEST_BYTES] != _digest(key.encode() + code):
        return None
    with contextlib.suppress(OSError):
        path.touch()  # trimming drops the least recently used
    return code


def store(key: str, code: bytes) -> None:
    folder = cache_folder()
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(".partial", dir=folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_digest(key.encode() + code) + code)
            os.replace(name, folder / f"{key}.o")
        finally:
            Path(name).unlink(missing_ok=True)
        # The key is as good as random, so short processes too take their turn at trimming.
        if int(key[:8], 16) % _WRITES_BETWEEN_TRIMS == 0:
            trim(folder, MOST_BYTES)


def trim(folder: Path, most_bytes: int) -> None:
    files = []
    for entry in os.scandir(folder):
        with contextlib.suppress(OSError):
            files.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += size
        if total > most_bytes:
            Path(path).unlink(missing_ok=True)
