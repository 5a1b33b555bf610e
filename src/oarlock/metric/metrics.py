"""The metrics. `compute` works on tensors and can be captured; `update` accumulates in Python."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.conversion import as_tensor, astype
from oarlock.core.mutation import store
from oarlock.core.notices import effect
from oarlock.core.shapes import choose_equal, expect_equal
from oarlock.core.tensor import Array, Tensor
from oarlock.core.views import without_gradient
from oarlock.ir import dtypes


def _rank_of_label(scores: Tensor, label: Tensor) -> Tensor:
    """How many classes come before the right one, as [..., 1]. Counting them needs no sort.

    A label that is no class, or whose score is NaN, gets the highest int64.
    """
    shape, axes = scores.ir_type.shape, (scores.ndim - 1,)
    problem = f"{scores.ir_type} scores need one label for each row, not {label.ir_type}"
    expect_equal(label.ir_type.numel, math.prod(shape[:-1]), problem)
    scores, label = without_gradient(scores), astype(P.reshape(label, shape=(*shape[:-1], 1)), dtypes.int64)
    classes = P.positions(shape, axes[0])
    own = P.reduce_sum(P.where(classes == label, scores, P.scalar(0, scores.dtype)), axes=axes)
    ahead = (scores > own) | ((scores == own) & (classes < label))
    is_valid = (label >= 0) & (label < scores.shape[-1]) & (own == own)
    never = P.scalar(np.iinfo(np.int64).max, dtypes.int64)
    return P.where(is_valid, P.reduce_sum(astype(ahead, dtypes.int64), axes=axes), never)


def accuracy(
    input: Tensor,
    label: Tensor,
    k: int = 1,
    correct: Tensor | None = None,
    total: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """The fraction of rows whose label is among the `k` highest scores. `correct` and `total` receive the counts."""
    if input.ndim != 2:
        raise ValueError(f"accuracy needs scores of shape [samples, classes], not {input.shape}")
    if not isinstance(k, Tensor) and k < 1:
        raise ValueError(f"k must be positive, not {k}")
    if not label.dtype.is_integer:
        raise TypeError(f"accuracy needs integer labels, not {label.dtype.label} ones")
    hits = P.reduce_sum(astype(_rank_of_label(input, label) < k, dtypes.int64), axes=(0, 1))
    hits, count = P.reshape(hits, shape=()), as_tensor(input.shape[0], dtypes.int64)
    for cell, value in ((correct, hits), (total, count)):
        if cell is not None:
            store(cell, P.reshape(astype(value, cell.dtype), shape=cell.ir_type.shape))
    return astype(hits, dtypes.float32) / astype(count, dtypes.float32)


def _data(item: Tensor | Array) -> Array:
    if not isinstance(item, Tensor | np.ndarray):
        raise ValueError(f"a metric takes tensors or arrays, not {type(item).__name__}")
    array = item.host_array("updates a metric") if isinstance(item, Tensor) else item
    effect("updates a metric")
    return array


class Metric(abc.ABC):
    """A figure accumulated over batches."""

    @abc.abstractmethod
    def reset(self) -> None:
        """Forget all batches."""

    @abc.abstractmethod
    def update(self, *args: Any) -> Any:
        """Add what `compute` returned for one batch."""

    @abc.abstractmethod
    def accumulate(self) -> Any:
        """The figure over all batches since `reset`."""

    @abc.abstractmethod
    def name(self) -> Any:
        """The figure's name, or a list of names."""

    def compute(self, *args: Any) -> Any:
        """Reduce a batch's outputs and labels with tensor operations, before `update` sees them."""
        return args


class Accuracy(Metric):
    """Top-k accuracy, for each k in `topk`."""

    total: list[float]
    count: list[int]

    def __init__(self, topk: Sequence[int] = (1,), name: str | None = None) -> None:
        if np.ndim(topk) != 1 or min(topk, default=0) < 1:
            raise ValueError(f"topk must be a sequence of positive integers, such as (1, 5), not {topk!r}")
        self.topk, self.maxk, stem = topk, max(topk), name or "acc"
        self._name = [stem] if self.maxk == 1 else [f"{stem}_top{k}" for k in topk]
        self.reset()

    def compute(self, pred: Tensor, label: Tensor, *args: Any) -> Tensor:
        """For each sample, a row with 1 at the rank of the right class. Labels are indices or one-hot rows."""
        if label.ndim == pred.ndim > 1 and not choose_equal(
            label.shape[-1:], [1], "Accuracy", assumed=False, problem="labels in a column of size 1 are indices"
        ):
            label = P.first_position(label, P.reduce_max(label, axes=(label.ndim - 1,)), label.ndim - 1)
        return astype(_rank_of_label(pred, label) == P.iota(size=self.maxk), dtypes.float32)

    def update(self, correct: Tensor | Array, *args: Any) -> Any:
        """Add a batch, and return its own accuracy."""
        rows = _data(correct)
        count, hits = math.prod(rows.shape[:-1]), [float(rows[..., :k].sum()) for k in self.topk]
        self.total = [old + new for old, new in zip(self.total, hits)]
        self.count = [old + count for old in self.count]
        return _fractions(hits, [count] * len(hits))

    def reset(self) -> None:
        effect("resets a metric")
        self.total = [0.0] * len(self.topk)
        self.count = [0] * len(self.topk)

    def accumulate(self) -> Any:
        effect("reads a metric")
        return _fractions(self.total, self.count)

    def name(self) -> list[str]:
        return self._name


