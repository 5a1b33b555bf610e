"""Exchanging tensors with other libraries."""

from oarlock.tensor.interchange import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
