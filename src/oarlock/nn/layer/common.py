"""Linear maps, embeddings, dropout, reshaping and distances as layers."""

from __future__ import annotations

from typing import Any

from oarlock.core.argument_types import Ints, ShapeLike
from oarlock.core.settings import get_default_dtype
from oarlock.core.state import grad_mode, in_static_program
from oarlock.core.tensor import Tensor
from oarlock.device.places import DeviceLike
from oarlock.framework.param_attr import ParamAttrLike
from oarlock.framework.parameter import Parameter
from oarlock.ir import DTypeLike
from oarlock.nn.functional import common, dropouts
from oarlock.nn.keywords import also_named
from oarlock.nn.layer.function_layer import FunctionLayer, synonym
from oarlock.nn.layer.layers import Layer
from oarlock.tensor.keywords import with_extra_keywords

__all__ = [
    "AlphaDropout",
    "Bilinear",
    "CosineSimilarity",
    "Dropout",
    "Dropout2D",
    "Dropout3D",
    "Embedding",
    "FeatureAlphaDropout",
    "Flatten",
    "Identity",
    "Linear",
    "PairwiseDistance",
    "Unflatten",
]


class Identity(Layer):
    """Returns its input. It accepts any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Linear(Layer):
    """`x @ weight + bias`, with a weight of shape `[in_features, out_features]`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        self._weight_attr, self._bias_attr, self.name = weight_attr, bias_attr, name
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        return common.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        named = f", name={self.name}" if self.name else ""
        return "in_features={}, out_features={}, dtype={}{}".format(*self.weight.shape, self._dtype, named)


class Bilinear(Layer):
    """`x1 @ weight[k] @ x2 + bias[k]` for each output `k`."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        self._in1_features, self._in2_features, self._out_features = in1_features, in2_features, out_features
        self._weight_attr, self._bias_attr, self._name = weight_attr, bias_attr, name
        self.weight = self.create_parameter([out_features, in1_features, in2_features], weight_attr)
        self.bias = self.create_parameter([1, out_features], bias_attr, is_bias=True)

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return common.bilinear(x1, x2, self.weight, self.bias)

    def extra_repr(self) -> str:
        out, first, second = self.weight.shape
        return f"in1_features={first}, in2_features={second}, out_features={out}, dtype={self._dtype}"


class Embedding(Layer):
    """A table of vectors, looked up by integer. The row `padding_idx` is zeros and is not trained."""

    padding_idx = synonym("_padding_idx")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        *,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
        weight_attr: ParamAttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype or get_default_dtype())
        self._size = [num_embeddings, embedding_dim]
        if min(self._size) <= 0:
            raise ValueError(f"an embedding's sizes must be positive, not {self._size}")
        row = common.padding_row(padding_idx, num_embeddings)
        self._num_embeddings, self._embedding_dim, self._padding_idx = num_embeddings, embedding_dim, padding_idx
        self._max_norm, self._norm_type, self._name = max_norm, norm_type, name
        self._sparse, self._scale_grad_by_freq, self._weight_attr = sparse, scale_grad_by_freq, weight_attr
        if _weight is None:
            self.weight = self.create_parameter(self._size, weight_attr, dtype, device=device)
        elif _weight.shape != self._size:
            raise ValueError(f"_weight must have shape {self._size}, not {_weight.shape}")
        else:
            self.weight = Parameter(_weight)
        # A static program's table has no value yet. Its row is never read, so it may stay as drawn.
        if row is not None and self.weight._is_initialized() and not in_static_program():
            with grad_mode(False):
                self.weight[row] = 0
        if _freeze:
            self.weight.stop_gradient = True

    def forward(self, x: Tensor) -> Tensor:
        options = self._padding_idx, self._max_norm, self._norm_type, self._sparse, self._scale_grad_by_freq
        return common.embedding(x, self.weight, *options)

    def extra_repr(self) -> str:
        padding = "" if self._padding_idx is None else f", padding_idx={self._padding_idx}"
        options = f"sparse={self._sparse}, scale_grad_by_freq={self._scale_grad_by_freq}"
        return f"{self._num_embeddings}, {self._embedding_dim}{padding}, {options}"


class Dropout(FunctionLayer):
    """`dropout` as a layer, active in training mode."""

    def __init__(
        self,
        p: float = 0.5,
        inplace: bool = False,
        axis: Ints | None = None,
        mode: str = "upscale_in_train",
        name: str | None = None,
    ) -> None:
        self._configure(name, p=p, axis=axis, mode=mode, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return dropouts.dropout(input, self.p, self.axis, self.training, self.inplace, self.mode)


class Dropout2D(FunctionLayer):
    """`dropout2d` as a layer, active in training mode."""

    def __init__(self, p: float = 0.5, data_format: str = "NCHW", name: str | None = None) -> None:
        self._configure(name, p=p, data_format=data_format)

    def forward(self, input: Tensor) -> Tensor:
        return dropouts.dropout2d(input, self.p, self.training, self.data_format)


class Dropout3D(FunctionLayer):
    """`dropout3d` as a layer, active in training mode."""

    def __init__(self, p: float = 0.5, data_format: str = "NCDHW", name: str | None = None) -> None:
        self._configure(name, p=p, data_format=data_format)

    def forward(self, input: Tensor) -> Tensor:
        return dropouts.dropout3d(input, self.p, self.training, self.data_format)


class _AlphaDropout(FunctionLayer):
    def __init__(self, p: float = 0.5, name: str | None = None) -> None:
        self._configure(name, p=p)

    def forward(self, input: Tensor) -> Tensor:
        dropped: Tensor = type(self)._function(input, self.p, self.training)
        return dropped


class AlphaDropout(_AlphaDropout, function=dropouts.alpha_dropout):
    """`alpha_dropout` as a layer, active in training mode."""


class FeatureAlphaDropout(_AlphaDropout, function=dropouts.feature_alpha_dropout):
    """`feature_alpha_dropout` as a layer, active in training mode."""


class Flatten(FunctionLayer):
    """Merges a range of axes, by default all but the batch."""

    _shown = 0

    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        self._configure(None, start_axis=start_axis, stop_axis=stop_axis)

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_axis, self.stop_axis)


class Unflatten(FunctionLayer):
    """Splits one axis into several."""

    def __init__(self, axis: int, shape: ShapeLike, name: str | None = None) -> None:
        self._configure(name, axis=axis, shape=shape)

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.axis, self.shape)


class CosineSimilarity(FunctionLayer):
    """`cosine_similarity` as a layer."""

    dim = synonym("_axis")

    @with_extra_keywords
    def __init__(self, axis: int = 1, eps: float = 1e-8) -> None:
        self._configure(None, _axis=axis, _eps=eps)

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:  # type: ignore[override]
        return common.cosine_similarity(x1, x2, *self._values())


class PairwiseDistance(FunctionLayer):
    """`pairwise_distance` as a layer."""

    norm = synonym("p")
    eps = synonym("epsilon")

    @with_extra_keywords
    def __init__(self, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False, name: str | None = None) -> None:
        self._configure(name, p=p, epsilon=epsilon, keepdim=keepdim)

    @also_named(x1="x", x2="y")
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return common.pairwise_distance(x, y, *self._values())
