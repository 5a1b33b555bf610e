"""Graph learning, and the best path through a chain of tags."""

import itertools

import numpy as np
from ops.harness import Call, OpCase, floats, ints, positives

import oarlock as paddle
from oarlock import geometric

MESSAGES = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
SOURCES, DESTINATIONS, SEGMENTS = np.int64([0, 1, 2, 0, 3]), np.int64([1, 2, 1, 0, 1]), np.int32([0, 0, 2, 2, 2])
ROW, COLUMNS = np.int64([3, 7, 0, 9, 1, 4, 2, 9, 3, 9, 1, 9, 7]), np.int64([0, 2, 4, 5, 6, 7, 9, 11, 11, 13, 13])


def grouped(rows, groups, count, how):
    out = np.zeros((count, *rows.shape[1:]), rows.dtype)
    for group in set(groups):
        out[group] = getattr(np, how)(rows[groups == group], 0)
    return out


def segment_case(how):
    return OpCase(
        getattr(geometric, f"segment_{how}"),
        lambda rows, ids: grouped(rows, ids, ids.max(initial=-1) + 1, how),
        [Call(floats(5, 3), SEGMENTS), Call(ints(5, low=-9), SEGMENTS), Call(floats(0, 2), ints(0))],
        [(Call(floats(2), np.int64([1, 0])), ValueError, "should be sorted")],
    )


def best_paths(emissions, transitions, lengths, has_ends):
    def score(rows, path):
        ends = transitions[-1, path[0]] + transitions[-2, path[-1]] if has_ends else 0
        return rows[range(len(path)), path].sum() + transitions[path[:-1], path[1:]].sum() + ends

    scores, paths = [], np.zeros((len(lengths), lengths.max()), "int64")
    for rows, length, padded in zip(emissions, lengths, paths):
        candidates = np.array(list(itertools.product(range(len(transitions)), repeat=length)))
        padded[:length] = max(candidates, key=lambda path: score(rows, path))
        scores.append(score(rows, padded[:length]))
    return np.array(scores), paths


CASES = [
    *map(segment_case, ("sum", "mean", "max", "min")),
    OpCase(
        geometric.send_u_recv,
        lambda x, src, dst, how, size=0: grouped(x[src], dst, int(size) or len(x), how),
        [
            Call(floats(4, 3), SOURCES, DESTINATIONS, "mean"),
            Call(floats(4, 2, 3), SOURCES, DESTINATIONS, "max", 3),
            Call(floats(4), SOURCES, DESTINATIONS, "min", np.array(6)),
            Call(floats(4), SOURCES, DESTINATIONS, "sum", 0),
        ],
        [
            (Call(floats(4), SOURCES, DESTINATIONS, "prod"), ValueError, "reduce_op"),
            (Call(floats(4), SOURCES, DESTINATIONS, "sum", 2), IndexError, "2"),
            (Call(floats(4), SOURCES, DESTINATIONS[:2]), ValueError, "5 rows but 2 indices"),
        ],
    ),
    OpCase(
        geometric.send_ue_recv,
        lambda x, y, src, dst, op, how: grouped(MESSAGES[op](x[src], y[:, None]), dst, len(x), how),
        [Call(floats(4, 3), positives(5), SOURCES, DESTINATIONS, op, "sum") for op in MESSAGES],
    ),
    OpCase(
        geometric.send_uv,
        lambda x, y, src, dst, op: x[src] * y[dst][:, None],
        [Call(floats(4, 2, 3), floats(4, 3), SOURCES, DESTINATIONS, "mul")],
    ),
    # The next two rows have figures from Paddle.
    OpCase(
        geometric.reindex_heter_graph,
        lambda *_: [
            np.int64([3, 4, 0, 5, 6, 7, 6, 0, 2, 8, 9, 1]),
            np.int64([0, 0, 1, 1, 1, 2, 2, 0, 1, 1, 1, 2]),
            np.int64([0, 1, 2, 8, 9, 4, 7, 6, 3, 5]),
        ],
        [
            Call(
                np.arange(3),
                [np.int64([8, 9, 0, 4, 7, 6, 7]), np.int64([0, 2, 3, 5, 1])],
                [np.int32([2, 3, 2]), np.int32([1, 3, 1])],
            )
        ],
    ),
    OpCase(
        geometric.sample_neighbors,
        lambda *_: [np.int64([3, 7, 9, 7, 0, 9, 1]), np.int32([2, 2, 2, 1]), np.int64([0, 1, 11, 12, 2, 3, 4])],
        [Call(ROW, COLUMNS, np.int64([0, 8, 1, 2]), -1, np.arange(13), True)],
    ),
    OpCase(
        paddle.incubate.graph_khop_sampler,
        lambda *_: [
            np.int64([[1], [2], [3], [4]]),
            np.int64([[0], [0], [1], [1]]),
            np.int64([1, 0, 9, 3, 7]),
            np.int64([0]),
        ],
        [Call(ROW, COLUMNS, np.int64([1]), [-1, -1])],
    ),
    OpCase(
        paddle.text.viterbi_decode,
        best_paths,
        [Call(floats(2, 5, 3), floats(3, 3), np.int64([4, 1]), has_ends) for has_ends in (True, False)],
        [(Call(floats(1, 2, 3), floats(3, 3), np.int64([3])), ValueError, "between 0 and 2, but one is 3")],
        gradients=0,
    ),
]
