"""Runs a saved model, through handles or on a list of tensors."""

from __future__ import annotations

import copy
import enum
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.compiler.backends.cpu.shrinking import shrinker
from oarlock.compiler.backends.cpu.teams import fair_share
from oarlock.core.conversion import as_tensor
from oarlock.core.devices import placed
from oarlock.core.notices import effect
from oarlock.core.state import unrecorded
from oarlock.core.tensor import Array, Tensor, wrap
from oarlock.device.places import running_device
from oarlock.formats.program import StoredTensor
from oarlock.inference.config import Config
from oarlock.inference.model import InferenceModel
from oarlock.ir import as_dtype
from oarlock.ir.pass_manager import collector_paused

__all__ = ["DataType", "Handle", "Predictor", "PredictorPool", "create_predictor", "get_num_bytes_of_data_type"]


class DataType(enum.Enum):
    """The element types of inputs and outputs."""

    FLOAT32 = 0
    INT64 = 1
    INT32 = 2
    UINT8 = 3
    INT8 = 4
    FLOAT16 = 5
    BOOL = 6
    FLOAT64 = 7
    BFLOAT16 = 8


def get_num_bytes_of_data_type(dtype: DataType) -> int:
    """The size of one element."""
    return as_dtype(dtype.name.lower()).itemsize


class Handle:
    """One input or output of a predictor."""

    def __init__(self, name: str, declared: Any) -> None:
        self._name = name
        self._declared: StoredTensor = declared
        self._tensor: Tensor | None = None

    def reshape(self, shape: Sequence[int]) -> None:
        """Announce the shape of the next data. That is optional, as the data brings its own."""
        self._declared, self._tensor = self._declared._replace(shape=tuple(shape)), None

    def copy_from_cpu(self, data: Array) -> None:
        """Set the data to a copy of an array."""
        if not isinstance(data, np.ndarray):
            raise TypeError(f"copy_from_cpu takes a NumPy array, not {type(data).__name__}")
        with unrecorded():
            self._tensor = as_tensor(data)

    def share_external_data(self, data: Tensor) -> None:
        """Set the data to a tensor's, without a copy."""
        if not isinstance(data, Tensor):
            raise TypeError(f"share_external_data takes a Tensor, not {type(data).__name__}")
        self._tensor = data

    def share_external_data_by_ptr_name(self, data: str, shape: Sequence[int], dtype: int, place: int) -> None:
        raise NotImplementedError("the predictor has no named shared memory; pass a tensor to share_external_data")

    def lod(self) -> list[list[int]]:
        """Empty, as no tensor has sequence offsets."""
        return []

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        if len(lod):
            raise NotImplementedError("tensors have no sequence offsets (LoD); pad the sequences to one length")

    def copy_to_cpu(self) -> Array:
        """A copy of the data."""
        with unrecorded():
            return self._data("run the predictor first").numpy()

    def shape(self) -> list[int]:
        return list(self._declared.shape if self._tensor is None else self._tensor.raw_value.shape)

    def type(self) -> DataType:
        return DataType[(self._declared.dtype if self._tensor is None else as_dtype(self._tensor.raw_value.dtype)).name]

    def _data(self, advice: str) -> Tensor:
        if self._tensor is None:
            raise ValueError(f"{self._name!r} has no data yet; {advice}")
        return self._tensor


class Predictor:
    """A compiled model with its own inputs and outputs. Threads may share it through `run(inputs)`.

    A thread that uses the handles needs its own `clone`.
    """

    @collector_paused()
    def __init__(self, config: Config) -> None:
        if not isinstance(config, Config):
            raise TypeError(f"a predictor is made from a Config, not a {type(config).__name__}")
        program, arrays = config._read()
        self._interface, self._device = program.interface, running_device(config._place)
        weights = {name: wrap(placed(array, self._device)) for name, array in arrays.items()}
        self._model = InferenceModel(program, weights, owns_weights=True)
        self._most_threads = config._threads
        self._make_handles()

    def _make_handles(self) -> None:
        self._inputs, self._outputs = (
            [Handle(name, self._interface.types.get(variable)) for name, variable in ports]
            for ports in (self._interface.inputs, self._interface.outputs)
        )

    def get_input_names(self) -> list[str]:
        return [handle._name for handle in self._inputs]

    def get_output_names(self) -> list[str]:
        return [handle._name for handle in self._outputs]

    def get_input_handle(self, name: str) -> Handle:
        return _named(self._inputs, name, "input")

    def get_output_handle(self, name: str) -> Handle:
        return _named(self._outputs, name, "output")

    def run(self, inputs: Sequence[Tensor] | None = None) -> Any:
        """Run on the input handles' data; or on a list of tensors, which gives a list of tensors."""
        effect("runs a predictor")
        with unrecorded(), fair_share(self._most_threads):
            if inputs is None:
                tensors = [handle._data("give its handle some with copy_from_cpu") for handle in self._inputs]
            else:
                tensors = [as_tensor(item) for item in inputs]
            outputs = self._model([wrap(placed(tensor.current_value(), self._device)) for tensor in tensors])
        for handle, output in zip(self._outputs, outputs):
            handle._tensor = output
        return True if inputs is None else outputs

    def clone(self) -> Predictor:
        """A predictor with its own handles, which shares this one's weights and compiled code."""
        twin = copy.copy(self)
        twin._make_handles()
        return twin

    def register_output_hook(self, hook: Callable[[str, str, Tensor], None]) -> None:
        raise NotImplementedError(
            "the predictor fuses operations, so no hook can see each one's tensors; `oarlock view` shows its kernels"
        )

    register_input_hook = register_output_hook

    def clear_intermediate_tensor(self) -> None:
        """Nothing to do: intermediate results live in memory that all compiled programs share."""

    def try_shrink_memory(self) -> int:
        """Give that memory back to the system now, rather than after some more calls. Returns the number of bytes."""
        effect("releases memory")
        return shrinker.release_all()


def _named(handles: list[Handle], name: str, role: str) -> Handle:
    for handle in handles:
        if handle._name == name:
            return handle
    raise ValueError(f"the model has no {role} named {name!r}; its {role}s are {[h._name for h in handles]}")


def create_predictor(config: Config) -> Predictor:
    """Load the model that `config` names. It is compiled when it first runs."""
    return Predictor(config)


class PredictorPool:
    """Clones of one predictor, for as many threads."""

    def __init__(self, config: Config, size: int = 1) -> None:
        if size < 1:
            raise ValueError(f"a pool needs at least one predictor, not {size}")
        first = Predictor(config)
        self._predictors = [first, *[first.clone() for _ in range(size - 1)]]

    def retrieve(self, index: int) -> Predictor:
        return self._predictors[index]
