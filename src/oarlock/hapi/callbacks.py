"""Hooks into `Model.fit`, `evaluate` and `predict`."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from tqdm import tqdm

from oarlock.core.errors import warn
from oarlock.optimizer import lr

Logs: TypeAlias = Any
"""A dict of the latest loss and metrics, `step` and `batch_size`."""


class Callback:
    """Override the events that you need. `self.model` is the Model, and `self.params` describes the run."""

    model: Any = None
    params: Any = None

    def set_params(self, params: dict[str, object]) -> None:
        self.params = params

    def set_model(self, model: Any) -> None:
        self.model = model

    def on_train_begin(self, logs: Logs = None) -> None:
        """Before training."""

    def on_train_end(self, logs: Logs = None) -> None:
        """After training."""

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        """Before each epoch of training."""

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        """After each epoch of training."""

    def on_train_batch_begin(self, step: int, logs: Logs = None) -> None:
        """Before each batch of training."""

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        """After each batch of training."""

    def on_eval_begin(self, logs: Logs = None) -> None:
        """Before an evaluation."""

    def on_eval_end(self, logs: Logs = None) -> None:
        """After an evaluation."""

    def on_eval_batch_begin(self, step: int, logs: Logs = None) -> None:
        """Before each batch of an evaluation."""

    def on_eval_batch_end(self, step: int, logs: Logs = None) -> None:
        """After each batch of an evaluation."""

    def on_predict_begin(self, logs: Logs = None) -> None:
        """Before a prediction."""

    def on_predict_end(self, logs: Logs = None) -> None:
        """After a prediction."""

    def on_predict_batch_begin(self, step: int, logs: Logs = None) -> None:
        """Before each batch of a prediction."""

    def on_predict_batch_end(self, step: int, logs: Logs = None) -> None:
        """After each batch of a prediction."""


class CallbackList:
    """Sends each event to every callback."""

    def __init__(self, callbacks: Sequence[Callback], model: Any, params: dict[str, object]) -> None:
        self.callbacks = callbacks
        self.send("set_model", model)
        self.send("set_params", params)

    def send(self, method: str, *args: object) -> None:
        for callback in self.callbacks:
            getattr(callback, method)(*args)


class ProgBarLogger(Callback):
    """Shows the loss and metrics every `log_freq` steps: not at all (`verbose` 0), on a bar (1) or as lines (2)."""

    def __init__(self, log_freq: int = 1, verbose: int = 2) -> None:
        if log_freq < 1 or verbose not in (0, 1, 2):
            raise ValueError(f"log_freq must be positive and verbose 0, 1 or 2, not {log_freq} and {verbose}")
        self.log_freq, self.verbose = log_freq, verbose
        self._bar: Any = None
        self._steps: int | None = None

    def _begin(self, title: str, steps: int | None) -> None:
        self._steps = steps
        if self.verbose == 1:
            self._bar = tqdm(desc=title, total=steps, unit="step")
        elif self.verbose == 2:
            print(title, flush=True)

    def _figures(self, logs: Logs) -> str:
        names = [name for name in self.params["metrics"] if name in logs]
        return " - ".join(f"{name}: {' '.join(f'{x:.4f}' for x in np.ravel(logs[name]))}" for name in names)

    def _advance(self, step: int, logs: Logs = None) -> None:
        is_due = (step + 1) % self.log_freq == 0 or step + 1 == self._steps
        if self.verbose == 1:
            if is_due:
                self._bar.set_postfix_str(self._figures(logs), refresh=False)
            self._bar.update()
        elif self.verbose == 2 and is_due:
            print(f"step {step + 1}/{self._steps or '?'} - {self._figures(logs)}".rstrip(" -"), flush=True)

    def _end(self, logs: Logs = None) -> None:
        if self.verbose == 1:
            self._bar.set_postfix_str(self._figures(logs), refresh=False)
            self._bar.close()

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._begin(f"Epoch {epoch + 1}/{self.params['epochs']}", self.params["steps"])

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._end(logs)

    def on_eval_begin(self, logs: Logs = None) -> None:
        self._begin("Eval", logs["steps"])

    def on_predict_begin(self, logs: Logs = None) -> None:
        self._begin("Predict", logs["steps"])

    on_train_batch_end = on_eval_batch_end = on_predict_batch_end = _advance
    on_eval_end = on_predict_end = _end


class ModelCheckpoint(Callback):
    """Saves the model as `save_dir/<epoch>` every `save_freq` epochs, and as `save_dir/final`."""

    def __init__(self, save_freq: int = 1, save_dir: str | None = None) -> None:
        if save_dir and save_freq < 1:
            raise ValueError(f"save_freq must be positive, not {save_freq}")
        self.save_freq, self.save_dir = save_freq, save_dir

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if self.save_dir and epoch % self.save_freq == 0:
            self.model.save(os.path.join(self.save_dir, str(epoch)))

    def on_train_end(self, logs: Logs = None) -> None:
        if self.save_dir:
            self.model.save(os.path.join(self.save_dir, "final"))


class LRScheduler(Callback):
    """Steps the optimizer's scheduler after each batch, or after each epoch."""

    def __init__(self, by_step: bool = True, by_epoch: bool = False) -> None:
        if by_step and by_epoch:
            raise ValueError("choose one of by_step and by_epoch")
        self.by_step, self.by_epoch = by_step, by_epoch

    def _step(self) -> None:
        if isinstance(schedule := self.model._optimizer._learning_rate, lr.LRScheduler):
            schedule.step()

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        if self.by_step:
            self._step()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if self.by_epoch:
            self._step()


