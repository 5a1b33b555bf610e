"""Placements, given by the axes of a tensor rather than by those of its mesh."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from oarlock.core.tensor import Tensor
from oarlock.distributed.mesh import ProcessMesh
from oarlock.formats.errors import reading
from oarlock.formats.messages import decoded, message

__all__ = ["DistAttr"]

_FIELDS = ("process_mesh", "dims_mapping", "batch_dim", "dynamic_dims")


@dataclass(init=False)
class DistAttr:
    """`sharding_specs` has, for each axis of a tensor, the name of the mesh's axis that splits it, or None."""

    process_mesh: ProcessMesh | None = None
    multi_dims_mapping: Sequence[Sequence[int]] = ()
    """For each axis of the tensor, all the axes of the mesh that split it."""
    dynamic_dims: Sequence[bool] = ()
    """Which of the tensor's sizes vary."""
    batch_dim: int = 0
    chunk_id: int = 0
    """The part of a pipeline's stage that holds the tensor."""

    def __init__(self, mesh: ProcessMesh, sharding_specs: Sequence[str | None]) -> None:
        self.process_mesh, self.dynamic_dims = mesh, [False] * len(sharding_specs)
        self.dims_mapping = [-1 if name is None else mesh._axis(name) for name in sharding_specs]
        self._annotated = {"dims_mapping", "process_mesh"}

    @property
    def dims_mapping(self) -> list[int]:
        """For each axis of the tensor, the one axis of the mesh that splits it, or -1."""
        if any(len(axes) > 1 for axes in self.multi_dims_mapping):
            raise ValueError("several axes of the mesh split one of the tensor, so read multi_dims_mapping")
        return [axes[0] if axes else -1 for axes in self.multi_dims_mapping]

    @dims_mapping.setter
    def dims_mapping(self, mapping: Sequence[int]) -> None:
        self.multi_dims_mapping = [[] if axis == -1 else [axis] for axis in mapping]

    @property
    def sharding_specs(self) -> list[str | None]:
        names = self.process_mesh.dim_names if self.process_mesh else []
        return [None if axis == -1 else names[axis] for axis in self.dims_mapping]

    @property
    def annotated(self) -> dict[str, bool]:
        """The fields that a user chose, as opposed to those that were derived."""
        return dict.fromkeys(sorted(self._annotated), True)

    def is_annotated(self, name: str) -> bool:
        return name in self._annotated

    def mark_annotated(self, name: str) -> None:
        if name not in _FIELDS:
            raise ValueError(f"only {', '.join(_FIELDS)} can be annotated, not {name!r}")
        self._annotated.add(name)

    def clear_annotated(self) -> None:
        self._annotated.clear()

    def reset(self) -> None:
        """Forget the mesh, and leave every axis whole."""
        self.process_mesh, self.dims_mapping = None, [-1] * len(self.multi_dims_mapping)
        self.clear_annotated()

    def verify(self, tensor: Tensor | None = None) -> bool:
        """Whether it can describe this tensor."""
        if tensor is None or not tensor.ndim == len(self.multi_dims_mapping) == len(self.dynamic_dims):
            return False
        used = [axis for axes in self.multi_dims_mapping for axis in axes]
        existing = range(self.process_mesh.ndim if self.process_mesh else 0)
        return len(used) == len(set(used).intersection(existing))

    def serialize_to_string(self) -> bytes:
        """In Paddle's format, which leaves out what is annotated."""
        stored = message("DistAttr", batch_dim=self.batch_dim, dynamic_dims=self.dynamic_dims, chunk_id=self.chunk_id)
        stored.mapping.extend(message("MeshAxes", axes=axes) for axes in self.multi_dims_mapping)
        if mesh := self.process_mesh:
            names = [name.encode() for name in mesh.dim_names]
            stored.mesh.CopyFrom(message("Mesh", shape=mesh.shape, ranks=mesh.process_ids, names=names))
        return bytes(stored.SerializeToString())

    def parse_from_string(self, data: bytes) -> None:
        """Take the fields from what `serialize_to_string` gave."""
        with reading("parse_from_string"):
            stored = decoded("DistAttr", data, "these bytes are not a DistAttr")
        mesh, names = stored.mesh, [name.decode() for name in stored.mesh.names]
        self.process_mesh = ProcessMesh(None, names, list(mesh.shape), list(mesh.ranks)) if mesh.ranks else None
        self.multi_dims_mapping = [list(each.axes) for each in stored.mapping]
        self.batch_dim, self.dynamic_dims, self.chunk_id = stored.batch_dim, list(stored.dynamic_dims), stored.chunk_id
