"""Collectives as operations of the IR. A compiled program stops for each, in the order in which they were written."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.compiler.backends.cpu.arrays import new_array
from oarlock.core.autodiff.rules import Rules
from oarlock.core.dispatch import Kind
from oarlock.core.primitive import Primitive, primitive
from oarlock.core.primitives.rules import INEXACT, ORDERED, same_type, shared_dtype
from oarlock.core.tensor import Array, Tensor
from oarlock.distributed.environment import current_job
from oarlock.ir import TensorType, dtypes


def _collective(infer: Callable[..., Any], vjp: Rules | None = None, **traits: Any) -> Callable[..., Primitive]:
    return primitive(Kind.HOST, infer, vjp, can_fail=True, communicates=True, **traits)


def _described(x: Array) -> str:
    return f"{x.dtype}{list(x.shape)}"


def _summable(dtype: np.dtype[Any]) -> Any:
    """MPI has no arithmetic on 16-bit floats or bools."""
    return np.float32 if dtypes.BY_NUMPY[dtype].is_half else np.int32 if dtype == np.bool_ else dtype


def _reduced_type(x: TensorType, *, operation: str) -> TensorType:
    if operation in ("max", "min"):
        shared_dtype([x], ORDERED)
    return x


def _reduction_vjp(grad: Tensor, operation: str) -> Any:
    if operation != "sum":
        raise NotImplementedError(f"only a sum over ranks has a gradient, not a {operation}")
    return reduce_over_ranks(grad, operation="sum")


@_collective(_reduced_type, {"x": _reduction_vjp})
def reduce_over_ranks(x: Array, *, operation: str) -> Array:
    """The sum, prod, max or min of each element over all ranks."""
    job = current_job()
    with job.together(f"a {operation} of {_described(x)}"):
        total = np.array(x, _summable(x.dtype), order="C")
        job.reduce_in_place(total, operation)
        return total.astype(x.dtype, copy=False)


def _bucket_types(*parts: TensorType, label: str) -> list[TensorType]:
    shared_dtype(parts, INEXACT)
    return list(parts)


@_collective(_bucket_types, result_count=None)
def average_over_ranks(*parts: Array, label: str) -> list[Array]:
    """The mean of each tensor over all ranks, in one message. `label` says what they are."""
    job, dtype = current_job(), parts[0].dtype
    ends = list(itertools.accumulate(part.size for part in parts))
    with job.together(f"the averaging of {label} ({ends[-1]} {dtype} elements)"):
        bucket = new_array((ends[-1],), np.dtype(_summable(dtype)))
        pieces = [piece.reshape(part.shape) for piece, part in zip(np.split(bucket, ends[:-1]), parts)]
        for piece, part in zip(pieces, parts):
            np.divide(part, job.size, out=piece, dtype=bucket.dtype)
        job.reduce_in_place(bucket, "sum")
        return [piece.astype(dtype, copy=False) for piece in pieces]


@_collective(same_type)
def copy_from_rank(x: Array, *, source: int) -> Array:
    """What `x` is on one rank."""
    job = current_job()
    with job.together(f"a broadcast of {_described(x)} from rank {source}"):
        copy = np.array(x, order="C")
        job.broadcast_in_place(copy, source)
        return copy


@_collective(lambda x, *, ranks: x.with_shape((ranks, *x.shape)))
def stack_ranks(x: Array, *, ranks: int) -> Array:
    """What `x` is on each rank, along a new first axis."""
    job = current_job()
    with job.together(f"a gathering of {_described(x)}"):
        return job.gathered(x)


@_collective(lambda: [], result_count=0)
def wait_for_ranks() -> tuple[()]:
    """Returns once all ranks have reached it."""
    with current_job().together("a barrier"):
        return ()
