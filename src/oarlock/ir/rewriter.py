"""Applies rewrite rules to a block, giving a new one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from oarlock.ir.graph import Attributes, Block, OpDef, OpenBlock, Operation, Value
from oarlock.ir.location import Location
from oarlock.ir.sizes import Dim, substitute
from oarlock.ir.types import Type
from oarlock.ir.verifier import VerificationError, compatible

Rule: TypeAlias = Callable[[Operation, "Rewriter"], Value | Sequence[Value] | None]
"""Returns what replaces the operation's results, or None to leave it alone."""


class RuleSet:
    """Rules indexed by the operation at their root."""

    def __init__(self) -> None:
        self._specific: list[tuple[Callable[[OpDef], bool], Rule]] = []
        self._general: list[Rule] = []
        self._by_root: dict[OpDef, list[Rule]] = {}

    def rewrite(self, *roots: OpDef, having: Callable[[OpDef], bool] | None = None) -> Callable[[Rule], Rule]:
        """Decorator that adds a rule for these operations, for those `having` a trait, or else for every one."""

        def applies(definition: OpDef) -> bool:
            return definition in roots or (having is not None and having(definition))

        def add(rule: Rule) -> Rule:
            if roots or having:
                self._specific.append((applies, rule))
            else:
                self._general.append(rule)
            self._by_root.clear()
            return rule

        return add

    def for_root(self, definition: OpDef) -> Iterable[Rule]:
        """In the order in which they were added, but those for every operation last."""
        if definition not in self._by_root:
            self._by_root[definition] = [
                rule for applies, rule in self._specific if applies(definition)
            ] + self._general
        return self._by_root[definition]

    def __call__(self, block: Block) -> Block:
        return Rewriter(self).run(block)


class Rewriter:
    """Copies a block in one forward sweep, offering each operation to the rules on the way.

    A rule sees operands that are already rewritten, and what it emits is offered to the rules in turn, so
    one sweep reaches a fixed point in time linear in the block's length.
    """

    def __init__(self, rules: RuleSet, sizes: Mapping[str, Dim] | None = None) -> None:
        self.rules = rules
        self.block = OpenBlock()
        self.location: Location | None = None
        self.memo: dict[Hashable, Any] = {}
        """For rules that remember what they have seen in this block."""
        self.sizes = dict(sizes or {})
        """Symbols whose defining operation was replaced, and what stands for them now."""
        self._use_counts: dict[Value, int] = defaultdict(int)

    def run(self, source: Block) -> Block:
        arguments = [self.block.add_argument(self._resized(value.type)) for value in source.arguments]
        return self.block.closed(self.inline(source, arguments))

    def inline(self, source: Block, arguments: Sequence[Value]) -> list[Value]:
        """Emit a copy of a block's operations, and return its results."""
        outer, uses = self.location, source.uses()
        copies = dict(zip(source.arguments, arguments, strict=True))
        for old, new in copies.items():
            self._use_counts[new] += len(uses[old])
        for op in source.ops:
            self.location = outer or op.location
            regions, attrs, types = op.regions, op.attrs, [value.type for value in op.results]
            if regions and not op.definition.regions_are_implied:
                regions = tuple(map(self._region, regions))
            if self.sizes:
                attrs = {key: self._resized(item) for key, item in attrs.items()}
                types = list(map(self._resized, types))
            operands = [copies[value] for value in op.operands]
            for old, new in zip(op.results, self.add(op.definition, operands, attrs, types, regions)):
                copies[old] = new
                self._use_counts[new] += len(uses[old])
        self.location = outer
        return [copies[value] for value in source.results]

    def emit(self, definition: OpDef, *operands: Value, **attrs: object) -> Value:
        """Add an operation with one result, whose type its rule gives."""
        types = definition.result_types([value.type for value in operands], attrs, ())
        return self.add(definition, operands, attrs, types)[0]

    def add(
        self,
        definition: OpDef,
        operands: Sequence[Value],
        attrs: Attributes,
        types: Sequence[Type],
        regions: Sequence[Block] = (),
    ) -> Sequence[Value]:
        op = Operation(definition, operands, attrs, types, regions, self.location)
        for rule in self.rules.for_root(definition):
            replacement = rule(op, self)
            if replacement is not None:
                results = [replacement] if isinstance(replacement, Value) else replacement
                if len(results) != len(types) or not all(compatible(r.type, t) for r, t in zip(results, types)):
                    raise VerificationError(f"{rule.__name__} replaced {op.name}'s {types} with {results}")
                return results
        self.block.ops.append(op)
        return op.results

    def has_one_use(self, value: Value) -> bool:
        """Whether the source uses a value at most once, so that rewriting that use makes it dead."""
        return self._use_counts[value] <= 1

    def use_count(self, value: Value) -> int:
        """How often the source uses a value. That is zero for one that a rule has only just emitted."""
        return self._use_counts[value]

    def _region(self, region: Block) -> Block:
        return Rewriter(self.rules, self.sizes).run(region)

    def _resized(self, item: Any) -> Any:
        return substitute(item, self.sizes) if self.sizes else item
