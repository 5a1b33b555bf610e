"""Losses that sum over all the alignments of a label sequence with an input."""

from __future__ import annotations

import functools
import math

from oarlock.core import primitives as P
from oarlock.core.composite import composite, when_large
from oarlock.core.control.scan import scan
from oarlock.core.conversion import as_tensor, astype, widened
from oarlock.core.shapes import expect_at_least
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient
from oarlock.nn.functional.arguments import expect_rank, expect_shape
from oarlock.nn.functional.class_losses import checked_labels, log_probabilities
from oarlock.nn.functional.lookups import looked_up, picked
from oarlock.nn.functional.loss_reduction import reduced
from oarlock.nn.functional.shorthands import kept

__all__ = ["ctc_loss", "rnnt_loss"]

_IMPOSSIBLE = -1e30
"""Stands for the log of zero. It is finite, so that no difference or gradient becomes NaN."""


def _log_sum(*logs: Tensor) -> Tensor:
    peak = without_gradient(functools.reduce(P.maximum, logs))
    return peak + P.log(functools.reduce(P.add, [P.exp(log - peak) for log in logs]))


def _shifted(rows: Tensor, places: int, fill: float = _IMPOSSIBLE) -> Tensor:
    return P.narrow(P.pad(rows, [(0, 0), (places, 0)], fill), 1, 0, rows.shape[1])


def _checked_lengths(lengths: Tensor, batch: int, least: int, most: int, what: str) -> Tensor:
    """As a column."""
    lengths = as_tensor(lengths, "int64")
    expect_shape(lengths, [batch], what)
    problem = f"{what} must be between {least} and {{size}}, but one is {{value}}"
    lengths = P.require(lengths, (lengths >= least) & (lengths <= most), error="ValueError", problem=problem, size=most)
    return P.reshape(lengths, shape=(batch, 1))


def _checked_transcripts(labels: Tensor, lengths: Tensor, blank: int, classes: int) -> Tensor:
    """The labels with one more column, and blanks after each one's end."""
    expect_at_least(min(blank, 0), 0, f"blank must not be negative, but is {blank}")
    expect_at_least(classes - 1, blank, f"blank is {blank}, which is beyond the last class")
    padded = P.pad(labels, [(0, 0), (0, 1)])
    return checked_labels(kept(P.positions(padded.ir_type.shape, 1) < lengths, padded, blank), classes)


def _with_scaled_gradient(x: Tensor, factor: Tensor | float) -> Tensor:
    fixed = without_gradient(x)
    return fixed + (x - fixed) * factor


