"""Thin layers, accessors and second spellings give what Paddle 3.3.1 gave, from which the figures were recorded."""

import numpy as np
import pytest

import oarlock as paddle
from oarlock import distributed as dist
from oarlock import nn
from oarlock.compat.names.compat import nn as compat_nn
from oarlock.distributed import fleet
from oarlock.nn.quant import quant_layers


def ramp(*shape):
    """Distinct numbers of both signs, in no order."""
    return paddle.to_tensor(np.sin(np.arange(1, np.prod(shape) + 1) * 1.7).reshape(shape).astype("float32") * 3)


def plain(found):
    """A tensor becomes its shape and a sum in which each element has a weight of its own."""
    if isinstance(found, paddle.Tensor):
        flat = found.numpy().reshape(-1).astype("complex128")
        return [*found.shape, float(np.dot(flat.real + flat.imag, np.cos(np.arange(flat.size))))]
    return [part for item in found for part in plain(item)] if isinstance(found, list | tuple) else [found]


def after(subject, *calls):
    """The subject, once these methods have been called with these arguments."""
    for name, *arguments in calls:
        getattr(subject, name)(*arguments)
    return subject


def net():
    return nn.Sequential(nn.Linear(1, 2), nn.Sequential(nn.ReLU()))


LAYERS = [
    (lambda: nn.AdaptiveMaxPool1d(2)(ramp(1, 2, 5)), [1, 2, 2, 0.644964]),
    (lambda: nn.AdaptiveMaxPool2d([2, 3])(ramp(1, 2, 5, 4)), [1, 2, 2, 3, -1.76918]),
    (lambda: nn.AdaptiveMaxPool3d(2)(ramp(1, 1, 3, 4, 5)), [1, 1, 2, 2, 2, 4.40398]),
    (lambda: nn.AvgPool1D(3, 2, 1, exclusive=False)(ramp(1, 2, 6)), [1, 2, 3, -0.344344]),
    (lambda: nn.AvgPool3D(2, 1, ceil_mode=True)(ramp(1, 1, 3, 3, 3)), [1, 1, 2, 2, 2, -0.236666]),
    (lambda: nn.BatchNorm3D(2)(ramp(2, 2, 2, 1, 2)), [2, 2, 2, 1, 2, -0.861481]),
    (lambda: nn.InstanceNorm3D(2)(ramp(2, 2, 2, 1, 2)), [2, 2, 2, 1, 2, -0.938626]),
    (lambda: nn.CELU(0.5)(ramp(6)), [6, -0.202567]),
    (lambda: nn.Hardsigmoid()(ramp(6)), [6, -0.103285]),
    (lambda: nn.Hardtanh(-2, 0.5)(ramp(6)), [6, -0.471057]),
    (lambda: nn.LogSigmoid()(ramp(6)), [6, 0.14203]),
    (lambda: nn.LogSoftmax(0)(ramp(2, 3)), [2, 3, 0.108377]),
    (lambda: nn.Maxout(2)(ramp(1, 4, 2, 2)), [1, 2, 2, 2, 2.48019]),
    (lambda: nn.Mish()(ramp(6)), [6, -0.10306]),
    (lambda: nn.ReLU6()(ramp(6) * 3), [6, -2.32438]),
    (lambda: nn.SELU(1.5, 2.0)(ramp(6)), [6, -0.531249]),
    (lambda: nn.SiLU()(ramp(6)), [6, 0.0708809]),
    (lambda: nn.Softsign()(ramp(6)), [6, -0.424519]),
    (lambda: nn.Swish()(ramp(6)), [6, 0.0708809]),
    (lambda: nn.Tanhshrink()(ramp(6)), [6, 0.839506]),
    (lambda: nn.ThresholdedReLU(0.5, -1.0)(ramp(6)), [6, -0.466107]),
    (lambda: nn.functional.logsigmoid(ramp(6)), [6, 0.14203]),
    (lambda: nn.CircularPad1d([1, 2])(ramp(1, 1, 3)), [1, 1, 6, -0.263419]),
    (lambda: nn.CircularPad2d([1, 2, 0, 1])(ramp(1, 1, 3, 3)), [1, 1, 4, 6, -1.24463]),
    (lambda: nn.CircularPad3d(1)(ramp(1, 1, 2, 2, 2)), [1, 1, 4, 4, 4, -5.51963]),
    (lambda: nn.ConstantPad1d([1, 2], 0.5)(ramp(1, 1, 3)), [1, 1, 6, 4.99108]),
    (lambda: nn.ConstantPad2d([1, 2, 0, 1], 0.5)(ramp(1, 1, 3, 3)), [1, 1, 4, 6, 5.29514]),
    (lambda: nn.ConstantPad3d(1, 0.5)(ramp(1, 1, 2, 2, 2)), [1, 1, 4, 4, 4, -1.66749]),
    (lambda: nn.ReflectionPad1d([1, 2])(ramp(1, 1, 3)), [1, 1, 6, 5.25444]),
    (lambda: nn.ReflectionPad2d([1, 2, 0, 1])(ramp(1, 1, 3, 3)), [1, 1, 4, 6, 8.20524]),
    (lambda: nn.ReflectionPad3d(1)(ramp(1, 1, 2, 2, 2)), [1, 1, 4, 4, 4, -5.51963]),
    (lambda: nn.ReplicationPad1d([1, 2])(ramp(1, 1, 3)), [1, 1, 6, 8.67867]),
    (lambda: nn.ReplicationPad2d([1, 2, 0, 1])(ramp(1, 1, 3, 3)), [1, 1, 4, 6, 4.7873]),
    (lambda: nn.ReplicationPad3d(1)(ramp(1, 1, 2, 2, 2)), [1, 1, 4, 4, 4, -4.21328]),
    (lambda: nn.ZeroPad1D([1, 2])(ramp(1, 1, 3)), [1, 1, 6, 4.67607]),
    (lambda: nn.ZeroPad2D([1, 2, 0, 1], "NHWC")(ramp(1, 3, 3, 1)), [1, 4, 6, 1, 5.12357]),
    (lambda: nn.ZeroPad3D(1)(ramp(1, 1, 2, 2, 2)), [1, 1, 4, 4, 4, -2.02875]),
    (lambda: nn.Pad2D([1, 0, 2, 1], "reflect")(ramp(1, 1, 3, 3)), [1, 1, 6, 4, 2.02719]),
    (lambda: nn.Pad3D([1, 0, 0, 1, 1, 1], value=2.0)(ramp(1, 1, 2, 2, 2)), [1, 1, 4, 3, 3, -3.6593]),
    (lambda: nn.LPPool1d(2, 2)(ramp(1, 1, 6)), [1, 1, 3, 3.44761]),
    (lambda: nn.LPPool2d(2, 2, 1)(ramp(1, 1, 3, 3)), [1, 1, 2, 2, 0.498225]),
    (lambda: nn.FractionalMaxPool2D(3, random_u=0.3)(ramp(1, 1, 7, 7)), [1, 1, 3, 3, 3.07342]),
    (lambda: nn.FractionalMaxPool3D(2, random_u=0.3)(ramp(1, 1, 5, 5, 5)), [1, 1, 2, 2, 2, 4.44261]),
    (lambda: nn.MaxUnPool2D(2)(*nn.MaxPool2D(2, return_mask=True)(ramp(1, 1, 4, 4))), [1, 1, 4, 4, 4.75826]),
    (lambda: nn.MaxUnPool3D(2)(*nn.MaxPool3D(2, return_mask=True)(ramp(1, 1, 2, 2, 4))), [1, 1, 2, 2, 4, 2.98827]),
    (lambda: nn.UpsamplingBilinear2D([3, 5])(ramp(1, 1, 2, 3)), [1, 1, 3, 5, 13.1408]),
    (lambda: nn.UpsamplingNearest2D(scale_factor=2)(ramp(1, 1, 2, 3)), [1, 1, 4, 6, 23.936]),
    (
        lambda: nn.Conv3DTranspose(1, 2, 2, weight_attr=nn.initializer.Constant(0.5))(ramp(1, 1, 2, 2, 2)),
        [1, 2, 3, 3, 3, -0.00284058],
    ),
    (lambda: compat_nn.AvgPool1D(3, 2, 1, count_include_pad=False)(ramp(1, 2, 6)), [1, 2, 3, -0.0955883]),
    (lambda: compat_nn.AvgPool3d(2, 1, divisor_override=3)(ramp(1, 1, 3, 3, 3)), [1, 1, 2, 2, 2, -0.63111]),
    (lambda: nn.BiRNN(nn.GRUCell(2, 3), nn.GRUCell(2, 3))(ramp(1, 4, 2))[0].shape, [1, 4, 6]),
    (
        lambda: [part.shape for part in nn.MultiHeadAttention(4, 2).compute_kv(ramp(1, 3, 4), ramp(1, 3, 4))],
        [1, 2, 3, 2, 1, 2, 3, 2],
    ),
    (lambda: nn.BeamSearchDecoder.tile_beam_merge_with_batch(ramp(2, 3), 2), [4, 3, 0.649508]),
    (lambda: nn.initializer.calculate_gain("leaky_relu", 0.2), [1.38675]),
    (lambda: [name for name, _ in net().named_modules()], ["", "0", "1", "1.0"]),
    (lambda: [name for name, _ in net().named_sublayers(prefix="p")], ["p.0", "p.1", "p.1.0"]),
    (lambda: [type(net().get_sublayer("1.0")).__name__, type(net().get_submodule("0")).__name__], ["ReLU", "Linear"]),
    (lambda: type(after(net(), ("set_sublayer", "1.0", nn.Tanh()))[1][0]).__name__, ["Tanh"]),
    (lambda: type(after(net(), ("set_submodule", "0", nn.Tanh()))[0]).__name__, ["Tanh"]),
    (
        lambda: list(after(nn.Layer(), ("register_module", "inner", nn.Linear(1, 1))).state_dict()),
        ["inner.weight", "inner.bias"],
    ),
    (lambda: list(after(nn.Layer(), ("register_parameter", "w", nn.Parameter(ramp(1)))).state_dict()), ["w"]),
    (lambda: after(nn.ReLU(), ("register_forward_hook", lambda layer, x, y: y + 1))(ramp(3)), [3, 4.09915]),
    (
        lambda: list(after(net(), ("register_state_dict_hook", lambda state: {"n": len(state)})).state_dict().items()),
        ["n", 2],
    ),
    (lambda: after(nn.PReLU(), ("set_dict", {"_weight": ramp(1)}))(-ramp(1)), [1, -8.85059]),
    (lambda: [list(nn.ModuleDict({"a": nn.ReLU()})), len(nn.ModuleList([nn.ReLU()] * 2))], ["a", 2]),
]
TENSORS = [
    (
        lambda: [ramp(4).clamp(-1, 1), ramp(4).clamp_(max=0.0), ramp(4).sgn(), ramp(4).true_divide(ramp(4) + 1)],
        [4, 0.011946, 4, 0.741616, 4, -0.114148, 4, -2.26787],
    ),
    (
        lambda: [ramp(4).eq(ramp(4)), ramp(4).ne(ramp(4)), ramp(4).ge(-ramp(4)), ramp(4).le(-ramp(4))],
        [4, 0.134163, 4, 0.0, 4, 0.0100075, 4, 0.124155],
    ),
    (
        lambda: [ramp(4).floor_mod(ramp(1)), ramp(4).floor_mod_(ramp(1)), paddle.arange(3).bitwise_invert_()],
        [4, -0.356527, 4, -0.356527, 3, -0.832164],
    ),
    (
        lambda: [paddle.ger(ramp(2), ramp(3)), paddle.row_stack([ramp(2), -ramp(2)]), ramp(2)[paddle.newaxis]],
        [2, 3, 13.5346, 2, 2, 3.03987, 1, 2, 2.56079],
    ),
    (lambda: paddle.take_along_dim(ramp(2, 3), paddle.to_tensor([[2], [0]]), 1), [2, 1, -1.97653]),
    (
        lambda: [ramp(3, 2).view_as_complex(), ramp(3, 2).view_as_complex().view_as_real()],
        [3, 1.38551, 3, 2, 0.0877431],
    ),
    (
        lambda: [
            ramp(1).cfloat().dtype == paddle.cfloat,
            ramp(1).cdouble().dtype == paddle.cdouble,
            ramp(1).char().dtype == paddle.int8,
        ],
        [True, True, True],
    ),
    (
        lambda: [ramp(2, 3).get_strides(), ramp(2, 3).T.contiguous().is_contiguous(), ramp(2, 3).ndimension()],
        [3, 1, True, 2],
    ),
    (
        lambda: [ramp(2, 3).dense_dim(), ramp(2, 3).sparse_dim(), ramp(2).is_selected_rows(), ramp(2).is_cuda],
        [2, 0, False, False],
    ),
    (
        lambda: [ramp(2).is_same_shape(ramp(2)), ramp(2).is_same_shape(ramp(3)), ramp(2).new_empty([3, 1]).shape],
        [True, False, 3, 1],
    ),
    (lambda: [ramp(2).inplace_version, ramp(2).add_(ramp(2)).inplace_version], [0, 1]),
    (lambda: ramp(2).type_as(paddle.arange(1)), [2, 2.0]),
    (
        lambda: [
            paddle.CPUPlace().is_cpu_place(),
            paddle.CPUPlace().is_xpu_place(),
            paddle.CPUPlace().is_custom_place(),
        ],
        [True, False, False],
    ),
    (
        lambda: [
            paddle.CPUPlace().is_ipu_place(),
            paddle.CPUPlace().is_cuda_pinned_place(),
            paddle.CPUPlace().is_xpu_pinned_place(),
        ],
        [False, False, False],
    ),
    (lambda: paddle.geometric.segment_mean(ramp(4, 2), paddle.to_tensor([0, 0, 0, 2])), [3, 2, 2.55835]),
    (lambda: paddle.incubate.segment_min(ramp(4, 2), paddle.to_tensor([0, 0, 1, 1])), [2, 2, -0.341333]),
    (lambda: paddle.incubate.nn.functional.fused_dropout_add(ramp(3), ramp(3), 0.5, training=False), [3, 7.43322]),
]
TRAINING = [
    (lambda: [paddle.is_autocast_enabled(), paddle.get_autocast_dtype("cpu")], [False, "float16"]),
    (lambda: after(paddle.amp.GradScaler(), ("set_decr_ratio", 0.25)).get_decr_ratio(), [0.25]),
    (lambda: after(paddle.amp.GradScaler(), ("set_incr_ratio", 3.0)).get_incr_ratio(), [3.0]),
    (lambda: after(paddle.amp.GradScaler(), ("set_init_loss_scaling", 8.0)).get_init_loss_scaling(), [8.0]),
    (lambda: after(paddle.amp.GradScaler(), ("set_incr_every_n_steps", 7)).get_incr_every_n_steps(), [7]),
    (lambda: after(paddle.amp.GradScaler(), ("set_decr_every_n_nan_or_inf", 5)).get_decr_every_n_nan_or_inf(), [5]),
    (
        lambda: [paddle.amp.GradScaler(False).is_enable(), paddle.amp.GradScaler(False).is_use_dynamic_loss_scaling()],
        [False, False],
    ),
    (
        lambda: after(
            paddle.optimizer.SGD(parameters=net().parameters()),
            ("set_lr_scheduler", paddle.optimizer.lr.StepDecay(0.5, 2)),
        ).get_lr(),
        [0.5],
    ),
    (
        lambda: after(
            paddle.optimizer.lr.StepDecay(0.5, 2), ("set_dict", {"last_epoch": 3, "last_lr": 0.05}), ("step",)
        )(),
        [0.005],
    ),
    (lambda: paddle.metric.Auc.trapezoid_area(1, 3, 2, 5), [7.0]),
    (lambda: list(paddle.io.SequenceSampler(range(3))), [0, 1, 2]),
    (lambda: [paddle.io.Subset("abcd", [3, 1])[0], len(paddle.io.Subset("abcd", [3, 1]))], ["d", 2]),
    (lambda: sorted(paddle.io.SubsetRandomSampler([5, 2, 9])), [2, 5, 9]),
    (
        lambda: list(after(paddle.io.DistributedBatchSampler(range(6), 2, 2, 1, shuffle=True), ("set_epoch", 3))),
        [4, 1, 2],
    ),
    (
        lambda: paddle.Model(nn.ReLU(), paddle.static.InputSpec([3], name="x")).predict_batch([ramp(3)])[0].tolist(),
        [2.97499, 0.0, 0.0],
    ),
    (lambda: paddle.DataParallel(nn.ReLU()).scale_loss(ramp(1)), [1, 2.97499]),
]
LIBRARIES = [
    (lambda: paddle.distribution.AbsTransform().inverse(ramp(2).abs()), [2, -3.3892, 2, 3.3892]),
    (lambda: paddle.distribution.SoftmaxTransform().forward(ramp(2, 3)), [2, 3, 0.243213]),
    (lambda: paddle.distribution.ExpTransform().inverse_log_det_jacobian(ramp(3).abs()), [3, -0.521545]),
    (lambda: paddle.distribution.ReshapeTransform([6], [2, 3]).inverse_shape([4, 2, 3]), [4, 6]),
    (lambda: paddle.distribution.Dirichlet(ramp(2, 3).abs()).event_shape, [3]),
    (
        lambda: [paddle.distribution.Geometric(0.25).pmf(2), paddle.distribution.Geometric(0.25).log_pmf(2)],
        [0.140625, -1.96166],
    ),
    (lambda: paddle.audio.functional.compute_fbank_matrix(8000, 16, 3), [3, 9, 0.000842898]),
    (lambda: paddle.audio.functional.create_dct(3, 5), [5, 3, 0.144638]),
    (lambda: paddle.audio.functional.fft_frequencies(8000, 8), [5, -5876.54]),
    (lambda: paddle.audio.functional.mel_frequencies(5, 10.0, 4000.0), [5, -4952.76]),
    (lambda: paddle.audio.features.Spectrogram(16, 8)(ramp(1, 32)), [1, 9, 5, -22.4204]),
    (lambda: paddle.audio.features.MelSpectrogram(8000, 16, 8, n_mels=3)(ramp(1, 32)), [1, 3, 5, 0.177943]),
    (lambda: paddle.audio.features.LogMelSpectrogram(8000, 16, 8, n_mels=3)(ramp(1, 32)), [1, 3, 5, -3.7185]),
    (
        lambda: [paddle.audio.backends.get_current_backend(), paddle.audio.backends.list_available_backends()],
        ["wave_backend", "wave_backend"],
    ),
    (lambda: [len(paddle.audio.datasets.ESC50.label_list), paddle.audio.datasets.TESS.label_list[0]], [50, "angry"]),
    (lambda: paddle.vision.transforms.adjust_brightness(ramp(3, 2, 2).abs() / 3, 0.5), [3, 2, 2, 0.0594268]),
    (lambda: paddle.vision.transforms.adjust_contrast(ramp(3, 2, 2).abs() / 3, 0.5), [3, 2, 2, -0.0866648]),
    (lambda: paddle.vision.transforms.adjust_hue(ramp(3, 2, 2).abs() / 3, 0.2), [3, 2, 2, -0.395862]),
    (lambda: paddle.vision.transforms.center_crop(ramp(1, 5, 4), 2), [1, 2, 2, -2.97887]),
    (lambda: paddle.vision.transforms.to_grayscale(ramp(3, 2, 2).abs() / 3), [1, 2, 2, 0.101251]),
    (lambda: paddle.vision.transforms.ContrastTransform(0)(ramp(3, 2, 2).abs() / 3), [3, 2, 2, 0.118854]),
    (lambda: paddle.vision.get_image_backend(), ["pil"]),
    (lambda: paddle.sparse.is_same_shape(ramp(2, 3).to_sparse_coo(2), ramp(2, 3)), [True]),
    (lambda: paddle.sparse.nn.ReLU6()((ramp(2, 3) * 3).to_sparse_coo(2)).to_dense(), [2, 3, -2.32438]),
    (
        lambda: paddle.sparse.nn.functional.subm_conv3d(
            ramp(1, 2, 2, 3, 1).clip(0).to_sparse_coo(4), ramp(3, 3, 3, 1, 2), padding=1
        ).to_dense(),
        [1, 2, 2, 3, 2, -2.89357],
    ),
    (
        lambda: quant_layers.FakeQuantChannelWiseAbsMax("w", 2, quant_bits=4, quant_on_weight=True)(ramp(2, 3)),
        [2, 3, 0.250428],
    ),
    (lambda: paddle.inference.get_num_bytes_of_data_type(paddle.inference.DataType.INT64), [8]),
    (
        lambda: [
            paddle.device.is_compiled_with_rocm(),
            paddle.device.is_compiled_with_xpu(),
            paddle.device.is_compiled_with_ipu(),
        ],
        [False, False, False],
    ),
    (
        lambda: [
            paddle.device.get_all_custom_device_type(),
            paddle.device.get_available_custom_device(),
            paddle.device.get_cudnn_version(),
        ],
        [None],
    ),
    (lambda: [paddle.device.is_compiled_with_custom_device("npu"), len(paddle.static.cpu_places(2))], [False, 2]),
    (
        lambda: [
            paddle.version.cudnn(),
            paddle.version.nccl(),
            paddle.version.xpu_xre(),
            paddle.version.xpu_xccl(),
            paddle.version.xpu_xhpc(),
        ],
        ["False", "0", "False", "False", "False"],
    ),
]
DISTRIBUTED = [
    (
        lambda: [
            getattr(dist.ParallelMode, f"{kind}_PARALLEL")
            for kind in ("DATA", "TENSOR", "PIPELINE", "SHARDING", "SEGMENT")
        ],
        [0, 1, 2, 3, 4],
    ),
    (
        lambda: [
            int(getattr(dist.ReduceType, f"kRed{kind}")) for kind in ("Sum", "Max", "Min", "Prod", "Avg", "Any", "All")
        ],
        [0, 1, 2, 3, 4, 5, 6],
    ),
    (
        lambda: [
            int(dist.Partial().reduce_type()),
            dist.Partial().is_partial(),
            dist.Replicate().is_replicated(),
            dist.Shard(1).get_dim(),
        ],
        [0, True, True, 1],
    ),
    (
        lambda: [dist.Shard(0).is_partial(), dist.Shard(0).is_replicated(), isinstance(dist.Shard(0), dist.Placement)],
        [False, False, True],
    ),
    (lambda: dist.ProcessMesh([[0, 1, 2], [3, 4, 5]], ["x", "y"]).get_dim_size("y"), [3]),
    (lambda: dist.ProcessMesh([[0, 1, 2], [3, 4, 5]], ["x", "y"]).get_submesh_with_dim("x").process_ids, [0, 3]),
    (
        lambda: [getattr(dist.ParallelEnv(), name) for name in ("local_rank", "world_size", "nrings", "pg_timeout")],
        [0, 1, 1, 1800000],
    ),
    (lambda: [dist.ParallelEnv().current_endpoint, dist.ParallelEnv().trainer_endpoints], ["", ""]),
    (
        lambda: [getattr(fleet.Role, name) for name in ("WORKER", "SERVER", "HETER_WORKER", "ALL", "COORDINATOR")],
        [1, 2, 3, 4, 5],
    ),
    (
        lambda: fleet.CommunicateTopology(["data", "pipe", "model"], [2, 1, 3]).get_hybrid_group_names(),
        ["data", "pipe", "model"],
    ),
    (
        lambda: fleet.CommunicateTopology(["data", "pipe", "model"], [2, 2, 3]).get_fused_ranks(["data", "model"]),
        [0, 1, 2, 6, 7, 8, 3, 4, 5, 9, 10, 11],
    ),
    (
        lambda: [
            fleet.CommunicateTopology(["data", "model"], [2, 3]).get_dim_size("model"),
            fleet.CommunicateTopology().world_size(),
        ],
        [3, 1],
    ),
    (lambda: dist.build_sharded_state_dict({"w": ramp(2, 3)}, None, "net.")["net.w"].global_shape, [2, 3]),
    (lambda: dist.dtensor_from_fn(ramp, dist.ProcessMesh([0]), [dist.Replicate()], 3), [3, 3.71661]),
]


@pytest.mark.parametrize(("call", "expected"), [*LAYERS, *TENSORS, *TRAINING, *LIBRARIES, *DISTRIBUTED])
def test_answers(call, expected):
    assert plain(call()) == [pytest.approx(item, 1e-4, 1e-4) if type(item) is float else item for item in expected]
