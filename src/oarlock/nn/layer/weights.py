"""Writing a layer's tensors from outside: loading a state dict, and changing dtypes."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from oarlock.core import mutation
from oarlock.core.autodiff.gradients import set_gradient, stored_gradient
from oarlock.core.conversion import as_tensor, astype
from oarlock.core.errors import warn
from oarlock.core.notices import effect
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Array, Tensor
from oarlock.core.views import detached, without_gradient
from oarlock.ir import DType


def load(
    targets: Mapping[str, Tensor], source: Mapping[str, object], *, warns: bool = True
) -> tuple[list[str], list[str]]:
    """Copy what fits. Returns the targets that got nothing, and the keys of `source` that went unused."""
    mutation.expect_loading_at_once("set_state_dict cannot load a state dict inside a to_static function")
    if not isinstance(source, Mapping):
        raise TypeError(f"a state dict must be a dict, not {type(source).__name__}")
    fitting, missing = {}, []
    for key, target in targets.items():
        value = source.get(key)
        if value is not None and not isinstance(value, Tensor):
            value = np.asarray(value)
        if value is not None and list(value.shape) == target.shape:
            fitting[key] = value
            continue
        missing.append(key)
        if warns:
            warn(f"Skip loading for {key}. {key} {_misfit(value, target)}.")
    for key, value in fitting.items():
        mutation.load(targets[key], as_tensor(value, targets[key].dtype))
    return missing, [key for key in source if key not in fitting]


def _misfit(value: Tensor | Array | None, target: Tensor) -> str:
    """Projects filter and parse the warning by these words."""
    if value is None:
        return "is not found in the provided dict"
    return f"receives a shape {list(value.shape)}, but the expected shape is {target.shape}"


def convert(tensor: Tensor, dtype: DType) -> None:
    """Change the dtype of a tensor and of its gradient, keeping its identity."""
    if tensor.dtype is dtype:
        return
    effect("changes the dtype of a layer")
    stopped, grad = tensor.stop_gradient, stored_gradient(tensor)
    with grad_mode(False):
        value = astype(without_gradient(tensor), dtype).current_value()
        tensor.hold_value(value, tensor.grad_edge if dtype.is_inexact else None)
        tensor.view_link, tensor.wants_grad = None, False
        tensor.stop_gradient = stopped
        if isinstance(grad, Tensor):
            set_gradient(tensor, astype(grad, dtype))


def detached_values(state: dict[str, Tensor]) -> dict[str, Tensor]:
    state.update({key: detached(tensor) for key, tensor in state.items()})
    return state
