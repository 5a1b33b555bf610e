"""Tools that work on a layer's parameters."""

from oarlock.nn.utils.clipping import clip_grad_norm_, clip_grad_value_
from oarlock.nn.utils.flattening import parameters_to_vector, vector_to_parameters
from oarlock.nn.utils.reparametrization import remove_weight_norm, spectral_norm, weight_norm
from oarlock.support.missing import module_getattr

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "parameters_to_vector",
    "remove_weight_norm",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]


__getattr__ = module_getattr(__name__)
