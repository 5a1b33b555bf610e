"""From samples to a batch."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.core.conversion import as_tensor
from oarlock.core.tensor import Tensor
from oarlock.ir import dtypes


def default_collate_fn(batch: Sequence[Any]) -> Any:
    """Stack each field of the samples along a new first axis. Strings stay lists."""
    first = batch[0]
    if isinstance(first, np.ndarray | Tensor):
        arrays = [item.host_array() if isinstance(item, Tensor) else item for item in batch]
        if len(shapes := {np.shape(array) for array in arrays}) > 1:
            raise ValueError(f"cannot stack samples of shapes {sorted(shapes)}; pad them, or pass a collate_fn")
        return as_tensor(np.stack(arrays)) if isinstance(first, Tensor) else np.stack(arrays)
    if isinstance(first, numbers.Number | np.bool_):
        return np.array(batch)
    if isinstance(first, str | bytes):
        return list(batch)
    if isinstance(first, Mapping):
        return {key: default_collate_fn([sample[key] for sample in batch]) for key in first}
    if isinstance(first, Sequence):
        if len(counts := set(map(len, batch))) > 1:
            raise RuntimeError(f"the samples of a batch have different numbers of fields: {sorted(counts)}")
        return [default_collate_fn(field) for field in zip(*batch)]
    raise TypeError(f"cannot batch a {type(first).__name__}; return arrays, tensors or numbers, or pass a collate_fn")


def _map_fields(function: Callable[[Any], Any], batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: _map_fields(function, item) for key, item in batch.items()}
    return [_map_fields(function, item) for item in batch] if isinstance(batch, list | tuple) else function(batch)


def default_convert_fn(batch: Any) -> Any:
    """A batch with arrays in place of its tensors, and lists in place of its tuples."""
    return _map_fields(lambda item: item.host_array() if isinstance(item, Tensor) else item, batch)


def with_tensors(batch: Any) -> Any:
    """A batch with tensors in place of its numeric arrays."""

    def converted(item: Any) -> Any:
        is_numeric = isinstance(item, np.ndarray) and (item.dtype.kind in "biufc" or item.dtype in dtypes.BY_NUMPY)
        return as_tensor(item) if is_numeric else item

    return _map_fields(converted, batch)
