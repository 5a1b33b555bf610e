"""The private names through which projects load checkpoints and data."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from oarlock.core import pytree
from oarlock.core.conversion import as_tensor
from oarlock.io.loader import _Epoch

_DataLoaderIterBase = _Epoch
_to_LodTensor = as_tensor


def _transformed_from_lodtensor(item: object) -> bool:
    return isinstance(item, np.ndarray)


def _parse_every_object(
    tree: object, condition_func: Callable[[object], bool], convert_func: Callable[[object], object]
) -> object:
    """The tree, with each leaf converted that meets the condition."""
    return pytree.map_leaves(lambda leaf: convert_func(leaf) if condition_func(leaf) else leaf, tree)
