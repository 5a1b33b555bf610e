"""Saving memory in training, and handling files."""

from oarlock.distributed.fleet.files import LocalFS
from oarlock.distributed.fleet.recomputation import recompute

__all__ = ["LocalFS", "recompute"]
