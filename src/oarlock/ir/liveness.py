"""Which operations a block's results need."""

from __future__ import annotations

from collections.abc import Iterable

from oarlock.ir.graph import Block, Operation, Value


def needed_ops(block: Block, roots: Iterable[Value], *, keep_failures: bool = True) -> list[Operation]:
    """The operations that compute `roots`, or define a size that those use, in their original order."""
    live = set(roots)
    sources = block.symbol_sources() if any(op.definition.defines_sizes for op in block.ops) else {}
    sources = {name: value for name, value in sources.items() if value.op and value.op.definition.defines_sizes}
    kept = []
    for op in reversed(block.ops):
        if not live.isdisjoint(op.results) or (keep_failures and op.can_fail):
            kept.append(op)
            live.update(op.operands)
            if sources:
                live.update(sources[name] for name in op.symbols() if name in sources)
    return kept[::-1]


def pruned(block: Block, results: Iterable[Value] | None = None, *, keep_failures: bool = True) -> Block:
    """The same block, or one with other results, without the operations that nothing needs."""
    results = list(block.results if results is None else results)
    return Block(block.arguments, needed_ops(block, results, keep_failures=keep_failures), results)
