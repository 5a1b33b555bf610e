"""ParamAttr: how a layer should create one of its parameters."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any, TypeAlias

from oarlock.core.tensor import Tensor
from oarlock.regularizer import WeightDecayRegularizer

__all__ = ["ParamAttr"]

InitializerLike: TypeAlias = Callable[[Tensor, None], object]
"""An `Initializer`, or a function that fills a tensor as one does."""


class ParamAttr:
    """A parameter's name and initializer, and how optimizers treat it."""

    name: str | None
    initializer: InitializerLike | None
    learning_rate: float
    regularizer: WeightDecayRegularizer | None
    trainable: bool
    do_model_average: bool | None
    need_clip: bool

    def __init__(
        self,
        name: str | None = None,
        initializer: InitializerLike | None = None,
        learning_rate: float = 1.0,
        regularizer: WeightDecayRegularizer | None = None,
        trainable: bool = True,
        do_model_average: bool | None = True,
        need_clip: bool = True,
    ) -> None:
        if name is not None and not isinstance(name, str):
            raise TypeError(f"a parameter's name must be a string, not {type(name).__name__}")
        if name == "":
            raise ValueError("a parameter's name must not be empty")
        if not isinstance(learning_rate, numbers.Real):
            raise TypeError(f"learning_rate must be a number, not {type(learning_rate).__name__}")
        if initializer is not None and not callable(initializer):
            raise TypeError(f"initializer must be an Initializer, not {type(initializer).__name__}")
        self.name = name
        self.initializer = initializer
        self.learning_rate = learning_rate
        self.regularizer = regularizer
        self.trainable = trainable
        self.do_model_average = do_model_average
        self.need_clip = need_clip

    @staticmethod
    def _to_attr(spec: Any) -> Any:
        """A ParamAttr from a name, an initializer, a regularizer, None or True. False stays False."""
        if spec is False or isinstance(spec, ParamAttr):
            return spec
        if spec is None or spec is True:
            return ParamAttr()
        if isinstance(spec, list | tuple):
            return [ParamAttr._to_attr(item) for item in spec]
        if isinstance(spec, str):
            return ParamAttr(name=spec)
        if hasattr(spec, "_coeff") or hasattr(spec, "coeff"):
            return ParamAttr(regularizer=spec)
        if callable(spec):
            return ParamAttr(initializer=spec)
        raise TypeError(f"expected a ParamAttr, a name, an initializer or a bool, not {type(spec).__name__}")


ParamAttrLike: TypeAlias = ParamAttr | InitializerLike | WeightDecayRegularizer | str | bool | None
"""A `ParamAttr` or one of its fields. None and True mean the default, and False that there is no such parameter."""
