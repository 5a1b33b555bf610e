"""Paddle's automatic parallelism, on a mesh of one rank: there every placement holds the whole tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from numpy.typing import ArrayLike

from oarlock.amp import GradScaler
from oarlock.core import pytree
from oarlock.core.conversion import as_tensor
from oarlock.core.notices import call_user
from oarlock.core.tensor import Tensor
from oarlock.distributed.environment import get_world_size, refuse_several_ranks
from oarlock.distributed.mesh import Placement, ProcessMesh, Replicate, Shard, get_mesh
from oarlock.framework.parameter import Parameter
from oarlock.ir import DTypeLike
from oarlock.nn import Layer
from oarlock.optimizer import Optimizer

__all__ = [
    "LocalLayer",
    "dtensor_from_fn",
    "local_map",
    "reshard",
    "shard_layer",
    "shard_optimizer",
    "shard_scaler",
    "shard_tensor",
    "unshard_dtensor",
]

Placements: TypeAlias = Sequence[Placement]
Result = TypeVar("Result")
Placed = TypeVar("Placed", bound=Tensor)


def expect_one_rank(mesh: ProcessMesh | None = None) -> None:
    mesh = mesh or get_mesh()
    refuse_several_ranks("automatic parallelism", max(get_world_size(), len(mesh.process_ids) if mesh else 1))


def _placed(tensor: Placed, mesh: ProcessMesh, placements: Placements) -> Placed:
    expect_one_rank(mesh)
    for placement in placements:
        if isinstance(placement, Shard) and not -tensor.ndim <= placement.dim < tensor.ndim:
            raise ValueError(f"a tensor of shape {tensor.shape} has no axis {placement.dim} to shard")
    padding = [Replicate()] * (mesh.ndim - len(placements))
    vars(tensor).update(process_mesh=mesh, placements=[*placements, *padding])
    return tensor


def shard_tensor(
    data: Tensor | ArrayLike,
    mesh: ProcessMesh,
    placements: Placements,
    dtype: DTypeLike | None = None,
    place: object = None,
    stop_gradient: bool | None = None,
) -> Tensor:
    """The data, with its `process_mesh` and `placements` set. A parameter stays the same parameter."""
    tensor = as_tensor(data, dtype)
    tensor = tensor if place is None else tensor.to(place)
    tensor = _placed(tensor if isinstance(tensor, Parameter) else tensor.clone(), mesh, placements)
    if stop_gradient is not None:
        tensor.stop_gradient = stop_gradient
    return tensor


def reshard(dist_tensor: Tensor, mesh: ProcessMesh, placements: Placements) -> Tensor:
    """A copy with other placements."""
    return _placed(dist_tensor.clone(), mesh, placements)


def unshard_dtensor(dist_tensor: Tensor) -> Tensor:
    """A copy without placements."""
    expect_one_rank(dist_tensor.process_mesh)
    return dist_tensor.clone()


def dtensor_from_fn(
    fn: Callable[..., Tensor], mesh: ProcessMesh, placements: Placements, *args: object, **kwargs: object
) -> Tensor:
    """`shard_tensor` of what a function returns."""
    return shard_tensor(call_user(fn, *args, **kwargs), mesh, placements)


def shard_layer(
    layer: Layer,
    process_mesh: ProcessMesh,
    shard_fn: Callable[[str, Layer, ProcessMesh], None] | None = None,
    input_fn: Callable[[Any, ProcessMesh], Any] | None = None,
    output_fn: Callable[[Any, ProcessMesh], Any] | None = None,
) -> Layer:
    """Let `shard_fn` place each sublayer's tensors, and replicate the rest. The other two functions become hooks."""
    expect_one_rank(process_mesh)
    for name, sublayer in layer.named_sublayers(include_self=True) if shard_fn else ():
        call_user(shard_fn, name, sublayer, process_mesh)  # type: ignore[arg-type]
    for tensor in (*layer.parameters(), *layer.buffers()):
        if tensor.process_mesh is None:
            _placed(tensor, process_mesh, [])
    if input_fn is not None:
        layer.register_forward_pre_hook(lambda _, inputs: call_user(input_fn, inputs, process_mesh))
    if output_fn is not None:
        layer.register_forward_post_hook(lambda _, inputs, outputs: call_user(output_fn, outputs, process_mesh))
    return layer


def shard_optimizer(
    optimizer: Optimizer, shard_fn: Callable[..., Tensor] | None = None, gradient_accumulation_steps: int = 1
) -> Optimizer:
    """The optimizer, as one rank holds all its state wherever `shard_fn` would place it."""
    expect_one_rank()
    return optimizer


def shard_scaler(scaler: GradScaler) -> GradScaler:
    """The scaler, as one rank sees every overflow."""
    expect_one_rank()
    return scaler


def _all_placed(outputs: Result, attrs: Sequence[tuple[ProcessMesh, Placements | None]]) -> Result:
    if (count := len(list(pytree.leaves(outputs)))) != len(attrs):
        raise ValueError(f"there are {count} outputs, but placements for {len(attrs)}")
    remaining = iter(attrs)

    def placed(output: Tensor) -> Tensor:
        mesh, placements = next(remaining)
        return output if placements is None else reshard(output, mesh, placements)

    result: Result = pytree.map_leaves(placed, outputs)
    return result


def local_map(
    func: Callable[..., Result],
    out_placements: Sequence[Placements | None],
    in_placements: Sequence[Placements | None] | None = None,
    process_mesh: ProcessMesh | None = None,
    reshard_inputs: bool = False,
) -> Callable[..., Result]:
    """A function of this rank's parts, whose outputs get these placements. The inputs are whole in any placement."""

    def mapped(*args: object, **kwargs: object) -> Result:
        tensors = [leaf for leaf in pytree.leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        mesh = process_mesh or next((tensor.process_mesh for tensor in tensors if tensor.process_mesh), None)
        outputs = call_user(func, *args, **kwargs)
        return outputs if mesh is None else _all_placed(outputs, [(mesh, each) for each in out_placements])

    return mapped


class LocalLayer(Layer):
    """Its `forward` works on this rank's parts, and its outputs get these meshes and placements."""

    def __init__(
        self,
        out_dist_attrs: Sequence[tuple[ProcessMesh, Placements]],
        grad_dist_attrs: Sequence[tuple[ProcessMesh, Placements] | None] | None = None,
    ) -> None:
        super().__init__()
        self.out_dist_attrs, self.grad_dist_attrs = out_dist_attrs, grad_dist_attrs

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        return _all_placed(super().__call__(*inputs, **kwargs), self.out_dist_attrs)
