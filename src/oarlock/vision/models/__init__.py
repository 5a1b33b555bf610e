"""Image classifiers, whose state dicts have the keys of Paddle's."""

from oarlock.support.missing import module_getattr
from oarlock.vision.models import densenet, inceptionv3, lenet, mobilenet, resnet, shufflenetv2, squeezenet, vgg
from oarlock.vision.models.alexnet import AlexNet, alexnet
from oarlock.vision.models.densenet import *  # noqa: F403
from oarlock.vision.models.googlenet import GoogLeNet, googlenet
from oarlock.vision.models.inceptionv3 import *  # noqa: F403
from oarlock.vision.models.lenet import *  # noqa: F403
from oarlock.vision.models.mobilenet import *  # noqa: F403
from oarlock.vision.models.resnet import *  # noqa: F403
from oarlock.vision.models.shufflenetv2 import *  # noqa: F403
from oarlock.vision.models.squeezenet import *  # noqa: F403
from oarlock.vision.models.vgg import *  # noqa: F403

__all__ = ["AlexNet", "GoogLeNet", "alexnet", "googlenet"]

_reports_its_effects = True
__all__ += densenet.__all__
__all__ += inceptionv3.__all__
__all__ += lenet.__all__
__all__ += mobilenet.__all__
__all__ += resnet.__all__
__all__ += shufflenetv2.__all__
__all__ += squeezenet.__all__
__all__ += vgg.__all__


__getattr__ = module_getattr(__name__)
