import numpy as np
import scipy.linalg
from ops.harness import Call, OpCase, bools, complexes, floats, ints

import oarlock as paddle


def _unsqueeze(x, axis):
    for item in np.atleast_1d(axis):
        x = np.expand_dims(x, int(item))
    return x


def _flatten(x, start_axis=0, stop_axis=-1):
    return x.reshape(*x.shape[:start_axis], -1, *x.shape[stop_axis:][1:])


def _reshape(x, shape):
    return x.reshape([x.shape[axis] if size == 0 and x.size else size for axis, size in enumerate(shape)])


def _expand(x, shape):
    return np.broadcast_to(x, [x.shape[i - len(shape)] if size == -1 else size for i, size in enumerate(shape)])


def _split(x, sections, axis=0):
    if isinstance(sections, int):
        return np.split(x, sections, axis)
    sizes = [x.shape[axis] - sum(sections) - 1 if size == -1 else size for size in sections]
    return np.split(x, np.cumsum(sizes)[:-1], axis)


def _index(x, axes, starts, ends, strides=None):
    index = [slice(None)] * x.ndim
    for number, axis in enumerate(axes):
        index[axis] = slice(int(starts[number]), int(ends[number]), strides and strides[number])
    return tuple(index)


def _assigned(x, index, value):
    x[index] = value
    return x


