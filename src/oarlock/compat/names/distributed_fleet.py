"""Private helpers of Paddle's fleet."""

from __future__ import annotations

import contextlib
import logging
import queue
import random
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

import numpy as np

from oarlock.core import pytree
from oarlock.core.errors import warn
from oarlock.core.tensor import Tensor
from oarlock.distributed.environment import refuse_several_ranks
from oarlock.distributed.fleet.hybrid import DygraphShardingOptimizer, obtain_optimizer_parameters_list
from oarlock.distributed.fleet.recomputation import RandomStates
from oarlock.distributed.fleet.rng import drawing_from
from oarlock.distributed.fleet.topology import HybridCommunicateGroup
from oarlock.distributed.optimizers import distributed_scaler
from oarlock.optimizer import Optimizer

logger = logging.getLogger("paddle.distributed.fleet")

_obtain_optimizer_parameters_list = obtain_optimizer_parameters_list
GroupShardedScaler = distributed_scaler


class DygraphShardingOptimizerV2(DygraphShardingOptimizer):
    """In Paddle it splits each parameter among the ranks."""

    def __init__(self, optimizer: Optimizer, hcg: HybridCommunicateGroup) -> None:
        refuse_several_ranks("sharding that splits parameters", hcg.get_sharding_parallel_world_size())
        super().__init__(optimizer, hcg)


def check_recompute_necessary(inputs: Iterable[object]) -> None:
    if all(leaf.stop_gradient for leaf in pytree.leaves(list(inputs)) if isinstance(leaf, Tensor)):
        warn("no input of the recomputed function needs a gradient")


@contextlib.contextmanager
def switch_rng_state_tracker(
    rng_state: list[Tensor],
    tracker: dict[str, list[Tensor]],
    numpy_state: Any = None,
    random_state: tuple[Any, ...] | None = None,
) -> Iterator[None]:
    states = RandomStates(tracker, numpy_state or np.random.get_state(), random_state or random.getstate())
    with drawing_from([cell.clone() for cell in rng_state]), states.restored():
        yield


class WeightGradStore:
    """Computations of weights' gradients, put off until later."""

    enabled = False
    cache: ClassVar[list[Callable[[], None]]] = []
    funcs_queue: ClassVar[queue.Queue[list[Callable[[], None]]]] = queue.Queue()

    @classmethod
    def put(cls, func: Callable[[], None]) -> None:
        cls.cache.append(func)

    @classmethod
    def flush(cls) -> None:
        cls.funcs_queue.put(cls.cache)
        cls.cache = []

    @classmethod
    def pop(cls) -> None:
        for function in cls.funcs_queue.get_nowait():
            function()

    @classmethod
    def clear(cls) -> None:
        cls.cache, cls.funcs_queue = [], queue.Queue()


class _Timer:
    def __init__(self, name: str) -> None:
        self.name = name
        self.reset()

    def reset(self) -> None:
        self.elapsed_, self.started_, self._since = 0.0, False, 0.0

    def start(self) -> None:
        self.started_, self._since = True, time.perf_counter()

    def stop(self) -> None:
        self.elapsed_, self.started_ = self.elapsed(reset=False), False

    def elapsed(self, reset: bool = True) -> float:
        now = time.perf_counter()
        seconds = self.elapsed_ + (now - self._since if self.started_ else 0)
        if reset:
            self.elapsed_, self._since = 0.0, now
        return seconds


_GPUEventTimer = _Timer


class Timers:
    def __init__(self) -> None:
        self.timers: dict[str, _Timer] = {}

    def __call__(self, name: str, use_event: bool = False) -> _Timer:
        return self.timers.setdefault(name, _Timer(name))

    def log(self, names: Iterable[str], normalizer: float = 1.0, reset: bool = True) -> None:
        times = [f"{name}: {self.timers[name].elapsed(reset) * 1000 / normalizer:.2f}" for name in names]
        print(" | ".join(["time (ms)", *times]), flush=True)


_timers: Timers | None = None


def set_timers() -> None:
    global _timers
    _timers = Timers()


def is_timer_initialized() -> bool:
    return _timers is not None


def get_timers() -> Timers:
    if _timers is None:
        raise AssertionError("call set_timers() first")
    return _timers
