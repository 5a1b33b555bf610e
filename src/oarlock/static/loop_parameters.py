"""Parameters that a loop's body creates. The body is recorded several times, but must create each only once."""

from __future__ import annotations

import sys
import traceback
from collections import Counter
from collections.abc import Callable
from typing import Any

from oarlock.ir.location import is_library_file


class LoopParameters:
    """Recognizes a parameter by the user's calls that ask for it, and by how often those have in this iteration."""

    def __init__(self) -> None:
        self.counts: Counter[Any] = Counter()
        self._made: dict[Any, Any] = {}

    def get(self, make: Callable[[], Any]) -> Any:
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        calls = tuple((f.f_code, f.f_lasti) for f in frames if not is_library_file(f.f_code.co_filename))
        self.counts[calls] += 1
        key = calls, self.counts[calls]
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]
