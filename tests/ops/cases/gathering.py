import math

import numpy as np
from ops.harness import Call, OpCase, bools, floats, ints

import oarlock as paddle

REDUCERS = {"assign": lambda items: items[-1], "add": sum, "sum": sum, "mul": math.prod, "prod": math.prod}
REDUCERS |= {"amax": max, "amin": min, "mean": lambda items: sum(items) / len(items)}
OUT_OF_RANGE = "index 3 is out of range"
REPEATED = np.array([2, 0, 2])


def _put(x, index, values, axis, reduce="assign", include_self=True, broadcast=True):
    if broadcast:
        index = np.broadcast_to(index, [index.shape[a] if a == axis else n for a, n in enumerate(x.shape)])
        values = np.broadcast_to(values, index.shape)
    arrivals = {}
    for place in np.ndindex(index.shape):
        target = (*place[:axis], index[place] % x.shape[axis], *place[axis + 1 :])
        arrivals.setdefault(target, [x[target]] if include_self else []).append(values[place])
    for target, items in arrivals.items():
        x[target] = REDUCERS[reduce](items)
    return x


def _take(x, index, axis, broadcast=True):
    corner = tuple(slice(None if broadcast or a == axis else n) for a, n in enumerate(index.shape))
    return np.take_along_axis(x[corner], index, axis)


def _scatter(x, index, updates, overwrite=True):
    x[index] = updates if overwrite else 0
    return x if overwrite else _added(x, index, updates)


def _added(x, index, updates):
    np.add.at(x, index, updates)
    return x


def _assigned(x, index, value):
    x[index] = value
    return x


def _coordinates(index):
    return tuple(np.moveaxis(index, -1, 0))


