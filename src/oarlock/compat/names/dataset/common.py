"""`paddle.dataset.common`."""

from oarlock.support.download import md5_of as md5file

__all__ = ["md5file"]
