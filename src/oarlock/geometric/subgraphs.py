"""Sampling the neighbours of nodes, and numbering the subgraph that results.

A graph is in compressed columns: the neighbours of node `n` are `row[colptr[n]:colptr[n + 1]]`.
The `*_buffer` arguments are scratch space for Paddle's GPU kernels, and change no result.
"""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.core import primitives as P
from oarlock.core.conversion import astype
from oarlock.core.tensor import Tensor
from oarlock.geometric.messages import index_vector
from oarlock.ir import dtypes
from oarlock.tensor.manipulation import concat
from oarlock.tensor.random import rand


def renumbered(nodes: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct nodes in the order in which they first occur, and each node's place among them."""
    distinct, first, inverse = nodes.unique(return_index=True, return_inverse=True)
    order = first.argsort()
    return distinct[order], astype(order.argsort()[inverse], nodes.dtype)


def reindex_heter_graph(
    x: Tensor,
    neighbors: Sequence[Tensor],
    count: Sequence[Tensor],
    value_buffer: Tensor | None = None,
    index_buffer: Tensor | None = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """`reindex_graph` for several graphs on the same nodes, whose edges follow one another."""
    nodes, numbers = renumbered(concat([x, *neighbors]))
    own, sources = numbers[: x.shape[0]], numbers[x.shape[0] :]
    pairs = zip(neighbors, count, strict=True)
    return sources, concat([own.repeat_interleave(n, output_size=found.shape[0]) for found, n in pairs]), nodes


def reindex_graph(
    x: Tensor,
    neighbors: Tensor,
    count: Tensor,
    value_buffer: Tensor | None = None,
    index_buffer: Tensor | None = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Number `x` and then its neighbours from 0. Returns the edges' sources and destinations, and the nodes."""
    return reindex_heter_graph(x, [neighbors], [count])


def _sampled_edges(colptr: Tensor, input_nodes: Tensor, limit: int, weights: Tensor | None) -> tuple[Tensor, Tensor]:
    """The positions of the edges that are drawn, in order, and how many each node has."""
    bounds = index_vector(colptr, "colptr")
    nodes = P.checked_index(index_vector(input_nodes, "input_nodes"), bounds.ir_type.shape[0] - 1, wrap_negative=False)
    degrees = bounds[nodes + 1] - bounds[nodes]
    owners = P.iota(size=nodes.shape[0]).repeat_interleave(degrees)
    places = P.iota(size=owners.shape[0]) - (degrees.cumsum() - degrees)[owners]
    edges = bounds[nodes][owners] + places
    if limit < 0:
        return edges, degrees
    # Each node takes the edges with the shortest exponential waits (Efraimidis and Spirakis, 2006).
    waits = -P.log1p(-rand(edges.shape, dtypes.float64))
    if weights is not None:
        waits = waits / astype(weights.flatten()[edges], dtypes.float64)
    order = waits.argsort()
    order = order[owners[order].argsort(stable=True)]
    return edges[order[places < limit].sort()], degrees.clip(max=limit)


def weighted_sample_neighbors(
    row: Tensor,
    colptr: Tensor,
    edge_weight: Tensor | None,
    input_nodes: Tensor,
    sample_size: int = -1,
    eids: Tensor | None = None,
    return_eids: bool = False,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """`sample_neighbors`, where each draw prefers edges in proportion to their weight."""
    if return_eids and eids is None:
        raise ValueError("return_eids needs the edges' ids")
    edges, counts = _sampled_edges(colptr, input_nodes, sample_size, edge_weight)
    found = row.flatten()[edges], astype(counts, dtypes.int32)
    return (*found, eids.flatten()[edges]) if return_eids and eids is not None else found


def sample_neighbors(
    row: Tensor,
    colptr: Tensor,
    input_nodes: Tensor,
    sample_size: int = -1,
    eids: Tensor | None = None,
    return_eids: bool = False,
    perm_buffer: Tensor | None = None,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """Up to `sample_size` of each node's edges: the neighbours, how many each has, and perhaps the edges' ids."""
    return weighted_sample_neighbors(row, colptr, None, input_nodes, sample_size, eids, return_eids)
