"""What the op table's detection rows leave out: whole detectors, saved programs, files, layers and Paddle's kernels."""

import numpy as np
import pytest
from PIL import Image

import oarlock as paddle
from oarlock.compat.names.kernels import legacy, operations
from oarlock.formats.models import read_model
from oarlock.static import InputSpec
from oarlock.vision import ops

BOXES = np.array([[[0, 0, 4, 4], [0, 0, 4, 3], [0, 0, 14, 14]]], "float32")
RAMP = np.broadcast_to(np.arange(16, dtype="float32"), (1, 4, 16, 16))


def tensors(*arrays):
    return [paddle.to_tensor(array) for array in arrays]


def second_stage(features, boxes, scores):
    """Pools each surviving box from its level of a pyramid, as Mask R-CNN does for its masks."""
    found, index, counts = operations.multiclass_nms3(boxes, scores, None, 0.5, 10, 10, 0.5, True, 1.0, -1)
    by_level, restore, level_counts = ops.distribute_fpn_proposals(found[:, 2:], 2, 3, 3, 8, rois_num=counts)
    pooled = [ops.roi_align(features, *level, 1, aligned=False) for level in zip(by_level, level_counts)]
    pooled = paddle.gather(paddle.concat(pooled), restore)
    return pooled[:, 0, 0, 0], paddle.gather(scores.flatten(), index), (pooled > 0).any()


@pytest.mark.parametrize("mode", ["eager", "to_static", "saved"])
def test_a_second_stage_with_and_without_boxes(mode, tmp_path):
    specs = [InputSpec([1, 4, None, None]), InputSpec([1, None, 4]), InputSpec([1, 1, None])]
    model = second_stage if mode == "eager" else paddle.jit.to_static(second_stage, specs, full_graph=True)
    if mode == "saved":
        paddle.jit.save(model, tmp_path / "model")
        model = paddle.jit.load(tmp_path / "model")
    scores = np.array([[[0.75, 0.625, 0.875]]], "float32")
    assert [item.tolist() for item in model(*tensors(RAMP, BOXES, scores))] == [
        pytest.approx([7, 2]),
        [0.875, 0.75],
        True,
    ]
    assert [item.tolist() for item in model(*tensors(RAMP, BOXES, scores / 2))] == [[], [], False]
    assert [item.tolist() for item in model(*tensors(RAMP, BOXES[:, :0], scores[..., :0]))] == [[], [], False]


def test_a_level_without_boxes_adds_nothing_to_the_gradient():
    features = paddle.to_tensor(RAMP, stop_gradient=False)
    boxes, counts = tensors(BOXES[0, :0], [0])
    for pool in (ops.roi_align, ops.roi_pool, ops.psroi_pool):
        (gradient,) = paddle.grad(pool(features, boxes, counts, 2).sum(), features)
        assert gradient.shape == features.shape and not gradient.any()


def saved_ops(function, folder, *shapes):
    paddle.jit.save(paddle.jit.to_static(function, [InputSpec(shape) for shape in shapes]), folder / "model")
    return list(read_model(folder / "model").program.body.walk())


def test_a_saved_model_holds_paddles_operations(tmp_path):
    def everything(x, boxes):
        sizes, scores = paddle.full([1, 2], 32, "int32"), boxes.T[None]
        return [
            *[pool(x, boxes, None, 2) for pool in (ops.roi_align, ops.roi_pool, ops.psroi_pool)],
            *ops.yolo_box(x, sizes, [3, 4], 3, 0, 8),
            ops.yolo_loss(x, boxes[None], scores[:, 0].astype("int32"), [3, 4], [0], 3, 0.7, 8),
            *ops.prior_box(x, x, 2),
            ops.box_coder(boxes, None, boxes),
            ops.deform_conv2d(x, x[:, :2], paddle.ones([1, 8, 1, 1])),
            ops.nms(boxes),
            ops.matrix_nms(boxes[None], scores, 0, 0, 5, 5)[0],
            *operations.multiclass_nms3(boxes[None], scores, None, 0, 5, 5),
            *ops.generate_proposals(x[:, :2], x, sizes, x, x)[:2],
            *ops.distribute_fpn_proposals(boxes, 2, 3, 3, 8)[0],
        ]

    stored = {op.name: op for op in saved_ops(everything, tmp_path, [1, 8, 4, 4], [None, 4])}
    names = """box_coder deformable_conv distribute_fpn_proposals generate_proposals matrix_nms multiclass_nms3 nms
        prior_box psroi_pool roi_align roi_pool yolo_box yolo_loss"""
    assert stored.keys() >= set(names.split())
    assert type(stored["multiclass_nms3"].attrs["score_threshold"]) is float  # Paddle refuses an integer


