import numpy as np
import pytest

import oarlock as paddle
from oarlock import geometric

ROW, COLUMNS = np.int64([5, 6, 7, 8, 9]), np.int64([0, 4, 4, 5])


@pytest.mark.parametrize("convert", [lambda function: function, paddle.jit.to_static(full_graph=True)])
def test_neighbours_are_drawn_evenly_and_without_replacement(convert):
    paddle.seed(0)
    sample = convert(lambda *graph: geometric.sample_neighbors(*graph, 2, paddle.arange(5), True))
    found, counts, ids = sample(*map(paddle.to_tensor, (ROW, COLUMNS, [0] * 2000 + [1, 2])))
    assert (counts[-3:].tolist(), found[-1].item(), ROW[ids.numpy()].tolist()) == ([2, 0, 1], 9, found.tolist())
    pairs = found[:-1].numpy().reshape(-1, 2)
    assert (pairs[:, 0] != pairs[:, 1]).all()
    np.testing.assert_allclose(np.bincount(pairs.ravel())[5:] / 2000, 0.5, atol=0.04)


def test_weights_are_the_odds_of_a_draw():
    paddle.seed(0)
    graph = map(paddle.to_tensor, (ROW, COLUMNS, [1.0, 2.0, 0.0, 5.0, 1.0], [0] * 2000))
    found, _ = geometric.weighted_sample_neighbors(*graph, 1)
    np.testing.assert_allclose(np.bincount(found.numpy())[5:] / 2000, np.array([1, 2, 0, 5]) / 8, atol=0.04)


def test_rows_that_tie_for_the_maximum_each_get_the_gradient():
    x = paddle.to_tensor([1.0, 1.0, 0.0], stop_gradient=False)
    geometric.segment_max(x, paddle.zeros([3], "int64")).backward()
    assert x.grad.tolist() == [1, 1, 0]


def test_the_older_spellings():
    nodes, neighbors, count = map(paddle.to_tensor, ([4, 2], [9, 4, 7], [2, 1]))
    for reindex in (geometric.reindex_graph, paddle.incubate.graph_reindex):
        assert [part.tolist() for part in reindex(nodes, neighbors, count)] == [[2, 0, 3], [0, 0, 1], [4, 2, 9, 7]]
    edges = paddle.to_tensor([0, 1]), paddle.to_tensor([1, 1])
    assert paddle.incubate.graph_send_recv(nodes, *edges, pool_type="max").tolist() == [0, 4]
    assert paddle.incubate.graph_sample_neighbors(*map(paddle.to_tensor, (ROW, COLUMNS, [2])))[0].tolist() == [9]
