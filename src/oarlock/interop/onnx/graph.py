"""Builds an ONNX model from a stored program that oarlock wrote, one operation at a time."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from oarlock.formats.atomic import write_files
from oarlock.formats.models import StoredModel
from oarlock.formats.program import StoredArray, StoredBlock, StoredOp, StoredProgram, StoredTensor
from oarlock.interop.export import ExportError
from oarlock.interop.onnx.exporter import NODE_PREFIX
from oarlock.ir import DType, Location
from oarlock.ir.location import located

Function = TypeVar("Function", bound=Callable[..., Any])
_OLDEST_OPSET, _NEWEST_OPSET = 18, 22
_OPERATORS: dict[str, Callable[..., Any]] = {}


def operator(names: str) -> Callable[[Function], Function]:
    """Make a function write the stored operations `names`.

    It takes the builder, the names of the operands and the attributes. It returns the name of the first result, or
    a tuple with one for each.
    """

    def register(function: Function) -> Function:
        _OPERATORS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype.numpy)


class OnnxBuilder:
    op: StoredOp
    """The operation being written."""

    def __init__(self, program: StoredProgram, origins: Mapping[str, Location | None]) -> None:
        self.program, self.origins = program, origins
        self.nodes: list[onnx.NodeProto] = []
        self.names: dict[str, Any] = {variable: name for name, variable, *_ in (*program.inputs, *program.weights)}  # type: ignore[misc]
        """What stands for each stored variable: a name, or a list of them."""
        self.literals: dict[str, np.ndarray] = {}
        self._numbers = itertools.count()

    def operand_type(self, position: int = 0) -> StoredTensor:
        return self.program.tensor_type(self.op.inputs[position][0])

    @property
    def type(self) -> StoredTensor:
        return self.program.tensor_type(self.op.outputs[0][0])

    def fresh_name(self) -> str:
        return f"oarlock/{next(self._numbers)}"

    def node_results(self, kind: str, inputs: Sequence[str], count: int, /, **attrs: Any) -> tuple[str, ...]:
        outputs = tuple(self.fresh_name() for _ in range(count))
        self.nodes.append(helper.make_node(kind, inputs, outputs, **attrs))
        return outputs

    def __call__(self, kind: str, /, *inputs: str, **attrs: Any) -> str:
        """Add a node with one result."""
        return self.node_results(kind, inputs, 1, **attrs)[0]

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        array = np.asarray(value, dtype)
        name = self("Constant", value=numpy_helper.from_array(array))
        self.literals[name] = array
        return name

    def number(self, value: Any) -> str:
        """A scalar of the first operand's dtype."""
        return self.constant(value, self.operand_type().dtype.numpy)

    def scalar(self, vector: str) -> str:
        return self("Reshape", vector, self.constant([]))

    def described(self, name: str, type_: Any, *, names_sizes: bool = False) -> onnx.ValueInfoProto:
        if isinstance(type_, StoredArray):
            return helper.make_tensor_sequence_value_info(name, element_type(type_.element.dtype), None)
        shape = [n if n >= 0 else f"{name}_{axis}" if names_sizes else None for axis, n in enumerate(type_.shape)]
        return helper.make_tensor_value_info(name, element_type(type_.dtype), shape)

    @contextlib.contextmanager
    def nested(self) -> Iterator[list[onnx.NodeProto]]:
        outer, self.nodes = (self.nodes, self.op), []
        yield self.nodes
        self.nodes, self.op = outer

    def subgraph(self, block: StoredBlock, leading: Sequence[StoredTensor] = ()) -> onnx.GraphProto:
        """A region, which takes unused arguments of the `leading` types before its own."""
        types = self.program.types
        self.names.update({argument: self.fresh_name() for argument in block.arguments})
        inputs = [self.described(self.fresh_name(), type_) for type_ in leading]
        inputs += [self.described(self.names[argument], types[argument]) for argument in block.arguments]
        with self.nested() as nodes:
            self.write(block.ops[:-1])
            yielded = [names[0] for names in block.ops[-1].inputs.values()]
            outputs = [self.described(self("Identity", self.names[name]), types[name]) for name in yielded]
        return helper.make_graph(nodes, self.fresh_name(), inputs, outputs)

    def write(self, ops: Sequence[StoredOp]) -> None:
        for op in ops:
            self.op, variables = op, [names[0] for names in op.outputs.values()]
            types: list[Any] = [self.program.types[variable] for variable in variables]
            is_complex = any(isinstance(type_, StoredTensor) and type_.dtype.is_complex for type_ in types)
            kind = op.name.removeprefix(NODE_PREFIX)
            if (kind == op.name and op.name not in _OPERATORS) or is_complex:
                problem = "complex numbers" if is_complex else op.name
                raise ExportError(located(f"oarlock cannot write {problem} to ONNX", self.origins[variables[0]]))
            operands = [self.names[names[0]] if names else "" for names in op.inputs.values()]
            attrs = {name: value for name, value in op.attrs.items() if name != "persistable"}  # only Paddle needs it
            if op.name in _OPERATORS:
                results = _OPERATORS[op.name](self, *operands, **attrs)
            else:
                results = self.node_results(kind, operands, len(variables), **attrs)
            self.names.update(zip(variables, results if isinstance(results, tuple) else [results]))


def to_onnx(model: StoredModel, origins: Mapping[str, Location | None], opset: int) -> onnx.ModelProto:
    """`model` and `origins` come from an `OnnxExporter`. An opset before the oldest is raised to that."""
    if opset > _NEWEST_OPSET:
        raise ValueError(f"the opset must be at most {_NEWEST_OPSET}, not {opset}")
    if (size := sum(array.nbytes for array in model.weights.values())) > onnx.checker.MAXIMUM_PROTOBUF:
        raise ExportError(f"the weights take {size:,} bytes, and an ONNX file holds at most 2 GB")
    program = model.program
    graph = OnnxBuilder(program, origins)
    graph.write(program.body.ops)
    graph.nodes += [helper.make_node("Identity", [graph.names[port.variable]], [port.name]) for port in program.outputs]
    inputs, outputs = (
        [graph.described(port.name, program.types[port.variable], names_sizes=True) for port in ports]
        for ports in (program.inputs, program.outputs)
    )
    weights = [numpy_helper.from_array(np.asarray(array, order="C"), name) for name, array in model.weights.items()]
    opsets = [helper.make_opsetid("", max(opset, _OLDEST_OPSET))]
    return helper.make_model(
        helper.make_graph(graph.nodes, "model", inputs, outputs, weights),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="oarlock",
    )


def write_onnx(path: Path, model: StoredModel, origins: Mapping[str, Location | None], opset: int) -> None:
    contents = to_onnx(model, origins, opset).SerializeToString()
    write_files({path: lambda stream: stream.write(contents)})
