"""Optimizers. A step over all parameters is one compiled call that updates them in place."""

from oarlock.optimizer import lr as lr
from oarlock.optimizer.algorithms import (
    ASGD,
    SGD,
    Adadelta,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    Lamb,
    Momentum,
    NAdam,
    RAdam,
    RMSProp,
    Rprop,
)
from oarlock.optimizer.lbfgs import LBFGS
from oarlock.optimizer.optimizer import Optimizer
from oarlock.support.missing import module_getattr

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Lamb",
    "Momentum",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSProp",
    "Rprop",
]

_reports_its_effects = True

__getattr__ = module_getattr(__name__)
