"""The base of layers that only remember a function's options."""

from __future__ import annotations

from typing import Any

from oarlock.nn.layer.layers import Layer


class Configured(Layer):
    """Keeps a function's options as attributes, which may be changed between calls."""

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self._option_names = tuple(options)
        for key, option in options.items():
            setattr(self, key, option)

    def _options(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self._option_names}

    def extra_repr(self) -> str:
        shown = self._options().items()
        return ", ".join(f"{key}={option}" for key, option in shown if isinstance(option, str | int | float | list))
