"""Declarative rewrite rules: a source pattern to find, and a result pattern to put in its place.

    rule = DrrPatternContext()
    source = rule.SourcePattern()
    source.Op("pd_op.sin")([source.Tensor("x")], [source.Tensor("y")])
    result = source.ResultPattern()
    result.Op("pd_op.cos")([result.Tensor("x")], [result.Tensor("y")])

Tensors and attributes of one name are one thing, in both patterns. The names follow Paddle's.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from oarlock.core.tensor import Tensor
from oarlock.ir import as_dtype


class MatchContext:
    """What a source pattern has matched, for constraints and computed attributes."""

    def __init__(self, tensors: Mapping[str, object], attributes: Mapping[str, object]) -> None:
        self.tensors, self.attributes = tensors, attributes

    def Tensor(self, name: str) -> Tensor:
        found = self.tensors.get(name)
        if not isinstance(found, Tensor):
            raise ValueError(f"the source pattern has no tensor {name!r}, or it is an attribute here")
        return found

    def Attr(self, name: str) -> object:
        if name not in self.attributes:
            raise ValueError(f"the source pattern has no attribute {name!r}")
        return self.attributes[name]

    BoolAttr = StrAttr = Int32Attr = Int64Attr = Float32Attr = DoubleAttr = DataTypeAttr = Attr
    VectorInt32Attr = VectorInt64Attr = VectorFloat32Attr = Attr


class NamedAttribute(NamedTuple):
    name: str

    def __call__(self, match: MatchContext) -> object:
        return match.Attr(self.name)


Attribute: TypeAlias = Callable[[MatchContext], object]


class PatternTensor(NamedTuple):
    name: str | None
    """None stands for an operand or a result that is absent."""


class PatternOp(NamedTuple):
    name: str
    attributes: Mapping[str, Attribute]
    inputs: list[str | None]
    outputs: list[str | None]


class _Pattern:
    def __init__(self) -> None:
        self.ops: list[PatternOp] = []

    def Op(
        self, op_type: str, attributes: Mapping[str, Attribute] | None = None
    ) -> Callable[[Sequence[PatternTensor], Sequence[PatternTensor]], None]:
        """A function that adds the operation to the pattern, given its inputs and its outputs."""

        def add(inputs: Sequence[PatternTensor], outputs: Sequence[PatternTensor]) -> None:
            self.ops.append(PatternOp(op_type, attributes or {}, [x.name for x in inputs], [y.name for y in outputs]))

        return add

    def Tensor(self, name: str) -> PatternTensor:
        return PatternTensor(name)

    def InputNoneTensor(self) -> PatternTensor:
        return PatternTensor(None)

    OutputNoneTensor = InputNoneTensor

    def Attr(self, name: str) -> NamedAttribute:
        return NamedAttribute(name)


class ResultPattern(_Pattern):
    def StrAttr(self, value: object) -> Attribute:
        return lambda match: value

    BoolAttr = Int32Attr = Int64Attr = Float32Attr = DoubleAttr = DataLayoutAttr = PlaceAttr = StrAttr
    VectorInt32Attr = VectorInt64Attr = VectorFloat32Attr = StrAttr

    def DataTypeAttr(self, value: str) -> Attribute:
        return self.StrAttr(as_dtype(value))

    def ComputeAttr(self, function: Callable[[MatchContext], tuple[object, str]]) -> Attribute:
        """An attribute that `function` gives, first in a pair with the name of its type."""
        return lambda match: function(match)[0]


class SourcePattern(_Pattern):
    def __init__(self) -> None:
        super().__init__()
        self.result = ResultPattern()
        self.constraints: list[Callable[[MatchContext], bool]] = []
        self.post_processes: list[Callable[[MatchContext], object]] = []

    def ResultPattern(self) -> ResultPattern:
        return self.result

    def AddConstraint(self, function: Callable[[MatchContext], bool]) -> None:
        """Rewrite only the matches for which `function` holds."""
        self.constraints.append(function)

    def AddPostProcess(self, function: Callable[[MatchContext], object]) -> None:
        """Call `function` on each match that is about to be rewritten."""
        self.post_processes.append(function)


class DrrPatternContext:
    def __init__(self) -> None:
        self.source = SourcePattern()

    def SourcePattern(self) -> SourcePattern:
        return self.source
