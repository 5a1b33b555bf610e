"""Optimizers for ranks that hold copies of the weights, parts of them, or parts of the optimizer's state."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from oarlock.amp import GradScaler
from oarlock.comm.partitioned import sum_terms
from oarlock.comm.world import Ranks, all_ranks
from oarlock.core import primitives as P
from oarlock.core.autodiff.gradients import set_gradient, stored_gradient
from oarlock.core.autodiff.presence import with_presence
from oarlock.core.conversion import astype, widened
from oarlock.core.mutation import store
from oarlock.core.notices import call_user, observe
from oarlock.core.state import grad_mode, in_static_program
from oarlock.core.tensor import Tensor
from oarlock.distributed.buckets import average_gradients
from oarlock.distributed.collectives import broadcast
from oarlock.distributed.environment import Group, members
from oarlock.ir import dtypes
from oarlock.nn.clip import ClipGradBase, ClipGradByGlobalNorm, Pairs, squared_norm
from oarlock.optimizer import Optimizer


class OptimizerWrapper:
    """Has its own `step`. Its other attributes are those of `_inner_opt`."""

    def __init__(self, optimizer: Optimizer | OptimizerWrapper) -> None:
        if not isinstance(optimizer, Optimizer | OptimizerWrapper):
            raise TypeError(f"{type(self).__name__} wraps an Optimizer, not {type(optimizer).__name__}")
        vars(self)["_inner_opt"] = optimizer

    def __getattr__(self, name: str) -> Any:
        if name == "_inner_opt":  # while it is being copied or unpickled
            raise AttributeError(name)
        return getattr(self._inner_opt, name)

    def __setattr__(self, name: str, value: object) -> None:
        optimizer = self._inner_opt
        while isinstance(optimizer, OptimizerWrapper):
            optimizer = optimizer._inner_opt
        if name in vars(optimizer):
            setattr(optimizer, name, value)
        else:
            super().__setattr__(name, value)

    @property
    def _fingerprint(self) -> object:
        return self._inner_opt._fingerprint

    def step(self) -> None:
        call_user(self._inner_opt.step)

    def minimize(
        self,
        loss: Tensor,
        startup_program: object = None,
        parameters: Sequence[Tensor | str] | None = None,
        no_grad_set: Iterable[Tensor | str] | None = None,
    ) -> tuple[list[object], Pairs]:
        """`step`, after `loss.backward()`."""
        if in_static_program():
            raise NotImplementedError(f"{type(self).__name__} does not work in static programs; use to_static")
        if any(option is not None for option in (startup_program, parameters, no_grad_set)):
            raise NotImplementedError(f"{type(self).__name__}.minimize takes only the loss")
        self.step()
        return [], self._inner_opt.backward(loss)


def _with_gradients(parameters: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    return Optimizer._pairs(list({id(parameter): parameter for parameter in parameters}.values()))


class JointClip(ClipGradBase):
    """Clipping by the global norm, for an optimizer that sees only part of the gradients. It is done ahead of the step.

    Parameters marked `is_distributed` are split among `ranks`, and the others are the same on all of them.
    """

    def __init__(self, clip: ClipGradByGlobalNorm, parameters: Sequence[Tensor], ranks: Ranks) -> None:
        self.clip_norm, self._parameters, self._ranks = clip.clip_norm, parameters, ranks

    def clip_in_place(self) -> None:
        pairs = _with_gradients([parameter for parameter in self._parameters if getattr(parameter, "need_clip", True)])
        with grad_mode(False):
            split = _sum_of_squares([grad for param, grad in pairs if getattr(param, "is_distributed", False)])
            whole = _sum_of_squares([grad for param, grad in pairs if not getattr(param, "is_distributed", False)])
            call_user(self._global_norm, split, whole)
            norm = P.sqrt(split + whole)
            scale = P.where(norm <= self.clip_norm, P.scalar(1, norm.dtype), self.clip_norm / norm)
            for parameter, grad in pairs:
                set_gradient(parameter, with_presence(astype(widened(grad) * scale, grad.dtype), grad.grad_presence))

    def _global_norm(self, split: Tensor, whole: Tensor) -> None:
        """Make this rank's two sums of squares those of the whole model. Projects wrap it, to log the norm."""
        store(split, sum_terms(split, self._ranks))

    def _dygraph_clip(self, params_grads: Pairs) -> Pairs:
        return params_grads


