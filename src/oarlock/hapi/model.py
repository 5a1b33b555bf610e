"""Model: training, evaluation and prediction loops around a network."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from oarlock.amp import GradScaler, auto_cast, decorate
from oarlock.core.argument_types import as_list
from oarlock.core.errors import warn
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Array, Tensor
from oarlock.distributed import DataParallel, get_rank, get_world_size, init_parallel_env
from oarlock.framework.io import load, save
from oarlock.framework.parameter import Parameter
from oarlock.hapi.batches import Shares, as_loader, as_tensors, step_count
from oarlock.hapi.callbacks import Callback, CallbackList, LRScheduler, ModelCheckpoint, ProgBarLogger
from oarlock.hapi.model_summary import summary
from oarlock.io import Dataset
from oarlock.io.sampler import positive_count
from oarlock.metric import Metric
from oarlock.nn import Layer
from oarlock.optimizer import Optimizer
from oarlock.support.structures import flatten


def _forward_parameters(network: Layer) -> list[inspect.Parameter]:
    """Those that can be passed by position, after `self`."""
    layer = network._layers if isinstance(network, DataParallel) else network
    parameters = list(inspect.signature(type(layer).forward).parameters.values())[1:]
    return [parameter for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]


def _in_forwards_order(network: Layer, specs: dict[str, Any]) -> list[Any]:
    names = [parameter.name for parameter in _forward_parameters(network)][: len(specs)]
    if set(names) != set(specs):
        raise ValueError(f"the inputs are named {list(specs)}, but the first parameters of forward are {names}")
    return [specs[name] for name in names]


class Model:
    """Trains and runs a network. Wrap the network in `jit.to_static` first to run it compiled.

    A batch is the network's inputs, then the labels; as in Paddle, a dict's fields go by their sorted keys.
    `inputs`, InputSpecs in a list or by name, says how many are inputs; by default as many as `forward` requires.
    On several ranks it trains data-parallel, and only rank 0 reports and saves.
    """

    def __init__(self, network: Layer, inputs: Any = None, labels: Any = None) -> None:
        self.network, self.stop_training = network, False
        self._inputs = _in_forwards_order(network, inputs) if isinstance(inputs, dict) else as_list(inputs)
        self._labels = as_list(labels)
        self._seen_inputs: list[tuple[list[Any], Any]] = []
        """The shape and dtype of each input of the latest batch."""
        self._shares = Shares()
        self._parallel = network if isinstance(network, DataParallel) else None
        init_parallel_env()
        self.prepare()

    def prepare(
        self,
        optimizer: Optimizer | None = None,
        loss: Callable[..., Any] | None = None,
        metrics: Metric | Sequence[Metric] | None = None,
        amp_configs: str | dict[str, Any] | None = None,
    ) -> None:
        """Set what training needs. `amp_configs` is a level, or a dict of `auto_cast` and `GradScaler` options."""
        if loss is not None and not callable(loss):
            raise TypeError(f"the loss must be a Layer or a function, not {type(loss).__name__}")
        if strays := [metric for metric in as_list(metrics) if not isinstance(metric, Metric)]:
            raise TypeError(f"metrics must be instances of Metric, not {strays[0]!r}")
        self._optimizer, self._loss, self._metrics = optimizer, loss, as_list(metrics)
        options = amp_configs if isinstance(amp_configs, dict) else {"level": amp_configs or "O0"}
        self._prepare_amp({"level": "O1"} | options)
        if optimizer is not None and self._parallel is None and get_world_size() > 1:
            self._parallel = DataParallel(self.network)

    def _prepare_amp(self, options: dict[str, Any]) -> None:
        """`auto_cast` gets the options that it knows, and the scaler the rest."""
        casting = {name: options.pop(name) for name in inspect.signature(auto_cast).parameters if name in options}
        self._auto_cast = auto_cast(**casting)
        self._scaler = GradScaler(casting["level"] != "O0", **options)
        if casting["level"] == "O2":
            decorate(self.network, self._optimizer, "O2", casting.get("dtype", "float16"))

    def parameters(self, *args: bool, **kwargs: bool) -> list[Parameter]:
        """The network's parameters."""
        return self.network.parameters(*args, **kwargs)

    def train_batch(self, inputs: object, labels: object = None, update: bool = True) -> Any:
        """One step. Returns the losses or, with metrics, (losses, metrics). `update=False` only adds up gradients."""
        if self._optimizer is None or self._loss is None:
            raise RuntimeError("training needs an optimizer and a loss: call prepare(optimizer, loss) first")
        with (
            grad_mode(True),
            contextlib.nullcontext() if update or self._parallel is None else self._parallel.no_sync(),
        ):
            outputs, labels = self._forward(inputs, training=True), as_tensors(labels)
            losses = self._losses(outputs, labels)
            self._scaler.scale(sum(losses[1:], losses[0])).backward()
        if update:
            self._scaler.step(self._optimizer)
            self._scaler.update()
            self._optimizer.clear_grad()
        return self._report(losses, outputs, labels)

    def eval_batch(self, inputs: object, labels: object = None) -> Any:
        """The losses and metrics of one batch, in evaluation mode."""
        with grad_mode(False):
            outputs, labels = self._shares.joined(self._forward(inputs, training=False), as_tensors(labels))
            return self._report(self._losses(outputs, labels), outputs, labels)

    def predict_batch(self, inputs: object) -> list[Array]:
        """The network's outputs for one batch, in evaluation mode."""
        with grad_mode(False):
            (outputs,) = self._shares.joined(self._forward(inputs, training=False))
            return [output.numpy() for output in outputs]

    def _forward(self, inputs: object, *, training: bool) -> list[Any]:
        if any(layer.training != training for layer in self.network.sublayers(include_self=True)):
            if training:
                self.network.train()
            else:
                self.network.eval()
        inputs = as_tensors(inputs)
        self._seen_inputs = [(item.shape, item.dtype) for item in inputs if isinstance(item, Tensor)]
        with self._auto_cast:
            return as_list(self.network(*inputs))

    def _losses(self, outputs: list[Any], labels: list[object]) -> list[Tensor]:
        with self._auto_cast:
            return [] if self._loss is None else as_list(self._loss(*outputs, *labels))

    def _report(self, losses: list[Tensor], outputs: list[Any], labels: list[object]) -> Any:
        with grad_mode(False):
            computed = [as_list(metric.compute(*outputs, *labels)) for metric in self._metrics]
        figures = [metric.update(*[t.numpy() for t in parts]) for metric, parts in zip(self._metrics, computed)]
        arrays = [loss.numpy() for loss in losses]
        return (arrays, figures) if arrays and figures else arrays or figures

    def _split(self, batch: object) -> tuple[list[Any], list[Any]]:
        """A batch's inputs and its labels."""
        fields, count = flatten(batch), len(self._inputs)
        if not count:
            count = sum(parameter.default is parameter.empty for parameter in _forward_parameters(self.network)) or 1
        return fields[:count], fields[count:]

    def _metric_names(self) -> list[str]:
        names = [name for metric in self._metrics for name in as_list(metric.name())]
        return names if self._loss is None else ["loss", *names]

    def _epoch(
        self, kind: str, batches: Iterable[object], callbacks: CallbackList, run: Callable[[int, Any, Any], Any]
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
                figures += [figure for metric in self._metrics for figure in as_list(metric.accumulate())]
                logs.update(zip(self._metric_names(), figures, strict=True))
            logs.update(step=step, batch_size=len(inputs[0]))
            callbacks.send(f"on_{kind}_batch_end", step, logs)
            if kind == "train" and self.stop_training:
                break
        return logs

    @contextlib.contextmanager
    def _joining_shares(self, loader: Iterable[object]) -> Iterator[None]:
        self._shares = Shares(loader)
        try:
            yield
        finally:
            self._shares = Shares()

    def _callbacks(
        self, given: Callback | Sequence[Callback] | None, defaults: Sequence[Callback], **params: object
    ) -> CallbackList:
        chosen = as_list(given)
        chosen = [default for default in defaults if not any(isinstance(c, type(default)) for c in chosen)] + chosen
        chosen = [callback for callback in chosen if get_rank() == 0 or not isinstance(callback, ProgBarLogger)]
        chosen.sort(key=lambda callback: isinstance(callback, LRScheduler))  # so the others see the rate just used
        return CallbackList(chosen, self, params | {"metrics": self._metric_names()})

    def fit(
        self,
        train_data: Dataset | Iterable[object] | None = None,
        eval_data: Dataset | Iterable[object] | None = None,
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
        callbacks: Callback | Sequence[Callback] | None = None,
        accumulate_grad_batches: int = 1,
        num_iters: int | None = None,
    ) -> None:
        """Train for `epochs`, or for `num_iters` batches. `batch_size` may be a pair, for training and evaluation."""
        positive_count("accumulate_grad_batches", accumulate_grad_batches)
        if num_iters is not None:
            positive_count("num_iters", num_iters)
        if eval_data is not None:
            positive_count("eval_freq", eval_freq)
        sizes = as_list(batch_size)
        if len(sizes) not in (1, 2):
            raise ValueError(f"batch_size must be one size, or a pair for training and evaluation, not {batch_size}")
        loader = as_loader(train_data, sizes[0], num_workers, shuffle, drop_last)
        held_out = None if eval_data is None else as_loader(eval_data, sizes[-1], num_workers)
        steps, taken = step_count(loader, num_iters), 0
        if num_iters is not None and steps:
            epochs = -(-num_iters // steps)
        defaults = [ProgBarLogger(log_freq, verbose), ModelCheckpoint(save_freq, save_dir), LRScheduler()]
        events = self._callbacks(
            callbacks, defaults, batch_size=sizes[0], epochs=epochs, steps=steps, verbose=verbose, save_dir=save_dir
        )

        def train(step: int, inputs: object, labels: object) -> Any:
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
            if not logs:
                warn(f"epoch {epoch + 1} had no batches: the data is empty, or used up")
            events.send("on_epoch_end", epoch, logs)
            if held_out is not None and epoch % eval_freq == 0:
                self._evaluate(held_out, events, None)
            if self.stop_training:
                break
        events.send("on_train_end", logs)

    def evaluate(
        self,
        eval_data: Dataset | Iterable[object],
        batch_size: int = 1,
        log_freq: int = 10,
        verbose: int = 2,
        num_workers: int = 0,
        callbacks: Callback | Sequence[Callback] | None = None,
        num_iters: int | None = None,
    ) -> dict[str, Any]:
        """The metrics over all the data and, as in Paddle, the loss of its last batch."""
        events = self._callbacks(callbacks, [ProgBarLogger(log_freq, verbose)], verbose=verbose)
        logs = self._evaluate(as_loader(eval_data, batch_size, num_workers), events, num_iters)
        if not logs:
            raise ValueError("there is no data to evaluate")
        return {name: logs[name] for name in self._metric_names()}

    def _evaluate(self, loader: Iterable[object], events: CallbackList, limit: int | None) -> dict[str, Any]:
        events.send("on_eval_begin", {"steps": step_count(loader, limit), "metrics": self._metric_names()})
        batches: Iterator[object] = itertools.islice(loader, limit)
        with self._joining_shares(loader):
            logs = self._epoch("eval", batches, events, lambda step, inputs, labels: self.eval_batch(inputs, labels))
        events.send("on_eval_end", logs)
        return logs

    def predict(
        self,
        test_data: Dataset | Iterable[object],
        batch_size: int = 1,
        num_workers: int = 0,
        stack_outputs: bool = False,
        verbose: int = 1,
        callbacks: Callback | Sequence[Callback] | None = None,
    ) -> list[Any]:
        """For each output of the network, its array for each batch, or with `stack_outputs` one array for all."""
        loader = as_loader(test_data, batch_size, num_workers)
        events = self._callbacks(callbacks, [ProgBarLogger(verbose=verbose)], verbose=verbose)
        results: list[list[Array]] = []
        events.send("on_predict_begin", {"steps": step_count(loader)})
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
        for suffix, owner in self._training_state().items():
            if state := owner.state_dict():
                save(state, f"{path}.{suffix}")

    def load(self, path: str, skip_mismatch: bool = False, reset_optimizer: bool = False) -> None:
        """Read what `save` wrote. `skip_mismatch` warns about, and skips, parameters that do not fit."""
        stem, suffix = os.path.splitext(path)
        stem = stem if suffix in (".pdparams", ".pdopt") else os.fspath(path)
        saved, state = load(f"{stem}.pdparams"), dict(self.network.state_dict())
        for key, param in state.items():
            if key not in saved:
                problem = f"{key} is not in {stem}.pdparams"
            elif list(saved[key].shape) != param.shape:
                problem = f"{key} has shape {param.shape}, but {stem}.pdparams has {saved[key].shape}"
            else:
                state[key] = saved[key]
                continue
            if not skip_mismatch:
                raise ValueError(problem)
            warn(f"{problem}; skipping it")
        self.network.set_state_dict(state)
        if reset_optimizer:
            return
        for suffix, owner in self._training_state().items():
            if os.path.exists(f"{stem}.{suffix}"):
                owner.load_state_dict(load(f"{stem}.{suffix}"))

    def _training_state(self) -> dict[str, Any]:
        """What is saved beside the weights, by its file's suffix."""
        owners = {"pdopt": self._optimizer, "pdscaler": self._scaler}
        return {suffix: owner for suffix, owner in owners.items() if owner is not None}

    def summary(self, input_size: Any = None, dtype: Any = None) -> dict[str, int]:
        """Print the network's layers, and return its numbers of parameters."""
        if input_size is None and not self._inputs:
            raise ValueError("summary needs an input_size, as this Model was given no InputSpecs")
        return summary(self.network, self._inputs if input_size is None else input_size, dtype)
