"""Kernels on tensors, as `paddle._legacy_C_ops` has them: attributes follow the operands, each after its name."""

from __future__ import annotations

from typing import Any

from oarlock.compat.names.kernels import tensors
from oarlock.core.tensor import Tensor

__all__ = ["argsort"]


def argsort(x: Tensor, *attributes: Any) -> tuple[Tensor, Tensor]:
    return tensors.argsort(x, **{"axis": -1, "descending": False, **dict(zip(attributes[::2], attributes[1::2]))})
