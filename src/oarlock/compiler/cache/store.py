"""A bounded folder of checksummed entries, which many processes may share.

The cache only ever saves time: whatever goes wrong with it, the work is done afresh.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
from pathlib import Path

from oarlock.core.platform.files import scratch_path

MOST_BYTES = 256 << 20
_WRITES_BETWEEN_TRIMS = 512
_DIGEST_BYTES = 16


def cache_folder() -> Path:
    return _folder_in(os.environ.get("OARLOCK_CACHE_DIR"))


@functools.lru_cache(maxsize=1)
def _folder_in(chosen: str | None) -> Path:
    if not chosen:
        import platformdirs

        chosen = platformdirs.user_cache_dir("oarlock", appauthor=False)
    return Path(chosen, "compiled")


def is_empty() -> bool:
    """Then even the runtime has to be compiled."""
    return not os.path.isdir(cache_folder())


def digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_DIGEST_BYTES]


def key_of(*parts: object) -> str:
    return digest(repr(parts).encode()).hex()


def load(key: str) -> bytes | None:
    path = os.path.join(cache_folder(), key)
    try:
        with open(path, "rb", buffering=0) as file:
            checksum, data = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    if checksum != digest(key.encode() + data):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # trimming drops the least recently used
    return data


def save(key: str, data: bytes) -> None:
    folder = cache_folder()
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = scratch_path(folder)
        try:
            with open(draft, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
                file.write(digest(key.encode() + data) + data)
            os.replace(draft, folder / key)
        finally:
            draft.unlink(missing_ok=True)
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
            with contextlib.suppress(OSError):  # it is gone already, or open on Windows
                os.unlink(path)