@composite(fuses=when_large, paddle_name="warpctc")
def _warpctc(
    logits: Tensor, labels: Tensor, input_lengths: Tensor, label_lengths: Tensor, *, blank: int, norm_by_times: bool
) -> Tensor:
    """Each sequence's loss, as a column of at least single precision."""
    steps, batch, classes = logits.shape
    input_lengths = _checked_lengths(input_lengths, batch, 0, steps, "input_lengths")
    label_lengths = _checked_lengths(label_lengths, batch, 0, labels.shape[1], "label_lengths")
    slots = P.positions((1, 2 * labels.shape[1] + 1), 1)  # the labels, with a blank around each
    transcripts = _checked_transcripts(labels, label_lengths, blank, classes)
    symbols = kept((slots & 1) == 1, P.gather(transcripts, slots[0] >> 1, axis=1), blank)
    may_skip = (symbols != blank) & (symbols != _shifted(symbols, 2, blank))
    logs = log_probabilities(widened(logits), 2)
    emissions = picked(logs, P.broadcast(symbols, shape=(steps, *symbols.shape)), 2)

    def step(carries: list[Tensor], current: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        (paths,), (emission, is_running) = carries, current
        arrivals = _log_sum(paths, _shifted(paths, 1), kept(may_skip, _shifted(paths, 2), _IMPOSSIBLE))
        return [P.where(is_running, arrivals + kept(emission > _IMPOSSIBLE, emission, _IMPOSSIBLE), paths)], []

    start = kept(slots == 0, P.filled(symbols.ir_type.shape, 0, logs.dtype), _IMPOSSIBLE)
    (paths,), _ = scan(step, [start], [emissions, P.positions((steps, 1, 1), 0) < input_lengths])
    losses = -picked(_log_sum(paths, _shifted(paths, 1)), 2 * label_lengths, 1)
    if norm_by_times:
        losses = _with_scaled_gradient(losses, 1 / astype(kept(input_lengths > 0, input_lengths, 1), losses.dtype))
    losses = kept(~(losses > -_IMPOSSIBLE / 2), losses, math.inf)
    must_part = ((slots & 1) == 1) & (slots > 1) & (slots < 2 * label_lengths) & ~may_skip
    shortest = label_lengths + P.reduce_sum(astype(must_part, label_lengths.dtype), axes=(1,))
    return kept(shortest <= input_lengths, losses)


def ctc_loss(
    log_probs: Tensor,
    labels: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
    zero_infinity: bool = False,
) -> Tensor:
    """Connectionist temporal classification of `[time, batch, classes]` logits, which it normalizes itself.

    As in Paddle, a label too long for its input costs nothing. So, with `zero_infinity`, does one of no probability.
    `norm_by_times` divides each sequence's gradient, but not its loss, by its length.
    """
    expect_rank(log_probs, 3, "log_probs")
    expect_rank(labels, 2, "labels")
    input_lengths, label_lengths = as_tensor(input_lengths, "int64"), as_tensor(label_lengths, "int64")
    losses = _warpctc(log_probs, labels, input_lengths, label_lengths, blank=blank, norm_by_times=bool(norm_by_times))
    losses = P.reshape(losses, shape=(log_probs.shape[1],))
    if zero_infinity:
        losses = kept(losses != math.inf, losses)
    if reduction == "mean":
        losses = losses / astype(kept(label_lengths > 0, label_lengths, 1), losses.dtype)
    return astype(reduced(losses, reduction), log_probs.dtype)


def rnnt_loss(
    input: Tensor,
    label: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    fastemit_lambda: float = 0.001,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """The transducer loss of `[batch, time, labels + 1, classes]` log-probabilities.

    `fastemit_lambda` adds that share to the gradient of emitting a label.
    """
    expect_rank(input, 4, "the input")
    batch, steps, slots, classes = input.shape
    expect_shape(label, [batch, slots - 1], "the label")
    input_lengths = _checked_lengths(input_lengths, batch, 1, steps, "input_lengths")
    label_lengths = _checked_lengths(label_lengths, batch, 0, slots - 1, "label_lengths")
    transcripts = _checked_transcripts(label, label_lengths, blank, classes)
    # A diagonal of the lattice depends only on the one before it.
    shape = (steps + slots - 1, batch, slots)
    time = P.positions(shape, 0) - P.positions(shape, 2)
    inside = (time >= 0) & (time < input_lengths)
    nodes = ((P.positions(shape, 1) * steps + kept(inside, time)) * slots + P.positions(shape, 2)) * classes
    flat = P.reshape(widened(input), shape=(math.prod(input.shape),))
    waits, emits = (looked_up(flat, nodes + symbol) for symbol in (blank, transcripts))
    waits, emits = (kept(inside & ~(logs < _IMPOSSIBLE), logs, _IMPOSSIBLE) for logs in (waits, emits))

    def step(carries: list[Tensor], current: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        waited, emitted = (carries[0] + logs for logs in current)
        return [_log_sum(waited, _shifted(emitted, 1))], [picked(waited, label_lengths, 1)]

    start = kept(P.positions((1, slots), 1) == 0, P.filled((batch, slots), 0, flat.dtype), _IMPOSSIBLE)
    _, (endings,) = scan(step, [start], [waits, _with_scaled_gradient(emits, 1 + fastemit_lambda)])
    losses = -picked(endings, P.reshape(input_lengths + label_lengths - 1, shape=(1, batch, 1)), 0)
    return astype(reduced(P.reshape(losses, shape=(batch,)), reduction), input.dtype)
