"""Errors that name the file and the cause."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

_IMPOSTORS = (
    (b"version https://git-lfs", "is a git-lfs pointer, not the file itself; fetch it with `git lfs pull`"),
    ((b"<!doctype html", b"<html", b"<?xml", b"<head"), "is a web page, probably from a failed download"),
    (b"pk\x03\x04", "is a zip archive (PyTorch's checkpoints are such); unpack or convert it first"),
    (b"\x1f\x8b\x08", "is a gzip archive; unpack it first"),
)
HEAD_BYTES = 512


class FormatError(ValueError):
    """A file is not what it should be."""

    def __init__(self, source: Any, cause: str = "") -> None:
        super().__init__(f"{source}: {cause}" if cause else source)


class Damage(Exception):
    """What is wrong with the file being read. `reading` adds the file's name."""


@contextlib.contextmanager
def reading(source: Any) -> Iterator[None]:
    try:
        yield
    except Damage as damage:
        raise FormatError(source, str(damage)) from None


def reject_impostor(head: bytes) -> None:
    """Recognize, by its first bytes, what is often found in a model's place."""
    if not head:
        raise Damage("the file is empty")
    start = head[:HEAD_BYTES].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for marks, problem in _IMPOSTORS:
        if start.startswith(marks):
            raise Damage(f"the file {problem}")
    if head[257:262] == b"ustar":
        raise Damage("the file is a tar archive; unpack it first")


def quoted(item: Any) -> str:
    """Something from a file, short and with its control characters escaped."""
    text = repr(item) if isinstance(item, str | bytes | float | bool | None) else f"a {type(item).__name__}"
    if type(item) is int:
        text = str(item) if item.bit_length() < 128 else "a huge number"
    return text if len(text) <= 100 else text[:97] + "..."
