"""The base of layers that only remember the arguments of a function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from oarlock.nn.layer.layers import Layer


def synonym(attribute: str) -> Any:
    """A property that reads and sets another attribute."""
    return property(lambda self: getattr(self, attribute), lambda self, value: setattr(self, attribute, value))


class FunctionLayer(Layer):
    """Subclass it as `class ELU(FunctionLayer, function=elu)`.

    The keywords given to `_configure` become attributes. `forward` passes their current values, in order.
    """

    _function: ClassVar[Callable[..., Any]]
    _arguments: tuple[str, ...] = ()
    _shown: ClassVar[int | None] = None
    """How many of the arguments `repr` shows."""

    name = synonym("_name")

    def __init_subclass__(cls, function: Callable[..., Any] | None = None, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        if function is not None:
            cls._function = staticmethod(function)

    def __init__(self, name: str | None = None) -> None:
        self._configure(name)

    def _configure(self, name: str | None, /, **arguments: object) -> None:
        super().__init__()
        vars(self).update(_arguments=tuple(arguments), _name=name)
        for key, value in arguments.items():
            setattr(self, key, value)  # a tensor or a layer becomes a member

    def _values(self) -> list[object]:
        return [getattr(self, key) for key in self._arguments]

    def forward(self, x: Any) -> Any:
        return type(self)._function(x, *self._values())

    def extra_repr(self) -> str:
        labels = ["kernel_size" if key == "ksize" else key.lstrip("_") for key in self._arguments[: self._shown]]
        parts = [f"{label}={value}" for label, value in zip(labels, self._values())]
        return ", ".join([*parts, f"name={self._name}"] if self._name else parts)


class InputFunctionLayer(FunctionLayer):
    """For the layers whose tensor Paddle calls `input` rather than `x`."""

    def forward(self, input: Any) -> Any:
        return type(self)._function(input, *self._values())
