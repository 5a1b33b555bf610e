"""The same elements in another shape, order or dtype."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.argument_types import IntLike, IntsLike, ShapeLike, TensorLike, is_several
from oarlock.core.builder import unwrap_size
from oarlock.core.conversion import as_tensor, astype
from oarlock.core.declaration import declared
from oarlock.core.primitives.rules import broadcast_shape, replaced
from oarlock.core.shapes import (
    are_known,
    as_shape,
    as_size,
    expect_at_least,
    expect_equal,
    learn_sizes,
    normalize_axis,
    size_max,
    sizes_equal,
)
from oarlock.core.symbolic import SymbolicInt, wrap_size
from oarlock.core.tensor import Tensor
from oarlock.core.views import reshaped, transposed, view_of
from oarlock.ir import DTypeLike, as_dtype
from oarlock.tensor.arguments import distinct_axes, integers, is_literal, tensor_list
from oarlock.tensor.keywords import spread

__all__ = [
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_tensors",
    "broadcast_to",
    "cast",
    "check_shape",
    "expand",
    "expand_as",
    "flatten",
    "flip",
    "moveaxis",
    "permute",
    "ravel",
    "reshape",
    "reverse",
    "roll",
    "rot90",
    "squeeze",
    "swapaxes",
    "swapdims",
    "tile",
    "transpose",
    "unflatten",
    "unsqueeze",
]


def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """The elements as another dtype. A tensor that already has it is returned itself."""
    return astype(x, as_dtype(dtype))


def check_shape(
    shape: object,
    op_name: str,
    expected_shape_type: type | tuple[type, ...] = (list, tuple, Tensor),
    expected_element_type: type | tuple[type, ...] | None = (int, np.integer, SymbolicInt, Tensor),
    expected_tensor_dtype: Sequence[str] | None = ("int32", "int64"),
) -> None:
    """Raise TypeError unless `shape` is a tensor of sizes, or lists them."""
    if not isinstance(shape, expected_shape_type):
        raise TypeError(f"{op_name}: a shape cannot be a {type(shape).__name__}")
    sizes = shape if isinstance(shape, list | tuple) else []
    for size in sizes:
        if expected_element_type is not None and not isinstance(size, expected_element_type):
            raise TypeError(f"{op_name}: a size cannot be a {type(size).__name__}")
    for item in [shape, *sizes]:
        if expected_tensor_dtype and isinstance(item, Tensor) and item.dtype.label not in expected_tensor_dtype:
            raise TypeError(f"{op_name}: sizes must be {' or '.join(expected_tensor_dtype)}, not {item.dtype.label}")


def _inferred(sizes: Sequence[int], total: int, own: Sequence[int]) -> list[Any]:
    """The sizes with a -1 replaced by whatever makes their product `total`."""
    unknown = [axis for axis, size in enumerate(sizes) if is_literal(size, -1)]
    if not unknown:
        return list(sizes)
    rest = math.prod(size for size in sizes if not is_literal(size, -1))
    if len(unknown) > 1 or sizes_equal(rest, 0) or not sizes_equal(total % rest, 0):
        problem = f"reshape: shape {list(own)} cannot become {list(sizes)}"
        expect_equal(len(unknown), 1, problem)
        expect_at_least(rest, 1, problem)
        expect_equal(total % rest, 0, problem)
    return list(replaced(sizes, unknown[0], total // rest))


def _with_kept_sizes(sizes: Sequence[int], own: Sequence[int]) -> list[int]:
    return [own[axis] if is_literal(size, 0) and axis < len(own) else size for axis, size in enumerate(sizes)]


def _shape_of_empty(sizes: Sequence[int], own: Sequence[int]) -> list[int]:
    """What `reshape` makes of a tensor without elements. A 0 is a size here, unless that would leave a -1 open."""
    if not any(is_literal(size, -1) for size in sizes):
        return list(sizes)
    kept = _with_kept_sizes(sizes, own)
    wanted, had = ([size for size in shape if not is_literal(size, 0)] for shape in (kept, own))
    if len(kept) - len(wanted) != len(own) - len(had):
        return _inferred(kept, 0, own)
    found = iter(_inferred(wanted, math.prod(had), own))  # the empty axes on both sides cancel
    return [0 if is_literal(size, 0) else next(found) for size in kept]


def _with_literal_zeros(sizes: Sequence[int]) -> list[int]:
    return [0 if sizes_equal(size, 0) else size for size in sizes]


def _inferred_from_changed_axes(sizes: Sequence[int], own: Sequence[int]) -> list[int]:
    """An unknown size that stays may be 0, so it must not be divided by."""
    pairs = zip(map(unwrap_size, sizes), map(unwrap_size, own))
    stay = [axis for axis, (new, old) in enumerate(pairs) if type(old) is not int and new == old]
    wanted, had = ([size for axis, size in enumerate(shape) if axis not in stay] for shape in (sizes, own))
    found = iter(_inferred(wanted, math.prod(had), own))
    return [size if axis in stay else next(found) for axis, size in enumerate(sizes)]


@spread(1)
def reshape(x: Tensor, shape: ShapeLike, name: str | None = None) -> Tensor:
    """A view with another shape. One size may be -1, to be inferred; a 0 keeps the size of that axis."""
    own, sizes = tuple(x.shape), as_shape(shape)
    return reshaped(x, (_remembered_shape if are_known(own + sizes) else _resolved_shape)(own, sizes))


def _resolved_shape(own: tuple[int, ...], sizes: tuple[int, ...]) -> list[int]:
    total = math.prod(own)
    is_implicit = any(is_literal(size, 0) or is_literal(size, -1) for size in sizes)
    if is_literal(total, 0) or (is_implicit and sizes_equal(total, 0)):
        return _shape_of_empty(_with_literal_zeros(sizes), _with_literal_zeros(own))
    if any(is_literal(size, 0) for size in sizes[len(own) :]):
        raise ValueError(f"reshape: a 0 in {list(sizes)} keeps a size that shape {list(own)} does not have")
    kept = _with_kept_sizes(sizes, own)
    return _inferred(kept, total, own) if type(total) is int else _inferred_from_changed_axes(kept, own)


_remembered_shape = functools.lru_cache(maxsize=1024)(_resolved_shape)


@declared(reshapes=True)
def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1, name: str | None = None) -> Tensor:
    """A view with the axes from `start_axis` to `stop_axis` merged."""
    shape = x.shape
    first, last = normalize_axis(start_axis, len(shape)), normalize_axis(stop_axis, len(shape))
    if first > last:
        raise ValueError(f"flatten: start_axis {start_axis} comes after stop_axis {stop_axis}")
    return reshaped(x, [*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]])


def ravel(input: Tensor) -> Tensor:
    """A view with one axis."""
    return flatten(input)


def unflatten(x: Tensor, axis: int, shape: ShapeLike, name: str | None = None) -> Tensor:
    """A view with one axis split into `shape`, which may hold a -1."""
    own, axis = x.shape, normalize_axis(axis, x.ndim)
    return reshaped(x, [*own[:axis], *_inferred(as_shape(shape), own[axis], own[axis : axis + 1]), *own[axis + 1 :]])


def _has_known_sizes(x: Tensor, axis: Sequence[int]) -> bool:
    """Whether the rank of a squeeze is certain."""
    shape = x.ir_type.shape
    return all(type(shape[normalize_axis(item, x.ndim)]) is int for item in axis or range(x.ndim) if shape)


@declared(reshapes=True, when=_has_known_sizes)
def squeeze(x: Tensor, axis: IntsLike | None = None, name: str | None = None) -> Tensor:
    """A view without the axes of size 1: all of them, or those among `axis`."""
    shape = x.shape
    named = [] if axis is None else [normalize_axis(item, len(shape)) for item in integers(axis)]
    is_one = [sizes_equal(size, 1) if position in named or not named else False for position, size in enumerate(shape)]
    if None in is_one and learn_sizes("squeeze"):
        return squeeze(x, axis)
    left = [(size, answer) for size, answer in zip(shape, is_one) if not answer]
    x = reshaped(x, [size for size, _ in left]) if True in is_one or None not in is_one else x
    if unknown := tuple(position for position, (_, answer) in enumerate(left) if answer is None):
        return view_of(x, (P.assumed_squeeze, {"axes": unknown, "drops": bool(named)}))  # the rank that Paddle declares
    return x


@declared(reshapes=True)
def unsqueeze(x: Tensor, axis: IntsLike, name: str | None = None) -> Tensor:
    """A view with an axis of size 1 inserted at each of `axis` in turn."""
    shape = x.shape
    for item in [axis] if type(axis) is int else integers(axis):
        shape.insert(normalize_axis(item, len(shape) + 1), 1)
    return reshaped(x, shape)


def _at_least(inputs: Sequence[TensorLike], rank: int) -> Any:
    def padded(x: Tensor) -> Tensor:
        shape = x.shape
        if len(shape) >= rank:
            return x
        leading = [1] * (min(rank, 2) - len(shape)) + shape
        return reshaped(x, leading + [1] * (rank - len(leading)))

    if len(inputs) == 1 and isinstance(inputs[0], list | tuple) and any(isinstance(x, Tensor) for x in inputs[0]):
        inputs = inputs[0]
    results = [padded(as_tensor(item)) for item in inputs]
    return results[0] if len(results) == 1 else results


def atleast_1d(*inputs: TensorLike, name: str | None = None) -> Any:
    """Each input with at least one axis. Several inputs give a list."""
    return _at_least(inputs, 1)


def atleast_2d(*inputs: TensorLike, name: str | None = None) -> Any:
    """Each input with at least two axes; a vector becomes a row. Several inputs give a list."""
    return _at_least(inputs, 2)


def atleast_3d(*inputs: TensorLike, name: str | None = None) -> Any:
    """Each input with at least three axes; a matrix gains a last one. Several inputs give a list."""
    return _at_least(inputs, 3)


@spread(1)
def permute(input: Tensor, dims: Sequence[int]) -> Tensor:
    """A view whose axes are those that `dims` lists."""
    ndim = input.ndim
    return transposed(input, [normalize_axis(axis, ndim) for axis in integers(dims)])


def swapaxes(x: Tensor, axis0: int, axis1: int) -> Tensor:
    """A view with two axes exchanged."""
    a, b = normalize_axis(axis0, x.ndim), normalize_axis(axis1, x.ndim)
    exchanged = {a: b, b: a}
    return transposed(x, [exchanged.get(axis, axis) for axis in range(x.ndim)])


swapdims = swapaxes


def transpose(x: Tensor, perm: Any = None, name: Any = None, *, dim0: Any = None, dim1: Any = None) -> Tensor:
    """A view whose axes are those that `perm` lists. Given two integers instead, it exchanges those axes."""
    if isinstance(perm, int | np.integer) or dim0 is not None:
        return swapaxes(x, perm if dim0 is None else dim0, name if dim1 is None else dim1)
    return permute(x, perm)


def moveaxis(x: Tensor, source: IntsLike, destination: IntsLike, name: str | None = None) -> Tensor:
    """A view with some axes moved, and the others in their old order."""
    sources, destinations = distinct_axes(source, x.ndim), distinct_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ValueError(f"moveaxis: {len(sources)} axes were given {len(destinations)} destinations")
    perm = [axis for axis in range(x.ndim) if axis not in sources]
    for position, axis in sorted(zip(destinations, sources)):
        perm.insert(position, axis)
    return transposed(x, perm if x.ndim else [])


@spread(1)
def expand(x: Tensor, shape: ShapeLike, name: str | None = None) -> Tensor:
    """`x` broadcast to `shape`, in which -1 keeps a size."""
    own, sizes = x.shape, as_shape(shape, x.ir_type.shape)
    extra = len(sizes) - len(own)
    return P.broadcast_to(
        x, [own[i - extra] if is_literal(n, -1) and i >= extra >= 0 else n for i, n in enumerate(sizes)]
    )


def broadcast_to(x: Tensor, shape: ShapeLike, name: str | None = None) -> Tensor:
    """`x` broadcast to `shape`, in which -1 keeps a size."""
    return expand(x, shape)


def expand_as(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """`x` broadcast to the shape of `y`."""
    return P.broadcast_to(x, y.ir_type.shape)


def joint_shape(tensors: Sequence[Tensor]) -> list[int]:
    """The shape to which all the tensors broadcast."""
    return [wrap_size(size) for size in broadcast_shape(*[tensor.ir_type.shape for tensor in P.aligned(tensors)])]


def broadcast_tensors(input: Sequence[Tensor], name: str | None = None) -> list[Tensor]:
    """The tensors, broadcast to one shape."""
    tensors = tensor_list(input, "broadcast_tensors")
    shape = joint_shape(tensors)
    return [P.broadcast_to(tensor, shape) for tensor in tensors]


@declared()
@spread(1)
def tile(x: Tensor, repeat_times: IntsLike, name: str | None = None) -> Tensor:
    """The whole of `x`, repeated along each of its last axes."""
    own, counts = x.shape, list(as_shape(repeat_times))
    for count in counts:
        expect_at_least(count, 0, f"tile: repeat_times {counts} must not be negative")
    pairs = list(zip([1] * (len(own) - len(counts)) + counts, [1] * (len(counts) - len(own)) + own))
    spaced = P.reshape(x, shape=tuple(n for _, size in pairs for n in (1, size)))
    repeated = P.broadcast(spaced, shape=tuple(n for pair in pairs for n in pair))
    return P.reshape(repeated, shape=tuple(count * size for count, size in pairs))


@declared()
def flip(x: Tensor, axis: IntsLike, name: str | None = None) -> Tensor:
    """The elements in reverse order along each of `axis`."""
    return P.flip(x, [normalize_axis(item, x.ndim) for item in integers(axis)])


reverse = flip


def rot90(x: Tensor, k: int = 1, axes: Sequence[int] = (0, 1), name: str | None = None) -> Tensor:
    """`x` turned by `k` right angles, from the first of two axes towards the second."""
    if x.ndim < 2 or len(axes) != 2:
        raise ValueError(f"rot90 needs two axes, but was given {list(axes)} of shape {x.shape}")
    a, b = distinct_axes(axes, x.ndim)
    flipped = P.flip(x, [(), (b,), (a, b), (a,)][k % 4])
    return swapaxes(flipped, a, b).new_cell() if k % 2 else flipped


def _rolled(x: Tensor, shift: IntLike, axis: int) -> Tensor:
    size = x.shape[axis]
    period = size_max(size, 1)
    tail = as_size(shift % period)
    return P.concatenate(P.narrow(x, axis, size - tail, tail), P.narrow(x, axis, 0, size - tail), axis=axis)


@declared()
def roll(x: Tensor, shifts: IntsLike, axis: IntsLike | None = None, name: str | None = None) -> Tensor:
    """The elements moved along axes, with those that fall off the end coming first. No axis means all, in order."""
    amounts = list(shifts) if is_several(shifts) else [shifts]
    axes = [] if axis is None else integers(axis)
    if len(amounts) != max(len(axes), 1):
        raise ValueError(f"roll: {len(amounts)} shifts were given for {len(axes)} axes")
    if not axes or not x.ndim:
        return P.reshape(_rolled(flatten(x), amounts[0], 0), shape=x.ir_type.shape)
    for amount, item in zip(amounts, axes):
        x = _rolled(x, amount, normalize_axis(item, x.ndim))
    return x