def _fractions(parts: Sequence[float], wholes: Sequence[int]) -> Any:
    fractions = [part / whole if whole else 0.0 for part, whole in zip(parts, wholes)]
    return fractions[0] if len(fractions) == 1 else fractions


class _Confusion(Metric):
    """Counts of a binary classifier, whose predictions are probabilities."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.reset()

    def reset(self) -> None:
        effect("resets a metric")
        self.tp = self.fp = self.fn = 0

    def update(self, preds: Tensor | Array, labels: Tensor | Array) -> None:
        said, truth = self._is_positive(_data(preds).ravel()), _data(labels).ravel() == 1
        if said.shape != truth.shape:
            raise ValueError(f"{said.size} predictions were given with {truth.size} labels")
        self.tp += int((said & truth).sum())
        self.fp += int((said & ~truth).sum())
        self.fn += int((~said & truth).sum())

    def name(self) -> str:
        return self._name

    def _is_positive(self, probabilities: Array) -> Array:
        return probabilities >= 0.5


class Precision(_Confusion):
    """The fraction of positive predictions that are right."""

    def __init__(self, name: str = "precision") -> None:
        super().__init__(name)

    def accumulate(self) -> float:
        effect("reads a metric")
        fraction: float = _fractions([self.tp], [self.tp + self.fp])
        return fraction


class Recall(_Confusion):
    """The fraction of positive labels that are found."""

    def __init__(self, name: str = "recall") -> None:
        super().__init__(name)

    def accumulate(self) -> float:
        effect("reads a metric")
        fraction: float = _fractions([self.tp], [self.tp + self.fn])
        return fraction

    def _is_positive(self, probabilities: Array) -> Array:
        return probabilities > 0.5  # Paddle rounds a half up for precision, but to even for recall


class Auc(Metric):
    """The area under the ROC curve, from a histogram of the positive class's probability, `preds[:, 1]`."""

    def __init__(self, curve: str = "ROC", num_thresholds: int = 4095, name: str = "auc") -> None:
        if curve != "ROC":
            raise NotImplementedError(f"Auc has only the curve 'ROC', not {curve!r}")
        self._num_thresholds, self._name = num_thresholds, name
        self.reset()

    def reset(self) -> None:
        effect("resets a metric")
        self._histogram = np.zeros((2, self._num_thresholds + 1))

    def update(self, preds: Tensor | Array, labels: Tensor | Array) -> None:
        preds, is_positive = _data(preds), (_data(labels).ravel() != 0).astype(int)
        if preds.ndim != 2 or preds.shape[1] < 2:
            raise ValueError(f"Auc needs the probabilities of both classes, as [samples, 2], not {list(preds.shape)}")
        scores = preds[:, 1]
        if len(scores) != len(is_positive):
            raise ValueError(f"{len(scores)} predictions were given with {len(is_positive)} labels")
        if not ((scores >= 0) & (scores <= 1)).all():
            raise ValueError("Auc needs probabilities, between 0 and 1")
        np.add.at(self._histogram, (is_positive, (scores * self._num_thresholds).astype(int)), 1)

    @staticmethod
    def trapezoid_area(x1: float, x2: float, y1: float, y2: float) -> float:
        """The area under the line from (x1, y1) to (x2, y2)."""
        return abs(x1 - x2) * (y1 + y2) / 2

    def accumulate(self) -> float:
        effect("reads a metric")
        negatives, positives = self._histogram
        ordered_pairs = positives @ (np.cumsum(negatives) - negatives / 2)
        return float(_fractions([float(ordered_pairs)], [positives.sum() * negatives.sum()]))

    def name(self) -> str:
        return self._name
