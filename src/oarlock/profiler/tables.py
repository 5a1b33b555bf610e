"""A profile's totals as text."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence

from oarlock.ir import Location
from oarlock.profiler.collection import Collection, EventCategory, Total

_NANOSECONDS = {"s": 1e9, "ms": 1e6, "us": 1e3, "ns": 1}
_LONGEST_NAME = 56


class SortedKeys(enum.Enum):
    """What a summary's rows are ordered by."""

    CPUTotal = 0
    CPUAvg = 1
    CPUMax = 2
    CPUMin = 3
    GPUTotal = 4
    GPUAvg = 5
    GPUMax = 6
    GPUMin = 7


class SummaryView(enum.Enum):
    """The tables of a summary."""

    DeviceView = 0
    OverView = 1
    ModelView = 2
    DistributedView = 3
    KernelView = 4
    OperatorView = 5
    MemoryView = 6
    MemoryManipulationView = 7
    UDFView = 8


_TABLES = {
    SummaryView.OverView: ("Steps", EventCategory.STEP),
    SummaryView.UDFView: ("Marked ranges", EventCategory.RANGE),
    SummaryView.ModelView: ("Compiled calls", EventCategory.CALL),
    SummaryView.KernelView: ("Kernels", EventCategory.KERNEL),
    SummaryView.OperatorView: ("Eager operations", EventCategory.EAGER),
}
_ORDERS: dict[SortedKeys, Callable[[Total], float]] = {
    SortedKeys.CPUTotal: lambda total: -total.nanoseconds,
    SortedKeys.CPUAvg: lambda total: -total.nanoseconds / total.runs,
    SortedKeys.CPUMax: lambda total: -total.longest,
    SortedKeys.CPUMin: lambda total: total.shortest,
}
Row = tuple[tuple[str, Location | None], Total]


def summarize(
    collection: Collection,
    sorted_by: SortedKeys = SortedKeys.CPUTotal,
    *,
    by_line: bool = True,
    by_thread: bool = False,
    unit: str = "ms",
    views: Sequence[SummaryView] | None = None,
    most_rows: int | None = None,
) -> str:
    if unit not in _NANOSECONDS:
        raise ValueError(f"time_unit must be one of {', '.join(_NANOSECONDS)}, not {unit!r}")
    if sorted_by not in _ORDERS:
        raise NotImplementedError(f"only the CPU is profiled, so rows cannot be sorted by {sorted_by}")
    if missing := [view for view in views or () if view not in _TABLES]:
        raise NotImplementedError(f"there is no {missing[0]}; the views are {', '.join(v.name for v in _TABLES)}")
    tables = []
    for thread in sorted({key.thread for key in collection.totals}) if by_thread else [None]:
        for title, category in (_TABLES[view] for view in views or _TABLES):
            rows = _merged(
                ((key.name, key.location if by_line else None), total)
                for key, total in list(collection.totals.items())
                if key.category is category and thread in (None, key.thread)
            )
            rows.sort(key=lambda row: _ORDERS[sorted_by](row[1]))
            if rows:
                tables.append(_table(title if thread is None else f"{title} of thread {thread}", rows, unit, most_rows))
    return "\n\n".join(tables) or "Nothing was recorded."


def _merged(rows: Iterable[Row]) -> list[Row]:
    merged: dict[tuple[str, Location | None], Total] = {}
    for key, b in rows:
        a = merged.get(key, Total())
        sums = a.runs + b.runs, a.nanoseconds + b.nanoseconds, a.flops + b.flops, a.nbytes + b.nbytes
        merged[key] = Total(*sums, min(a.shortest, b.shortest), max(a.longest, b.longest))
    return list(merged.items())


def _table(title: str, rows: list[Row], unit: str, most_rows: int | None) -> str:
    scale, whole = _NANOSECONDS[unit], max(1, sum(total.nanoseconds for _, total in rows))
    cells = [[title, "line", "runs", f"total {unit}", "share", "mean", "min", "max", "GFLOP/s", "GB/s"]]
    for (name, location), total in rows[:most_rows]:
        times = total.nanoseconds / total.runs, total.shortest, total.longest
        cells.append(
            [
                name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "...",
                str(location or ""),
                str(total.runs),
                f"{total.nanoseconds / scale:.3f}",
                f"{total.nanoseconds / whole:.1%}",
                *[f"{time / scale:.3f}" for time in times],
                *[f"{work / max(total.nanoseconds, 1):.1f}" if work else "" for work in (total.flops, total.nbytes)],
            ]
        )
    columns = [
        [cell.ljust(width) if number < 2 else cell.rjust(width) for cell in column]
        for number, column in enumerate(zip(*cells))
        if any(column[1:]) and (width := max(map(len, column)))
    ]
    header, *lines = ["  ".join(line) for line in zip(*columns)]
    if rest := rows[len(lines) :]:
        lines.append(f"and {len(rest)} more, with {sum(total.nanoseconds for _, total in rest) / whole:.1%}")
    return "\n".join(line.rstrip() for line in (header, "-" * len(header), *lines))
