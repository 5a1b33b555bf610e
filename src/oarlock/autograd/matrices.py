"""Jacobians and Hessians, whose rows are computed when they are first read."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.autodiff.gradients import gradients
from oarlock.core.conversion import astype
from oarlock.core.state import grad_mode
from oarlock.core.tensor import Tensor

__all__ = ["Hessian", "Jacobian", "hessian", "jacobian"]


def gradient_or_zeros(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], seeds: Sequence[Tensor | None] | None = None
) -> list[Tensor]:
    """Differentiable gradients, which are zeros where the outputs do not depend on an input."""
    found = gradients(outputs, inputs, seeds, retain_graph=True, create_graph=True)
    return [P.zeros_of(x.ir_type) if grad is None else grad.new_cell() for x, grad in zip(inputs, found)]


def as_rows(tensors: Sequence[Tensor], is_batched: bool) -> Tensor:
    """All elements side by side, for each item of the batch if there is one."""
    kept = int(is_batched)
    flat = [P.reshape(t, shape=(*t.shape[:kept], math.prod(t.shape[kept:]))) for t in tensors]
    return flat[0] if len(flat) == 1 else P.concatenate(*flat, axis=kept)


class Jacobian:
    """The derivative of each element of `ys` by each of `xs`. Index it, or use it as a tensor."""

    def __init__(self, ys: Sequence[Tensor], xs: Sequence[Tensor], is_batched: bool = False) -> None:
        with grad_mode(True):
            self._flat = as_rows(ys, is_batched)
        self._xs, self._axis = list(xs), int(is_batched)
        self._rows: dict[int, Tensor] = {}
        self._shape = [*self._flat.shape, sum(math.prod(x.shape[self._axis :]) for x in xs)]

    @property
    def shape(self) -> list[int]:
        """That of the whole matrix, for which no row need be computed."""
        return list(self._shape)

    def _row(self, number: int) -> Tensor:
        if number not in self._rows:
            flat = self._flat
            with grad_mode(True):
                seed = P.broadcast_to(astype(P.iota(size=flat.shape[-1]) == number, flat.dtype), flat.shape)
                row = as_rows(gradient_or_zeros([flat], self._xs, [seed]), bool(self._axis))
                self._rows[number] = P.reshape(row, shape=(*row.shape[:-1], 1, row.shape[-1]))
        return self._rows[number]

    def __getitem__(self, index: Any) -> Tensor:
        parts = list(index) if isinstance(index, tuple) else [index]
        if len(parts) > len(self.shape) or not all(isinstance(part, int | np.integer | slice) for part in parts):
            raise IndexError(f"a derivative of shape {self.shape} takes up to {len(self.shape)} integers or slices")
        parts += [slice(None)] * (len(self.shape) - len(parts))
        axis, count = self._axis, int(self._flat.shape[-1])
        if len(self.shape) < axis + 2:  # a scalar side has no axis, and the whole takes few rows
            whole = P.concatenate(*map(self._row, range(count)), axis=axis)
            return P.reshape(whole, shape=tuple(self.shape))[tuple(parts)]
        chosen = range(count)[parts[axis]]
        numbers = [chosen] if isinstance(chosen, int) else chosen
        parts[axis] = 0 if isinstance(chosen, int) else slice(len(numbers))
        return P.concatenate(*map(self._row, numbers or [0]), axis=axis)[tuple(parts)]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self[()], name)


def _on_whole(function: Callable[[Any, Any], Any]) -> Callable[[Jacobian, Any], Any]:
    return lambda self, other: function(self[()], other[()] if isinstance(other, Jacobian) else other)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Jacobian, f"__{_name}__", _on_whole(getattr(operator, _name)))


class Hessian(Jacobian):
    """The second derivatives of a scalar."""


def _matrix(kind: type[Jacobian], y: Tensor, x: Tensor, batch_axis: int | None) -> Jacobian:
    if batch_axis not in (None, 0):
        raise ValueError(f"batch_axis must be None or 0, not {batch_axis}")
    kept = int(batch_axis is not None)
    for role, tensor in (("ys", y), ("xs", x)):
        if not kept <= tensor.ndim <= kept + 1:
            raise ValueError(
                f"with batch_axis={batch_axis}, {role} must have {kept} or {kept + 1} axes, not {tensor.ndim}"
            )
    matrix = kind([y], [x], bool(kept))
    matrix._shape = [*y.shape, *x.shape[kept:]]
    return matrix


def _each(function: Callable[[Any], Any], items: Any) -> Any:
    return tuple(map(function, items)) if isinstance(items, list | tuple) else function(items)


def jacobian(ys: Tensor | Sequence[Tensor], xs: Tensor | Sequence[Tensor], batch_axis: int | None = None) -> Any:
    """The Jacobian of each of `ys` by each of `xs`, nested as they are."""
    return _each(lambda y: _each(lambda x: _matrix(Jacobian, y, x, batch_axis), xs), ys)


def hessian(ys: Tensor, xs: Tensor | Sequence[Tensor], batch_axis: int | None = None) -> Any:
    """The Hessian of one number, or of one for each item of a batch, by each pair of `xs`."""
    of_each_item = ys.shape if batch_axis is None else ys.shape[1:]
    if math.prod(of_each_item) != 1:
        raise ValueError(f"a Hessian is of one number for each item of the batch, not of shape {ys.shape}")
    slopes = _each(lambda x: gradient_or_zeros([ys], [x])[0], xs)
    return _each(lambda slope: _each(lambda x: _matrix(Hessian, slope, x, batch_axis), xs), slopes)
