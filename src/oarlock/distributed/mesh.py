"""Meshes of ranks, and how a tensor lies on one. These only describe, so they may name any ranks."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike

from oarlock.core.tensor import Array
from oarlock.distributed.environment import Group, get_rank, new_group

__all__ = [
    "Partial",
    "Placement",
    "ProcessMesh",
    "ReduceType",
    "Replicate",
    "Shard",
    "get_mesh",
    "set_mesh",
]


class ReduceType(enum.IntEnum):
    """How the terms of a partial tensor are combined."""

    kRedSum, kRedMax, kRedMin, kRedProd, kRedAvg, kRedAny, kRedAll = range(7)


class Placement:
    """How a tensor lies along one axis of a mesh."""

    def is_shard(self, dim: int | None = None) -> bool:
        return isinstance(self, Shard) and dim in (None, self.dim)

    def is_replicated(self) -> bool:
        return isinstance(self, Replicate)

    def is_partial(self) -> bool:
        return isinstance(self, Partial)


@dataclass(unsafe_hash=True)
class Shard(Placement):
    """Each rank has a part along the tensor's axis `dim`."""

    dim: int
    _: KW_ONLY
    split_factor: int = 1
    """The axis is first cut into so many pieces, and a rank has a part of each."""
    shard_order: int = 0
    """Its turn among the mesh's axes that split the same `dim`."""

    def get_dim(self) -> int:
        return self.dim

    def get_co_shard_order(self) -> int:
        return self.shard_order

    def get_split_factor(self) -> int:
        return self.split_factor

    def set_split_factor(self, split_factor: int) -> None:
        self.split_factor = split_factor


@dataclass(frozen=True)
class Replicate(Placement):
    """Each rank has all of it."""


@dataclass(unsafe_hash=True, init=False)
class Partial(Placement):
    """Each rank has a term."""

    reduction: ReduceType

    def __init__(self, reduce_type: ReduceType = ReduceType.kRedSum) -> None:
        self.reduction = ReduceType(reduce_type)

    def reduce_type(self) -> ReduceType:
        return self.reduction


class ProcessMesh:
    """Ranks arranged in an array with named axes."""

    def __init__(
        self,
        mesh: ArrayLike | None = None,
        dim_names: Sequence[str] | None = None,
        shape: Sequence[int] | None = None,
        process_ids: Sequence[int] | None = None,
    ) -> None:
        self._ranks: Array = np.array(process_ids).reshape(shape) if mesh is None else np.array(mesh, ndmin=1)
        self._names = list(dim_names or [f"d{axis}" for axis in range(self.ndim)])
        if self.mesh.dtype.kind != "i" or self.mesh.min() < 0 or len(set(self.process_ids)) < self.size:
            raise ValueError(f"a mesh holds distinct ranks, not {self.mesh.tolist()}")
        if not len(set(self.dim_names)) == len(self.dim_names) == self.ndim:
            raise ValueError(f"a mesh of shape {self.shape} needs {self.ndim} distinct names, not {self.dim_names}")

    @property
    def mesh(self) -> Array:
        """The ranks, as an array."""
        return self._ranks

    @property
    def dim_names(self) -> list[str]:
        return list(self._names)

    @property
    def unique_id(self) -> int:
        """A number from 1, which equal meshes share."""
        return _mesh_numbers.setdefault(self, len(_mesh_numbers) + 1)

    def empty(self) -> bool:
        return self.size == 0

    @property
    def shape(self) -> list[int]:
        return list(self.mesh.shape)

    @property
    def ndim(self) -> int:
        return self.mesh.ndim

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self.mesh.size

    @property
    def process_ids(self) -> list[int]:
        """The ranks, in row-major order."""
        return self.mesh.ravel().tolist()

    def contains(self, process_id: int) -> bool:
        return process_id in self.process_ids

    def _axis(self, dim: int | str) -> int:
        if isinstance(dim, str) and dim not in self.dim_names:
            raise ValueError(f"the mesh has no axis {dim!r}, only {self.dim_names}")
        return self.dim_names.index(dim) if isinstance(dim, str) else dim

    def __getitem__(self, index: int | slice | str | tuple[int | slice, ...]) -> ProcessMesh:
        if isinstance(index, str):
            return self.get_submesh_with_dim(index)
        indices = dict(enumerate(index if isinstance(index, tuple) else (index,)))
        kept = [name for axis, name in enumerate(self.dim_names) if isinstance(indices.get(axis, slice(0)), slice)]
        return ProcessMesh(self.mesh[index], kept)

    def get_dim_size(self, dim: int | str) -> int:
        return self.shape[self._axis(dim)]

    dim_size = get_dim_size

    def get_rank_by_dim_and_process_id(self, dim: int | str, process_id: int) -> int:
        """A rank's position along an axis, or -1 if it is not in the mesh."""
        found = np.argwhere(self.mesh == process_id)
        return int(found[0, self._axis(dim)]) if len(found) else -1

    def get_mesh_with_dim(self, dim_name: str, index: int | None = None) -> ProcessMesh:
        """The mesh with this axis first, or its slice at a position on that."""
        names = [dim_name, *[name for name in self.dim_names if name != dim_name]]
        moved = ProcessMesh(np.moveaxis(self.mesh, self._axis(dim_name), 0), names)
        return moved if index is None else moved[index]

    def get_submesh_with_dim(self, dim_name: str) -> ProcessMesh:
        """The ranks that differ from this one only along an axis."""
        lines = np.moveaxis(self.mesh, self._axis(dim_name), -1).reshape(-1, self.get_dim_size(dim_name))
        if not self.contains(get_rank()):
            raise ValueError(f"rank {get_rank()} is not in {self}")
        return ProcessMesh(next(line for line in lines if get_rank() in line), [dim_name])

    def get_group(self, dim_name: str | None = None) -> Group:
        """The group of `get_submesh_with_dim`. A mesh with one axis needs no name."""
        if dim_name is None and self.ndim > 1:
            raise ValueError(f"name one of the mesh's axes, {self.dim_names}")
        return new_group(self.get_submesh_with_dim(dim_name or self.dim_names[0]).process_ids)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ProcessMesh) and (self.shape, self.process_ids) == (other.shape, other.process_ids)

    def __hash__(self) -> int:
        return hash((*self.shape, *self.process_ids))

    def __repr__(self) -> str:
        return f"ProcessMesh({self.mesh.tolist()}, dim_names={self.dim_names})"


_mesh: ProcessMesh | None = None
_mesh_numbers: dict[ProcessMesh, int] = {}


def set_mesh(mesh: ProcessMesh) -> None:
    """Set the mesh that `get_mesh` gives."""
    global _mesh
    _mesh = mesh


def get_mesh() -> ProcessMesh | None:
    """The mesh of the whole job, if one was set."""
    return _mesh
