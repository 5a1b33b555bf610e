"""Sparse tensors, as coordinates with values (COO) or in compressed rows (CSR)."""

from oarlock.sparse import nn, ops
from oarlock.sparse.ops import *  # noqa: F403
from oarlock.sparse.storage import sparse_coo_tensor, sparse_csr_tensor
from oarlock.support.missing import module_getattr

__all__ = ["nn", "sparse_coo_tensor", "sparse_csr_tensor"]

_reports_its_effects = True
__all__ += ops.__all__


__getattr__ = module_getattr(__name__)
