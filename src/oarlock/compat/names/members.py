"""Members of Paddle's classes that only make sense under its names. Importing this gives them to our classes."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import oarlock
from oarlock.compat.layout import when_imported
from oarlock.compat.names.base.core import VarType
from oarlock.compat.names.base.layer_helper import LayerHelper
from oarlock.compat.names.torch_alias import disable_compat, enable_compat
from oarlock.core.autodiff.gradients import set_gradient
from oarlock.core.tensor import Tensor
from oarlock.core.views import detached
from oarlock.device.placement import moved
from oarlock.device.places import Place
from oarlock.ir import DTypeLike

if TYPE_CHECKING:
    from oarlock.pir import Block


class _Computed:
    """Like `property`, but an instance may be given its own attribute of the name."""

    def __init__(self, getter: Callable[..., object]) -> None:
        self.getter = getter

    def __get__(self, instance: object, owner: type | None = None) -> object:
        return self if instance is None else self.getter(instance)


def _block(owner: object = None) -> Block:
    return oarlock.static.default_main_program().global_block()


def _kind(x: Tensor) -> VarType:
    return VarType.SPARSE_COO if x.is_sparse_coo() else VarType.DENSE_TENSOR


def _copy_to(x: Tensor, place: Place, blocking: bool = True) -> Tensor:
    """A copy on a device, cut off from the tape."""
    copy = moved(x.detach().clone(), place)
    copy.stop_gradient = x.stop_gradient
    return copy


def _to(x: Tensor, device: Place | str | None = None, dtype: DTypeLike | None = None, blocking: bool = True) -> Tensor:
    """`to`, in place."""
    x.data = x.detach().to(device, dtype)
    return x


def _share_buffer_to(x: Tensor, other: Tensor) -> None:
    """Make `other` a view of the same elements, under its own shape."""
    shared = detached(x.reshape(other.shape if other.size == x.size else x.shape))
    other.data = shared
    other.view_link = shared.view_link


def _clear(x: Tensor) -> None:
    x.get_tensor()._clear()


_TENSOR: dict[str, object] = {
    "block": _Computed(_block),
    "type": _Computed(_kind),
    "_clear": _clear,
    "_clear_data": _clear,
    "_clear_dataptr": _clear,
    "_clear_to_zero_allocation": _clear,
    "_copy_to": _copy_to,
    "_grad_ivar": lambda x: x.grad,
    "_inplace_version": lambda x: x.inplace_version,
    "_md5sum": lambda x: hashlib.md5(x.numpy().tobytes(), usedforsecurity=False).hexdigest(),
    "_numel": lambda x: x.shape.numel(),
    "_register_grad_hook": lambda x, hook: x.register_hook(hook),
    "_set_grad_ivar": set_gradient,
    "_share_buffer_to": _share_buffer_to,
    "_slice": lambda x, begin, end: x.detach()[begin:end],
    "_to": _to,
    "_use_gpudnn": lambda x, flag: x,
}
_LAYER: dict[str, object] = {
    "_get_name": lambda layer: type(layer).__name__,
    "_helper": _Computed(lambda layer: LayerHelper(layer.full_name())),
    "_modules": _Computed(lambda layer: layer._sub_layers),
    "_obtain_parameters_buffers": lambda layer: layer.state_dict(use_hook=False),
}


def _give(owner: type, members: Mapping[str, object]) -> None:
    for name, member in members.items():
        shared: object = vars(owner).get(name)
        if hasattr(shared, "otherwise"):  # a static program's tensors have their own
            shared.otherwise = member
        else:
            setattr(owner, name, member)


_give(Tensor, _TENSOR)
when_imported("oarlock.nn", lambda nn: _give(nn.Layer, _LAYER))
when_imported("oarlock.optimizer", lambda optimizer: _give(optimizer.Optimizer, {"_target_block": _block}))
vars(oarlock).update(enable_compat=enable_compat, disable_compat=disable_compat)
