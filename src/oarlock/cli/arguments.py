"""Arguments that several commands share."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a prefix, either of the model's files, or its folder")


def output_file(suffix: str) -> Callable[[str], Path]:
    """The type of a file to write. It is checked before the work starts, and never replaces a file of another kind."""

    def checked(text: str) -> Path:
        path = Path(text)
        if path.is_dir():
            raise argparse.ArgumentTypeError(f"{path} is a folder; name a file")
        if not path.parent.is_dir():
            raise argparse.ArgumentTypeError(f"there is no folder {path.parent}")
        if path.is_file() and path.suffix != suffix:
            raise argparse.ArgumentTypeError(f"{path} exists and is not a {suffix} file, so it is not overwritten")
        return path

    return checked
