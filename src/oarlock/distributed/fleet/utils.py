"""Saving memory in training."""

from oarlock.autograd.recompute import recompute

__all__ = ["recompute"]
