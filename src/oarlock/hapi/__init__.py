"""The high-level API: Model, and summaries of networks."""

from oarlock.hapi.model import Model
from oarlock.hapi.model_summary import flops, summary
from oarlock.support.missing import module_getattr

__all__ = ["Model", "flops", "summary"]

__getattr__ = module_getattr(__name__)
