"""DataParallel: each rank trains a copy of a network on its own data, and all take the mean of the gradients."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from oarlock.comm.world import Ranks
from oarlock.core.autodiff.gradients import backward_watchers
from oarlock.core.notices import call_user, effect, observe
from oarlock.core.tensor import Tensor
from oarlock.distributed.buckets import MEGABYTE, Reduction, plan_buckets
from oarlock.distributed.collectives import broadcast
from oarlock.distributed.environment import Group, get_world_size, members
from oarlock.nn.layer.layers import Layer

__all__ = ["DataParallel", "sync_params_buffers"]


def sync_params_buffers(
    model: Layer,
    comm_group: Group | None = None,
    src_rank: int = 0,
    is_model_parallel: bool = False,
    fuse_params: bool = True,
) -> None:
    """Give every rank the weights and buffers of one, but for those marked `no_sync`.

    `is_model_parallel` also spares those of which each rank holds its own part. `fuse_params` changes no result.
    """
    sync_tensors([*model.parameters(), *model.buffers()], comm_group, src_rank, is_model_parallel)


def sync_tensors(tensors: list[Tensor], comm_group: Group | None, src_rank: int, is_model_parallel: bool) -> None:
    for tensor in tensors:
        is_own = getattr(tensor, "no_sync", False) or (is_model_parallel and getattr(tensor, "is_distributed", False))
        if not is_own:
            broadcast(tensor, src_rank, comm_group)


class _Averaging:
    """Starts each bucket when backward has filled it, but in one order on all ranks."""

    _complete: set[int]
    _unsent: list[list[int]]

    def __init__(
        self, parameters: Sequence[Tensor], buckets: list[list[int]], ranks: Ranks, finds_unused: bool
    ) -> None:
        self.parameters, self.buckets, self.ranks, self.finds_unused = parameters, buckets, ranks, finds_unused
        self.is_paused = False
        self._numbers = {id(parameter): number for number, parameter in enumerate(parameters)}
        self._begin_round()
        backward_watchers.update({id(parameter): self for parameter in parameters})

    @property
    def _fingerprint(self) -> bool:
        return self.is_paused

    def gradient_is_complete(self, leaf: Tensor) -> None:
        observe(self)
        if self.is_paused:
            return
        number = self._numbers[id(leaf)]
        if number in self._complete:  # a backward inside this one, or one that failed, has been here: send all again
            self._complete, self._unsent = set(), list(self.buckets)
        self._complete.add(number)
        while self._unsent and all(n in self._complete or self.parameters[n].stop_gradient for n in self._unsent[0]):
            self._reduction.start(self._unsent.pop(0))

    def backward_has_ended(self) -> None:
        if not self.is_paused:
            reduction, unsent = self._reduction, self._unsent
            self._begin_round()
            for bucket in unsent:
                reduction.start(bucket)
            reduction.finish()

    def _begin_round(self) -> None:
        self._reduction = Reduction(self.parameters, self.ranks, len(self.ranks), self.finds_unused)
        self._complete = set()
        self._unsent = list(self.buckets)


class LayerWrapper(Layer):
    """Stands for another layer, whose keys it keeps, so that checkpoints load with or without it."""

    def __init__(self, layers: Layer, suffix: str) -> None:
        if not isinstance(layers, Layer):
            raise TypeError(f"{type(self).__name__} wraps a Layer, not {type(layers).__name__}")
        super().__init__(f"{layers.full_name()}_{suffix}")
        self._layers = layers

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return call_user(self._layers, *inputs, **kwargs)

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """That of the wrapped layer."""
        return self._layers.state_dict(*args, **kwargs)

    def set_state_dict(self, state_dict: Mapping[str, Any], use_structured_name: bool = True) -> Any:
        """Copy values into the wrapped layer."""
        return self._layers.set_state_dict(state_dict, use_structured_name)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """Copy values into the wrapped layer, checking the keys."""
        return self._layers.load_state_dict(state_dict, strict, assign)

    set_dict = load_dict = set_state_dict

    def sharded_state_dict(self, structured_name_prefix: str = "") -> Mapping[str, object]:
        """That of the wrapped layer."""
        state: Mapping[str, object] = self._layers.sharded_state_dict(structured_name_prefix)
        return state


class DataParallel(LayerWrapper):
    """Gives every rank the weights of the first, and averages the gradients over the ranks in each backward.

    `comm_buffer_size` is the size of a message in MB, and `last_comm_buffer_size` that of the last one, which holds the
    first layers' gradients. `find_unused_parameters` lets ranks use different parameters.
    """

    def __init__(
        self,
        layers: Layer,
        strategy: Group | None = None,
        comm_buffer_size: float = 25,
        last_comm_buffer_size: float = 1,
        find_unused_parameters: bool = False,
        group: Group | None = None,
    ) -> None:
        super().__init__(layers, "data_parallel")
        if strategy is not None and not isinstance(strategy, Group):
            raise NotImplementedError("DataParallel takes no strategy")
        self.find_unused_parameters, self.group = find_unused_parameters, group
        self._bucket_bytes = min(last_comm_buffer_size, comm_buffer_size) * MEGABYTE, comm_buffer_size * MEGABYTE
        if get_world_size(group) > 1:
            sync_params_buffers(layers, group, members(group)[0])
        self.init_reducer()

    def init_reducer(self) -> None:
        """Plan the averaging for the parameters that the layers have now. Call it after adding some."""
        parameters = self._layers.parameters() if get_world_size(self.group) > 1 else []
        shared = [p for p in parameters if p.dtype.is_inexact and not getattr(p, "no_sync", False)]
        buckets = plan_buckets(shared, *self._bucket_bytes)
        self._averaging = _Averaging(shared, buckets, members(self.group), self.find_unused_parameters)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Inside, backward only adds to this rank's gradients. The next one outside averages the totals."""
        effect("pauses the averaging of gradients")
        before, self._averaging.is_paused = self._averaging.is_paused, True
        try:
            yield
        finally:
            self._averaging.is_paused = before

    def scale_loss(self, loss: Tensor) -> Tensor:
        """The loss itself, as gradients are averaged rather than summed. Older scripts call it."""
        return loss

    def apply_collective_grads(self) -> None:
        """Nothing is left to do, as backward has averaged the gradients. Older scripts call it."""
