"""What the text datasets share: finding their files, reading archives and numbering words."""

from __future__ import annotations

import os
import tarfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from oarlock.core.tensor import Array
from oarlock.io import Dataset
from oarlock.support.download import DATA_HOME, get_path_from_url

File = str | os.PathLike[str]
Word = TypeVar("Word", str, bytes)
START, END, UNKNOWN = "<s>", "<e>", "<unk>"


class Source(NamedTuple):
    """Where a file is published, and in which folder of the cache it is kept."""

    url: str
    md5: str
    folder: str

    def path(self, given: File | None, download: bool) -> File:
        """The file that the user gave, or else the cached one."""
        if given is not None:
            return given
        folder = Path(DATA_HOME, self.folder)
        if download:
            return get_path_from_url(self.url, str(folder), self.md5, decompress=False)
        if not (cached := folder / Path(self.url).name).is_file():
            raise FileNotFoundError(f"{cached} does not exist: give the file's path, or set download=True")
        return cached


class Records(Dataset):
    """Samples that are all in memory, each a tuple of arrays."""

    data: Sequence[Sequence[Sequence[float] | float]]

    def __getitem__(self, idx: int) -> tuple[Array, ...]:
        return tuple(np.array(field) for field in self.data[idx])

    def __len__(self) -> int:
        return len(self.data)


def one_of(given: str, what: str, *choices: str) -> str:
    """The choice that `given` spells, in either case."""
    for choice in choices:
        if given.lower() == choice.lower():
            return choice
    raise ValueError(f"{what} must be one of {', '.join(choices)}, not {given!r}")


def members(archive: File) -> Iterator[tuple[str, bytes]]:
    """The name and contents of each file in a tar archive."""
    with tarfile.open(archive) as tar:
        for member in tar:
            if file := tar.extractfile(member):
                yield member.name, file.read()


def contents(archive: File, *endings: str) -> list[bytes]:
    """For each ending, the first file of a tar archive whose name has it."""
    found: dict[str, bytes] = {}
    for name, data in members(archive):
        found = {ending: data for ending in endings if name.endswith(ending)} | found
    if missing := [ending for ending in endings if ending not in found]:
        raise ValueError(f"{archive} holds no file named {missing[0]}")
    return [found[ending] for ending in endings]


def lines(data: bytes, encoding: str = "utf-8") -> list[str]:
    """Without the space at their ends."""
    return [line.decode(encoding).strip() for line in data.splitlines()]


def numbered(words: Iterable[Word]) -> dict[Word, int]:
    return {word: number for number, word in enumerate(words)}


def frequent(counts: Counter[Word], cutoff: int) -> list[Word]:
    """The words that occur more than `cutoff` times, the commonest first and then alphabetically."""
    return sorted((word for word, count in counts.items() if count > cutoff), key=lambda word: (-counts[word], word))
