"""`paddle.base.data_feeder`: the argument checks that projects borrow for their own operations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ir import DTypeLike, as_dtype

__all__ = ["check_dtype", "check_type", "check_variable_and_dtype", "convert_dtype"]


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
