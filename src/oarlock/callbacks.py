"""Callbacks for `Model.fit`."""

from oarlock.hapi.callbacks import (
    Callback,
    EarlyStopping,
    LRScheduler,
    ModelCheckpoint,
    ProgBarLogger,
    ReduceLROnPlateau,
)
from oarlock.hapi.trackers import VisualDL, WandbCallback
from oarlock.support.missing import module_getattr

__all__ = [
    "Callback",
    "EarlyStopping",
    "LRScheduler",
    "ModelCheckpoint",
    "ProgBarLogger",
    "ReduceLROnPlateau",
    "VisualDL",
    "WandbCallback",
]

__getattr__ = module_getattr(__name__)
