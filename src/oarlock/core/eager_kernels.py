"""Runs a single primitive of eager code as a compiled graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import cast

from oarlock.core import primitives as P
from oarlock.core.dispatch import Op
from oarlock.core.specialize import Specializer
from oarlock.core.tensor import Array, Tensor
from oarlock.ir import TensorType, Type, dtypes


@functools.cache
def _specializer_of(op: Op) -> Specializer:
    def results_of(*operands: Tensor, **attrs: object) -> Sequence[Tensor]:
        results = op(*operands, **attrs)
        return [results] if isinstance(results, Tensor) else results

    return Specializer(results_of, op.name, is_operation=True, weights=op.weights)


def compiled_runner(op: Op, types: Sequence[Type], attrs: Mapping[str, object]) -> Callable[..., object]:
    """A function of arrays of these types. Nothing is compiled before its first call."""
    specializer, has_one_result = _specializer_of(op), op.result_count == 1
    use = functools.cache(lambda: specializer.use_for_arrays(cast("Sequence[TensorType]", types), tuple(attrs.items())))

    def run(*arrays: Array, **_: object) -> object:
        results = specializer.serving(use()).graph.run(arrays)
        return results[0] if has_one_result else results

    return run


_flattening = Specializer(lambda x: [P.reshape(x, shape=(x.ir_type.numel,))], "reshape", is_operation=True)


def flattened(array: Array) -> Array:
    """Unlike a `reshape`'s, its graphs do not depend on the shape that is wanted, and so serve shapes that vary."""
    type_ = TensorType(dtypes.BY_NUMPY[array.dtype], array.shape)
    return _flattening.serving(_flattening.use_for_arrays([type_], ())).graph.run([array])[0]
