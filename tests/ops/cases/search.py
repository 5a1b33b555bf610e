import itertools

import numpy as np
from ops.harness import Call, OpCase, bools, floats, ints

import oarlock as paddle

WITH_NAN = np.float32([2, np.nan, 1, 2, -np.inf])


def _order(x, axis=-1, descending=False):
    keys = np.where(np.isnan(x), np.inf, x)
    return np.argsort(-keys if descending else keys, axis, kind="stable")


def _topk(x, k, axis=-1, largest=True):
    positions = np.take(_order(x, axis, largest), range(int(k)), axis)
    return np.take_along_axis(x, positions, axis), positions


def _kthvalue(x, k, axis=-1, keepdim=False):
    return [np.take(part, [k - 1] if keepdim else k - 1, axis) for part in (np.sort(x, axis), _order(x, axis))]


def _mode(x, axis=-1):
    def last_of_commonest(line):
        return np.flatnonzero(line == np.bincount(line.astype(int)).argmax())[-1]

    positions = np.apply_along_axis(last_of_commonest, axis, x)
    return np.take_along_axis(x, np.expand_dims(positions, axis), axis).squeeze(axis), positions


def _unique(x, *flags, axis=None):
    return np.unique(x.ravel() if axis is None else x, *flags, axis=axis, equal_nan=False)


def _runs(x, return_inverse, return_counts, axis=None):
    runs = [(key, len(list(run))) for key, run in itertools.groupby((x.ravel() if axis is None else x).tolist())]
    counts = np.array([count for _, count in runs])
    return np.array([key for key, _ in runs]), np.repeat(np.arange(len(runs)), counts), counts


def _searchsorted(rows, values, right=False):
    before = np.less_equal if right else np.less
    return before(rows[..., None, :], values[..., None]).sum(-1)


def _extreme(op, expected):
    return OpCase(
        op,
        expected=lambda x, axis=None, keepdim=False, dtype="int64": expected(x, axis, keepdims=keepdim).astype(dtype),
        samples=[
            Call(floats(3, 5), 0),
            Call(ints(3, 4, high=2), -1, True, "int32"),
            Call(floats(2, 3), keepdim=True),
            Call(WITH_NAN),
            Call(floats()),
        ],
        rejects=[
            (Call(floats(0, 2), 0), ValueError, "empty axis"),
            (Call(floats(2), dtype="float32"), TypeError, "int32"),
        ],
    )


CASES = [
    _extreme(paddle.argmax, np.argmax),
    _extreme(paddle.argmin, np.argmin),
    OpCase(
        paddle.where,
        expected=np.where,
        samples=[
            Call(bools(3, 4), floats(4), floats(3, 1)),
            Call(bools(4), 1.0, 0.0),
            Call(bools(3), ints(3), 7),
            Call(bools(3, 4)),
        ],
        rejects=[(Call(bools(2), floats(2)), ValueError, "both x and y")],
    ),
    OpCase(
        paddle.nonzero,
        expected=lambda x, as_tuple=False: np.nonzero(x) if as_tuple else np.argwhere(x),
        samples=[Call(ints(3, 2, 4, high=2)), Call(bools(3, 4), True), Call(floats(2, 0)), Call(np.array(1))],
    ),
    OpCase(paddle.argwhere, np.argwhere, [Call(bools(3, 4))]),
    OpCase(
        paddle.masked_select,
        expected=lambda x, mask: x[np.broadcast_to(mask, x.shape)],
        samples=[Call(floats(3, 4), bools(3, 4)), Call(ints(3, 4), bools(4)), Call(floats(2), np.zeros(2, bool))],
        rejects=[(Call(floats(2), ints(2)), TypeError, "must be bool")],
    ),
    OpCase(
        paddle.argsort,
        expected=_order,
        samples=[
            Call(floats(4, 3), 0),
            Call(ints(2, 30, high=3), -1, True),
            Call(WITH_NAN, 0, True),
            Call(floats(0, 2)),
        ],
    ),
    OpCase(
        paddle.sort,
        expected=lambda x, axis=-1, descending=False: np.take_along_axis(x, _order(x, axis, descending), axis),
        samples=[Call(floats(4, 3), 0), Call(ints(2, 5), -1, True), Call(WITH_NAN), Call(floats(5, dtype="float16"))],
    ),
    OpCase(paddle.msort, lambda x: np.sort(x, 0), [Call(floats(4, 3))]),
    OpCase(
        paddle.topk,
        expected=_topk,
        samples=[
            Call(floats(3, 5), 2),
            Call(floats(4, 3), 1, 0),
            Call(floats(2, 100), 5),
            Call(floats(100, 2), 5, 0, False),
            Call(WITH_NAN[1:], 3),
            Call(ints(6), np.array(2), 0, False),
        ],
        rejects=[(Call(floats(3), 4), ValueError, "k must be between")],
    ),
    OpCase(
        paddle.kthvalue,
        expected=_kthvalue,
        samples=[Call(floats(3, 5), 2), Call(ints(4, 3), 4, 0, True)],
        rejects=[(Call(floats(3), 0), ValueError, "k must be between")],
    ),
    OpCase(paddle.mode, _mode, [Call(ints(3, 8, high=4)), Call(ints(6, 3, high=3), 0), Call(np.ones(3, "int64"))]),
    OpCase(
        paddle.unique,
        expected=_unique,
        samples=[
            Call(ints(3, 4, high=5), True, True, True),
            Call(ints(2, 9, high=2), True, True, True, axis=1),
            Call(np.float32([np.nan, 1, np.nan, 1])),
            Call(ints(0), False, True),
        ],
    ),
    OpCase(
        paddle.unique_consecutive,
        _runs,
        [Call(ints(3, 4, high=2), True, True), Call(ints(9, 2, high=2), True, True, 0)],
    ),
    OpCase(
        paddle.searchsorted,
        expected=_searchsorted,
        samples=[Call(np.sort(ints(2, 6)), ints(2, 4)), Call(np.sort(ints(6)), ints(3, 4), right=True)],
        rejects=[(Call(ints(2, 3), ints(3, 3)), ValueError, "differ before")],
    ),
    OpCase(paddle.bucketize, lambda x, edges: np.searchsorted(edges, x), [Call(floats(3, 2), np.sort(floats(4)))]),
]

TESTED_ELSEWHERE = [paddle.where_]
