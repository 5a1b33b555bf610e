"""What `ImperativePTQ` chooses thresholds with. They read their samples in NumPy, so calibration runs eagerly."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence

import numpy as np

from oarlock.core.conversion import widened
from oarlock.core.tensor import Array, Tensor
from oarlock.nn import Conv2DTranspose, Layer, Linear
from oarlock.nn.quant.rounding import highest_level, largest_magnitude, largest_magnitudes


class BaseQuantizer(abc.ABC):
    """Finds a threshold, the magnitude of the highest level, for each of the tensors that it is shown together."""

    def __init__(self, quant_bits: int = 8) -> None:
        highest_level(quant_bits)
        self.quant_bits = quant_bits
        self.abs_max_vals: list[float] = []
        self.thresholds: list[float] = []

    @abc.abstractmethod
    def sample_data(self, layer: Layer, tensors: Sequence[Tensor]) -> None:
        """Take in one more sample of each tensor."""

    @abc.abstractmethod
    def cal_thresholds(self) -> None:
        """Set `thresholds` from the samples."""


class AbsmaxQuantizer(BaseQuantizer):
    """The threshold is the largest magnitude."""

    def _largest(self, layer: Layer, x: Tensor) -> Tensor:
        return largest_magnitude(x)

    def sample_data(self, layer: Layer, tensors: Sequence[Tensor]) -> None:
        found = [self._largest(layer, widened(x)).numpy() for x in tensors]
        if self.abs_max_vals:
            found = [np.maximum(new, old) for new, old in zip(found, self.abs_max_vals, strict=True)]
        self.abs_max_vals = [largest.tolist() for largest in found]

    def cal_thresholds(self) -> None:
        self.thresholds = self.abs_max_vals


class PerChannelAbsmaxQuantizer(AbsmaxQuantizer):
    """For weights: a list of the largest magnitude of each output channel."""

    def _largest(self, layer: Layer, x: Tensor) -> Tensor:
        return largest_magnitudes(x, 1 if isinstance(layer, Linear | Conv2DTranspose) else 0)


class BaseHistQuantizer(BaseQuantizer):
    """Keeps a histogram of magnitudes, whose range grows in steps of `1 / upsample_bins` of itself."""

    def __init__(self, quant_bits: int = 8, bins: int = 1024, upsample_bins: int = 64) -> None:
        super().__init__(quant_bits)
        self.bins, self.upsample_bins = bins, upsample_bins
        self.hists: list[Array] = []

    def sample_data(self, layer: Layer, tensors: Sequence[Tensor]) -> None:
        if not self.hists:
            self.abs_max_vals, self.hists = [0.0] * len(tensors), [np.zeros(self.bins)] * len(tensors)
        for number, x in zip(range(len(self.hists)), tensors, strict=True):
            magnitudes = np.abs(widened(x).numpy())
            if largest := float(magnitudes.max()):
                counts, end = self._covering(self.hists[number], self.abs_max_vals[number], largest)
                self.hists[number] = counts + np.histogram(magnitudes, self.bins, (0, end))[0]
                self.abs_max_vals[number] = end

    def _covering(self, counts: Array, end: float, largest: float) -> tuple[Array, float]:
        """A histogram and its range, widened to hold `largest`. The values in a bin count as evenly spread."""
        if not end or largest <= end:
            return counts, end or largest
        growth = math.ceil(largest / end * self.upsample_bins) / self.upsample_bins
        edges = np.arange(self.bins + 1)
        return np.diff(np.interp(edges * growth, edges, np.append(0, counts.cumsum()))), end * growth

    @abc.abstractmethod
    def _cut(self, counts: Array) -> float:
        """The threshold, in bins."""

    def cal_thresholds(self) -> None:
        histograms = zip(self.hists, self.abs_max_vals)
        self.thresholds = [end and self._cut(counts) * end / self.bins for counts, end in histograms]


class HistQuantizer(BaseHistQuantizer):
    """The threshold is the `hist_percent` quantile of the magnitudes."""

    def __init__(
        self, quant_bits: int = 8, bins: int = 1024, upsample_bins: int = 64, hist_percent: float = 0.99999
    ) -> None:
        super().__init__(quant_bits, bins, upsample_bins)
        if not 0 < hist_percent < 1:
            raise ValueError(f"hist_percent must be between 0 and 1, not {hist_percent}")
        self.hist_percent = hist_percent

    def _cut(self, counts: Array) -> float:
        return max(int(np.searchsorted(counts.cumsum(), self.hist_percent * counts.sum())), 1) - 0.5


def _divergence(counts: Array, cut: int, levels: int) -> float:
    """Of a histogram with its first `cut` bins merged into `levels`, from the same one clipped there."""
    clipped = np.append(counts[: cut - 1], counts[cut - 1 :].sum())
    (filled,) = np.nonzero(clipped)
    level = np.minimum(filled // max(cut // levels, 1), levels - 1)
    merged = np.bincount(level, counts[filled])[level] / np.bincount(level)[level]
    p, q = clipped[filled] / clipped.sum(), merged / merged.sum()
    return float(np.sum(p * np.log(p / q)))


class KLQuantizer(BaseHistQuantizer):
    """The threshold, in the upper half of the range, at which rounding changes the distribution least."""

    def _cut(self, counts: Array) -> float:
        middle, levels = (self.bins - 1) // 2, highest_level(self.quant_bits)
        if cuts := [cut for cut in range(max(middle, 1), self.bins) if counts[cut - 1]]:
            return min(cuts, key=lambda cut: _divergence(counts, cut, levels)) + 0.5
        return int(np.flatnonzero(counts[: middle + 1]).max(initial=0)) + 0.5


SUPPORT_ACT_QUANTIZERS = [AbsmaxQuantizer, HistQuantizer, KLQuantizer]
SUPPORT_WT_QUANTIZERS = [AbsmaxQuantizer, PerChannelAbsmaxQuantizer]
