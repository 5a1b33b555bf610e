"""Operations that make tensors from attributes and sizes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock import tensor as T
from oarlock.core import primitives as P
from oarlock.core.conversion import as_tensor, astype
from oarlock.core.tensor import Tensor
from oarlock.interop.translation.arguments import dtype_of, number, numbers
from oarlock.interop.translation.table import rule
from oarlock.interop.translation.translator import UNSET

_SHAPE = "ShapeTensor/ShapeTensorList*/shape"
_PLACEHOLDER = 1.77113e27
"""What Paddle 2 fills a variable with that only a loop or a branch will assign."""


def _is_placeholder(value: Any) -> bool:
    return type(value) is float and math.isclose(value, _PLACEHOLDER, rel_tol=1e-6)


@rule("full", "| value shape dtype")
@rule("full_with_tensor", "Value Shape | dtype")
def _full(value: Any, shape: Any, dtype: Any) -> Tensor:
    dtype = dtype_of(dtype)
    if dtype.is_integer and type(value) is float and math.isfinite(value):  # a double rounds the largest int64 up
        value = min(max(int(value), -(2**63)), 2**63 - 1)
    return T.full(numbers(shape), value, dtype)


@rule("fill_constant", f"ValueTensor/value {_SHAPE} | dtype str_value")
def _fill_constant(value: Any, shape: Any, dtype: Any, str_value: str = "") -> Any:
    if str_value and not isinstance(value, Tensor):
        value = int(str_value) if str_value.lstrip("-").isdigit() else float(str_value)
    return UNSET if _is_placeholder(value) else _full(value, shape, dtype)


@rule("full_batch_size_like fill_constant_batch_size_like", "Input | shape value dtype input_dim_idx output_dim_idx")
def _full_batch(
    x: Tensor, shape: Any, value: Any, dtype: Any, input_dim_idx: int = 0, output_dim_idx: int = 0
) -> Tensor:
    shape[output_dim_idx] = x.shape[input_dim_idx]
    return _full(value, shape, dtype)


@rule("full_like fill_any_like fill_zeros_like", "X value | dtype")
def _full_like(x: Tensor, value: Any, dtype: Any = None) -> Tensor:
    return _full(0 if value is None else value, x.shape, dtype_of(dtype, x.dtype))


rule("empty", f"{_SHAPE} | dtype")(lambda shape, dtype: _full(0, shape, dtype))
rule("empty_like", "X | dtype")(lambda x, dtype=None: _full_like(x, 0, dtype))
rule("full_int_array", "| value dtype")(lambda value, dtype: as_tensor(np.array(value, np.int64), dtype))


@rule("assign_value", "| shape dtype values bool_values fp32_values fp64_values int32_values int64_values")
def _literal(shape: list[int], dtype: Any, **lists: list[Any]) -> Any:
    values = max(lists.values(), key=len)
    if len(values) == 1 and _is_placeholder(values[0]):
        return UNSET
    return as_tensor(np.reshape(values, shape), dtype_of(dtype))


@rule("arange range", "Start End Step | dtype")
def _arange(start: Any, end: Any, step: Any, dtype: Any = None) -> Tensor:
    return T.arange(number(start), number(end), number(step), dtype_of(dtype) or start.dtype)


@rule("range_v2", "Start End Step | dtype")
def _closed_range(start: Any, end: Any, step: Any, dtype: Any = None) -> Tensor:
    return T.range(number(start), number(end), number(step), dtype_of(dtype) or start.dtype)


@rule("linspace", "Start Stop Num | dtype")
def _linspace(start: Tensor, stop: Tensor, count: Tensor, dtype: Any = None) -> Tensor:
    return T.linspace(number(start), number(stop), number(count), dtype_of(dtype, start.dtype))


@rule("logspace", "Start Stop Num Base | dtype")
def _logspace(start: Tensor, stop: Tensor, count: Tensor, base: Tensor, dtype: Any = None) -> Tensor:
    return T.logspace(number(start), number(stop), number(count), number(base), dtype_of(dtype, start.dtype))


rule("tril_indices", "rows cols offset | dtype", "out")(
    lambda rows, cols, offset, dtype: T.tril_indices(rows, cols, offset, dtype_of(dtype))
)
rule("triu_indices", "row col offset | dtype", "out")(
    lambda rows, cols, offset, dtype: T.triu_indices(rows, cols, offset, dtype_of(dtype))
)


@rule("eye", "num_rows num_columns | dtype")
def _eye(rows: Any, columns: Any, dtype: Any) -> Tensor:
    rows, columns = (int(size) if type(size) is float else size for size in (number(rows), number(columns, -1)))
    return T.eye(rows, None if type(columns) is int and columns < 0 else columns, dtype_of(dtype))


@rule("shape shape64", "Input")
def _shape(x: Tensor) -> Tensor:
    return as_tensor(x.shape, "int64")


rule("numel size", "Input")(lambda x: P.size_value(size=x.ir_type.numel))
rule("is_empty")(lambda x: P.size_value(size=x.ir_type.numel) == 0)
rule("cast", "X | dtype=out_dtype")(lambda x, dtype: astype(x, dtype_of(dtype)))


@rule("uniform uniform_random", f"{_SHAPE} min max | dtype seed")
def _uniform(shape: Any, low: Any, high: Any, dtype: Any, seed: int = 0) -> Tensor:
    return T.uniform(numbers(shape), dtype_of(dtype), number(low), number(high), seed)


@rule("gaussian gaussian_random", f"{_SHAPE} | mean std dtype")
def _gaussian(shape: Any, mean: float, std: float, dtype: Any) -> Tensor:
    return T.randn(numbers(shape), dtype_of(dtype)) * std + mean


@rule("randint", f"{_SHAPE} | low high dtype")
def _randint(shape: Any, low: int, high: int, dtype: Any) -> Tensor:
    return T.randint(low, high, numbers(shape), dtype_of(dtype))


rule("randperm", "| n dtype")(lambda n, dtype: T.randperm(n, dtype_of(dtype)))
rule("bernoulli")(T.bernoulli)
rule("poisson")(T.poisson)
rule("standard_gamma")(T.standard_gamma)
rule("binomial", "count prob", "out")(T.binomial)
rule("exponential", "X | lam=lambda")(lambda x, lam: T.exponential_(T.zeros_like(x), lam))
rule("multinomial", "X num_samples | replacement")(
    lambda x, count, **options: T.multinomial(x, number(count), **options)
)
