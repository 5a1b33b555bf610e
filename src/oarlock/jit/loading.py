"""Saved models as layers."""

from __future__ import annotations

import functools
import glob
import operator
import os
from pathlib import Path
from typing import Any

from oarlock.core.conversion import as_tensor
from oarlock.core.devices import placed
from oarlock.core.notices import effect
from oarlock.core.settings import settings
from oarlock.core.specialize import Specializer
from oarlock.core.state import local, unrecorded
from oarlock.core.tensor import Tensor, wrap
from oarlock.formats.models import (
    LEGACY_SUFFIX,
    PIR_SUFFIX,
    MissingModel,
    PathLike,
    StoredModel,
    find_model,
    read_model,
    structured_names,
)
from oarlock.framework.parameter import Parameter
from oarlock.inference.inputs import check_inputs
from oarlock.inference.model import InferenceModel
from oarlock.inference.model_program import ModelProgram
from oarlock.interop.translation import Translator
from oarlock.nn.layer.layers import Layer
from oarlock.static.input_spec import InputSpec
from oarlock.support import unique_name

__all__ = ["TranslatedLayer", "load"]


class _Model:
    """A stored program as a function of its inputs and weights, which copies of a layer share."""

    def __init__(self, model: StoredModel) -> None:
        self.program, self.weight_names = model.program, list(model.weights)
        self.translators = [Translator(model.program, training=training) for training in (False, True)]
        self.runners = [
            Specializer(functools.partial(self.inline, training), "loaded model") for training in (False, True)
        ]

    def inline(self, training: bool, *tensors: Tensor) -> list[Tensor]:
        count = len(tensors) - len(self.weight_names)
        return self.translators[training](tensors[:count], dict(zip(self.weight_names, tensors[count:])))

    def __call__(self, training: bool, inputs: list[Tensor], weights: list[Tensor]) -> list[Tensor]:
        check_inputs(self.program, inputs)
        if local.state.recording is not None:
            return self.inline(training, *inputs, *weights)
        return self.runners[training](inputs + weights)

    def __deepcopy__(self, memo: Any) -> _Model:
        return self


def _only_infers(operands: list[Tensor]) -> bool:
    """Whether a call in eval mode asks for no more than the predictor does."""
    state = local.state
    if state.recording is not None or state.autocast is not None or settings.uses_devices:
        return False
    return not state.grad_enabled or all(tensor.grad_edge is None for tensor in operands)


class TranslatedLayer(Layer):
    """A saved model that can be called, fine-tuned and saved again. `jit.load` makes one."""

    def __init__(
        self,
        model: StoredModel | None,
        keys: dict[str, str] | None = None,
        method_files: dict[str, Path] | None = None,
    ) -> None:
        """`keys` gives weights their names in the state dict. The other methods are read when they are first used."""
        super().__init__()
        self._methods: dict[str, _Model] = {}
        self._inference_models: dict[str, InferenceModel] = {}
        self._keys: dict[str, str] = {}
        """Each stored weight's place among the parameters."""
        self._method_files = method_files or {}
        if model is not None:
            self._add_method("forward", model, keys or {})
        self.eval()

    def _add_method(self, name: str, model: StoredModel, keys: dict[str, str]) -> None:
        self._methods[name] = _Model(model)
        for weight in model.program.saved_weights():
            if weight.name not in self._keys:
                key = self._keys[weight.name] = keys.get(weight.name, f"param_{len(self._keys)}")
                array = model.weights[weight.name]
                trainable = weight.trainable and array.dtype.kind not in "biu"
                with unrecorded():
                    data = wrap(placed(array, settings.device))
                    self._parameters[key] = Parameter.from_tensor(data, unique_name.generate(weight.name), trainable)

    def _method(self, name: str) -> _Model:
        if name not in self._methods:
            if name not in self._method_files:
                known = sorted({*self._methods, *self._method_files})
                raise ValueError(f"the model has only the methods {known}, not {name!r}")
            self._add_method(name, read_model(self._method_files[name]), {})
        return self._methods[name]

    def _weights_of(self, model: _Model) -> dict[str, Tensor]:
        return {name: self._parameters[self._keys[name]] for name in model.weight_names}

    def _inference_model(self, method_name: str, weights: dict[str, Tensor]) -> InferenceModel:
        found = self._inference_models.get(method_name)
        if found is None or not all(map(operator.is_, found.weights.values(), weights.values())):
            program = ModelProgram.of(self._method(method_name).program)
            found = self._inference_models[method_name] = InferenceModel(program, weights)
        return found

    def _run(self, method_name: str, /, *inputs: Any, **named: Any) -> Any:
        model = self._method(method_name)
        rest = [port.name for port in model.program.inputs[len(inputs) :]]
        if named and named.keys() != set(rest):
            raise TypeError(f"the remaining inputs of the model are {rest}, not {list(named)}")
        tensors = [as_tensor(item) for item in (*inputs, *[named[name] for name in rest if named])]
        weights = self._weights_of(model)
        if not self.training and _only_infers([*tensors, *weights.values()]):
            outputs = self._inference_model(method_name, weights)(tensors)
        else:
            outputs = model(bool(self.training), tensors, list(weights.values()))
        return outputs[0] if len(outputs) == 1 else outputs

    def forward(self, *inputs: Any, **named: Any) -> Any:
        """One tensor if the model has one output, else a list."""
        return self._run("forward", *inputs, **named)

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_method_files", ()):
            return functools.partial(self._run, name)
        return super().__getattr__(name)

    def program(self, method_name: str = "forward") -> Any:
        """The model as a static program over this layer's parameters."""
        from oarlock.static.io import program_of

        model = self._method(method_name)
        return program_of(model.program, self._weights_of(model))[0]

    def _input_spec(self, method_name: str = "forward") -> list[InputSpec]:
        program = self._method(method_name).program
        types = [(port.name, program.tensor_type(port.variable)) for port in program.inputs]
        return [InputSpec(list(type_.shape), type_.dtype, name) for name, type_ in types]


def _method_files(prefix: Path) -> dict[str, Path]:
    """The programs named `PREFIX.METHOD.json`, by method."""
    found = {}
    for suffix in (LEGACY_SUFFIX, PIR_SUFFIX):
        for file in prefix.parent.glob(f"{glob.escape(prefix.name)}.*{suffix}"):
            name = file.stem.removeprefix(f"{prefix.name}.")
            if name.isidentifier():
                found[name] = file
    return found


def load(path: PathLike, **configs: Any) -> TranslatedLayer:
    """The model that a prefix, either file's name or a folder stands for, in eval mode."""
    if unknown := configs.keys() - {"model_filename", "params_filename"}:
        raise ValueError(f"jit.load has no option {min(unknown)!r}; it takes model_filename and params_filename")
    effect("loads a model")
    program, weights = configs.get("model_filename"), configs.get("params_filename")
    try:
        files = find_model(os.path.join(path, program) if program else path)
    except MissingModel:
        if not (methods := _method_files(Path(path))):
            raise
        return TranslatedLayer(None, None, methods)
    model = read_model(files.program, weights and os.path.join(path, weights))
    return TranslatedLayer(model, structured_names(files), _method_files(files.program.with_suffix("")))
