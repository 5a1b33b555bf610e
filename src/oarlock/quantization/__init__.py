"""Simulated quantization of a model, during training or after it."""

from oarlock.nn.quant.base import BaseObserver, BaseQuanter
from oarlock.quantization.config import QuantConfig
from oarlock.quantization.factory import quanter
from oarlock.quantization.imperative import ImperativePTQ, ImperativeQuantAware, PTQConfig, default_ptq_config  # noqa: F401
from oarlock.quantization.quantizers import (  # noqa: F401
    SUPPORT_ACT_QUANTIZERS,
    SUPPORT_WT_QUANTIZERS,
    AbsmaxQuantizer,
    BaseQuantizer,
    HistQuantizer,
    KLQuantizer,
    PerChannelAbsmaxQuantizer,
)
from oarlock.quantization.schemes import PTQ, QAT
from oarlock.support.missing import module_getattr

__all__ = ["PTQ", "QAT", "BaseObserver", "BaseQuanter", "QuantConfig", "quanter"]

_reports_its_effects = True

__getattr__ = module_getattr(__name__)
