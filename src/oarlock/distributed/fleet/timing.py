"""Measuring the collectives, to find a slow network before training starts."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Mapping

from oarlock.core.errors import warn
from oarlock.core.notices import effect
from oarlock.core.tensor import Tensor
from oarlock.distributed import collectives
from oarlock.distributed.buckets import MEGABYTE
from oarlock.distributed.environment import Group, members
from oarlock.distributed.fleet.topology import HybridCommunicateGroup
from oarlock.tensor.creation import zeros

_NO_LIMIT = -1.0
_USUAL_SIZES = dict.fromkeys([MEGABYTE << doublings for doublings in range(11)], _NO_LIMIT)


def _measure(name: str, collective: Callable[[], object], iterations: int, nbytes: int, limit: float) -> None:
    effect("times a collective")
    start = time.perf_counter()
    for _ in range(iterations):
        collective()
    seconds = (time.perf_counter() - start) / iterations
    print(f"{name} of {nbytes} bytes: {seconds:.6f} s")
    if 0 <= limit < seconds:
        warn(f"{name} of {nbytes} bytes takes {seconds:.6f} s, which is more than {limit} s")


class CollectiveTiming:
    """Each method prints the mean time of a collective, and warns if that is over a limit that is not negative."""

    get_hybrid_communicate_group: Callable[..., HybridCommunicateGroup]

    def allreduce_perf(
        self, iteration: int, x: Tensor, group: Group, perf_size: int, perf_threshold_time: float, warmup: bool = False
    ) -> None:
        """With `warmup`, nothing is reported."""
        collective = functools.partial(collectives.all_reduce, x, group=group)
        if warmup:
            for _ in range(iteration):
                collective()
        else:
            _measure("allreduce", collective, iteration, perf_size, perf_threshold_time)

    def reduce_perf(self, iteration: int, x: Tensor, group: Group, perf_size: int, perf_threshold_time: float) -> None:
        collective = functools.partial(collectives.reduce, x, members(group)[0], group=group)
        _measure("reduce", collective, iteration, perf_size, perf_threshold_time)

    def broadcast_perf(
        self, iteration: int, x: Tensor, group: Group, perf_size: int, perf_threshold_time: float
    ) -> None:
        collective = functools.partial(collectives.broadcast, x, members(group)[0], group)
        _measure("broadcast", collective, iteration, perf_size, perf_threshold_time)

    def allgather_perf(
        self, iteration: int, x: Tensor, group: Group, perf_size: int, perf_threshold_time: float
    ) -> None:
        _measure("allgather", lambda: collectives.all_gather([], x, group), iteration, perf_size, perf_threshold_time)

    def reduce_scatter_perf(
        self, iteration: int, x: Tensor, group: Group, perf_size: int, perf_threshold_time: float
    ) -> None:
        count = len(members(group))
        part = zeros([len(x) // count, *x.shape[1:]], x.dtype)
        collective = functools.partial(collectives.reduce_scatter, part, x[: len(part) * count], group=group)
        _measure("reduce_scatter", collective, iteration, perf_size, perf_threshold_time)

    def collective_perf(
        self, comm_type: str, round: int = 50, size_and_time: Mapping[int, float] | None = None
    ) -> None:
        """`size_and_time` has the limit in seconds for each size in bytes. By default, 1 MB to 1 GB without limits.

        A collective is measured on the group that training uses it on.
        """
        hcg = self.get_hybrid_communicate_group()
        copies = max(hcg.get_data_parallel_group(), hcg.get_sharding_parallel_group(), key=lambda group: group.nranks)
        kinds: dict[str, tuple[Callable[[int, Tensor, Group, int, float], None], Group]] = {
            "allreduce": (self.allreduce_perf, copies),
            "reduce": (self.reduce_perf, copies),
            "broadcast": (self.broadcast_perf, copies),
            "allgather": (self.allgather_perf, hcg.get_model_parallel_group()),
            "reduce_scatter": (self.reduce_scatter_perf, hcg.get_model_parallel_group()),
        }
        if comm_type not in kinds:
            raise ValueError(f"comm_type must be one of {', '.join(kinds)}, not {comm_type!r}")
        measure, group = kinds[comm_type]
        collectives.barrier(group)  # connecting its ranks is not part of the time
        for nbytes, limit in (size_and_time or _USUAL_SIZES).items():
            measure(round, zeros([nbytes // 4], "float32"), group, nbytes, limit)
