"""Single steps of recurrent networks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.core import primitives as P
from oarlock.core.operators import matmul  # unlike `@`, it leaves the state its precision under `auto_cast`
from oarlock.core.pytree import leaves, map_leaves
from oarlock.core.settings import settings
from oarlock.core.tensor import Tensor
from oarlock.framework.param_attr import ParamAttrLike
from oarlock.ir import DTypeLike, as_dtype
from oarlock.nn.functional.rnn import projected, stepper
from oarlock.nn.initializer import Constant, Uniform
from oarlock.nn.layer.layers import Layer

__all__ = ["GRUCell", "LSTMCell", "RNNCellBase", "SimpleRNNCell"]


def nested_like(nest: object, tensors: list[Tensor]) -> Any:
    remaining = iter(tensors)
    return map_leaves(lambda _: next(remaining), nest)


def swap_batch_and_time(nest: object) -> Any:
    return map_leaves(lambda x: P.move_axis(x, 0, 1), nest)


def where_rows(condition: Tensor, chosen: object, others: object) -> Any:
    """`where` over two nests of tensors, with a condition on their leading axes."""
    pairs = zip(leaves(chosen), leaves(others), strict=True)
    return nested_like(chosen, [P.where(condition[(..., *[None] * (a.ndim - condition.ndim))], a, b) for a, b in pairs])


class RNNCellBase(Layer):
    """The base of cells: layers that map `(inputs, states)` to `(outputs, new_states)`."""

    state_dtype: DTypeLike | Sequence[DTypeLike] | None = None
    """The dtype of each state, if a subclass defines it. Otherwise they have that of the inputs."""

    def get_initial_states(
        self,
        batch_ref: Any,
        shape: Any = None,
        dtype: DTypeLike | None = None,
        init_value: float = 0.0,
        batch_dim_idx: int = 0,
    ) -> Any:
        """Constant states, nested like `state_shape`, for the batch of `batch_ref`."""
        reference = next(leaves(batch_ref))
        usual_dtype = reference.dtype if reference.dtype.is_inexact else settings.default_dtype

        def fill(shape: Any, dtype: Any) -> Any:
            if isinstance(shape, dict):
                return {
                    key: fill(item, dtype[key] if isinstance(dtype, dict) else dtype) for key, item in shape.items()
                }
            if all(isinstance(size, int) for size in shape):
                sizes = shape[1:] if shape and shape[0] == -1 else shape
                return P.filled((reference.shape[batch_dim_idx], *sizes), init_value, as_dtype(dtype))
            each = dtype if isinstance(dtype, list | tuple) else [dtype] * len(shape)
            return (list if isinstance(shape, list) else tuple)(map(fill, shape, each))

        return fill(self.state_shape if shape is None else shape, dtype or self.state_dtype or usual_dtype)

    @property
    def state_shape(self) -> Any:
        """The shape of each state, without the batch."""
        raise NotImplementedError(f"{type(self).__name__} must define state_shape, or be given its initial states")


class GatedCell(RNNCellBase):
    """A cell whose input enters through one affine map, which a whole sequence can share."""

    mode: str
    """Its name in Paddle's `rnn` operation."""

    def __init__(self, gates: int, input_size: int, hidden_size: int, output_size: int, *attrs: ParamAttrLike) -> None:
        super().__init__()
        if hidden_size <= 0:
            raise ValueError(f"hidden_size must be positive, not {hidden_size}")
        self.input_size, self.hidden_size = input_size, hidden_size
        rows = gates * hidden_size
        self.weight_ih = self._new_parameter([rows, input_size], attrs[0])
        self.weight_hh = self._new_parameter([rows, output_size], attrs[1])
        self.bias_ih: Tensor = self._new_parameter([rows], attrs[2])
        self.bias_hh: Tensor = self._new_parameter([rows], attrs[3])

    def _new_parameter(self, shape: list[int], attr: ParamAttrLike) -> Any:
        is_bias, bound = len(shape) == 1, 1 / math.sqrt(self.hidden_size)
        if attr is not False:
            return self.create_parameter(shape, attr, is_bias=is_bias, default_initializer=Uniform(-bound, bound))
        fixed = self.create_parameter(shape, is_bias=is_bias, default_initializer=Constant(0.0 if is_bias else 1.0))
        fixed.stop_gradient = True  # Paddle keeps a disabled parameter, so that saved states have every key
        return fixed

    @property
    def state_shape(self) -> Any:
        return (self.hidden_size,)

    def project(self, inputs: Tensor) -> Tensor:
        """The part of the gates that does not depend on the state."""
        return projected(self.mode, inputs, self.weight_ih, self.bias_ih, self.bias_hh)

    def stepper(self) -> Callable[[Tensor, Any], tuple[Tensor, Any]]:
        """A function from one step's projection and the states to the output and the next states."""
        advance = stepper(self.mode, self.weight_hh, self.bias_hh)

        def step(from_input: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
            (hidden,) = advance(from_input, hidden)
            return hidden, hidden

        return step

    def forward(self, inputs: Tensor, states: Any = None) -> tuple[Tensor, Any]:
        return self.stepper()(self.project(inputs), self.get_initial_states(inputs) if states is None else states)

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


class SimpleRNNCell(GatedCell):
    """Elman's cell, with a tanh or relu activation."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        activation: str = "tanh",
        weight_ih_attr: ParamAttrLike = None,
        weight_hh_attr: ParamAttrLike = None,
        bias_ih_attr: ParamAttrLike = None,
        bias_hh_attr: ParamAttrLike = None,
        name: str | None = None,
    ) -> None:
        if activation not in ("tanh", "relu"):
            raise ValueError(f"activation must be 'tanh' or 'relu', not {activation!r}")
        super().__init__(
            1, input_size, hidden_size, hidden_size, weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        )
        self.activation = activation

    @property
    def mode(self) -> str:  # type: ignore[override]
        return f"RNN_{self.activation.upper()}"


class LSTMCell(GatedCell):
    """A long short-term memory cell. Its states are `(hidden, memory)`; `proj_size` narrows the hidden one."""

    mode = "LSTM"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: ParamAttrLike = None,
        weight_hh_attr: ParamAttrLike = None,
        bias_ih_attr: ParamAttrLike = None,
        bias_hh_attr: ParamAttrLike = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        if proj_size and not 0 < proj_size < hidden_size:
            raise ValueError(f"proj_size must be 0, or positive and below hidden_size, not {proj_size}")
        super().__init__(
            4,
            input_size,
            hidden_size,
            proj_size or hidden_size,
            weight_ih_attr,
            weight_hh_attr,
            bias_ih_attr,
            bias_hh_attr,
        )
        self.proj_size = proj_size
        if proj_size:
            self.weight_ho = self._new_parameter([hidden_size, proj_size], weight_hh_attr)

    @property
    def state_shape(self) -> Any:
        return (self.proj_size or self.hidden_size,), (self.hidden_size,)

    def stepper(self) -> Callable[[Tensor, Any], tuple[Tensor, Any]]:
        advance = stepper(self.mode, self.weight_hh, self.bias_hh)

        def step(from_input: Tensor, states: Any) -> tuple[Tensor, Any]:
            hidden, memory = states
            hidden, memory = advance(from_input, hidden, memory)
            if self.proj_size:
                hidden = matmul(hidden, self.weight_ho)
            return hidden, (hidden, memory)

        return step


class GRUCell(GatedCell):
    """A gated recurrent unit."""

    mode = "GRU"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: ParamAttrLike = None,
        weight_hh_attr: ParamAttrLike = None,
        bias_ih_attr: ParamAttrLike = None,
        bias_hh_attr: ParamAttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            3, input_size, hidden_size, hidden_size, weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        )
