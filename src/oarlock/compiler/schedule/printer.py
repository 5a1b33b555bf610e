"""Shows a schedule to people."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from oarlock.compiler.schedule import steps as S
from oarlock.compiler.schedule.memory import Buffer, BufferView, ConstantMemory
from oarlock.ir import Operation, sizes


def to_text(schedule: S.Schedule) -> str:
    printer = _Printer()
    header = f"schedule({', '.join(map(printer.item, schedule.inputs))}):"
    lines = [*printer.body(schedule.body), f"return {', '.join(map(printer.item, schedule.results))}"]
    if schedule.arena_bytes:
        lines.append(f"# arena of {schedule.arena_bytes} bytes")
    return "\n".join([header, *(f"    {line}" for line in lines)])


def summary(step: S.Step) -> str:
    """A few words on what a kernel computes."""
    if isinstance(step, S.Contraction):
        extents = [
            sizes.product(axis.size for axis in axes) for axes in (step.batch, step.rows, step.depth, [step.column])
        ]
        fused = summary(step.epilogue).removesuffix("copy")
        return f"contraction {'x'.join(map(str, extents[extents[0] == 1 :]))} {fused}".strip()
    if isinstance(step, S.Tiled):
        return f"{step.count} tiles of {'; '.join(map(summary, step.body.steps))}"
    if isinstance(step, S.Map):
        names = [node.op for node in step.nodes() if node.inputs]
        names += [
            f"{'reduce' if store.is_reduction else 'scatter'}_{store.combine}" for store in step.stores if store.combine
        ]
        return "+".join(dict.fromkeys(names)) or "copy"
    return (
        step.routine
        if isinstance(step, S.Call)
        else step.op.name
        if isinstance(step, S.HostCall)
        else type(step).__name__
    )


class _Printer:
    def __init__(self) -> None:
        self.numbers: dict[Buffer, int] = defaultdict(lambda: len(self.numbers))

    def item(self, item: Any) -> str:
        if isinstance(item, Buffer):
            place = "constant" if isinstance(item.place, ConstantMemory) else item.place
            return f"b{self.numbers[item]}" + ("" if place is None else f"@{place}")
        if isinstance(item, BufferView):
            return f"{self.item(item.buffer)}{list(item.shape)}/{list(item.strides)}" + (
                f"+{item.offset}" if item.offset else ""
            )
        if isinstance(item, S.Access):
            walk = " ".join(f"{size}:{stride}" for size, stride in item.pattern)
            lookup = f" by {self.item(item.lookup.source)}" if item.lookup else ""
            return f"{self.item(item.buffer)}<{walk}>" + (f"+{item.offset}" if item.offset else "") + lookup
        if isinstance(item, S.Output):
            return f"out {self.item(item.target)}"
        return item.name if isinstance(item, Operation) else str(item)

    def body(self, body: S.Body) -> Iterator[str]:
        for step in body.steps:
            first, *rest = self.step(step)
            yield f"{first}  # {step.location}" if step.location else first
            yield from (f"    {line}" for line in rest)
        yield from (f"{self.item(target)} <- {self.item(source)}" for source, target in body.moves)
        yield from (f"{name} = {size}" for name, size in body.sizes.items())

    def step(self, step: S.Step) -> Iterator[str]:
        if isinstance(step, S.Map):
            yield f"map {list(step.loops())}" + (f" in {step.chunks} chunks:" if step.chunks != 1 else ":")
            yield from self.expression(step)
        elif isinstance(step, S.Contraction):
            yield f"{summary(step)} of {self.item(step.left)}, {self.item(step.right)}:"
            yield from self.expression(step.epilogue)
        elif isinstance(step, S.Tiled):
            operands = [f"{self.item(buffer)}+{stride}*tile" for buffer, stride, _ in step.operands]
            yield f"for each of {step.count} tiles, with arguments {', '.join(operands)}:"
            yield from self.body(step.body)
        elif isinstance(step, S.Compound):
            yield f"{'while' if isinstance(step, S.Loop) else 'if'} {self.item(step.condition.buffer)}:"
            for number, body in enumerate(step.bodies()):
                yield from ["else:"] * number
                yield from self.body(body)
        elif isinstance(step, S.Call):
            yield f"{step.routine}({', '.join(map(self.item, step.arguments))})"
        elif isinstance(step, S.SetSizes):
            yield "; ".join(f"{name} = {size}" for name, size in step.sizes.items())
        elif isinstance(step, S.Reserve):
            yield f"reserve {step.nbytes} bytes in slot {step.slot}"
        else:
            yield f"host {summary(step)}({', '.join(map(self.item, [*step.reads(), *step.writes()]))})"

    def expression(self, step: S.Map) -> Iterator[str]:
        names: dict[S.Term, str] = {}
        for node in step.nodes():
            if node.op == S.LITERAL:
                names[node] = str(np.frombuffer(node.detail, node.dtype.numpy)[0])
            elif node.inputs:
                names[node] = f"t{len(names)}"
                yield f"{names[node]} = {node.op}({', '.join(names[source] for source in node.inputs)})"
            else:
                names[node] = self.item(node.detail) if node.op == S.LOAD else node.op
        for store in step.stores:
            yield f"{self.item(store.access)} {store.combine or ''}= {names[store.node]}"
