"""Operators for detection. Boxes are `(x1, y1, x2, y2)`.

The primitives and composites here that stand for an operation of Paddle's have its name, operands and attributes, so
a saved model holds them as they are.
"""

from oarlock.support.missing import module_getattr
from oarlock.vision.ops.anchors import box_coder, prior_box
from oarlock.vision.ops.deformable import DeformConv2D, deform_conv2d
from oarlock.vision.ops.files import decode_jpeg, read_file
from oarlock.vision.ops.proposals import distribute_fpn_proposals, generate_proposals
from oarlock.vision.ops.regions import PSRoIPool, RoIAlign, RoIPool, psroi_pool, roi_align, roi_pool
from oarlock.vision.ops.suppression import matrix_nms, nms
from oarlock.vision.ops.yolo import yolo_box, yolo_loss

__all__ = [
    "DeformConv2D",
    "PSRoIPool",
    "RoIAlign",
    "RoIPool",
    "box_coder",
    "decode_jpeg",
    "deform_conv2d",
    "distribute_fpn_proposals",
    "generate_proposals",
    "matrix_nms",
    "nms",
    "prior_box",
    "psroi_pool",
    "read_file",
    "roi_align",
    "roi_pool",
    "yolo_box",
    "yolo_loss",
]

_reports_its_effects = True

__getattr__ = module_getattr(__name__)
