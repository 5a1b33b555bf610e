"""What a static program is built from, besides ordinary operations."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from oarlock.autograd.derivatives import tensor_list
from oarlock.core import primitives as P
from oarlock.core.control.joining import sequence_in, tensor_in
from oarlock.core.notices import initialize
from oarlock.core.settings import settings
from oarlock.core.tensor import Tensor, element_of, wrap
from oarlock.device.cuda import device_count
from oarlock.device.places import CPUPlace, CUDAPlace, as_place
from oarlock.ir import DTypeLike, TensorType, as_dtype
from oarlock.ir.sizes import fresh_symbol
from oarlock.static.input_spec import declared_shape
from oarlock.static.open_recording import open_recording
from oarlock.support import unique_name
from oarlock.tensor.array import TensorArray

__all__ = ["append_backward", "cpu_places", "create_global_var", "data", "device_guard", "gradients", "name_scope"]


def data(name: str, shape: Sequence[int | None], dtype: DTypeLike | None = None, lod_level: int = 0) -> Tensor:
    """An input that each run is fed. A size of None or -1 may differ from run to run."""
    recording = open_recording("static.data")
    if not isinstance(name, str):
        raise TypeError(f"an input's name must be a string, not {type(name).__name__}")
    if lod_level:
        raise NotImplementedError("tensors with levels of detail (lod_level > 0) are not supported")
    sizes = tuple(fresh_symbol() if size == -1 else size for size in declared_shape(shape))
    return recording.add_feed(name, TensorType(settings.default_dtype if dtype is None else as_dtype(dtype), sizes))


def setitem(x: Tensor, index: Any, value: Any) -> Tensor:
    """A copy of `x` with `value` at `index`."""
    result = x.new_cell()
    result[index] = value
    return result


def create_global_var(
    shape: Sequence[int],
    value: float,
    dtype: DTypeLike,
    persistable: bool = False,
    force_cpu: bool = False,
    name: str | None = None,
) -> Tensor:
    """A variable that the startup program fills with `value`. Only a `persistable` one is saved."""
    cell = wrap(None)
    cell.name = name or unique_name.generate("global_var")
    initialize(cell, lambda: P.filled(tuple(shape), value, as_dtype(dtype)))
    cell.persistable = persistable
    return cell


def append_backward(
    loss: Tensor,
    parameter_list: Sequence[Tensor | str] | None = None,
    no_grad_set: Iterable[Tensor | str] | None = None,
    callbacks: Any = None,
    checkpoints: Any = None,
    distop_context: Any = None,
) -> list[tuple[Tensor, Tensor]]:
    """Add the backward part, and return each parameter that `loss` depends on with its gradient.

    By default, the parameters are all persistable values, even inputs and intermediate results.
    """
    if callbacks or checkpoints or distop_context:
        raise NotImplementedError("append_backward does not take callbacks, checkpoints or distop_context")
    recording = open_recording("append_backward")
    parameters = recording.persistable_values() if parameter_list is None else parameter_list
    return recording.append_backward(loss, parameters, no_grad_set)


def gradients(targets: Any, inputs: Any, target_gradients: Any = None, no_grad_set: Any = None) -> list[Any]:
    """The gradient of `targets` for each input's first value, or None. Inputs may be tensor arrays."""
    listed = inputs if isinstance(inputs, list | tuple) and sequence_in(inputs) is None else [inputs]
    cells = tensor_list([tensor_in(item) for item in listed], "inputs")
    seeds = None if target_gradients is None else tensor_list(target_gradients, "target_gradients", allows_none=True)
    recording = open_recording("static.gradients")
    found = recording.gradients(tensor_list(targets, "targets"), cells, seeds or None, no_grad_set, create_graph=True)
    return [
        grad if grad is None or item is cell else _gradient_array(grad, cell)
        for item, cell, grad in zip(listed, cells, found)
    ]


def _gradient_array(grad: Tensor, of: Tensor) -> TensorArray:
    array, element = TensorArray(grad.dtype, [grad]), element_of(grad) or element_of(of)
    if isinstance(element, TensorType) and None not in element.shape:
        array.zero_type = element
    return array


@contextlib.contextmanager
def name_scope(prefix: str | None = None) -> Iterator[None]:
    """Accepted as a label for a group of operations. Here each operation is labelled by its source line."""
    yield


@contextlib.contextmanager
def device_guard(device: str | None = None) -> Iterator[None]:
    """Accepted for a device that exists. A program runs as a whole on its executor's device."""
    as_place(device or None)
    yield


def cpu_places(device_count: int | None = None) -> list[CPUPlace]:
    """That many CPU places, by default one."""
    return [CPUPlace() for _ in range(1 if device_count is None else device_count)]


def cuda_places(device_ids: Sequence[int] | None = None) -> list[CUDAPlace]:
    """The places of these GPUs, by default of all."""
    return [CUDAPlace(number) for number in (range(device_count()) if device_ids is None else device_ids)]
