"""`oarlock check`: exits with 1 if a name is missing or a file cannot be read."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from oarlock.compat.audit import Gap, gap_in, used_names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a Python file, or a folder of them")


def _sources(path: Path) -> Iterator[Path]:
    """Leaves out hidden folders and virtual environments."""
    if not path.is_dir():
        yield path
    for folder, children, files in os.walk(path):
        children[:] = sorted(c for c in children if c[0] != "." and not Path(folder, c, "pyvenv.cfg").exists())
        yield from (Path(folder, file) for file in sorted(files) if file.endswith(".py"))


def _names_in(file: Path) -> dict[str, int]:
    if file.suffix == ".ipynb":  # its JSON can parse as Python that uses no names
        raise ValueError("it is a notebook; export it as a script first")
    try:
        return used_names(file.read_bytes())
    except SyntaxError as error:
        raise ValueError(f"{error.msg} on line {error.lineno}" if error.lineno else error.msg) from None


def _described(gap: Gap, lines: dict[Path, int]) -> str:
    """Where a missing name is first used, how widely, and what to use instead."""
    file, line = next(iter(lines.items()))
    notes = []
    if len(lines) > 1:
        notes.append(f"in {len(lines)} files")
    if gap.nearest:
        notes.append(f"nearest: {gap.nearest}")
    return f"{file}:{line}: {gap.name}" + (f" ({'; '.join(notes)})" if notes else "")


def main(options: argparse.Namespace) -> int:
    for path in options.paths:
        if not path.exists():
            options.parser.error(f"no such file or folder: {path}")
    files = [file for path in options.paths for file in _sources(path)]
    if not files:
        options.parser.error("found no Python files")
    names, unreadable = set(), 0
    places: dict[Gap, dict[Path, int]] = {}
    for file in files:
        try:
            used = _names_in(file)
        except (OSError, ValueError, RecursionError) as error:
            print(f"{file}: not checked: {error}", file=sys.stderr)
            unreadable += 1
            continue
        for name, line in used.items():
            gap = gap_in(name)
            names.add(gap.name if gap else name)
            if gap:
                places.setdefault(gap, {}).setdefault(file, line)
    for gap, lines in sorted(places.items(), key=lambda item: (-len(item[1]), item[0].name)):
        print(_described(gap, lines))
    print(f"oarlock lacks {len(places)} of the {len(names)} Paddle names in {len(files) - unreadable} file(s).")
    return int(bool(places or unreadable))
