"""Compiles and times a block afresh, and describes it in plain data for the page."""

from __future__ import annotations

import collections
import linecache
import statistics
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from oarlock.compiler import pipeline
from oarlock.compiler.backends.cpu import profile
from oarlock.compiler.backends.cpu.executable import NativeExecutable
from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import Buffer, Layout
from oarlock.compiler.schedule.printer import summary
from oarlock.core.tensor import Array
from oarlock.ir import Block, Location, OpenBlock, Operation, Pass, PassManager, Value, sizes, to_text

_MOST_RUNS = 15
_SECONDS_OF_RUNS = 1.0
_LINES_AROUND = 6
_LISTING = "the model's operations"


class Subject(NamedTuple):
    block: Block
    donations: Mapping[int, int]
    title: str
    inputs: Sequence[Array] | None
    """Without them, nothing is run."""
    note: str = ""


class Places:
    """Numbers the source lines that the page links to."""

    def __init__(self) -> None:
        self.listing: list[str] | None = None
        self.numbers: dict[tuple[str, int], int] = {}

    def number(self, location: Location | None) -> int | None:
        if location is None or (self.listing is not None and location.file != _LISTING):
            return None
        return self.numbers.setdefault((location.file, location.line), len(self.numbers))

    def listed(self, block: Block) -> Block:
        """For a program without source: a copy whose operations have their lines in a listing of themselves."""
        self.listing = listing = []
        copies = {value: Value(value.type) for value in block.arguments}
        result = OpenBlock(list(copies.values()))
        for op in block.ops:
            if op.operands:
                listing.append(f"{op.name} -> {', '.join(str(value.type) for value in op.results)}")
            result.add_copy(op, copies).location = Location(_LISTING, len(listing)) if op.operands else None
        return result.closed(copies[value] for value in block.results)

    def sources(self) -> Sequence[Mapping[str, object]]:
        """Only the lines near those that made operations, as a page gets passed on."""
        files = []
        for file in dict.fromkeys(file for file, _ in self.numbers):
            text = self.listing or linecache.getlines(file)
            used = {line for name, line in self.numbers if name == file}
            near = {n for line in used for n in range(max(1, line - _LINES_AROUND), line + _LINES_AROUND // 2 + 1)}
            lines = [
                [n, text[n - 1].rstrip() if n <= len(text) else "(no source)", self.numbers.get((file, n))]
                for n in sorted(near)
                if n <= len(text) or n in used
            ]
            files.append({"name": str(Location(file, 0)).removesuffix(":0"), "lines": lines})
        return files


def describe(subject: Subject, places: Places) -> dict[str, object]:
    block, stages = subject.block, []
    schedules: list[S.Schedule] = []

    def keep(name: str, program: Block | S.Schedule) -> None:
        stages.append(_stage(name, program, places))  # as text, because later passes change a schedule in place

    def run(passes: Iterable[Pass], program: Any) -> Any:
        manager = PassManager(passes)
        manager.observers.append(keep)
        return manager.run(program)

    def schedule(layouts: Sequence[Layout]) -> S.Schedule:
        schedules.append(run(pipeline.schedule_passes(layouts, subject.donations), optimized))
        return schedules[-1]

    keep("capture", block)
    optimized = run(pipeline.block_passes(), block)
    types, note = [value.tensor_type for value in block.arguments], subject.note
    times: dict[S.Step, profile.KernelTime] = {}
    if subject.inputs is None:
        schedule([range(type_.ndim) for type_ in types])
    else:
        try:
            times = _timed(NativeExecutable(types, schedule, subject.title), subject)
        except (ArithmeticError, AssertionError, LookupError, ValueError) as error:
            if not schedules:
                raise
            note = f"Not timed, as the program refused its inputs: {str(error).splitlines()[0]}"
    kernels = _kernels(schedules[0], times, places)
    return {
        "title": subject.title,
        "note": note,
        "stages": stages,
        "kernels": kernels,
        "arena": schedules[0].arena_bytes,
    }


def _timed(executable: NativeExecutable, subject: Subject) -> dict[S.Step, profile.KernelTime]:
    """The median of a few runs."""
    assert subject.inputs is not None
    given, written = subject.inputs, set(subject.donations.values())

    def call() -> None:
        executable([array.copy(order="K") if n in written else array for n, array in enumerate(given)])

    call()
    calls: list[profile.CallTime] = []
    deadline = time.monotonic() + _SECONDS_OF_RUNS
    with profile.collecting(calls):
        for _ in range(_MOST_RUNS):
            call()
            if time.monotonic() > deadline:
                break
    runs = collections.defaultdict(list)
    for kernel in (kernel for timed in calls for kernel in timed.kernels):
        runs[kernel.step].append(kernel)
    return {
        step: found[0]._replace(nanoseconds=statistics.median_low(kernel.nanoseconds for kernel in found))
        for step, found in runs.items()
    }


def _steps(body: S.Body, depth: int = 0) -> Iterator[tuple[S.Step, int]]:
    for step in body.steps:
        if not isinstance(step, S.Reserve | S.SetSizes):
            yield step, depth
        for inner in step.bodies():
            yield from _steps(inner, depth + 1)


def _stage(name: str, program: Block | S.Schedule, places: Places) -> dict[str, object]:
    if isinstance(program, Block):
        text, unit = to_text(program, locations=True, brief=True), "ops"
        items: list[Operation | S.Step] = list(_printed_ops(program))
    else:
        text, unit, items = str(program), "steps", [step for step, _ in _steps(program.body)]
    numbers = {str(item.location): places.number(item.location) for item in items if item.location}
    lines, place, indent = [], None, 0
    for line in text.splitlines():
        code, _, comment = line.rpartition("  # ")
        own_indent = len(line) - len(line.lstrip())
        if comment in numbers:
            line, place, indent = code, numbers[comment], own_indent
        elif own_indent <= indent or unit == "ops":  # else it is the body of the step above
            place = None
        lines.append([line, place])
    return {"name": name, "count": len(items), "unit": unit, "lines": lines}


def _printed_ops(block: Block) -> Iterator[Operation]:
    for op in block.ops:
        yield op
        for region in () if op.definition.regions_are_implied else op.regions:
            yield from _printed_ops(region)


def _kernels(
    schedule: S.Schedule, times: Mapping[S.Step, profile.KernelTime], places: Places
) -> list[dict[str, object]]:
    kernels: list[dict[str, object]] = []
    writers: dict[Buffer, int] = {}
    for number, (step, depth) in enumerate(_steps(schedule.body)):
        kind, shape, ops = _makeup(step)
        timed = times.get(step)
        reads = [step.condition.buffer] if isinstance(step, S.Compound) else [*step.reads(), *step.writes()]
        sources = {writers[buffer] for buffer in reads if buffer in writers}
        alone = "" if isinstance(step, S.Compound) else str(S.Schedule([], S.Body([step]), [], {}))
        kernels.append(
            {
                "kind": kind,
                "shape": "\N{MULTIPLICATION SIGN}".join(map(str, shape)),
                "ops": ops,
                "depth": depth,
                "place": places.number(step.location),
                "inputs": [number - 1] if isinstance(step, S.HostResults) else sorted(sources),
                "code": [line[4:].partition("  # ")[0] for line in alone.splitlines()[1:-1]],
                "time": timed and timed.nanoseconds,
                "runs": timed and timed.runs,
                "flops": timed and timed.flops,
                "bytes": timed and timed.nbytes,
            }
        )
        writers.update(dict.fromkeys(step.writes(), number))
    return kernels


def _makeup(step: S.Step) -> tuple[str, Sequence[object], list[str]]:
    """A step's kind, its loops, and the operations that are fused in it."""
    if isinstance(step, S.Contraction):
        groups = step.batch, step.rows, step.depth, [step.column]
        extents = [sizes.product(axis.size for axis in axes) for axes in groups]
        fused = [name for name in summary(step.epilogue).split("+") if name != "copy"]
        shown = extents[1:] if extents[0] == 1 else extents  # a batch of one says nothing
        return "contraction", shown, ["contraction", *fused]
    if isinstance(step, S.Map):
        kind = "reduction" if any(store.is_reduction for store in step.stores) else "map"
        is_fill = all(node.op == S.LITERAL for node in step.nodes()) and summary(step) == "copy"
        return kind, step.loops(), ["fill"] if is_fill else summary(step).split("+")
    return "other", (), [summary(step)]
