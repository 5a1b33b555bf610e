"""The parts of Paddle's incubator that real projects use."""

from oarlock.support.missing import module_getattr

_reports_its_effects = True

_NAMES_BY_MODULE = {
    "oarlock.geometric": "segment_max segment_mean segment_min segment_sum",
    "oarlock.incubate.optimizer": "LookAhead ModelAverage",
    "oarlock.incubate.operators": "graph_khop_sampler graph_reindex graph_sample_neighbors graph_send_recv "
    "identity_loss softmax_mask_fuse softmax_mask_fuse_upper_triangle",
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}

__all__ = sorted(_MODULE_OF)

__getattr__ = module_getattr(__name__, _MODULE_OF)
