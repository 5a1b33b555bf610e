"""Image classifiers, whose state dicts have the keys of Paddle's."""

from oarlock.utils.missing import module_getattr
from oarlock.vision.models import lenet, mobilenet, resnet, vgg
from oarlock.vision.models.lenet import *  # noqa: F403
from oarlock.vision.models.mobilenet import *  # noqa: F403
from oarlock.vision.models.resnet import *  # noqa: F403
from oarlock.vision.models.vgg import *  # noqa: F403

__all__: list[str] = []
__all__ += lenet.__all__
__all__ += mobilenet.__all__
__all__ += resnet.__all__
__all__ += vgg.__all__


__getattr__ = module_getattr(__name__)