CASES = [
    OpCase(
        paddle.gather,
        expected=lambda x, index, axis=0: np.take(x, index.ravel() if index.ndim else index, axis),
        samples=[
            Call(floats(3, 4), REPEATED),
            Call(floats(2, 3), np.array(-1), 1),
            Call(ints(3), ints(4, 1, high=3, dtype="int32")),
            Call(floats(3, 2), ints(0)),
        ],
        rejects=[
            (Call(floats(3), np.array([3])), IndexError, OUT_OF_RANGE),
            (Call(floats(3), ints(2, 2, high=3)), ValueError, "vector or a column"),
            (Call(floats(3), floats(2)), TypeError, "must be an integer"),
        ],
    ),
    OpCase(
        paddle.gather,
        name="gather_elements",
        expected=lambda x, dim, index: _take(x, index, dim, False),
        samples=[Call(floats(3, 4), 1, ints(2, 5, high=4)), Call(floats(3, 4), dim=0, index=ints(2, 1, high=3))],
    ),
    OpCase(paddle.index_select, np.take, [Call(floats(2, 3), REPEATED, -1)]),
    OpCase(
        paddle.gather_nd,
        expected=lambda x, index: x[_coordinates(index)],
        samples=[Call(floats(3, 4, 2), ints(5, 2, low=-3, high=3)), Call(floats(3, 3), ints(2, high=3))],
        rejects=[
            (Call(floats(4, 3), np.array([[0, 3]])), IndexError, OUT_OF_RANGE),
            (Call(floats(3), ints(2)), ValueError, "not fit"),
        ],
    ),
    OpCase(
        paddle.scatter_nd_add,
        expected=lambda x, index, updates: _added(x, _coordinates(index), updates),
        samples=[Call(floats(3, 2, 2), ints(7, 2, high=2), floats(7, 2))],
        rejects=[(Call(floats(3), ints(2, 1, high=3), floats(3)), ValueError, "must have shape")],
    ),
    OpCase(
        paddle.scatter_nd,
        expected=lambda index, updates, shape: _added(np.zeros(shape, updates.dtype), _coordinates(index), updates),
        samples=[Call(REPEATED[:, None], floats(3, 2), [4, 2])],
    ),
    OpCase(
        paddle.scatter,
        expected=_scatter,
        samples=[
            Call(floats(4, 2), REPEATED, floats(3, 2)),
            Call(floats(4, 2), REPEATED, floats(3, 2), False),
            Call(floats(4, 2), np.array(1), floats(2)),
        ],
        rejects=[
            (Call(floats(3), np.array([3]), floats(1)), IndexError, OUT_OF_RANGE),
            (Call(floats(3), REPEATED, floats(2)), ValueError, "fewer"),
        ],
    ),
    OpCase(
        paddle.scatter,
        name="scatter_elements",
        expected=lambda x, dim, index, src: _put(x, index, src, dim, broadcast=False),
        samples=[Call(floats(3, 4), 1, ints(2, 2, high=4), floats(3, 3))],
    ),
    OpCase(
        paddle.index_add,
        expected=lambda x, index, axis, value, alpha=1: _added(x, (slice(None), index), alpha * value),
        samples=[Call(floats(2, 4), REPEATED, 1, floats(2, 3)), Call(ints(2, 4), REPEATED, -1, ints(2, 3), 2)],
    ),
    OpCase(
        paddle.index_fill,
        lambda x, index, axis, value: _assigned(x, index, value),
        [Call(floats(4, 2), REPEATED, 0, floats())],
    ),
    OpCase(
        paddle.index_put,
        expected=lambda x, indices, value, accumulate=False: (_added if accumulate else _assigned)(x, indices, value),
        samples=[
            Call(floats(3, 3), (REPEATED, REPEATED), floats(3), True),
            Call(floats(3, 2), (REPEATED,), floats(2)),
            Call(floats(3, 4), (bools(3, 4),), floats()),
        ],
    ),
    OpCase(
        paddle.take_along_axis,
        expected=_take,
        samples=[
            Call(floats(3, 4), ints(3, 5, low=-4, high=4), 1),
            Call(floats(3, 4, 2), ints(1, 1, 1, high=3), 0),
            Call(floats(1, 4), ints(3, 2, high=4), 1),
            Call(floats(3, 4), ints(5, 2, high=3), 0, False),
        ],
        rejects=[
            (Call(floats(2, 3), np.array([[3]]), 1), IndexError, OUT_OF_RANGE),
            (Call(floats(2, 3), ints(2), 1), ValueError, "number of axes"),
            (Call(floats(2, 3), ints(3, 1, high=3), 1, False), ValueError, "reaches beyond"),
        ],
    ),
    OpCase(
        paddle.index_sample,
        expected=lambda x, index: np.take_along_axis(x, index, 1),
        samples=[Call(floats(3, 4), ints(3, 2, high=4))],
        rejects=[(Call(floats(1, 3), np.array([[-1]])), IndexError, "out of range")],
    ),
    OpCase(
        paddle.put_along_axis,
        expected=_put,
        samples=[
            Call(floats(3, 4), ints(3, 2, high=4), floats(3, 2), 1),
            Call(floats(3, 4), ints(1, 1, high=3), 9.0, 0),
            *[
                Call(floats(3, 2), ints(4, 2, high=2), floats(4, 2), 0, reduce, include_self)
                for reduce in ("mul", "add", "mean", "amax", "amin")
                for include_self in (True, False)
            ],
            Call(np.float32([2, 0, 3]), np.array([0, 0, 1, 2, 2]), np.float32([0, 3, 0, 2, 4]), 0, "mul"),
        ],
        rejects=[(Call(floats(2), ints(1, high=2), 1.0, 0, "median"), ValueError, "reduce must be")],
    ),
    OpCase(
        paddle.scatter_add,
        expected=lambda x, dim, index, src: _put(x, index, src, dim, "add", broadcast=False),
        samples=[Call(floats(3, 4), 0, ints(4, 3, high=3), floats(4, 4))],
    ),
    OpCase(
        paddle.scatter_reduce,
        expected=lambda x, dim, index, src, reduce, **options: _put(x, index, src, dim, reduce, **options),
        samples=[
            Call(floats(3), 0, REPEATED, floats(3), "prod"),
            Call(ints(3), 0, REPEATED, ints(3), "amin", include_self=False),
        ],
    ),
    OpCase(
        paddle.masked_fill,
        expected=lambda x, mask, value: np.where(mask, value, x),
        samples=[
            Call(floats(3, 4), bools(4), floats()),
            Call(floats(4), bools(3, 4), -np.inf),
            Call(ints(4), bools(4), 0),
        ],
        gradient_tolerance=1e-4,
    ),
    OpCase(
        paddle.masked_scatter,
        expected=lambda x, mask, value: _assigned(x, mask, value.ravel()[: mask.sum()]),
        samples=[Call(floats(3, 4), bools(3, 4), floats(4, 4))],
        rejects=[(Call(floats(3), np.ones(3, bool), floats(2)), ValueError, "more true elements")],
    ),
    OpCase(
        paddle.repeat_interleave,
        expected=np.repeat,
        samples=[Call(floats(3, 2), 2, 0), Call(floats(2, 3), REPEATED, -1), Call(ints(2, 2), 3), Call(floats(2), 0)],
        rejects=[
            (Call(floats(2), np.array([1, -1])), ValueError, "negative"),
            (Call(floats(2), REPEATED), ValueError, "one count"),
        ],
    ),
    OpCase(
        paddle.shard_index,
        expected=lambda index, total, shards, shard: np.where((index >= 4) & (index < 8), index - 4, -1),
        samples=[Call(np.arange(10)[:, None], 10, 3, 1)],
        rejects=[(Call(ints(1, 1), 10, 2, 2), ValueError, "not one of 2")],
    ),
]
