"""Making a factory for a quanter of one's own."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TypeVar

from oarlock.nn.quant.base import BaseQuanter, ObserverFactory, QuanterFactory

__all__ = ["ObserverFactory", "QuanterFactory", "quanter"]

Quanter = TypeVar("Quanter", bound=type[BaseQuanter])


def quanter(class_name: str) -> Callable[[Quanter], Quanter]:
    """A decorator for a quanter's class, which defines its factory as `class_name` in the same module."""

    def declare(target: Quanter) -> Quanter:
        members = {"_get_class": lambda self: target, "__module__": target.__module__}
        module = vars(sys.modules[target.__module__])
        module[class_name] = type(class_name, (QuanterFactory,), members)
        module.get("__all__", []).append(class_name)
        return target

    return declare
