"""A whole model: named inputs, weights and outputs around a spelled block."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from oarlock.compiler.passes.late_squeeze import with_late_squeezes
from oarlock.core.random import generator
from oarlock.core.state import unrecorded
from oarlock.core.tensor import Tensor
from oarlock.formats.models import StoredModel
from oarlock.formats.program import Port, StoredBlock, StoredPlace
from oarlock.interop.export.builder import StoredValue
from oarlock.interop.export.exporter import Exporter
from oarlock.interop.export.versions import lower_version
from oarlock.ir import Block, SequenceType, TensorType, dtypes

_KEPT_FOR_EFFECT = ("assert", "cf.yield", "print")
_OVERWRITERS = """acos acosh addmm asin asinh atan atanh ceil copysign cos cosh cumprod cumsum digamma erf erfinv expm1
    floor floor_divide greater_equal greater_than i0 lerp lgamma log log10 log1p log2 logit not_equal polygamma pow
    reciprocal remainder rsqrt scatter silu sin sinh square tan thresholded_relu tril triu trunc where"""
"""The operations that Paddle's predictor may run in place, and for which it has no oneDNN kernel."""


def export_model(
    block: Block,
    input_names: Sequence[str],
    weights: Sequence[Tensor],
    data: Sequence[Tensor] | None = None,
    exporter: Exporter | None = None,
) -> StoredModel:
    """The model of a block that takes the inputs and then the weights.

    A weight keeps its name, and has the contents of the tensor at its position in `data`, by default its own.
    """
    if repeated := [name for name in input_names if input_names.count(name) > 1]:
        raise ValueError(f"two inputs of the model have the name {repeated[0]!r}")
    if not block.results:
        raise ValueError("the model returns no tensor, so there is nothing to save")
    if any(isinstance(value.type, SequenceType) for value in block.results):
        raise ValueError("the model returns a list whose length depends on its input; stack or concat it first")
    out = exporter or Exporter(has_free_ranks=True)
    with unrecorded():
        block, late_squeezes = with_late_squeezes(block, len(block.results) if out.has_free_ranks else 0)
        inputs = [out.variable(value.type) for value in block.arguments[: len(input_names)]]
        stored: dict[int, StoredValue] = {}
        for weight, source in zip(weights, weights if data is None else data, strict=True):
            if id(weight) not in stored:
                stored[id(weight)] = _stored_weight(out, weight, source)
        results = out.walk(block, inputs + [stored[id(weight)] for weight in weights])
    for number, axes in enumerate(late_squeezes):
        results[number] = _squeezed(out, results[number], axes) if axes else results[number]
    program = out.program
    program.inputs = [Port(name, variable.name) for name, variable in zip(input_names, inputs)]
    taken = {variable.name for variable in inputs} | {weight.variable for weight in program.weights}
    taken |= _protect_shared_operands(program.body, results)
    for number, result in enumerate(results):
        result = out.emit("assign", [result], result.type) if result.name in taken else result
        taken.add(result.name)
        program.outputs.append(Port(f"fetch_name_{number}", result.name))
    needed = {port.variable for port in program.outputs}
    _remove_unused(program.body, needed)
    program.weights = [weight for weight in program.weights if weight.variable in needed]
    lower_version(program)
    return StoredModel(program, {weight.name: out.arrays[weight.name] for weight in program.weights})


def _squeezed(out: Exporter, x: StoredValue, axes: Sequence[int]) -> StoredValue:
    """As in Paddle's own files, the declared rank is that for sizes of 1."""
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    return out.emit("squeeze", [x, out.size_vector(axes)], x.type.with_shape(shape))


def _stored_weight(out: Exporter, weight: Tensor, source: Tensor) -> StoredValue:
    if weight is generator.state:  # saving it would make every run draw the same numbers
        attrs = {"low": 0, "high": 2**31 - 1, "dtype": dtypes.int64, "place": StoredPlace(0)}
        return out.reshaped(out.emit("randint", [out.size(1)], TensorType(dtypes.int64, (1,)), **attrs), ())
    return out.weight(weight.name, source.host_array(), trainable=getattr(weight, "trainable", False))


def _remove_unused(block: StoredBlock, needed: set[str]) -> None:
    """Spellings leave behind what a later one had no use for. Adds what the remaining operations read to `needed`."""
    kept = []
    for op in reversed(block.ops):
        if op.name in _KEPT_FOR_EFFECT or op.blocks or any(needed.intersection(names) for names in op.outputs.values()):
            kept.append(op)
            needed.update(*op.inputs.values())
            for inner in op.blocks:
                _remove_unused(inner, needed)
    block.ops = kept[::-1]


def _protect_shared_operands(body: StoredBlock, results: Sequence[StoredValue]) -> set[str]:
    """Keep Paddle 3.3's predictor from overwriting a value that is read again. Gives the variables that this marks.

    It loses count of the readers of what oneDNN has computed, so `y - floor(y)` gives zeros. It never computes a
    persistable result in place, but cannot return one either.
    """
    readers = collections.Counter(name for op in body.walk() for names in op.inputs.values() for name in names)
    readers.update(result.name for result in results)
    overwriters, marked = _OVERWRITERS.split(), set()
    for op in body.walk():
        if op.name in overwriters and any(readers[name] > 1 for names in op.inputs.values() for name in names):
            op.attrs["persistable"] = [True]
            marked.update(op.outputs[0])
    return marked
