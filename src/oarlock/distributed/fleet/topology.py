"""The ranks as a grid, with an axis for each kind of parallelism."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oarlock.distributed.environment import Group, get_rank, get_world_size, new_group, refuse_several_ranks, resolved

__all__ = ["CommunicateTopology", "HybridCommunicateGroup", "ParallelMode"]

AXES = {"dp": "data", "pp": "pipe", "sharding": "sharding", "sep": "sep", "cp": "context", "mp": "model"}
"""By their names in a strategy."""

_HYBRID_PARALLEL_GROUP: HybridCommunicateGroup | None = None
"""The one that was made last."""


class ParallelMode:
    """The kind of parallelism that decides how a model is wrapped."""

    DATA_PARALLEL, TENSOR_PARALLEL, PIPELINE_PARALLEL, SHARDING_PARALLEL, SEGMENT_PARALLEL = range(5)


def _point_type(axes: list[str]) -> Any:
    return collections.namedtuple("Coordinate", axes)


class CommunicateTopology:
    """Numbers the points of a grid, with the last axis varying fastest."""

    _reports_its_effects = True  # it never changes

    def __init__(
        self, hybrid_group_names: Sequence[str] = tuple(AXES.values()), dims: Sequence[int] = (1,) * len(AXES)
    ) -> None:
        self._sizes = dict(zip(hybrid_group_names, dims))
        self.coordinate = _point_type(list(self._sizes))
        self._points: list[Any] = list(map(self.coordinate._make, itertools.product(*map(range, self._sizes.values()))))

    def get_hybrid_group_names(self) -> list[str]:
        return list(self._sizes)

    def get_dim(self, axis_name: str) -> int:
        return self._sizes[axis_name]

    get_dim_size = get_dim

    def world_size(self) -> int:
        return math.prod(self._sizes.values())

    def get_rank(self, **args: int) -> int:
        """The rank at a position on every axis."""
        return self._points.index(self.coordinate(**args))

    def get_coord(self, rank: int) -> tuple[int, ...]:
        point: tuple[int, ...] = self._points[rank]
        return point

    def get_axis_list(self, axis_name: str, index: int) -> list[int]:
        """The ranks at a position on one axis."""
        return [rank for rank, point in enumerate(self._points) if getattr(point, axis_name) == index]

    def get_fused_ranks(self, fused_axis: Sequence[str]) -> list[list[int]]:
        """The sets of ranks that differ only on these axes."""
        found = collections.defaultdict(list)
        for rank, point in enumerate(self._points):
            found[tuple(at for name, at in zip(self._sizes, point) if name not in fused_axis)].append(rank)
        return list(found.values())

    def get_comm_list(self, axis_name: str) -> list[list[int]]:
        """The sets of ranks that differ only on this axis."""
        self.get_dim(axis_name)
        return self.get_fused_ranks([axis_name])

    def get_rank_from_stage(self, global_rank: int, **kwargs: int) -> int:
        """The rank that differs from one by having these positions."""
        return self.get_rank(**self._points[global_rank]._asdict() | kwargs)


def _getters(*axes: str) -> tuple[Callable[..., Group], Callable[..., int], Callable[..., int], Callable[..., int]]:
    """Methods for this rank's group along some axes, its position in that, the group's size, and its first rank."""
    return (
        lambda self: self._group_along(*axes),
        lambda self: self._group_along(*axes).rank,
        lambda self: self._group_along(*axes).nranks,
        lambda self: self._group_along(*axes).ranks[0],
    )


class HybridCommunicateGroup:
    """This rank's groups along the axes of a topology."""

    _reports_its_effects = True  # it changes only by making a group, which `new_group` reports

    def __init__(self, topology: CommunicateTopology, hybrid_configs: Mapping[str, object] | None = None) -> None:
        global _HYBRID_PARALLEL_GROUP
        self._topo, self.global_rank, self.nranks = topology, get_rank(), get_world_size()
        if topology.world_size() != self.nranks:
            raise ValueError(f"the degrees {topology._sizes} need {topology.world_size()} ranks, not {self.nranks}")
        self._groups: dict[tuple[str, ...], Group] = {}
        for axis, feature in ("pipe", "pipeline"), ("sep", "segment"), ("context", "context"):
            refuse_several_ranks(f"{feature} parallelism", self._group_along(axis).nranks)
        self._dp_comm_group, self._mp_comm_group = self._group_along("data"), self._group_along("model")
        self._sharding_comm_group = self._group_along("sharding")
        self._dp_degree, self._mp_degree = self._dp_comm_group.nranks, self._mp_comm_group.nranks
        self._sharding_degree, self._pp_degree, self._sep_degree = self._sharding_comm_group.nranks, 1, 1
        _HYBRID_PARALLEL_GROUP = self

    def _group_along(self, *axes: str) -> Group:
        if axes not in self._groups:
            own = next(ranks for ranks in self._topo.get_fused_ranks(axes) if self.global_rank in ranks)
            self._groups[axes] = new_group(own)
        return self._groups[axes]

    def topology(self) -> CommunicateTopology:
        return self._topo

    def get_global_rank(self) -> int:
        return self.global_rank

    def get_parallel_mode(self) -> int:
        if self._mp_degree > 1:
            return ParallelMode.TENSOR_PARALLEL
        return ParallelMode.SHARDING_PARALLEL if self._sharding_degree > 1 else ParallelMode.DATA_PARALLEL

    def get_check_parallel_group(self, sharding: bool = False) -> Group:
        """The ranks that together hold one copy of the gradients."""
        return self._group_along("pipe", "model", *([] if sharding else ["sharding"]))

    def get_rank_from_stage(self, stage_id: int, **kwargs: int) -> int:
        return self._topo.get_rank_from_stage(self.global_rank, pipe=stage_id, **kwargs)

    def create_fuse_group(self, fused_strategy_list: Sequence[str]) -> tuple[list[int], Group]:
        """The ranks that differ from this one only on these axes, and their group."""
        group = self._group_along(*fused_strategy_list)
        return group.ranks, group

    get_data_parallel_group, get_data_parallel_rank, get_data_parallel_world_size, get_data_parallel_group_src_rank = (
        _getters("data")
    )
    (
        get_model_parallel_group,
        get_model_parallel_rank,
        get_model_parallel_world_size,
        get_model_parallel_group_src_rank,
    ) = _getters("model")
    (
        get_sharding_parallel_group,
        get_sharding_parallel_rank,
        get_sharding_parallel_world_size,
        get_sharding_parallel_group_src_rank,
    ) = _getters("sharding")
    get_sep_parallel_group, get_sep_parallel_rank, get_sep_parallel_world_size, get_sep_parallel_group_src_rank = (
        _getters("sep")
    )
    get_pipe_parallel_group, get_stage_id, get_pipe_parallel_world_size = _getters("pipe")[:3]
    get_moe_sharding_parallel_world_size = _getters("moe_sharding")[2]
    get_dp_sep_parallel_group = _getters("data", "sep")[0]
    get_pp_mp_parallel_group = _getters("pipe", "model")[0]


def model_parallel_group(group: Group | None = None) -> Group:
    """The ranks among which a layer is split: `group`, or else those of the topology."""
    if group is None and _HYBRID_PARALLEL_GROUP is not None:
        return _HYBRID_PARALLEL_GROUP._mp_comm_group
    if group is None and get_world_size() > 1:
        raise RuntimeError("call fleet.init(is_collective=True, strategy=...) before using tensor parallelism")
    return resolved(group)
