"""Parameters as one long vector, and back."""

from __future__ import annotations

from collections.abc import Iterable

from oarlock.core import primitives as P
from oarlock.core.mutation import store
from oarlock.core.tensor import Tensor
from oarlock.core.views import without_gradient


def parameters_to_vector(parameters: Iterable[Tensor], name: str | None = None) -> Tensor:
    """All the parameters' elements in order, as a new leaf."""
    parts = [P.reshape(without_gradient(parameter), shape=(parameter.size,)) for parameter in parameters]
    if not parts:
        raise ValueError("parameters_to_vector needs at least one parameter")
    vector = P.concatenate(*parts, axis=0)
    vector.stop_gradient = False
    return vector


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor], name: str | None = None) -> None:
    """Copy consecutive parts of a vector into the parameters."""
    targets, start = list(parameters), 0
    total = sum(parameter.size for parameter in targets)
    if vec.shape != [total]:
        raise ValueError(f"the parameters have {total} elements, but the vector's shape is {vec.shape}")
    for parameter in targets:
        store(parameter, P.reshape(P.narrow(vec, 0, start, parameter.size), shape=tuple(parameter.shape)))
        start += parameter.size
