"""Model: training, evaluation and prediction loops around a network."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from oarlock.amp import GradScaler, auto_cast, decorate
from oarlock.core import pytree
from oarlock.core.conversion import as_tensor
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Array, Tensor
from oarlock.distributed import DataParallel, all_gather_object, get_rank, get_world_size, init_parallel_env
from oarlock.framework.io import load, save
from oarlock.hapi.callbacks import Callback, CallbackList, LRScheduler, ModelCheckpoint, ProgBarLogger
from oarlock.hapi.model_summary import summary
from oarlock.io import DataLoader, Dataset, DistributedBatchSampler, IterableDataset
from oarlock.metric import Metric
from oarlock.nn import Layer


def _listed(items: Any) -> list[Any]:
    return [] if items is None else list(items) if isinstance(items, list | tuple) else [items]


def _tensors(items: Any) -> list[Any]:
    return [as_tensor(item) if isinstance(item, np.ndarray) else item for item in _listed(items)]


def _loader(data: Any, batch_size: int, num_workers: int, shuffle: bool = False, drop_last: bool = False) -> Any:
    if isinstance(data, IterableDataset):
        return DataLoader(data, batch_size=batch_size, drop_last=drop_last, num_workers=num_workers)
    if isinstance(data, Dataset):
        sampler = DistributedBatchSampler(data, batch_size, shuffle=shuffle, drop_last=drop_last)
        return DataLoader(data, batch_sampler=sampler, num_workers=num_workers)
    if not isinstance(data, Iterable):
        raise TypeError(f"the data must be a Dataset or a DataLoader, not {type(data).__name__}")
    return data


def _length(loader: Any, limit: int | None = None) -> int | None:
    try:
        return len(loader) if limit is None else min(len(loader), limit)
    except TypeError:
        return None


class _Shares:
    """Puts the ranks' shares of each batch together again, without the samples that were repeated to even them out."""

    def __init__(self, loader: Any = None) -> None:
        sampler = getattr(loader, "batch_sampler", None)
        is_shared = isinstance(sampler, DistributedBatchSampler) and sampler.nranks == get_world_size() > 1
        self.samples_left = len(loader.dataset) if is_shared else None

    def joined(self, *groups: list[Any]) -> Sequence[list[Any]]:
        if self.samples_left is None:
            return groups
        shares: list[Any] = []
        all_gather_object(shares, [[np.atleast_1d(tensor.numpy()) for tensor in group] for group in groups])
        whole = [[np.concatenate(parts)[: self.samples_left] for parts in zip(*group)] for group in zip(*shares)]
        self.samples_left -= len(whole[0][0])
        return [_tensors(group) for group in whole]


