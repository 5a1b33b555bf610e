"""The figures that the tensor checker logs about an array, and the comparison of two runs' logs."""

from __future__ import annotations

import collections
import csv
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from oarlock.core.tensor import Array
from oarlock.support.optional import try_import

_LOGGED_FIELD = re.compile(r"(\w+)=([^,\]\s]*)")
_COMPARED = ("dtype", "numel", "num_nan", "num_inf", "max", "min", "mean")


class Figures(NamedTuple):
    numel: int
    num_nan: int
    num_inf: int
    num_zero: int
    max: float
    min: float
    mean: float

    @classmethod
    def of(cls, array: Array) -> Figures:
        """The extremes leave NaN out. A complex number counts as its magnitude."""
        values = np.abs(array) if array.dtype.kind == "c" else array.astype(np.float64)
        counts = [int(np.count_nonzero(found)) for found in (np.isnan(values), np.isinf(values), values == 0)]
        if not values.size:
            return cls(0, 0, 0, 0, math.nan, math.nan, math.nan)
        with np.errstate(all="ignore"):
            summary = np.fmax.reduce(values, None), np.fmin.reduce(values, None), values.mean()
        return cls(values.size, *counts, *map(float, summary))

    @property
    def are_finite(self) -> bool:
        return not (self.num_nan or self.num_inf)

    @property
    def overflow_float16(self) -> bool:
        return max(self.max, -self.min) > float(np.finfo(np.float16).max)

    def line(self, op: str, tensor: str, dtype: str) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in self._asdict().items())
        return (
            f"[PRECISION]{'' if self.are_finite else ' [ERROR]'} in [op={op}, tensor={tensor}, dtype={dtype}], {fields}"
        )


def _logged(folder: str | os.PathLike[str]) -> dict[tuple[str, str, int], dict[str, str]]:
    """Each line's fields, by its file, its operation, and how often that had run before."""
    found = {}
    for file in sorted(Path(folder).glob("worker_*")):
        runs: collections.Counter[str] = collections.Counter()
        for line in file.read_text(encoding="utf-8").splitlines():
            if line.startswith("[PRECISION]"):
                fields = dict(_LOGGED_FIELD.findall(line))
                found[file.name, fields["op"], runs[fields["op"]]] = fields
                runs[fields["op"]] += 1
    if not found:
        raise ValueError(f"{folder} holds no log of the tensor checker; run it with DebugMode.CHECK_ALL and output_dir")
    return found


def compare_accuracy(
    dump_path: str,
    another_dump_path: str,
    output_filename: str,
    loss_scale: float = 1,
    dump_all_tensors: bool = False,
) -> None:
    """Write the figures that two runs logged side by side: as a workbook if the name ends in .xlsx, or else as CSV."""
    if loss_scale != 1 or dump_all_tensors:
        raise NotImplementedError("compare_accuracy supports neither loss_scale nor dump_all_tensors")
    first, second = _logged(dump_path), _logged(another_dump_path)
    rows = [["log", "op", "run", *[f"{name}_{side}" for name in _COMPARED for side in (1, 2)]]]
    for key in first | second:
        pair = first.get(key, {}), second.get(key, {})
        rows.append([*map(str, key), *[fields.get(name, "") for name in _COMPARED for fields in pair]])
    _write_table(rows, output_filename)


def _write_table(rows: Sequence[Sequence[str]], path: str) -> None:
    if Path(path).suffix != ".xlsx":
        with open(path, "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
        return
    with try_import("xlsxwriter").Workbook(path, {"strings_to_numbers": True}) as workbook:
        sheet = workbook.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
