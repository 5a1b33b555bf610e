"""Programs that turn lines of text into samples, in the text form that Paddle's slot datasets read."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

__all__ = ["MultiSlotDataGenerator", "MultiSlotStringDataGenerator"]

Sample: TypeAlias = Iterable[tuple[str, Sequence[object]]]
"""Each slot's name and values."""
Samples: TypeAlias = Callable[[], Iterable[Sample | None]]


class MultiSlotStringDataGenerator:
    """Subclass it with `generate_sample`. A sample is printed as a line: each slot's length, then its values."""

    def __init__(self) -> None:
        self.batch_size_ = 32

    def set_batch(self, batch_size: int) -> None:
        """Set how many samples `generate_batch` gets at a time."""
        self.batch_size_ = batch_size

    def generate_sample(self, line: str | None) -> Samples:
        """A generator function for the samples that a line holds."""
        raise NotImplementedError(f"{type(self).__name__} must define generate_sample(line)")

    def generate_batch(self, samples: list[Sample]) -> Samples:
        """A generator function for the samples to print in place of these."""
        return lambda: samples

    def run_from_stdin(self) -> None:
        self._run(sys.stdin)

    def run_from_memory(self) -> None:
        self._run([None])

    def _run(self, lines: Iterable[str | None]) -> None:
        samples = (sample for line in lines for sample in self.generate_sample(line)() if sample is not None)
        while batch := list(itertools.islice(samples, self.batch_size_)):
            sys.stdout.writelines(map(self._gen_str, filter(None, self.generate_batch(batch)())))

    def _gen_str(self, line: Sample) -> str:
        return " ".join(str(item) for _, values in line for item in (len(values), *values)) + "\n"


class MultiSlotDataGenerator(MultiSlotStringDataGenerator):
    """The same for slots of numbers, of which none may be empty."""

    def _gen_str(self, line: Sample) -> str:
        slots = list(line)
        for name, values in slots:
            if not values or not all(isinstance(value, int | float) for value in values):
                raise ValueError(f"slot {name!r} must hold one or more numbers, not {values!r}")
        return super()._gen_str(slots)
