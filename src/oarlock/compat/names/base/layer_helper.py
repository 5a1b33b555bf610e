"""`paddle.base.layer_helper`, which projects import for a legacy static branch beside their eager code."""

from __future__ import annotations

from typing import Any

import oarlock


class LayerHelper:
    """Creates parameters for a functional layer. It cannot append Paddle's kernels by name."""

    def __init__(self, layer_type: str, **kwargs: Any) -> None:
        self.layer_type, self.kwargs = layer_type, kwargs

    def input(self, input_param_name: str = "input") -> Any:
        return self.kwargs[input_param_name]

    def input_dtype(self, input_param_name: str = "input") -> Any:
        return self.input(input_param_name).dtype

    def get_default_dtype(self) -> str:
        return oarlock.get_default_dtype()

    def create_parameter(
        self, attr: Any, shape: Any, dtype: Any = None, is_bias: bool = False, default_initializer: Any = None
    ) -> Any:
        dtype = dtype or oarlock.get_default_dtype()
        return oarlock.create_parameter(shape, dtype, None, attr, is_bias, default_initializer)

    def append_op(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(
            f"{self.layer_type}: oarlock has none of Paddle's kernels to append; call the public function,"
            " which works in every mode"
        )

    create_variable_for_type_inference = append_op
