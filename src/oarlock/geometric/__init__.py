"""Graph learning: messages along edges, segments, and the sampling of subgraphs."""

from oarlock.geometric.messages import (
    segment_max,
    segment_mean,
    segment_min,
    segment_sum,
    send_u_recv,
    send_ue_recv,
    send_uv,
)
from oarlock.geometric.subgraphs import reindex_graph, reindex_heter_graph, sample_neighbors, weighted_sample_neighbors
from oarlock.support.missing import module_getattr

__all__ = [
    "reindex_graph",
    "reindex_heter_graph",
    "sample_neighbors",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_sum",
    "send_u_recv",
    "send_ue_recv",
    "send_uv",
    "weighted_sample_neighbors",
]

_reports_its_effects = True

__getattr__ = module_getattr(__name__)
