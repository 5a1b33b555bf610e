"""Collectives as operations of the IR. A compiled program stops for each, in the order in which they were written."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Literal, overload

import numpy as np

from oarlock.comm.world import Ranks, current_job
from oarlock.compiler.backends.cpu.arrays import new_array
from oarlock.core.autodiff.rules import Rules
from oarlock.core.dispatch import Tensors
from oarlock.core.primitive import Primitive, primitive
from oarlock.core.primitives.rules import INEXACT, ORDERED, same_type, shared_dtype
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import Dim, DType, Kind, TensorType, dtypes

_TICKET = TensorType(dtypes.int64, ())


@overload
def collective(  # type: ignore[overload-overlap]  # 1 is an int too
    infer: Callable[..., object], vjp: Rules | None = None, *, result_count: Literal[1] = 1, **traits: object
) -> Callable[[Callable[..., object]], Primitive[Tensor]]: ...
@overload
def collective(
    infer: Callable[..., object], vjp: Rules | None = None, *, result_count: int | None, **traits: object
) -> Callable[[Callable[..., object]], Primitive[Tensors]]: ...
def collective(infer: Callable[..., Any], vjp: Rules | None = None, **traits: Any) -> Callable[..., Primitive]:
    return primitive(Kind.HOST, infer, vjp, can_fail=True, communicates=True, **traits)


def _described(dtype: np.dtype[Any], shape: Sequence[int]) -> str:
    return f"{dtype}{list(shape)}"


def _checked(item: object, source: int, dtype: np.dtype[Any], shape: Sequence[int]) -> Array:
    found = _described(item.dtype, item.shape) if isinstance(item, np.ndarray) else "Python objects"
    if not isinstance(item, np.ndarray) or found != _described(dtype, shape):
        raise RuntimeError(
            f"rank {source} sent {found}, but rank {current_job().rank} expects {_described(dtype, shape)}"
        )
    return item


def _summable(dtype: np.dtype[Any]) -> Any:
    """MPI has no arithmetic on 16-bit floats or bools."""
    return np.float32 if dtypes.BY_NUMPY[dtype].is_half else np.int32 if dtype == np.bool_ else dtype


def _reduced_type(x: TensorType, *, operation: str, ranks: Ranks) -> TensorType:
    if operation in ("max", "min"):
        shared_dtype([x], ORDERED)
    return x


def _reduction_vjp(grad: Tensor, operation: str, ranks: Ranks) -> Any:
    if operation != "sum":
        raise NotImplementedError(f"only a sum over ranks has a gradient, not a {operation}")
    return reduce_over_ranks(grad, operation="sum", ranks=ranks)


@collective(_reduced_type, {"x": _reduction_vjp})
def reduce_over_ranks(x: Array, *, operation: str, ranks: Ranks) -> Array:
    """The sum, prod, max or min of each element over the ranks."""
    channel = current_job().channel(ranks)
    with channel.together(f"a {operation} of {_described(x.dtype, x.shape)}"):
        total = np.array(x, _summable(x.dtype), order="C")
        channel.reduce_in_place(total, operation)
        return total.astype(x.dtype, copy=False)


@collective(same_type)
def copy_from_rank(x: Array, *, source: int, ranks: Ranks) -> Array:
    """What `x` is on one rank."""
    channel = current_job().channel(ranks)
    with channel.together(f"a broadcast of {_described(x.dtype, x.shape)} from rank {source}"):
        copy = np.array(x, order="C")
        channel.broadcast_in_place(copy, source)
        return copy


@collective(lambda x, *, ranks: x.with_shape((len(ranks), *x.shape)))
def stack_ranks(x: Array, *, ranks: Ranks) -> Array:
    """What `x` is on each rank, along a new first axis."""
    with current_job().channel(ranks).together(f"a gathering of {_described(x.dtype, x.shape)}") as communicator:
        return np.stack(communicator.allgather(np.asarray(x, order="C")))


@collective(lambda *types, destinations, **_: types[len(destinations) :], result_count=None)
def exchange(*arrays: Array, destinations: Ranks, sources: Ranks, action: str, ranks: Ranks) -> list[Array]:
    """Send one operand to each destination. The remaining operands have the types of what the sources send."""
    outgoing = {rank: np.asarray(array, order="C") for rank, array in zip(destinations, arrays)}
    with current_job().channel(ranks).together(action) as communicator:
        incoming = dict(zip(ranks, communicator.alltoall([outgoing.get(rank) for rank in ranks])))
    expected = zip(sources, arrays[len(destinations) :])
    return [_checked(incoming[rank], rank, like.dtype, like.shape) for rank, like in expected]


@collective(lambda *, ranks: [], result_count=0)
def wait_for_ranks(*, ranks: Ranks) -> tuple[()]:
    """Returns once all the ranks have reached it."""
    with current_job().channel(ranks).together("a barrier"):
        return ()


@collective(lambda x, **_: [], result_count=0)
def send_to_rank(x: Array, *, destination: int, ranks: Ranks) -> tuple[()]:
    """Post a copy of `x`, without waiting for the receiver."""
    current_job().mailbox.send(np.array(x, order="C"), destination, ranks)
    return ()


# An exchange that goes on beside the program is two operations: one that starts it and gives a ticket, and `finish`.


@collective(lambda **_: _TICKET)
def start_receiving(*, source: int, shape: tuple[Dim, ...], dtype: DType, ranks: Ranks) -> Array:
    """Claim the next tensor that a rank sends."""
    job = current_job()
    turn = job.mailbox.expect(source, ranks)

    def received() -> Array:
        item = job.mailbox.receive(turn, f"waits for a tensor from rank {source}")
        return _checked(item, source, dtype.numpy, shape)  # type: ignore[arg-type]

    return np.array(job.ticket_for(received), np.int64)


def _bucket_ticket(*parts: TensorType, **attrs: object) -> TensorType:
    shared_dtype(parts, INEXACT)
    return _TICKET


@collective(_bucket_ticket)
def start_summing(*parts: Array, divisor: float, label: str, ranks: Ranks) -> Array:
    """Sum the tensors over the ranks and divide them, as one flat bucket. `label` says what they are."""
    job, dtype = current_job(), parts[0].dtype
    channel = job.channel(ranks, "buckets")
    ends = list(itertools.accumulate(part.size for part in parts))
    bucket = new_array((ends[-1],), np.dtype(_summable(dtype)))
    for piece, part in zip(np.split(bucket, ends[:-1]), parts):
        np.divide(part, divisor, out=piece.reshape(part.shape), dtype=bucket.dtype)
    action = f"the averaging of {label} ({ends[-1]} {dtype} elements)"
    wait = channel.in_background(action, lambda: channel.reduce_in_place(bucket, "sum"))

    def total() -> Array:
        wait()
        summed: Array = bucket.astype(dtype, copy=False)
        return summed

    return np.array(job.ticket_for(total), np.int64)


@collective(lambda ticket, *, shape, dtype: TensorType(dtype, shape))
def finish(ticket: Array, *, shape: tuple[Dim, ...], dtype: DType) -> Array:
    """Wait for the result of what gave the ticket."""
    return current_job().redeem(int(ticket))
