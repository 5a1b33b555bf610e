"""Masked softmaxes, and the graph functions as they were spelled before `geometric`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from oarlock import geometric
from oarlock.core import primitives as P
from oarlock.core.tensor import Tensor
from oarlock.geometric.subgraphs import renumbered
from oarlock.nn.functional import softmax
from oarlock.nn.functional.loss_reduction import reduced
from oarlock.nn.functional.shorthands import kept
from oarlock.tensor.manipulation import concat

_REDUCTIONS = {0: "sum", 1: "mean", 2: "none"}


def softmax_mask_fuse(x: Tensor, mask: Tensor, name: str | None = None) -> Tensor:
    """`softmax(x + mask)`."""
    return softmax(x + mask)


def softmax_mask_fuse_upper_triangle(x: Tensor) -> Tensor:
    """The softmax of each row of attention scores, up to the diagonal."""
    shape = x.ir_type.shape[-2:]
    return softmax(kept(P.positions(shape, 1) <= P.positions(shape, 0), x, -math.inf))


def identity_loss(x: Tensor, reduction: str | int = "none") -> Tensor:
    """`x` as a loss: its sum (or 0), its mean (or 1) or itself (`none`, or 2)."""
    return reduced(x, reduction.lower() if isinstance(reduction, str) else _REDUCTIONS.get(reduction, str(reduction)))


def graph_send_recv(
    x: Tensor,
    src_index: Tensor,
    dst_index: Tensor,
    pool_type: str = "sum",
    out_size: int | Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`geometric.send_u_recv`."""
    return geometric.send_u_recv(x, src_index, dst_index, pool_type, out_size)


def graph_reindex(
    x: Tensor,
    neighbors: Tensor,
    count: Tensor,
    value_buffer: Tensor | None = None,
    index_buffer: Tensor | None = None,
    flag_buffer_hashtable: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """`geometric.reindex_graph`. The neighbours and counts of several graphs may follow one another."""
    nodes, numbers = renumbered(concat([x, neighbors]))
    owners = numbers[P.iota(size=count.shape[0]) % x.shape[0]]
    return numbers[x.shape[0] :], owners.repeat_interleave(count, output_size=neighbors.shape[0]), nodes


def graph_sample_neighbors(
    row: Tensor,
    colptr: Tensor,
    input_nodes: Tensor,
    eids: Tensor | None = None,
    perm_buffer: Tensor | None = None,
    sample_size: int = -1,
    return_eids: bool = False,
    flag_perm_buffer: bool = False,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """`geometric.sample_neighbors`."""
    return geometric.sample_neighbors(row, colptr, input_nodes, sample_size, eids, return_eids)


def graph_khop_sampler(
    row: Tensor,
    colptr: Tensor,
    input_nodes: Tensor,
    sample_sizes: Sequence[int],
    sorted_eids: Tensor | None = None,
    return_eids: bool = False,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """Sample neighbours, then theirs, and so on, and number the subgraph.

    Returns the edges' sources and destinations as columns, the nodes, the numbers of `input_nodes`, and perhaps the
    edges' ids.
    """
    sources, destinations, ids = [], [], []
    frontier = visited = renumbered(input_nodes)[0]
    for size in sample_sizes:
        neighbors, counts, *edges = geometric.sample_neighbors(row, colptr, frontier, size, sorted_eids, return_eids)
        sources.append(neighbors)
        destinations.append(frontier.repeat_interleave(counts))
        ids += edges
        frontier = neighbors[~neighbors.isin(visited)].unique()
        visited = concat([visited, frontier])
    parts = [input_nodes, concat(sources), concat(destinations)]
    nodes, numbers = renumbered(concat(parts))
    own, source, destination = numbers.split([part.shape[0] for part in parts])
    found = source[:, None], destination[:, None], nodes, own
    return (*found, concat(ids)) if return_eids else found
