"""`paddle.jit.translated_layer` and `pir_translated_layer`, from which scripts take the names of a model's files."""

from oarlock.formats.models import LEGACY_SUFFIX as INFER_MODEL_SUFFIX
from oarlock.formats.models import PIR_SUFFIX as PIR_INFER_MODEL_SUFFIX
from oarlock.formats.models import WEIGHTS_SUFFIX as INFER_PARAMS_SUFFIX
from oarlock.jit import TranslatedLayer

__all__ = ["INFER_MODEL_SUFFIX", "INFER_PARAMS_SUFFIX", "PIR_INFER_MODEL_SUFFIX", "TranslatedLayer"]
