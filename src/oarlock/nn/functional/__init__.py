"""Neural-network operations as functions."""
# ruff: noqa: F403

import typing as _typing

from oarlock.nn.functional.activation import *
from oarlock.nn.functional.adaptive_pooling import *
from oarlock.nn.functional.attention import *
from oarlock.nn.functional.common import *
from oarlock.nn.functional.conv import *
from oarlock.nn.functional.dropouts import *
from oarlock.nn.functional.experts import *
from oarlock.nn.functional.flash_attention import flash_attention_v3_varlen as flash_attention_v3_varlen
from oarlock.nn.functional.flash_attention import flash_attn_qkvpacked as flash_attn_qkvpacked
from oarlock.nn.functional.flash_attention import flash_attn_varlen_qkvpacked as flash_attn_varlen_qkvpacked
from oarlock.nn.functional.flash_attention import flashmask_attention as flashmask_attention
from oarlock.nn.functional.flash_attention import sdp_kernel as sdp_kernel
from oarlock.nn.functional.loss import *
from oarlock.nn.functional.norm import *
from oarlock.nn.functional.padding import *
from oarlock.nn.functional.pooling import *
from oarlock.nn.functional.rnn import *
from oarlock.nn.functional.vision import *
from oarlock.support.missing import module_getattr as _module_getattr
from oarlock.tensor.diagonals import diag_embed as diag_embed

if _typing.TYPE_CHECKING:  # mypy does not follow an `__all__` that is put together from others
    from oarlock.nn.functional.class_losses import *
    from oarlock.nn.functional.pointwise_losses import *
    from oarlock.nn.functional.rearranging import *
    from oarlock.nn.functional.resizing import *
    from oarlock.nn.functional.sampling import *
    from oarlock.nn.functional.sequence_losses import *

__all__ = sorted(name for name, item in globals().items() if callable(item) and not name.startswith("_"))


__getattr__ = _module_getattr(__name__)
