"""Statistics that a static program keeps in variables from run to run."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, cast

from oarlock.core import primitives as P
from oarlock.core.conversion import astype
from oarlock.core.mutation import store
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor
from oarlock.framework.parameter import Parameter
from oarlock.static.building import create_global_var
from oarlock.static.program import Program, default_main_program, program_guard
from oarlock.support import unique_name
from oarlock.tensor.creation import ones_like

__all__ = ["ExponentialMovingAverage", "auc", "ctr_metric_bundle"]


def _area(positives: Tensor, negatives: Tensor) -> Tensor:
    positives, negatives = positives.astype("float64"), negatives.astype("float64")
    ordered_pairs = (positives * (negatives.cumsum(-1) - negatives / 2)).sum()
    return ordered_pairs / (positives.sum() * negatives.sum()).clip(min=1)


def _counters(rows: int, bins: int) -> Tensor:
    """Scripts reset these between passes by looking up their names."""
    return create_global_var([rows, bins], 0, "int64", persistable=True, name=unique_name.generate("_generated_var"))


def auc(
    input: Tensor,
    label: Tensor,
    curve: str = "ROC",
    num_thresholds: int = 4095,
    topk: int = 1,
    slide_steps: int = 1,
    ins_tag_weight: Tensor | None = None,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The area under the ROC curve over all runs and over the last `slide_steps`, and the histograms behind them."""
    if curve != "ROC" or topk != 1 or ins_tag_weight is not None:
        raise NotImplementedError("auc supports only curve='ROC' and topk=1, without ins_tag_weight")
    recent, total = [], []
    with grad_mode(False):
        bins = (input[:, -1] * num_thresholds).astype("int64")
        is_positive = (label.reshape([-1]) != 0).astype("int64")
        for counts in (is_positive, 1 - is_positive):
            empty = P.filled((num_thresholds + 1,), 0, bins.dtype)
            row = empty.index_add(bins, 0, counts).unsqueeze(0)
            total.append(_counters(1, num_thresholds + 1))
            store(total[-1], total[-1] + row)
            recent.append(_counters(max(slide_steps, 1), num_thresholds + 1))
            store(recent[-1], P.concatenate(recent[-1][1:], row, axis=0) if slide_steps else total[-1])
        return _area(*total), _area(*[rows.sum(0) for rows in recent]), [*recent, *total]


def ctr_metric_bundle(input: Tensor, label: Tensor, ins_tag_weight: Tensor | None = None) -> tuple[Tensor, ...]:
    """Sums over all runs: of squared errors, absolute errors, predictions, their sigmoids, labels, and examples."""
    if ins_tag_weight is not None:
        raise NotImplementedError("ctr_metric_bundle does not take ins_tag_weight")
    with grad_mode(False):
        predicted, clicks = input.astype("float32"), label.astype("float32")
        error = predicted - clicks
        terms = error * error, error.abs(), predicted, predicted.sigmoid(), clicks, ones_like(clicks)
        totals = tuple(create_global_var([1], 0, "float32", persistable=True) for _ in terms)
        for total, term in zip(totals, terms):
            store(total, total + term.sum())
    return totals


class ExponentialMovingAverage:
    """Running averages of the main program's parameters, which can stand in for them during evaluation."""

    def __init__(self, decay: float = 0.999, thres_steps: Tensor | None = None, name: str | None = None) -> None:
        """With `thres_steps`, the decay is at most `(1 + thres_steps) / (10 + thres_steps)`."""
        self._decay, self._thres_steps = decay, thres_steps

        def variable(like: Tensor, role: str) -> Tensor:
            label = unique_name.generate(f"{name or ''}{like.name}_{role}")
            return create_global_var(like.shape, 0, like.dtype, persistable=role == "ema", name=label)

        declared = cast("list[Parameter]", default_main_program().all_parameters())
        parameters = [cell for cell in declared if cell.do_model_average is not False]
        self._averages = [(cell, variable(cell, "ema")) for cell in parameters]
        self._weight = create_global_var([], 0, "float64", persistable=True)
        """The average of a constant 1, which corrects the others for having started at zero."""
        backups = [variable(cell, "backup") for cell in parameters]
        self.apply_program, self.restore_program = Program(), Program()
        with program_guard(self.apply_program), grad_mode(False):
            for (cell, average), backup in zip(self._averages, backups):
                store(backup, cell)
                store(cell, P.where(self._weight > 0, average / astype(self._weight, cell.dtype), cell))
        with program_guard(self.restore_program):
            for cell, backup in zip(parameters, backups):
                store(cell, backup)

    def update(self) -> None:
        """Add the averages' update to the main program."""
        with grad_mode(False):
            decay = P.scalar(self._decay, self._weight.dtype)
            if self._thres_steps is not None:
                steps = astype(self._thres_steps, decay.dtype).reshape([])
                decay = P.minimum(decay, (1 + steps) / (10 + steps))
            store(self._weight, self._weight * decay + (1 - decay))
            for cell, average in self._averages:
                store(average, average + (cell - average) * astype(1 - decay, cell.dtype))

    @contextlib.contextmanager
    def apply(self, executor: Any, need_restore: bool = True) -> Iterator[None]:
        """Put the averages in the parameters' place for the length of a `with`."""
        executor.run(self.apply_program)
        try:
            yield
        finally:
            if need_restore:
                self.restore(executor)

    def restore(self, executor: Any) -> None:
        """Give the parameters back the values that `apply` replaced."""
        executor.run(self.restore_program)
