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
    "get_trt_compile_version",
    "get_trt_runtime_version",
    "get_version",
]


def get_version() -> str:
    """The version of Paddle whose API this follows."""
    return f"version: {full_version}\n"


def get_trt_compile_version() -> tuple[int, int, int]:
    """Zeros, as in any build of Paddle without TensorRT."""
    return 0, 0, 0


get_trt_runtime_version = get_trt_compile_version

__getattr__ = module_getattr(__name__)
