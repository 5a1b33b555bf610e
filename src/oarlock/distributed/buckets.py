"""Averaging gradients over ranks, many in one message. It is written in tensor ops, so it records."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

from oarlock.comm import primitives as C
from oarlock.comm.world import Ranks
from oarlock.core import primitives as P
from oarlock.core.autodiff.gradients import gradient_of, set_gradient, stored_gradient
from oarlock.core.autodiff.presence import with_presence
from oarlock.core.primitives.known_values import contents_at_hand
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor
from oarlock.ir import DType, dtypes
from oarlock.nn.functional.conv import window_first

MEGABYTE = 1 << 20


def plan_buckets(parameters: Sequence[Tensor], first_bytes: float, later_bytes: float) -> list[list[int]]:
    """Positions of parameters, one dtype to a bucket. The last come first, as backward reaches them first."""
    buckets: list[list[int]] = []
    filling: dict[DType, tuple[list[int], float]] = {}
    for number, parameter in enumerate(parameters):
        if parameter.dtype not in filling or filling[parameter.dtype][1] <= 0:
            filling[parameter.dtype] = [], later_bytes if buckets else first_bytes
            buckets.append(filling[parameter.dtype][0])
        bucket, room = filling[parameter.dtype]
        bucket.append(number)
        filling[parameter.dtype] = bucket, room - math.prod(parameter.shape) * parameter.dtype.itemsize
    return buckets[::-1]


def _memory_order(parameter: Tensor) -> tuple[int, ...]:
    """Convolutions' gradients travel in the order that they have in memory, which spares transposing them twice."""
    return tuple(window_first(parameter) if parameter.ndim > 2 else range(parameter.ndim))


class Reduction:
    """One round of averaging. Buckets travel from `start` on, while this thread goes on with its work.

    With `finds_unused`, a rank that lacks a gradient sends zeros. Without, all must have the same ones.
    """

    def __init__(self, parameters: Sequence[Tensor], ranks: Ranks, divisor: float, finds_unused: bool = False) -> None:
        self.parameters, self.ranks, self.divisor, self.finds_unused = parameters, ranks, divisor, finds_unused
        self._grads: dict[int, Tensor | None] = {}
        self._under_way: list[tuple[list[int], Tensor, DType]] = []

    def start(self, bucket: Sequence[int]) -> None:
        numbers = [number for number in bucket if self._takes_part(self.parameters[number])]
        if not numbers:
            return
        self._grads |= {number: gradient_of(self.parameters[number]) for number in numbers}
        label = f"{len(numbers)} gradients, set {zlib.crc32(repr(numbers).encode()):08x}"
        with grad_mode(False):
            parts = [self._outgoing(number) for number in numbers]
            ticket = C.start_summing(*parts, divisor=float(self.divisor), label=label, ranks=self.ranks)
        self._under_way.append((numbers, ticket, parts[0].dtype))

    def finish(self) -> None:
        """Wait for the buckets, and replace the gradients."""
        with grad_mode(False):
            presence = self._presence()
            for numbers, ticket, dtype in self._under_way:
                sizes = [math.prod(self.parameters[number].shape) for number in numbers]
                bucket, start = C.finish(ticket, shape=(sum(sizes),), dtype=dtype), 0
                for number, size in zip(numbers, sizes):
                    if presence.get(number) is not False:
                        self._replace(self.parameters[number], P.narrow(bucket, 0, start, size), presence.get(number))
                    start += size

    def _takes_part(self, parameter: Tensor) -> bool:
        return not parameter.stop_gradient and (self.finds_unused or stored_gradient(parameter) is not None)

    def _outgoing(self, number: int) -> Tensor:
        parameter, grad = self.parameters[number], self._grads[number]
        return P.transpose(P.zeros_of(parameter.ir_type) if grad is None else grad, perm=_memory_order(parameter))

    @staticmethod
    def _replace(parameter: Tensor, flat: Tensor, present: Tensor | None) -> None:
        order = _memory_order(parameter)
        mean = P.reshape(flat, shape=tuple(parameter.shape[axis] for axis in order))
        set_gradient(parameter, with_presence(P.transpose(mean, perm=P.inverse_permutation(order)), present))

    def _presence(self) -> dict[int, Any]:
        """For gradients that not every rank need have: a flag that says whether any does, or False if none does."""
        flags = {
            number: P.scalar(grad is not None, dtypes.bool_)
            if grad is None or grad.grad_presence is None
            else grad.grad_presence
            for number, grad in self._grads.items()
            if self.finds_unused or (grad is not None and grad.grad_presence is not None)
        }
        if not flags:
            return {}
        own = P.concatenate(*[P.reshape(flag, shape=(1,)) for flag in flags.values()], axis=0)
        anywhere = C.reduce_over_ranks(own, operation="max", ranks=self.ranks)
        if (known := contents_at_hand(anywhere)) is not None:
            return {number: False for number, exists in zip(flags, known) if not exists}
        return {number: P.reshape(P.narrow(anywhere, 0, at, 1), shape=()) for at, number in enumerate(flags)}


def average_gradients(
    parameters: Iterable[Tensor], ranks: Ranks, bucket_bytes: float = 25 * MEGABYTE, divisor: float | None = None
) -> None:
    """Replace each gradient by its sum over the ranks, divided by their number or by `divisor`."""
    if len(ranks) == 1:
        return
    distinct = list({id(parameter): parameter for parameter in parameters}.values())
    reduction = Reduction(distinct, ranks, divisor or len(ranks))
    for bucket in plan_buckets(distinct, bucket_bytes, bucket_bytes):
        reduction.start(bucket)
    reduction.finish()
