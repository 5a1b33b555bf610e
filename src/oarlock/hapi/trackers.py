"""Callbacks that send the loss and the metrics to a dashboard. Only the first rank does."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core.errors import warn
from oarlock.distributed import get_rank
from oarlock.hapi.callbacks import Callback, Logs
from oarlock.support.optional import try_import


class _Tracker(Callback):
    """Reports training figures by the batch, counted from 1, and evaluation figures by the epoch."""

    epoch = train_step = 0
    _is_fitting = False

    def _write(self, mode: str, step: int, figures: dict[str, float]) -> None:
        raise NotImplementedError

    def _close(self) -> None:
        raise NotImplementedError

    def _report(self, mode: str, step: int, logs: Logs) -> None:
        if get_rank() == 0:
            names = [name for name in self.params["metrics"] if name in (logs or {})]
            self._write(mode, step, {f"{mode}/{name}": float(np.ravel(logs[name])[0]) for name in names})

    def on_train_begin(self, logs: Logs = None) -> None:
        self._is_fitting, self.train_step = True, 0

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self.epoch = epoch

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        self.train_step += 1
        self._report("train", self.train_step, logs)

    def on_eval_end(self, logs: Logs = None) -> None:
        self._report("eval", self.epoch, logs)
        if not self._is_fitting:
            self._close()

    def on_train_end(self, logs: Logs = None) -> None:
        self._is_fitting = False
        self._close()


class VisualDL(_Tracker):
    """Writes a log for VisualDL into a folder."""

    def __init__(self, log_dir: str) -> None:
        self.log_dir = log_dir
        self.writer: Any = None

    def _write(self, mode: str, step: int, figures: dict[str, float]) -> None:
        if self.writer is None:
            self.writer = try_import("visualdl").LogWriter(self.log_dir)
        for tag, value in figures.items():
            self.writer.add_scalar(tag=tag, step=step, value=value)

    def _close(self) -> None:
        if self.writer is not None:
            self.writer.close()
            self.writer = None


class WandbCallback(_Tracker):
    """Logs to Weights & Biases. The arguments are those of `wandb.init`."""

    def __init__(
        self,
        project: str | None = None,
        entity: str | None = None,
        name: str | None = None,
        dir: str | None = None,
        mode: str | None = None,
        job_type: str | None = None,
        **kwargs: object,
    ) -> None:
        self.wandb = try_import("wandb")
        self.wandb_args = dict(
            project=project, entity=entity, name=name, dir=dir, mode=mode, job_type=job_type, **kwargs
        )
        self._run: Any = None
        self._open()  # now, so that the script can add to `wandb.config` before it trains

    def _open(self) -> None:
        if self._run is not None or get_rank() != 0:
            return
        if self.wandb.run is not None:
            warn("a wandb run is in progress, and is used; wandb.finish() ends it")
        self._run = self.wandb.run or self.wandb.init(**self.wandb_args)
        for figures, axis in (("train/*", "train/step"), ("eval/*", "epoch")):
            self._run.define_metric(axis)
            self._run.define_metric(figures, step_metric=axis)

    @property
    def run(self) -> Any:
        """The run that is logged to. None on any rank but the first."""
        self._open()
        return self._run

    def _write(self, mode: str, step: int, figures: dict[str, float]) -> None:
        self.run.log({"train/step" if mode == "train" else "epoch": step, **figures})

    def _close(self) -> None:
        if self._run is not None:
            self._run.finish()
            self._run = None
