"""The layouts of `.pdparams` and `.pdopt` files."""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np

from oarlock.core.tensor import Array, Tensor
from oarlock.formats.errors import Damage, quoted, reading
from oarlock.formats.pickles import mapped, read_pickle
from oarlock.formats.program import checked_shape
from oarlock.formats.records import read_records
from oarlock.ir import dtypes

NAME_TABLE = "StructuredToParameterName@@"
_PIECES = "UnpackBigParamInfor@@"
_MOST_PIECE_BYTES = 2**30 - 1


def _as_stored(array: Array) -> Array:
    return array.view(np.uint16) if array.dtype == dtypes.bfloat16.numpy else array


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Tensor):
            return tuple, ((item.name, _as_stored(item.host_array("saves a tensor"))),)
        if type(item) is np.ndarray and item.ndim > 1 and item.flags.f_contiguous:
            return _as_stored(np.ascontiguousarray(item)).__reduce__()  # Paddle expects C order
        return NotImplemented


def _holds_tensor(item: Any) -> bool:
    if isinstance(item, dict):
        return any(map(_holds_tensor, item.values()))
    return any(map(_holds_tensor, item)) if isinstance(item, list | tuple | set) else isinstance(item, Tensor)


def _is_state_dict(item: Any) -> bool:
    return isinstance(item, dict) and all(
        isinstance(value, Tensor) or (isinstance(value, dict) and not _holds_tensor(value)) for value in item.values()
    )


def write_checkpoint(stream: BinaryIO, item: Any, protocol: int, *, with_names: bool = True) -> None:
    """A static program's variables are saved under their own names, and need no table of them."""
    if _is_state_dict(item):
        tensors = {key: value for key, value in item.items() if isinstance(value, Tensor)}
        item = {**item, **{key: _as_stored(tensor.host_array("saves a tensor")) for key, tensor in tensors.items()}}
        if with_names:
            item[NAME_TABLE] = {key: tensor.name for key, tensor in tensors.items()}
        if protocol < 4:
            _cut_large_arrays(item)
    _Pickler(stream, protocol).dump(item)


def _cut_large_arrays(state: dict[Any, Any]) -> None:
    for key, array in list(state.items()):
        if isinstance(array, np.ndarray) and array.nbytes > _MOST_PIECE_BYTES:
            flat, step = state.pop(key).reshape(-1), _MOST_PIECE_BYTES // array.itemsize
            pieces = {f"{key}@@.{n}": flat[start : start + step] for n, start in enumerate(range(0, flat.size, step))}
            state.update(pieces)
            state.setdefault(_PIECES, {})[key] = {"OriginShape": array.shape, "slices": list(pieces)}


def _join_pieces(state: dict[Any, Any]) -> None:
    try:
        for key, entry in state.pop(_PIECES, {}).items():
            pieces, shape = [state.pop(name) for name in entry["slices"]], checked_shape(entry["OriginShape"])
            if len(set(map(id, pieces))) < len(pieces) or sum(piece.size for piece in pieces) != math.prod(shape):
                raise Damage(f"the pieces of {quoted(key)} do not add up to its shape")
            state[key] = np.concatenate(pieces).reshape(shape)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise Damage("the table of arrays that were stored in pieces is corrupt") from None


def _is_numeric(item: Any) -> bool:
    return type(item) is np.ndarray and (item.dtype in dtypes.BY_NUMPY or item.dtype == np.uint16)


def _is_named(item: Any) -> bool:
    return type(item) is tuple and len(item) == 2 and type(item[0]) is str and _is_numeric(item[1])


def read_checkpoint(
    stream: BinaryIO,
    source: str,
    make: Callable[[Array, str | None], Any],
    *,
    trusted: bool = False,
    keep_name_table: bool = False,
) -> Any:
    """The saved object, with `make(array, name)` in place of each tensor. bfloat16 arrays come as uint16."""
    with reading(source):
        start = stream.tell()
        is_record = stream.read(4) == bytes(4)
        stream.seek(start)
        if is_record:
            first, *rest = read_records(stream)
            if rest:
                raise Damage("the file holds a model's weights without their names; load the model's prefix instead")
            return make(_as_stored(first), None)
        item = read_pickle(stream, source, trusted=trusted)
        if isinstance(item, dict):
            _join_pieces(item)
            if isinstance(names := item.get(NAME_TABLE), dict):
                for key, name in names.items():
                    if _is_numeric(item.get(key)):
                        item[key] = make(item[key], name if isinstance(name, str) else None)
                return {key: value for key, value in item.items() if keep_name_table or key != NAME_TABLE}
        named: list[Any] = []

        def from_pair(part: Any) -> Any:
            if not _is_named(part):
                return part
            named.append(part)
            return make(part[1], part[0])

        item = mapped(item, from_pair)
        return item if named else mapped(item, lambda part: make(part, None) if _is_numeric(part) else part)
