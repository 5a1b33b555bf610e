"""`paddle.framework.random`. One generator serves every mode, so there is one seed."""

from oarlock.tensor.random import get_rng_state, seed, set_rng_state

__all__ = ["get_rng_state", "seed", "set_rng_state"]

_manual_program_seed = seed