class Model:
    """Trains and runs a network. Wrap the network in `jit.to_static` first to run it compiled.

    A batch is the network's inputs, then the labels. `inputs`, a list of InputSpec, says how many are inputs;
    by default as many as `forward` requires.
    On several ranks it trains data-parallel, and only rank 0 reports and saves.
    """

    def __init__(self, network: Layer, inputs: Any = None, labels: Any = None) -> None:
        self.network, self.stop_training = network, False
        self._inputs = list(inputs.values()) if isinstance(inputs, dict) else _listed(inputs)
        self._labels = _listed(labels)
        self._seen_inputs: list[tuple[list[Any], Any]] = []
        """The shape and dtype of each input of the latest batch."""
        self._shares = _Shares()
        self._parallel = network if isinstance(network, DataParallel) else None
        init_parallel_env()
        self.prepare()

    def prepare(
        self,
        optimizer: Any = None,
        loss: Callable[..., Any] | None = None,
        metrics: Metric | Sequence[Metric] | None = None,
        amp_configs: str | dict[str, Any] | None = None,
    ) -> None:
        """Set what training needs. `amp_configs` is a level, or a dict of `auto_cast` and `GradScaler` options."""
        if loss is not None and not callable(loss):
            raise TypeError(f"the loss must be a Layer or a function, not {type(loss).__name__}")
        if strays := [metric for metric in _listed(metrics) if not isinstance(metric, Metric)]:
            raise TypeError(f"metrics must be instances of Metric, not {strays[0]!r}")
        self._optimizer, self._loss, self._metrics = optimizer, loss, _listed(metrics)
        options: Any = (
            {"level": amp_configs or "O0"} if not isinstance(amp_configs, dict) else {"level": "O1"} | amp_configs
        )
        casting = {name: options.pop(name) for name in inspect.signature(auto_cast).parameters if name in options}
        self._auto_cast = auto_cast(**casting)
        self._scaler = GradScaler(casting["level"] != "O0", **options)
        if casting["level"] == "O2":
            decorate(self.network, optimizer, "O2", casting.get("dtype", "float16"))
        if optimizer is not None and self._parallel is None and get_world_size() > 1:
            self._parallel = DataParallel(self.network)

    def parameters(self, *args: Any, **kwargs: Any) -> list[Any]:
        """The network's parameters."""
        return self.network.parameters(*args, **kwargs)

    def train_batch(self, inputs: Any, labels: Any = None, update: bool = True) -> Any:
        """One step. Returns the losses or, with metrics, (losses, metrics). `update=False` only adds up gradients."""
        if self._optimizer is None or self._loss is None:
            raise RuntimeError("training needs an optimizer and a loss: call prepare(optimizer, loss) first")
        with (
            grad_mode(True),
            contextlib.nullcontext() if update or self._parallel is None else self._parallel.no_sync(),
        ):
            outputs, labels = self._forward(inputs, training=True), _tensors(labels)
            losses = self._losses(outputs, labels)
            self._scaler.scale(sum(losses[1:], losses[0])).backward()
        if update:
            self._scaler.step(self._optimizer)
            self._scaler.update()
            self._optimizer.clear_grad()
        return self._report(losses, outputs, labels)

    def eval_batch(self, inputs: Any, labels: Any = None) -> Any:
        """The losses and metrics of one batch, in evaluation mode."""
        with grad_mode(False):
            outputs, labels = self._shares.joined(self._forward(inputs, training=False), _tensors(labels))
            return self._report(self._losses(outputs, labels), outputs, labels)

    def predict_batch(self, inputs: Any) -> list[Array]:
        """The network's outputs for one batch, in evaluation mode."""
        with grad_mode(False):
            (outputs,) = self._shares.joined(self._forward(inputs, training=False))
            return [output.numpy() for output in outputs]

    def _forward(self, inputs: Any, *, training: bool) -> list[Any]:
        if any(layer.training != training for layer in self.network.sublayers(include_self=True)):
            self.network.train() if training else self.network.eval()
        inputs = _tensors(inputs)
        self._seen_inputs = [(item.shape, item.dtype) for item in inputs if isinstance(item, Tensor)]
        with self._auto_cast:
            return _listed(self.network(*inputs))

    def _losses(self, outputs: list[Any], labels: list[Any]) -> list[Tensor]:
        with self._auto_cast:
            return [] if self._loss is None else _listed(self._loss(*outputs, *labels))

    def _report(self, losses: list[Tensor], outputs: list[Any], labels: list[Any]) -> Any:
        with grad_mode(False):
            computed = [_listed(metric.compute(*outputs, *labels)) for metric in self._metrics]
        figures = [metric.update(*[t.numpy() for t in parts]) for metric, parts in zip(self._metrics, computed)]
        arrays = [loss.numpy() for loss in losses]
        return (arrays, figures) if arrays and figures else arrays or figures

    def _split(self, batch: Any) -> tuple[list[Any], list[Any]]:
        fields, count = list(pytree.leaves(batch)), len(self._inputs)
        if not count:
            network = self.network._layers if isinstance(self.network, DataParallel) else self.network
            parameters = list(inspect.signature(type(network).forward).parameters.values())[1:]
            count = sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) or 1
        return fields[:count], fields[count:]

    def _metric_names(self) -> list[str]:
        return ["loss"] * (self._loss is not None) + [name for m in self._metrics for name in _listed(m.name())]

    def _epoch(
        self, kind: str, batches: Iterable[Any], callbacks: CallbackList, run: Callable[[int, Any, Any], Any]
    ) -> dict[str, Any]:
        """Call `run(step, inputs, labels)` on each batch, and return the last logs."""
        logs: dict[str, Any] = {}
        for metric in self._metrics:
            metric.reset()
        for step, batch in enumerate(batches):
            inputs, labels = self._split(batch)
            callbacks.send(f"on_{kind}_batch_begin", step, logs)
            result = run(step, inputs, labels)
            if kind != "predict":
                losses = result[0] if self._metrics else result
                figures = [[float(loss.mean()) for loss in losses]] if self._loss is not None else []
                figures += [figure for metric in self._metrics for figure in _listed(metric.accumulate())]
                logs.update(zip(self._metric_names(), figures, strict=True))
            logs.update(step=step, batch_size=len(inputs[0]))
            callbacks.send(f"on_{kind}_batch_end", step, logs)
            if kind == "train" and self.stop_training:
                break
        return logs

    @contextlib.contextmanager
    def _joining_shares(self, loader: Any) -> Iterator[None]:
        self._shares = _Shares(loader)
        try:
            yield
        finally:
            self._shares = _Shares()

    def _callbacks(self, given: Any, defaults: Sequence[Callback], **params: Any) -> CallbackList:
        chosen = _listed(given)
        chosen = [default for default in defaults if not any(isinstance(c, type(default)) for c in chosen)] + chosen
        chosen = [callback for callback in chosen if get_rank() == 0 or not isinstance(callback, ProgBarLogger)]
        chosen.sort(key=lambda callback: isinstance(callback, LRScheduler))  # so the others see the rate just used
        return CallbackList(chosen, self, params | {"metrics": self._metric_names()})

    def fit(
        self,
        train_data: Any = None,
        eval_data: Any = None,
        batch_size: int | Sequence[int] = 1,
        epochs: int = 1,
        eval_freq: int = 1,
        log_freq: int = 10,
        save_dir: str | None = None,
        save_freq: int = 1,
        verbose: int = 2,
        drop_last: bool = False,
        shuffle: bool = True,
        num_workers: int = 0,
        callbacks: Any = None,
        accumulate_grad_batches: int = 1,
        num_iters: int | None = None,
    ) -> None:
        """Train for `epochs`, or for `num_iters` batches. `batch_size` may be a pair, for training and evaluation."""
        if accumulate_grad_batches < 1 or (num_iters is not None and num_iters < 1):
            raise ValueError("accumulate_grad_batches and num_iters must be positive")
        sizes = _listed(batch_size)
        loader = _loader(train_data, sizes[0], num_workers, shuffle, drop_last)
        held_out = None if eval_data is None else _loader(eval_data, sizes[-1], num_workers)
        steps, taken = _length(loader, num_iters), 0
        if num_iters is not None and steps:
            epochs = -(-num_iters // steps)
        defaults = [ProgBarLogger(log_freq, verbose), ModelCheckpoint(save_freq, save_dir), LRScheduler()]
        events = self._callbacks(
            callbacks, defaults, batch_size=sizes[0], epochs=epochs, steps=steps, verbose=verbose, save_dir=save_dir
        )

        def train(step: int, inputs: Any, labels: Any) -> Any:
            nonlocal taken
            taken += 1
            self.stop_training = self.stop_training or taken == num_iters
            update = (step + 1) % accumulate_grad_batches == 0 or step + 1 == steps or self.stop_training
            return self.train_batch(inputs, labels, update)

        self.stop_training = False
        logs: dict[str, Any] = {}
        events.send("on_train_begin", logs)
        for epoch in range(epochs):
            events.send("on_epoch_begin", epoch, {})
            logs = self._epoch("train", loader, events, train)
            events.send("on_epoch_end", epoch, logs)
            if held_out is not None and epoch % eval_freq == 0:
                self._evaluate(held_out, events, None)
            if self.stop_training:
                break
        events.send("on_train_end", logs)

    def evaluate(
        self,
        eval_data: Any,
        batch_size: int = 1,
        log_freq: int = 10,
        verbose: int = 2,
        num_workers: int = 0,
        callbacks: Any = None,
        num_iters: int | None = None,
    ) -> dict[str, Any]:
        """The metrics over all the data and, as in Paddle, the loss of its last batch."""
        events = self._callbacks(callbacks, [ProgBarLogger(log_freq, verbose)], verbose=verbose)
        logs = self._evaluate(_loader(eval_data, batch_size, num_workers), events, num_iters)
        if not logs:
            raise ValueError("there is no data to evaluate")
        return {name: logs[name] for name in self._metric_names()}

    def _evaluate(self, loader: Any, events: CallbackList, limit: int | None) -> dict[str, Any]:
        events.send("on_eval_begin", {"steps": _length(loader, limit), "metrics": self._metric_names()})
        batches: Iterator[Any] = itertools.islice(loader, limit)
        with self._joining_shares(loader):
            logs = self._epoch("eval", batches, events, lambda step, inputs, labels: self.eval_batch(inputs, labels))
        events.send("on_eval_end", logs)
        return logs

    def predict(
        self,
        test_data: Any,
        batch_size: int = 1,
        num_workers: int = 0,
        stack_outputs: bool = False,
        verbose: int = 1,
        callbacks: Any = None,
    ) -> list[Any]:
        """For each output of the network, its array for each batch, or with `stack_outputs` one array for all."""
        loader = _loader(test_data, batch_size, num_workers)
        events = self._callbacks(callbacks, [ProgBarLogger(verbose=verbose)], verbose=verbose)
        results: list[list[Array]] = []
        events.send("on_predict_begin", {"steps": _length(loader)})
        with self._joining_shares(loader):
            logs = self._epoch(
                "predict", loader, events, lambda step, inputs, _: results.append(self.predict_batch(inputs))
            )
        events.send("on_predict_end", logs)
        return [np.concatenate([*map(np.atleast_1d, parts)]) if stack_outputs else parts for parts in zip(*results)]

    def save(self, path: str, training: bool = True) -> None:
        """Write `path.pdparams` and `path.pdopt`, or with `training=False` a model for inference."""
        path = os.fspath(path)
        if get_rank() != 0:
            return
        if not training:
            from oarlock import jit
            from oarlock.static import InputSpec

            specs = self._inputs or [InputSpec([None, *shape[1:]], dtype) for shape, dtype in self._seen_inputs]
            if not specs:
                raise RuntimeError("saving for inference needs the inputs: give Model their InputSpecs, or run a batch")
            self.network.eval()
            return jit.save(self.network, path, input_spec=specs)
        save(self.network.state_dict(), f"{path}.pdparams")
        for suffix, owner in (("pdopt", self._optimizer), ("pdscaler", self._scaler)):
            if owner is not None and (state := owner.state_dict()):
                save(state, f"{path}.{suffix}")

    def load(self, path: str, skip_mismatch: bool = False, reset_optimizer: bool = False) -> None:
        """Read what `save` wrote. `skip_mismatch` warns about, and skips, parameters that do not fit."""
        stem, suffix = os.path.splitext(path)
        stem = stem if suffix in (".pdparams", ".pdopt") else os.fspath(path)
        saved, matched = load(f"{stem}.pdparams"), []
        for key, param in self.network.state_dict().items():
            if key in saved and list(saved[key].shape) == param.shape:
                matched.append((key, saved[key]))
                continue
            problem = (
                f"{key} has shape {param.shape}, but {stem}.pdparams has {saved[key].shape if key in saved else 'none'}"
            )
            if not skip_mismatch:
                raise ValueError(problem)
            warnings.warn(f"{problem}; skipping it", stacklevel=2)
        self.network.set_state_dict(self.network.state_dict() | dict(matched))
        for suffix, owner in () if reset_optimizer else (("pdopt", self._optimizer), ("pdscaler", self._scaler)):
            if owner is not None and os.path.exists(f"{stem}.{suffix}"):
                owner.load_state_dict(load(f"{stem}.{suffix}"))

    def summary(self, input_size: Any = None, dtype: Any = None) -> dict[str, int]:
        """Print the network's layers, and return its numbers of parameters."""
        if input_size is None and not self._inputs:
            raise ValueError("summary needs an input_size, as this Model was given no InputSpecs")
        return summary(self.network, self._inputs if input_size is None else input_size, dtype)
