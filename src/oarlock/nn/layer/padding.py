"""Padding as layers."""

from __future__ import annotations

from oarlock.core.argument_types import IntsLike, is_several
from oarlock.nn.functional.arguments import FORMATS
from oarlock.nn.functional.padding import pad
from oarlock.nn.layer.function_layer import FunctionLayer

__all__ = [
    "CircularPad1D",
    "CircularPad2D",
    "CircularPad3D",
    "ConstantPad1D",
    "ConstantPad2D",
    "ConstantPad3D",
    "Pad1D",
    "Pad2D",
    "Pad3D",
    "ReflectionPad1D",
    "ReflectionPad2D",
    "ReflectionPad3D",
    "ReplicationPad1D",
    "ReplicationPad2D",
    "ReplicationPad3D",
    "ZeroPad1D",
    "ZeroPad2D",
    "ZeroPad3D",
]


class _Pad(FunctionLayer, function=pad):
    _rank: int

    def __init__(
        self,
        padding: IntsLike,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str | None = None,
        name: str | None = None,
    ) -> None:
        widths = padding if is_several(padding) else [padding] * (2 * self._rank)
        self._configure(
            name, padding=widths, _mode=mode, value=value, _data_format=data_format or FORMATS[self._rank][0]
        )


class _ConstantPad(_Pad):
    def __init__(
        self, padding: IntsLike, value: float, data_format: str | None = None, name: str | None = None
    ) -> None:
        super().__init__(padding, "constant", value, data_format, name)


class _FixedModePad(_Pad):
    _mode: str

    def __init__(self, padding: IntsLike, data_format: str | None = None, name: str | None = None) -> None:
        super().__init__(padding, self._mode, 0.0, data_format, name)


class Pad1D(_Pad):
    """Pads sequences in any of `pad`'s modes."""

    _rank = 1


class Pad2D(_Pad):
    """Pads images in any of `pad`'s modes."""

    _rank = 2


class Pad3D(_Pad):
    """Pads volumes in any of `pad`'s modes."""

    _rank = 3


class ConstantPad1D(_ConstantPad):
    """Pads sequences with a value."""

    _rank = 1


class ConstantPad2D(_ConstantPad):
    """Pads images with a value."""

    _rank = 2


class ConstantPad3D(_ConstantPad):
    """Pads volumes with a value."""

    _rank = 3


class ZeroPad1D(_FixedModePad):
    """Pads sequences with zeros."""

    _rank, _mode = 1, "constant"


class ZeroPad2D(_FixedModePad):
    """Pads images with zeros."""

    _rank, _mode = 2, "constant"


class ZeroPad3D(_FixedModePad):
    """Pads volumes with zeros."""

    _rank, _mode = 3, "constant"


class ReflectionPad1D(_FixedModePad):
    """Pads sequences by mirroring them."""

    _rank, _mode = 1, "reflect"


class ReflectionPad2D(_FixedModePad):
    """Pads images by mirroring them."""

    _rank, _mode = 2, "reflect"


class ReflectionPad3D(_FixedModePad):
    """Pads volumes by mirroring them."""

    _rank, _mode = 3, "reflect"


class ReplicationPad1D(_FixedModePad):
    """Pads sequences by repeating their edges."""

    _rank, _mode = 1, "replicate"


class ReplicationPad2D(_FixedModePad):
    """Pads images by repeating their edges."""

    _rank, _mode = 2, "replicate"


class ReplicationPad3D(_FixedModePad):
    """Pads volumes by repeating their edges."""

    _rank, _mode = 3, "replicate"


class CircularPad1D(_FixedModePad):
    """Pads sequences by wrapping around."""

    _rank, _mode = 1, "circular"


class CircularPad2D(_FixedModePad):
    """Pads images by wrapping around."""

    _rank, _mode = 2, "circular"


class CircularPad3D(_FixedModePad):
    """Pads volumes by wrapping around."""

    _rank, _mode = 3, "circular"
