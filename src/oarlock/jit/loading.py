"""Saved models as layers."""

from __future__ import annotations

import functools
import os
from typing import Any

from oarlock.core.conversion import as_tensor
from oarlock.core.devices import placed
from oarlock.core.settings import settings
from oarlock.core.state import effect, local, unrecorded
from oarlock.core.tensor import Tensor, wrap
from oarlock.formats.models import PathLike, StoredModel, find_model, read_model, structured_names
from oarlock.framework.parameter import Parameter
from oarlock.inference.runner import Runner, check_inputs
from oarlock.inference.translation import Translator
from oarlock.nn.layer.layers import Layer
from oarlock.static.input_spec import InputSpec
from oarlock.utils import unique_name

__all__ = ["TranslatedLayer", "load"]


class _Model:
    """A stored program as a function of its inputs and weights, which copies of a layer share."""

    def __init__(self, model: StoredModel) -> None:
        self.program, self.weight_names = model.program, list(model.weights)
        self.translators = [Translator(model.program, training=training) for training in (False, True)]
        self.runners = [Runner(functools.partial(self.inline, training), "loaded model") for training in (False, True)]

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


class TranslatedLayer(Layer):
    """A saved model that can be called, fine-tuned and saved again. `jit.load` makes one."""

    def __init__(self, model: StoredModel, keys: dict[str, str] | None = None) -> None:
        """`keys` gives weights their names in the state dict."""
        super().__init__()
        self._model, self._keys = _Model(model), []
        for number, weight in enumerate(model.program.saved_weights()):
            array, key = model.weights[weight.name], (keys or {}).get(weight.name, f"param_{number}")
            trainable = weight.trainable and array.dtype.kind not in "biu"
            with unrecorded():
                data = wrap(placed(array, settings.device))
                self._parameters[key] = Parameter.from_tensor(data, unique_name.generate(weight.name), trainable)
            self._keys.append(key)
        self.eval()

    def forward(self, *inputs: Any, **named: Any) -> Any:
        """One tensor if the model has one output, else a list."""
        rest = [port.name for port in self._model.program.inputs[len(inputs) :]]
        if named and named.keys() != set(rest):
            raise TypeError(f"the remaining inputs of the model are {rest}, not {list(named)}")
        tensors = [as_tensor(item) for item in (*inputs, *[named[name] for name in rest if named])]
        outputs = self._model(bool(self.training), tensors, [self._parameters[key] for key in self._keys])
        return outputs[0] if len(outputs) == 1 else outputs

    def program(self, method_name: str = "forward") -> Any:
        """The model as a static program over this layer's parameters."""
        from oarlock.static.io import program_of

        if method_name != "forward":
            raise ValueError(f"the model has only the method 'forward', not {method_name!r}")
        weights = {name: self._parameters[key] for name, key in zip(self._model.weight_names, self._keys)}
        return program_of(self._model.program, weights)[0]

    def _input_spec(self, method_name: str = "forward") -> list[InputSpec]:
        program = self._model.program
        types = [(port.name, program.tensor_type(port.variable)) for port in program.inputs]
        return [InputSpec(list(type_.shape), type_.dtype, name) for name, type_ in types]


def load(path: PathLike, **configs: Any) -> TranslatedLayer:
    """The model that a prefix, either file's name or a folder stands for, in eval mode."""
    if unknown := configs.keys() - {"model_filename", "params_filename"}:
        raise ValueError(f"jit.load has no option {min(unknown)!r}; it takes model_filename and params_filename")
    effect("loads a model")
    program, weights = configs.get("model_filename"), configs.get("params_filename")
    files = find_model(os.path.join(path, program) if program else path)
    return TranslatedLayer(read_model(files.program, weights and os.path.join(path, weights)), structured_names(files))
