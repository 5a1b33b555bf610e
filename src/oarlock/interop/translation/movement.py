"""Operations that reshape, cut, join and index."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock import tensor as T
from oarlock.core import primitives as P
from oarlock.core.control.joining import sequence_in
from oarlock.core.conversion import as_tensor
from oarlock.core.shapes import normalize_axis
from oarlock.core.tensor import Tensor
from oarlock.interop.translation.arguments import number, numbers
from oarlock.interop.translation.control import joined, read_element
from oarlock.interop.translation.table import rule
from oarlock.tensor.slicing import assigned

_BOUNDS = "StartsTensor/StartsTensorList*/starts EndsTensor/EndsTensorList*/ends"
_SLICE = f"Input {_BOUNDS} StridesTensor/StridesTensorList*/strides | axes decrease_axis"
_MOST_PARTS = 2**16

rule("reshape reshape2 view_shape", "X ShapeTensor*/Shape/shape/dims")(lambda x, shape: T.reshape(x, numbers(shape)))
rule("transpose transpose2", "X | perm=axis")(T.transpose)
rule("flatten_contiguous_range", "X | start_axis stop_axis")(T.flatten)
rule("squeeze squeeze2", "X axes")(lambda x, axes: T.squeeze(x, numbers(axes) or None))
rule("unsqueeze unsqueeze2", "X AxesTensor/AxesTensorList*/axes")(lambda x, axes: T.unsqueeze(x, numbers(axes)))
rule("expand expand_v2", "X Shape/expand_shapes_tensor*/shape")(lambda x, shape: T.expand(x, numbers(shape)))
rule("broadcast_tensors", "X*", "Out*")(T.broadcast_tensors)
rule("meshgrid", "X*", "Out*")(lambda vectors: T.meshgrid(*vectors))
rule("reverse", "X axis")(lambda x, axes: T.flip(x, numbers(axes)))
rule("legacy:roll", "X ShiftsTensor/shifts | axis")(lambda x, shifts, axis=(): T.roll(x, numbers(shifts), axis or None))
rule("tril_triu", "X | diagonal lower")(lambda x, diagonal, lower: (T.tril if lower else T.triu)(x, diagonal))
rule("diag_v2", "X | offset padding_value")(T.diag)
rule("diagonal", "Input | offset axis1 axis2")(T.diagonal)
rule("stack", "X* | axis", "Y")(lambda parts, axis=0: joined(parts, axis, use_stack=True))
rule("unstack", "X | axis", "Y*")(T.unstack)
rule("unbind", "X | axis", "Out*")(T.unbind)


@rule("legacy:flatten flatten2", "X | axis")
def _as_matrix(x: Tensor, axis: int = 1) -> Tensor:
    return P.reshape(x, shape=(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@rule("expand_as expand_as_v2", "X Y | target_shape")
def _expand_as(x: Tensor, like: Tensor | None, target_shape: Any = None) -> Tensor:
    return T.expand(x, target_shape if like is None else like.shape)


@rule("tile", "X RepeatTimes/repeat_times_tensor*/repeat_times")
@rule("legacy:expand", "X ExpandTimes/expand_times_tensor*/expand_times")
def _tile(x: Tensor, times: Any) -> Tensor:
    return T.tile(x, numbers(times))


@rule("repeat_interleave repeat_interleave_with_tensor_index", "X RepeatsTensor/Repeats/repeats | axis=dim")
def _repeat(x: Tensor, repeats: Any, axis: int) -> Tensor:
    return T.repeat_interleave(x, repeats, axis)


@rule("concat", "X* AxisTensor/axis")
def _concat(parts: list[Any], axis: Any) -> Tensor:
    return joined(parts[0] if isinstance(parts[0], list) else parts, number(axis, 0))


@rule("split", "X SectionsTensorList*/sections AxisTensor/axis | num", "Out*")
def _split(x: Tensor, sections: Any, axis: Any, num: int = 0) -> Any:
    if num > _MOST_PARTS:
        raise ValueError(f"{num} parts are more than the limit of {_MOST_PARTS}")
    return T.split(x, num or numbers(sections), number(axis, 0))


rule("split_with_num", "X axis | num", "Out*")(lambda x, axis, num: _split(x, None, axis, num))


def _index(x: Tensor, starts: Any, ends: Any, steps: Any, axes: list[int], dropped: Any) -> tuple[Any, ...]:
    index: list[Any] = [slice(None)] * x.ndim
    dropped = [normalize_axis(axis, x.ndim) for axis in dropped]
    for axis, start, end, step in zip(
        axes, numbers(starts), numbers(ends), numbers(steps) or [1] * len(axes), strict=True
    ):
        index[axis] = start if normalize_axis(axis, x.ndim) in dropped else slice(start, end, step)
    return tuple(index)


@rule("slice strided_slice", _SLICE)
def _slice(x: Any, starts: Any, ends: Any, steps: Any, axes: list[int], decrease_axis: Any = ()) -> Any:
    if not isinstance(x, list):
        return x[_index(x, starts, ends, steps, axes, decrease_axis)]
    if decrease_axis:
        return read_element(x, number(starts))
    if sequence_in(x) is not None:
        raise NotImplementedError("a tensor array that a loop fills cannot be sliced")
    return x[number(starts) : number(ends) : number(steps)]


@rule("legacy:strided_slice", _SLICE)
def _legacy_strided_slice(x: Any, starts: Any, ends: Any, steps: Any, **options: Any) -> Any:
    """Going backwards, an end of -1 means the very beginning."""
    pairs = zip(numbers(ends), numbers(steps), strict=True)
    ends = [-(2**31) if type(end) is int and end == -1 and step < 0 else end for end, step in pairs]
    return _slice(x, starts, ends, steps, **options)


@rule("set_value", f"Input {_BOUNDS} StepsTensorList*/steps | value=ValueTensor axes decrease_axes none_axes shape"
      " values bool_values fp32_values fp64_values int32_values int64_values")  # fmt: skip
def _set_slice(
    x: Tensor,
    starts: Any,
    ends: Any,
    steps: Any,
    axes: list[int],
    value: Any = None,
    decrease_axes: Any = (),
    none_axes: Any = (),
    shape: Any = (),
    **lists: list[Any],
) -> Tensor:
    index = list(_index(x, starts, ends, steps, axes, decrease_axes))
    for axis in sorted(none_axes, reverse=True):
        index.insert(axis, None)
    if value is None:
        values = max(lists.values(), key=len)
        value = as_tensor(np.reshape(values, shape if len(values) != 1 else ()), x.dtype)
    return assigned(x, tuple(index), value)


@rule("set_value_with_tensor", "X Value Starts Ends Steps | axes decrease_axes none_axes")
def _set_slice_to(x: Tensor, value: Tensor, starts: Any, ends: Any, steps: Any, **options: Any) -> Tensor:
    return _set_slice(x, starts, ends, steps, value=value, **options)


rule("gather", "X Index Axis/axis")(lambda x, index, axis: T.gather(x, index, number(axis, 0)))
rule("legacy:index_select", "X Index | axis=dim")(T.index_select)
rule("legacy:masked_select", "X Mask", "Y")(T.masked_select)
rule("where_index", "Condition")(T.nonzero)
rule("scatter", "X Ids Updates | overwrite")(T.scatter)
rule("legacy:index_add", "X Index AddValue | axis")(lambda x, index, value, axis=0: T.index_add(x, index, axis, value))
rule("index_put", "x indices* value | accumulate", "out")(T.index_put)


@rule("take_along_axis", "Input Index | axis=Axis", "Result")
def _take_along_axis(x: Tensor, index: Tensor, axis: int) -> Tensor:
    return T.take_along_axis(x, index, axis, broadcast=False)


@rule("put_along_axis", "Input Index Value | axis=Axis reduce=Reduce include_self=Include_self", "Result")
def _put_along_axis(x: Tensor, index: Tensor, values: Tensor, **options: Any) -> Tensor:
    return T.put_along_axis(x, index, values, broadcast=False, **options)


@rule("crop crop_tensor", "X Shape/ShapeTensor*/shape Offsets/OffsetsTensor*/offsets")
def _crop(x: Tensor, shape: Any, offsets: Any) -> Tensor:
    return T.crop(x, numbers(shape) or None, numbers(offsets) or None)


rule("fill_diagonal_tensor", "X Y | offset axis1=dim1 axis2=dim2")(T.diagonal_scatter)
rule("multiplex", "X* Ids")(T.multiplex)
