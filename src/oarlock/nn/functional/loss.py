"""All the loss functions."""

from oarlock.nn.functional import class_losses, pointwise_losses, sequence_losses
from oarlock.nn.functional.class_losses import *  # noqa: F403
from oarlock.nn.functional.pointwise_losses import *  # noqa: F403
from oarlock.nn.functional.sequence_losses import *  # noqa: F403

__all__: list[str] = []
__all__ += class_losses.__all__
__all__ += pointwise_losses.__all__
__all__ += sequence_losses.__all__
