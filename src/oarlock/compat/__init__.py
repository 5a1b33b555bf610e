"""Running Paddle code: the import alias, and the private Paddle names that real scripts use."""

from oarlock.utils.missing import module_getattr

__getattr__ = module_getattr(__name__)  # Paddle has a `compat` of its own, which we lack