def _strided(x, shape, stride, offset=0):
    return np.lib.stride_tricks.as_strided(x.ravel()[offset // x.itemsize :], shape, np.multiply(stride, x.itemsize))


def _unfold(x, axis, size, step):
    windows = np.lib.stride_tricks.sliding_window_view(x, size, axis)
    return np.take(windows, range(0, x.shape[axis] - size + 1, step), axis % x.ndim)


def _slices(x, axis=0):
    return list(np.moveaxis(x, axis, 0))


CASES = [
    OpCase(
        paddle.reshape,
        expected=_reshape,
        samples=[
            Call(floats(4, 6), [0, -1, 2]),
            Call(floats(1), []),
            Call(floats(0, 3), [3, 0]),
            Call(ints(2, 3), np.array([3, 2])),
            Call(floats(2, 3), [np.array(6), 1]),
        ],
        rejects=[
            (Call(floats(2, 3), [4, -1]), ValueError, "cannot become"),
            (Call(floats(2, 3), [-1, -1]), ValueError, "cannot become"),
            (Call(floats(2, 3), [5]), ValueError, "cannot become"),
            (Call(floats(6), [6, 0]), ValueError, "keeps a size"),
        ],
    ),
    OpCase(
        paddle.reshape,
        name="reshape_empty_batch",
        expected=lambda x, shape: np.zeros((0, 6, 2)),
        samples=[Call(np.zeros((0, 3, 4), "float32"), [0, -1, 2])],
        rejects=[(Call(np.zeros((0, 3, 4), "float32"), [0, -1, 5]), ValueError, "cannot become")],
    ),
    OpCase(
        paddle.flatten,
        expected=_flatten,
        samples=[Call(floats(2, 3, 4), 1), Call(floats()), Call(ints(2, 3, 4), 0, -2)],
        rejects=[(Call(floats(2, 3), 1, 0), ValueError, "comes after")],
    ),
    OpCase(paddle.ravel, expected=np.ravel, samples=[Call(floats(2, 3))]),
    OpCase(paddle.unflatten, lambda x, axis, shape: x.reshape(2, 3, 2), [Call(floats(2, 6), -1, [-1, 2])]),
    OpCase(
        paddle.squeeze,
        expected=lambda x, axis=None: np.squeeze(x, axis and tuple(a for a in axis if x.shape[a] == 1)),
        samples=[Call(floats(3, 1, 2, 1), [-1, 2]), Call(floats(1, 2, 1)), Call(floats())],
    ),
    OpCase(
        paddle.unsqueeze,
        expected=_unsqueeze,
        samples=[Call(floats(2, 3), 1), Call(floats(), -1), Call(floats(2, 3), [0, 0, -1])],
        rejects=[(Call(floats(2), 2), ValueError, "out of range")],
    ),
    *[
        OpCase(
            getattr(paddle, name), getattr(np, name), [Call(floats(3)), Call(floats(), ints(2, 3), floats(1, 2, 3, 1))]
        )
        for name in ("atleast_1d", "atleast_2d", "atleast_3d")
    ],
    OpCase(
        paddle.transpose,
        expected=np.transpose,
        samples=[Call(floats(2, 3, 4), [1, -1, 0]), Call(floats(), [])],
        rejects=[(Call(floats(2, 3), [0, 0]), ValueError, "not a permutation")],
    ),
    OpCase(paddle.permute, np.transpose, [Call(floats(2, 3, 4), [2, 0, 1])]),
    OpCase(paddle.swapaxes, np.swapaxes, [Call(floats(2, 3, 4), 0, -1)]),
    OpCase(
        paddle.moveaxis,
        expected=np.moveaxis,
        samples=[Call(floats(2, 3, 4), [0, 1], [-1, 0]), Call(floats(2, 3, 4), -1, 0)],
        rejects=[(Call(floats(2, 3), [0, 1], [0]), ValueError, "destinations")],
    ),
    OpCase(
        paddle.expand,
        expected=_expand,
        samples=[Call(floats(3, 1), [2, -1, 4]), Call(floats(), [2]), Call(ints(1), [0])],
        rejects=[(Call(floats(3), [4]), ValueError, "does not broadcast")],
    ),
    OpCase(paddle.broadcast_to, _expand, [Call(floats(3, 1), [-1, 4])]),
    OpCase(paddle.expand_as, lambda x, y: np.broadcast_to(x, y.shape), [Call(floats(3), ints(2, 3))]),
    OpCase(paddle.broadcast_tensors, lambda xs: np.broadcast_arrays(*xs), [Call([floats(3, 1), floats(4), floats()])]),
    OpCase(
        paddle.tile,
        expected=np.tile,
        samples=[
            Call(floats(2, 3), [2, 1, 2]),
            Call(ints(2, 3), [2]),
            Call(floats(), []),
            Call(floats(2), np.array([3])),
        ],
        rejects=[(Call(floats(2), [-1]), ValueError, "must not be negative")],
    ),
    OpCase(
        paddle.flip,
        expected=np.flip,
        samples=[Call(floats(3, 4), 0), Call(floats(0, 2), axis=0), Call(ints(2, 3), [0, -1])],
        rejects=[(Call(floats(3), 2), ValueError, "axis 2 is out of range")],
    ),
    OpCase(paddle.rot90, np.rot90, [Call(floats(2, 3, 4), k, (2, 0)) for k in (1, 2, -1, 4)]),
    OpCase(
        paddle.roll,
        expected=np.roll,
        samples=[
            Call(floats(3, 4), [1, -5], [0, 1]),
            Call(floats(2, 3), 2),
            Call(floats(0, 2), 1, 0),
            Call(floats(5), np.array([-2]), 0),
        ],
        rejects=[(Call(floats(2, 3), [1, 2], 0), ValueError, "2 shifts")],
    ),
    OpCase(
        paddle.cast,
        expected=lambda x, dtype: x.astype(dtype),
        samples=[Call(floats(4, scale=5), dtype=name) for name in ("float64", "int32", "bool", "float16", "complex64")],
        rejects=[(Call(floats(2), "text"), TypeError, "not a supported dtype")],
    ),
    OpCase(
        paddle.concat,
        expected=np.concatenate,
        samples=[Call([floats(2, 3), floats(2, 1)], -1), Call((ints(0, 2), ints(3, 2))), Call([bools(2)])],
        rejects=[
            (Call([floats(2, 3), floats(2, 2)]), ValueError, "differ outside axis 0"),
            (Call([floats(2), ints(2)]), TypeError, "one dtype"),
            (Call([floats(), floats()]), ValueError, "use stack"),
            (Call([]), ValueError, "at least one"),
        ],
    ),
    OpCase(
        paddle.stack,
        expected=np.stack,
        samples=[Call([floats(2, 3), floats(2, 3)], -1), Call([floats(), floats()])],
        rejects=[(Call([floats(2), floats(3)]), ValueError, "differ")],
    ),
    *[
        OpCase(
            getattr(paddle, name),
            getattr(np, name),
            [Call([floats(2, 3), floats(2, 3)]), Call([ints(3), ints(3)]), Call([floats(), floats()])],
        )
        for name in ("hstack", "vstack", "dstack", "column_stack")
    ],
    OpCase(paddle.block_diag, lambda xs: scipy.linalg.block_diag(*xs), [Call([floats(2, 3), floats(2), floats()])]),
    OpCase(
        paddle.split,
        expected=_split,
        samples=[Call(floats(6, 2), [1, -1, 2]), Call(floats(3, 4), 2, -1), Call(ints(3), 1), Call(floats(3), [0, 3])],
        rejects=[
            (Call(floats(5), 2), ValueError, "2 equal parts"),
            (Call(floats(5), [2, 2]), ValueError, "do not add up"),
            (Call(floats(5), [6, -1]), ValueError, "do not add up"),
            (Call(np.ones(4), 2.5), TypeError, "integer"),
        ],
    ),
    OpCase(paddle.split_with_sizes, _split, [Call(floats(2, 5), [2, 3], 1)]),
    OpCase(paddle.chunk, _split, [Call(floats(6, 2), 3)]),
    OpCase(paddle.tensor_split, np.array_split, [Call(floats(7, 2), 3), Call(floats(2, 5), [1, -1, 9], 1)]),
    *[
        OpCase(getattr(paddle, name), getattr(np, name), [Call(floats(2, 4, 2), 2), Call(ints(3, 3, 3), [1])])
        for name in ("hsplit", "vsplit", "dsplit")
    ],
    OpCase(paddle.unbind, _slices, [Call(floats(3, 2), 1), Call(ints(3))]),
    OpCase(
        paddle.unstack,
        _slices,
        [Call(floats(3, 2), -1), Call(ints(1))],
        [(Call(ints(3), 0, 2), ValueError, "2 slices")],
    ),
    OpCase(
        paddle.slice,
        expected=lambda x, *bounds: x[_index(x, *bounds)],
        samples=[
            Call(floats(4, 5), [0, -1], [1, -3], [100, -1]),
            Call(floats(4), [0], [3], [1]),
            Call(floats(4, 5), [1], np.array([-4]), [np.array(3)]),
        ],
        rejects=[(Call(floats(4), [0], [0, 1], [1]), ValueError, "one start")],
    ),
    OpCase(
        paddle.strided_slice,
        expected=lambda x, *bounds: x[_index(x, *bounds)],
        samples=[Call(floats(6, 5), [0, 1], [1, 4], [6, -9], [2, -2])],
    ),
    OpCase(
        paddle.narrow,
        expected=lambda x, dim, start, length: np.take(x, range(start, start + length), dim),
        samples=[Call(floats(5, 2), 0, 1, 3), Call(floats(2, 5), -1, -2, 2)],
        rejects=[(Call(floats(4), 0, 2, 3), ValueError, "do not fit")],
    ),
    OpCase(
        paddle.crop,
        expected=lambda x, shape, offsets: x[1:, 2:4],
        samples=[Call(floats(3, 5), [-1, 2], [1, 2]), Call(floats(3, 5), np.array([2, 2]), np.array([1, 2]))],
        rejects=[(Call(floats(3), [3], [1]), ValueError, "does not fit")],
    ),
    OpCase(
        paddle.slice_scatter,
        expected=lambda x, value, *bounds: _assigned(x, _index(x, *bounds), value),
        samples=[Call(floats(3, 6), floats(3, 2), [1], [1], [5], [2])],
    ),
    OpCase(
        paddle.select_scatter,
        expected=lambda x, values, axis, index: _assigned(x, (slice(None), index), values),
        samples=[Call(floats(3, 4), floats(3), 1, -1)],
    ),
    OpCase(
        paddle.view,
        expected=lambda x, how: x.view(how) if isinstance(how, str) else x.reshape(how),
        samples=[
            Call(floats(2, 3), [-1]),
            Call(floats(2, 3), "int16").without_gradient(),
            Call(ints(2, 4, dtype="int32"), "int64"),
        ],
        rejects=[(Call(floats(3), "float64"), ValueError, "whole number")],
    ),
    OpCase(paddle.view_as, lambda x, other: x.reshape(other.shape), [Call(floats(2, 3), ints(6))]),
    OpCase(
        paddle.as_complex,
        expected=lambda x: x[..., 0] + 1j * x[..., 1],
        samples=[Call(floats(3, 2))],
        rejects=[(Call(floats(3)), ValueError, "size 2")],
    ),
    OpCase(paddle.as_real, lambda x: np.stack([x.real, x.imag], -1), [Call(complexes(3, 2)), Call(complexes())]),
    OpCase(
        paddle.as_strided,
        expected=_strided,
        samples=[Call(floats(3, 4), [3, 3], [2, 1]), Call(ints(8), [2, 2], [0, 3], 16)],
        rejects=[(Call(floats(4), [3], [2]), IndexError, "out of range")],
    ),
    OpCase(paddle.unfold, _unfold, [Call(floats(7, 2), 0, 3, 2), Call(ints(2, 5, 3), -2, 2, 2)]),
]

TESTED_ELSEWHERE = [paddle.resize_, paddle.set_]
