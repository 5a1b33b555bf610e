"""Training on several processes."""

from oarlock.distributed.environment import ParallelEnv, get_rank, get_world_size, is_available, is_initialized
from oarlock.utils.missing import module_getattr

__all__ = ["ParallelEnv", "get_rank", "get_world_size", "is_available", "is_initialized"]
__getattr__ = module_getattr(__name__)
