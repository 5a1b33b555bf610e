"""Models written as pipelines. There is one stage, which holds every layer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from oarlock import tensor as T
from oarlock.amp import GradScaler
from oarlock.core import pytree
from oarlock.core.notices import call_user
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor
from oarlock.distributed.environment import refuse_several_ranks
from oarlock.distributed.fleet.recomputation import recompute
from oarlock.distributed.fleet.strategy import DistributedStrategy
from oarlock.distributed.fleet.topology import CommunicateTopology, HybridCommunicateGroup
from oarlock.distributed.parallel import LayerWrapper
from oarlock.nn import Layer, LayerDict
from oarlock.optimizer import Optimizer
from oarlock.optimizer.lr import LRScheduler

__all__ = ["LayerDesc", "LocalSharedLayerDesc", "PipelineLayer", "PipelineParallel", "SharedLayerDesc"]

Flow: TypeAlias = Tensor | tuple[Tensor, ...]
"""What one layer hands to the next."""
Step: TypeAlias = Callable[[Flow], Flow]


class LayerDesc:
    """How to make a layer."""

    def __init__(self, layer_func: type[Layer], *inputs: object, **kwargs: object) -> None:
        if not (isinstance(layer_func, type) and issubclass(layer_func, Layer)):
            raise TypeError(f"a LayerDesc takes a subclass of Layer, not {layer_func!r}")
        self.layer_func, self.inputs, self.kwargs = layer_func, inputs, kwargs

    def build_layer(self) -> Layer:
        return self.layer_func(*self.inputs, **self.kwargs)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        arguments = [*map(repr, self.inputs), *[f"{name}={value!r}" for name, value in self.kwargs.items()]]
        return f"{self.layer_func.__name__}({', '.join(arguments)})"


class SharedLayerDesc(LayerDesc):
    """All descriptions with one key stand for one layer, which `forward_func(layer, x)` may use in another way."""

    def __init__(
        self,
        key: str,
        layer_func: type[Layer],
        forward_func: Callable[[Layer, Flow], Flow] | None = None,
        shared_weight_attr: str | list[str] = "weight",
        *inputs: object,
        **kwargs: object,
    ) -> None:
        super().__init__(layer_func, *inputs, **kwargs)
        self.layer_name, self.forward_func = key, forward_func
        self.shared_weight_attr = [shared_weight_attr] if isinstance(shared_weight_attr, str) else shared_weight_attr


class LocalSharedLayerDesc(SharedLayerDesc):
    """A layer that is shared within a stage, as all are here."""


def _run(steps: Sequence[Step], flow: Flow) -> Flow:
    for step in steps:
        flow = call_user(step, flow)
    return flow


class PipelineLayer(Layer):
    """Layers, descriptions of layers and functions, applied in turn. Each run of `recompute_interval` is recomputed.

    `seg_method` and `recompute_ctx` say how stages share out layers and saved values, so one stage needs neither.
    """

    def __init__(
        self,
        layers: Sequence[LayerDesc | Step],
        num_stages: int | None = None,
        topology: CommunicateTopology | None = None,
        loss_fn: Callable[..., Tensor] | None = None,
        seg_method: str | list[int] = "uniform",
        recompute_interval: int = 0,
        recompute_ctx: dict[str, object] | None = None,
        num_virtual_pipeline_stages: int | None = None,
    ) -> None:
        super().__init__()
        if num_stages is None and topology is None:
            raise ValueError("a PipelineLayer needs num_stages or a topology")
        refuse_several_ranks("pipeline parallelism", max(num_stages or 1, topology.get_dim("pipe") if topology else 1))
        if (num_virtual_pipeline_stages or 1) > 1:
            raise NotImplementedError("virtual pipeline stages are not supported")
        self._layers_desc, self._topo, self._loss_fn = list(layers), topology, [loss_fn]
        self._num_stages, self._stage_id, self._recompute_interval = 1, 0, recompute_interval
        self.segment_parts = [0, len(layers)]
        self.shared_layers, self.local_shared_layers = LayerDict(), LayerDict()
        self.run_function = [self._built(str(number), item) for number, item in enumerate(layers)]

    def _built(self, name: str, item: LayerDesc | Step) -> Step:
        if isinstance(item, SharedLayerDesc):
            shared = self.local_shared_layers if isinstance(item, LocalSharedLayerDesc) else self.shared_layers
            if item.layer_name not in shared:
                shared[item.layer_name] = item.build_layer()
            layer = shared[item.layer_name]
            return layer if item.forward_func is None else functools.partial(item.forward_func, layer)
        step = item.build_layer() if isinstance(item, LayerDesc) else item
        if isinstance(step, Layer):
            self.add_sublayer(name, step)
        return step

    def get_stage_from_index(self, layer_idx: int) -> int:
        if not 0 <= layer_idx < len(self.run_function):
            raise IndexError(f"there is no layer {layer_idx} among {len(self.run_function)}")
        return 0

    def get_num_virtual_stages(self) -> int:
        return 1

    def forward(self, input: Flow) -> Flow:
        interval = self._recompute_interval
        if not interval:
            return _run(self.run_function, input)
        for start in range(0, len(self.run_function), interval):
            input = recompute(_run, self.run_function[start : start + interval], input)
        return input


class PipelineParallel(LayerWrapper):
    """Trains a `PipelineLayer` on batches, each in `accumulate_steps` equal parts."""

    def __init__(self, layers: PipelineLayer, hcg: HybridCommunicateGroup, strategy: DistributedStrategy) -> None:
        if not isinstance(layers, PipelineLayer):
            raise TypeError(f"PipelineParallel wraps a PipelineLayer, not {type(layers).__name__}")
        refuse_several_ranks("PipelineParallel", hcg.nranks)
        super().__init__(layers, "pipeline_parallel")
        self._hcg, self.num_stages, self.stage_id = hcg, 1, 0
        self.accumulate_steps = strategy.pipeline_configs["accumulate_steps"]

    def train_batch(
        self,
        data: Sequence[Flow],
        optimizer: Optimizer,
        lr_scheduler: LRScheduler | None = None,
        scaler: GradScaler | None = None,
    ) -> Tensor:
        """One step on inputs and labels. Returns the mean loss."""
        self._layers.train()
        scaler, losses = scaler or GradScaler(enable=False), []
        for inputs, labels in self._parts(data):
            loss = self._loss(inputs, labels) / self.accumulate_steps
            scaler.scale(loss).backward()
            losses.append(loss.detach())
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
        if lr_scheduler is not None:
            lr_scheduler.step()
        return T.add_n(losses)

    def eval_batch(self, data: Sequence[Flow], compute_loss: bool = False) -> Tensor | list[Flow]:
        """The mean loss, or else the output for each part."""
        self._layers.eval()
        with grad_mode(False):
            if compute_loss:
                mean: Tensor = T.add_n([self._loss(*part) for part in self._parts(data)]) / self.accumulate_steps
                return mean
            return [self(inputs) for inputs, _ in self._parts(data)]

    def _loss(self, inputs: Flow, labels: Flow) -> Tensor:
        if self._layers._loss_fn[0] is None:
            raise ValueError("the PipelineLayer has no loss_fn")
        loss: Tensor = call_user(self._layers._loss_fn[0], self(inputs), labels)
        return loss

    def _parts(self, data: Sequence[Flow]) -> Iterator[Any]:
        def part(number: int, leaf: object) -> object:
            return T.split(leaf, self.accumulate_steps)[number] if isinstance(leaf, Tensor) else leaf

        return (pytree.map_leaves(functools.partial(part, number), data) for number in range(self.accumulate_steps))
