"""Metrics that accumulate over batches, and top-k accuracy as an operation."""

from oarlock.metric.metrics import Accuracy, Auc, Metric, Precision, Recall, accuracy
from oarlock.support.missing import module_getattr

__all__ = ["Accuracy", "Auc", "Metric", "Precision", "Recall", "accuracy"]

_reports_its_effects = True

__getattr__ = module_getattr(__name__)
