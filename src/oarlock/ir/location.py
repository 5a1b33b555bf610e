"""Where in the user's program an operation came from."""

from __future__ import annotations

import functools
import linecache
import os
import sys
from types import FrameType
from typing import NamedTuple

import numpy as np

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_NUMPY_FOLDER = os.path.dirname(np.__file__) + os.sep


class Location(NamedTuple):
    file: str
    line: int
    """0 in a saved model, where `function` is an operation's name."""
    function: str = ""

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    def excerpt(self) -> str:
        """The place and its source line, as a traceback shows them."""
        if not self.line:
            return f"  in the operation {self.function!a} of {self.file}"
        source = linecache.getline(self.file, self.line).strip()
        return f'  File "{self.file}", line {self.line}, in {self.function}' + (f"\n    {source}" if source else "")


def is_library_file(filename: str) -> bool:
    return filename.startswith(PACKAGE_FOLDER) or filename.endswith(("contextlib.py", "<frozen runpy>"))


@functools.lru_cache(maxsize=4096)
def _is_passed_over(filename: str) -> bool:
    return is_library_file(filename) or filename.startswith(_NUMPY_FOLDER)


def user_frame() -> FrameType | None:
    """The innermost frame on the stack that is neither oarlock's own nor NumPy's."""
    frame = sys._getframe(1)
    while _is_passed_over(frame.f_code.co_filename):
        if frame.f_back is None:
            return None
        frame = frame.f_back
    return frame


def user_location() -> Location | None:
    frame = user_frame()
    return None if frame is None else Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def located(message: str, location: Location | None) -> str:
    """An error message followed by the user's line."""
    return message if location is None else f"{message}\n{location.excerpt()}"
