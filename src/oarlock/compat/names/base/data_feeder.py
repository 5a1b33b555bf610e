"""`paddle.base.data_feeder`: the argument checks that projects borrow for their own operations."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import oarlock
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import DTypeLike, as_dtype

if TYPE_CHECKING:
    from oarlock.static import Program

__all__ = ["DataFeeder", "check_dtype", "check_type", "check_variable_and_dtype", "convert_dtype"]


def convert_dtype(dtype: DTypeLike) -> str:
    """A dtype's name. Like Paddle, it calls bfloat16 "uint16"."""
    return as_dtype(dtype).label.replace("bfloat16", "uint16")


def check_type(input: Any, input_name: str, expected_type: Any, op_name: str, extra_message: str = "") -> None:
    """Raise TypeError unless `input` is of the expected type."""
    if not isinstance(input, expected_type):
        raise TypeError(f"{op_name}: {input_name} must be {expected_type}, not {type(input)}. {extra_message}".strip())


def check_dtype(
    input_dtype: DTypeLike, input_name: str, expected_dtype: Sequence[str], op_name: str, extra_message: str = ""
) -> None:
    """Raise TypeError unless the dtype is among those named."""
    found = as_dtype(input_dtype).label
    if found not in expected_dtype and convert_dtype(found) not in expected_dtype:
        raise TypeError(
            f"{op_name}: {input_name} must be one of {expected_dtype}, not {found}. {extra_message}".strip()
        )


def check_variable_and_dtype(
    input: Any, input_name: str, expected_dtype: Sequence[str], op_name: str, extra_message: str = ""
) -> None:
    """Raise TypeError unless `input` is a tensor of one of the dtypes named."""
    check_type(input, input_name, Tensor, op_name, extra_message)
    check_dtype(input.dtype, input_name, expected_dtype, op_name, extra_message)


class DataFeeder:
    """Turns a batch of samples, each with one item for each input, into a feed."""

    def __init__(self, feed_list: Sequence[Tensor | str], place: object, program: Program | None = None) -> None:
        block = (oarlock.static.default_main_program() if program is None else program).global_block()
        inputs = [block.var(item) if isinstance(item, str) else item for item in feed_list]
        if not all(isinstance(item, Tensor) for item in inputs):
            raise TypeError("feed_list must hold a program's inputs, or their names")
        self.feed_names, self.place = [tensor.name for tensor in inputs], place
        self._types = [tensor.ir_type for tensor in inputs]

    def feed(self, iterable: Iterable[Sequence[object]]) -> dict[str, Array]:
        samples, feed = list(iterable), {}
        if wrong := [sample for sample in samples if len(sample) != len(self._types)]:
            raise ValueError(f"a sample has {len(wrong[0])} items, but there are {len(self._types)} inputs")
        for position, (name, type_) in enumerate(zip(self.feed_names, self._types)):
            column = np.array([sample[position] for sample in samples], type_.dtype.numpy)
            shape = [size if isinstance(size, int) else -1 for size in type_.shape]
            feed[name] = column if column.ndim == len(shape) or shape.count(-1) > 1 else column.reshape(shape)
        return feed