class _Monitor(Callback):
    """Watches one figure of each evaluation. In mode "auto", higher is better only if its name has "acc"."""

    def __init__(self, monitor: str, mode: str, min_delta: float, patience: int, verbose: int) -> None:
        if mode not in ("auto", "min", "max"):
            raise ValueError(f"mode must be 'auto', 'min' or 'max', not {mode!r}")
        self.monitor, self.min_delta, self.patience, self.verbose = monitor, abs(min_delta), patience, verbose
        self._sign = -1 if mode == "max" or (mode == "auto" and "acc" in monitor) else 1
        self.best_value, self.wait = self._sign * math.inf, 0

    def on_train_begin(self, logs: Logs = None) -> None:
        self.best_value, self.wait = self._sign * math.inf, 0

    def _improved(self, logs: Logs) -> bool | None:
        """Note a new figure. None if the logs lack it."""
        if not logs or self.monitor not in logs:
            warn(f"{type(self).__name__} watches {self.monitor!r}, which was not measured")
            return None
        current = float(np.ravel(logs[self.monitor])[0])
        improved = self._sign * (self.best_value - current) > self.min_delta
        self.best_value, self.wait = (current, 0) if improved else (self.best_value, self.wait + 1)
        return improved


class EarlyStopping(_Monitor):
    """Ends training after `patience` evaluations without improvement. Saves the best as `best_model` in `save_dir`."""

    def __init__(
        self,
        monitor: str = "loss",
        mode: str = "auto",
        patience: int = 0,
        verbose: int = 1,
        min_delta: float = 0,
        baseline: float | None = None,
        save_best_model: bool = True,
    ) -> None:
        super().__init__(monitor, mode, min_delta, patience, verbose)
        self.baseline, self.save_best_model = baseline, save_best_model

    def on_train_begin(self, logs: Logs = None) -> None:
        super().on_train_begin(logs)
        if self.baseline is not None:
            self.best_value = self.baseline

    def on_eval_end(self, logs: Logs = None) -> None:
        improved = self._improved(logs)
        if improved and self.save_best_model and (folder := self.params.get("save_dir")):
            self.model.save(os.path.join(folder, "best_model"))
        if improved is False and self.wait >= self.patience:
            self.model.stop_training = True
            if self.verbose:
                print(f"Stopping early; the best {self.monitor} was {self.best_value:.4f}.")


class ReduceLROnPlateau(_Monitor):
    """Multiplies a float learning rate by `factor` after `patience` evaluations without improvement."""

    def __init__(
        self,
        monitor: str = "loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 1,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0,
    ) -> None:
        if factor >= 1:
            raise ValueError(f"factor must be less than 1, not {factor}")
        super().__init__(monitor, mode, min_delta, patience, verbose)
        self.factor, self.cooldown, self.min_lr, self.cooldown_counter = factor, cooldown, min_lr, 0

    def in_cooldown(self) -> bool:
        """Whether it is still waiting after its last reduction."""
        return self.cooldown_counter > 0

    def on_eval_end(self, logs: Logs = None) -> None:
        optimizer = self.model._optimizer
        if isinstance(optimizer._learning_rate, lr.LRScheduler):
            warn("ReduceLROnPlateau does nothing while a scheduler sets the learning rate")
            return
        if self.in_cooldown():
            self.cooldown_counter, self.wait = self.cooldown_counter - 1, 0
        is_stuck = self._improved(logs) is False and not self.in_cooldown() and self.wait >= self.patience
        if is_stuck and optimizer.get_lr() > self.min_lr:
            optimizer.set_lr(max(optimizer.get_lr() * self.factor, self.min_lr))
            self.cooldown_counter, self.wait = self.cooldown, 0
            if self.verbose:
                print(f"Reducing the learning rate to {optimizer.get_lr()}.")