def _sum_of_squares(grads: Sequence[Tensor]) -> Tensor:
    return sum(map(squared_norm, grads), P.scalar(0, dtypes.float32).new_cell())


def join_clips(optimizer: Optimizer | OptimizerWrapper, ranks: Ranks) -> list[JointClip]:
    """Replace each of an optimizer's clips by the global norm with a `JointClip`."""
    groups = optimizer._groups() or [{"params": optimizer._all_parameters(), "grad_clip": optimizer._grad_clip}]
    clips = []
    for group in groups:
        if isinstance(clip := group["grad_clip"], ClipGradByGlobalNorm):
            clips.append(JointClip(clip, group["params"], ranks))
            group["grad_clip"] = clips[-1]
            if optimizer._grad_clip is clip:
                optimizer._grad_clip = clips[-1]
    return clips


class ShardedOptimizer(OptimizerWrapper):
    """Each rank of a group updates some of the parameters, keeps the state of only those, and hands out the results."""

    def __init__(self, optimizer: Optimizer | OptimizerWrapper, group: Group, model_ranks: Ranks) -> None:
        super().__init__(optimizer)
        self._group, self._clips = group, join_clips(optimizer, model_ranks)
        self._rank2params: dict[int, list[Tensor]] = {position: [] for position in range(group.nranks)}
        loads = [0] * group.nranks
        distinct = {id(parameter): parameter for parameter in optimizer._all_parameters()}.values()
        for parameter in sorted(distinct, key=lambda parameter: -math.prod(parameter.shape)):
            lightest = loads.index(min(loads))
            self._rank2params[lightest].append(parameter)
            loads[lightest] += math.prod(parameter.shape)
        self._param2rank = {param.name: at for at, share in self._rank2params.items() for param in share}

    def step(self) -> None:
        observe(self)
        average_gradients(self._all_parameters(), members(self._group))
        self.step_without_averaging()

    def step_without_averaging(self) -> None:
        observe(self)
        for clip in self._clips:
            clip.clip_in_place()
        self._update_own()
        for position, share in self._rank2params.items():
            for parameter in share:
                if not parameter.stop_gradient:
                    broadcast(parameter, self._group.ranks[position], self._group)

    def _update_own(self) -> None:
        others = [param for at, share in self._rank2params.items() if at != self._group.rank for param in share]
        hidden = [(parameter, stored_gradient(parameter)) for parameter in others]
        for parameter in others:
            set_gradient(parameter, None)
        try:
            super().step()
        finally:
            for parameter, grad in hidden:
                set_gradient(parameter, grad)


def _unscale_together(unscale: Callable[[Optimizer], None], optimizer: Optimizer) -> None:
    unscale(optimizer)
    pairs = _with_gradients(optimizer._all_parameters())
    with grad_mode(False):
        own = _sum_of_squares([grad * 0 for _, grad in pairs])  # NaN if any element is not finite
        poison = sum_terms(astype(own, dtypes.float32), all_ranks())
        for parameter, grad in pairs[:1]:
            set_gradient(parameter, with_presence(grad + astype(poison, grad.dtype), grad.grad_presence))


def distributed_scaler(scaler: GradScaler) -> GradScaler:
    """Make a scaler skip a step on all ranks if a gradient overflows on any."""
    if len(all_ranks()) > 1:
        vars(scaler)["_unscale"] = functools.partial(_unscale_together, scaler._unscale)
    return scaler
