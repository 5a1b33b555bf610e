"""Spellings of the detection operations. Most already have the name, operands and attributes of one of Paddle's."""

from __future__ import annotations

from typing import Any

from oarlock.core import primitives as P
from oarlock.core.tensor import Tensor
from oarlock.interop.export.builder import StoredValue
from oarlock.interop.export.exporter import Exporter, export_rule
from oarlock.ir import dtypes


@export_rule("box_coder generate_proposals matrix_nms multiclass_nms3 prior_box psroi_pool roi_align")
def _as_it_is(out: Exporter, *operands: StoredValue, **attrs: Any) -> list[StoredValue]:
    return out.write_many(out.op.name, operands, out.types, **attrs)


@export_rule("deformable_conv")
def _deformable_conv(out: Exporter, *operands: StoredValue, **attrs: Any) -> StoredValue:
    return out.write("deformable_conv", operands, out.type, **attrs, im2col_step=1)


@export_rule("roi_pool")
def _roi_pool(out: Exporter, *operands: StoredValue, **attrs: Any) -> StoredValue:
    return out.emit_many("roi_pool", operands, [out.type, out.type.with_dtype(dtypes.int64)], **attrs)[0]


@export_rule("yolo_box")
def _yolo_box(out: Exporter, x: StoredValue, image_sizes: StoredValue, **attrs: Any) -> list[StoredValue] | None:
    if not image_sizes.dtype.is_integer:
        return None
    return out.emit_many("yolo_box", [x, out.cast(image_sizes, dtypes.int32)], out.types, **attrs)


@export_rule("yolo_loss")
def _yolo_loss(out: Exporter, x: StoredValue, boxes: StoredValue, *truths: StoredValue, **attrs: Any) -> StoredValue:
    objectness = x.type.with_shape((x.shape[0], len(attrs["anchor_mask"]), *x.shape[2:]))
    matches = x.type.with_shape(boxes.shape[:2])
    return out.emit_many("yolo_loss", [x, boxes, *truths], [out.type, objectness, matches], **attrs)[0]


@export_rule("distribute_fpn_proposals")
def _distribute_proposals(out: Exporter, *operands: StoredValue, **attrs: Any) -> list[StoredValue]:
    levels = len(out.types) // 2
    types = [out.types[:levels], out.types[levels:-1], out.types[-1]]
    *lists, restore = out.emit_many("distribute_fpn_proposals", operands, types, **attrs)
    boxes, counts = (out.emit_many("builtin.split", [packed], packed.type) for packed in lists)
    return [*boxes, *counts, restore]


def _contenders(boxes: Tensor, order: Tensor, kinds: Tensor, wanted_kinds: Tensor) -> tuple[Any, Any]:
    """The wanted part of `order`, and its boxes. Each kind is moved to where no other can overlap it."""
    column = P.reshape(P.cast(P.gather(kinds, order, axis=0), dtype=dtypes.int64), shape=(*order.ir_type.shape, 1))
    order = P.gather(order, P.nonzero(P.reduce_max(column == wanted_kinds, axes=(1,))), axis=0)
    boxes = P.cast(boxes, dtype=dtypes.float64)
    span = 2 * P.reduce_max(abs(P.pad(boxes, [(0, 1), (0, 0)])), axes=(0, 1)) + 1
    offsets = P.reshape(P.cast(kinds, dtype=dtypes.float64), shape=(*kinds.ir_type.shape, 1)) * span
    return order, P.gather(boxes + offsets, order, axis=0)


@export_rule("suppress_overlaps")
def _suppress_overlaps(
    out: Exporter, boxes: StoredValue, scores: StoredValue, *kinds: StoredValue, threshold: float
) -> StoredValue:
    types = [scores.type, scores.type.with_dtype(dtypes.int64)]
    order = out.emit_many("argsort", [scores], types, axis=0, descending=True, stable=True)[1]
    order, ranked = out.traced_many(_contenders, boxes, order, *kinds)
    survivors = out.emit("nms", [ranked], out.type, threshold=float(threshold))
    return out.emit("gather", [order, survivors, out.axis(0)], out.type)
