"""The names under which Paddle's native module defines the classes of `paddle.inference`."""

from oarlock.inference import Config as AnalysisConfig
from oarlock.inference import DataType as PaddleDType
from oarlock.inference import PlaceType as PaddlePlace
from oarlock.inference import Predictor as PaddleInferPredictor
from oarlock.inference import Tensor as PaddleInferTensor

__all__ = ["AnalysisConfig", "PaddleDType", "PaddleInferPredictor", "PaddleInferTensor", "PaddlePlace"]
