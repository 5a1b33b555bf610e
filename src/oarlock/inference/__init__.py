"""Inference on saved models."""

from oarlock.inference.config import Config, PlaceType, PrecisionType
from oarlock.inference.predictor import (
    DataType,
    Predictor,
    PredictorPool,
    create_predictor,
    get_num_bytes_of_data_type,
)
from oarlock.inference.predictor import Handle as Tensor
from oarlock.support.missing import module_getattr
from oarlock.version import full_version

__all__ = [
    "Config",
    "DataType",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_version",
]


def get_version() -> str:
    """The version of Paddle whose API this follows."""
    return f"version: {full_version}\n"


__getattr__ = module_getattr(__name__)
