"""`paddle.dataset.common`."""

from oarlock.utils.download import md5_of as md5file

__all__ = ["md5file"]
