"""The XLA back end, for GPUs. JAX is only the door: autodiff and simplification have already happened in our IR."""
