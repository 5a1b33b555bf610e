"""Records a saved model again, so that it can be written in another format."""

from __future__ import annotations

from oarlock.core import primitives as P
from oarlock.core.state import local
from oarlock.core.tensor import Tensor, wrap
from oarlock.formats.models import StoredModel
from oarlock.formats.program import Port, StoredOp
from oarlock.framework.parameter import Parameter
from oarlock.inference.weight_kinds import is_literal_weight
from oarlock.interop.export import Exporter
from oarlock.interop.translation.translator import Translator, Variables
from oarlock.ir import Location
from oarlock.jit.saving import exported
from oarlock.static.input_spec import InputSpec


class _LocatingTranslator(Translator):
    """Gives what it records the stored operation as its location, which an export's refusal then names."""

    def apply(self, op: StoredOp, variables: Variables) -> None:
        recording = local.state.recording
        assert recording is not None
        outer, recording.location = recording.location, Location(self.program.source, 0, op.name)
        try:
            super().apply(op, variables)
        finally:
            recording.location = outer


def converted(model: StoredModel, exporter: Exporter | None = None) -> StoredModel:
    """The model as `exporter` writes it, by default for Paddle. Inputs, outputs and weights keep their names."""
    program, translate = model.program, _LocatingTranslator(model.program)
    parameters = {}
    for weight in program.saved_weights():
        array = model.weights[weight.name]
        trainable = weight.trainable and array.dtype.kind not in "biu"
        parameters[weight.name] = Parameter.from_tensor(wrap(array), weight.name, trainable)

    def forward(*inputs: Tensor) -> list[Tensor]:
        literals = {name: P.from_array(array) for name, array in model.weights.items() if is_literal_weight(array)}
        return translate(inputs, {**parameters, **literals})

    types = {name: program.tensor_type(variable) for name, variable in program.inputs}
    specs = [InputSpec(list(type_.shape), type_.dtype, name) for name, type_ in types.items()]
    result = exported(forward, specs, {}, exporter)
    taken = {*types, *result.weights}
    for number, (old, new) in enumerate(zip(program.outputs, result.program.outputs, strict=True)):
        if old.name not in taken:  # a legacy model may return an input, or one variable twice
            result.program.outputs[number] = Port(old.name, new.variable)
            taken.add(old.name)
    return result
