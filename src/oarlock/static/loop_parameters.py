"""Parameters that a loop's body creates. The body is recorded several times, but must create each only once."""

from __future__ import annotations

import sys
import traceback
from collections import Counter
from collections.abc import Callable, Hashable
from typing import TypeVar, cast

from oarlock.ir.location import is_library_file

Made = TypeVar("Made")


class LoopParameters:
    """Recognizes a parameter by the user's calls that ask for it, and by how often those have in this iteration."""

    def __init__(self) -> None:
        self.counts: Counter[Hashable] = Counter()
        self._made: dict[Hashable, object] = {}

    def get(self, make: Callable[[], Made]) -> Made:
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        calls = tuple((f.f_code, f.f_lasti) for f in frames if not is_library_file(f.f_code.co_filename))
        self.counts[calls] += 1
        key = calls, self.counts[calls]
        if key not in self._made:
            self._made[key] = make()
        return cast(Made, self._made[key])