def test_paddles_predictor_is_kept_from_overwriting_what_is_read_again(tmp_path):
    stored = saved_ops(lambda x: paddle.sin(x * x - paddle.floor(x * x)), tmp_path, [None])
    assert [op.name for op in stored if op.attrs.get("persistable")] == ["floor"]


def test_only_an_extreme_that_may_be_of_nothing_is_padded(tmp_path):
    assert "pad" in [op.name for op in saved_ops(lambda x: x.astype("int32").all(), tmp_path, [None])]
    assert "pad" not in [op.name for op in saved_ops(lambda x: x.max(), tmp_path, [None])]


def test_pooling_layers():
    arguments = tensors(RAMP, BOXES[0, :1] * 2, [1])
    assert ops.RoIPool((1, 2), 0.5)(*arguments)[0, 0].tolist() == [[2, 4]]
    assert ops.PSRoIPool(2, 0.5)(*arguments)[0, 0, 0].tolist() == pytest.approx([1, 3])


@pytest.mark.parametrize("convert", [lambda function: function, paddle.jit.to_static], ids=["eager", "to_static"])
def test_a_jpeg_file_is_read_on_every_call(convert, tmp_path):
    path = str(tmp_path / "picture.jpg")
    load = convert(lambda mode: ops.decode_jpeg(ops.read_file(path), mode))
    Image.new("RGB", (5, 3), (200, 100, 50)).save(path)
    assert load("gray").shape == [1, 3, 5]
    np.testing.assert_allclose(load("unchanged").numpy()[:, 0, 0], [200, 100, 50], atol=2)
    Image.new("L", (2, 4), 70).save(path)
    assert load("unchanged").tolist() == [[[70, 70]] * 4]
    assert load("rgb").shape == [3, 4, 2]


def test_what_is_no_jpeg_is_refused():
    with pytest.raises(ValueError, match="not a whole JPEG"):
        ops.decode_jpeg(paddle.zeros([9], "uint8"))
    with pytest.raises(ValueError, match="mode must be"):
        ops.decode_jpeg(paddle.zeros([9], "uint8"), "cmyk")


def test_each_class_may_have_boxes_of_its_own():
    boxes, scores, counts = tensors(BOXES.transpose(1, 0, 2), [[0.5], [0.75], [0.25]], [2, 1])
    found, index, counts = operations.multiclass_nms3(boxes, scores, counts, 0.1, -1, -1, 0.5, True, 1.0, -1)
    assert (found[:, 1].tolist(), index.tolist(), counts.tolist()) == ([0.75, 0.25], [[1], [2]], [1, 1])


def test_kernels_order_their_results_as_paddles_do():
    boxes, scores, count = tensors(BOXES, np.ones((1, 2, 3), "float32"), [3])
    limits = "score_threshold", 0.1, "nms_top_k", 3, "keep_top_k", 2
    assert [item.shape for item in legacy.matrix_nms(boxes, scores, *limits)] == [[2, 6], [2, 1], [1]]
    assert operations.distribute_fpn_proposals(boxes[0], count, 2, 3, 3, 8, False)[2].shape == [3, 1]
    levels = "min_level", 2, "max_level", 3, "refer_level", 3, "refer_scale", 8
    assert legacy.distribute_fpn_proposals(boxes[0], count, 2, 2, *levels)[1].shape == [3, 1]
    with pytest.raises(ValueError, match="a name and a value"):
        legacy.matrix_nms(boxes, scores, 0.1, 3, 2)


def test_anchors_are_those_of_paddle_3_3_1():
    shapes = "anchor_sizes", [30.0, 64.0], "aspect_ratios", [0.5, 2.0], "stride", [16.0, 8.0]
    anchors, _ = legacy.anchor_generator(paddle.ones([1, 1, 1, 2]), *shapes, "variances", [1.0] * 4)
    assert anchors[0, 1].tolist() == [[9, -11, 38, 18], [-8, -28, 55, 35], [16.5, -26, 30.5, 33], [8, -60, 39, 67]]
