"""Writes the archives of small models that exercise the translator. The tests do not run this.

Run it with real Paddle on the CPU: 3.3.1 writes `operators_pir.zip`, and 2.6.2 `operators_legacy.zip`. Each model has
a dynamic batch size, and comes with inputs and with what Paddle computed from them.
"""

import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.vision import ops

LEGACY = paddle.__version__.startswith("2.")
rng = np.random.default_rng(0)
MODELS = {}


def floats(*shape):
    return rng.standard_normal(shape).astype("float32")


def model(function, *inputs, **layers):
    MODELS[function.__name__] = function, inputs, layers


def activations(self, x):
    plain = [F.relu, F.relu6, F.sigmoid, F.silu, F.swish, F.mish, F.hardswish, F.hardsigmoid, F.gelu, F.selu, F.tanh]
    plain += [F.softsign, F.tanhshrink, F.log_sigmoid, F.softmax, F.log_softmax]
    return [f(x) for f in plain] + [
        F.gelu(x, True), F.leaky_relu(x, 0.2), F.elu(x, 0.5), F.celu(x, 2.0), F.softplus(x, 2, 3), F.hardtanh(x, -2, 1),
        F.hardshrink(x, 1.0), F.softshrink(x, 0.7), F.thresholded_relu(x, 0.5), F.softmax(x, 0), F.glu(x),
        F.dropout(x, 0.25, training=False, mode="downscale_in_infer"), F.normalize(x), paddle.stanh(x),
    ]  # fmt: skip


model(activations, floats(2, 6) * 3)


def arithmetic(self, x, y):
    p, positive, whole = paddle, x.abs() + 0.1, (x * 5).astype("int64")
    unary = [p.exp, p.sin, p.cos, p.tan, p.atan, p.sinh, p.cosh, p.erf, p.floor, p.ceil, p.round, p.sign, p.square]
    unary += [p.expm1, p.trunc, p.isnan, p.isinf, p.isfinite, p.neg]
    return (
        [f(x) for f in unary]
        + [f(positive) for f in (p.log, p.log2, p.log10, p.log1p, p.sqrt, p.rsqrt, p.reciprocal)]
        + [f(x, y) for f in (p.add, p.subtract, p.multiply, p.divide, p.maximum, p.minimum, p.fmax, p.remainder)]
        + [f(x, y) for f in (p.less_than, p.less_equal, p.greater_than, p.greater_equal, p.equal, p.not_equal)]
        + [f(x > 0, y > 0) for f in (p.logical_and, p.logical_or, p.logical_xor, p.bitwise_and, p.bitwise_or)]
        + [p.logical_not(x > 0), ~(x > 0), x**2, positive**y, p.clip(x, -0.5, 0.3), p.clip(x, min=y[0]), 1 - x]
        + [p.scale(x, 2.0, 1.0, False), whole * 3 + 1, whole.abs() // 2, whole % 3, p.add_n([x, x, positive])]
        + [p.where(x > 0, x, y), p.atan2(x, positive), p.clip(whole, 0), x.astype("int32")]
    )


model(arithmetic, floats(2, 3, 4), floats(4))


def reductions(self, x, w):
    p = paddle
    return [
        x.sum(), x.sum(1), x.mean([0, 2], keepdim=True), x.max(-1), x.min(), x.prod(1), (x > 0).any(1), (x > 0).all(),
        (x > 0).astype("int32").sum(1), x.argmax(1), x.argmax(), x.argmin(-1, keepdim=True, dtype="int32"), x.cumsum(1),
        x.cumsum(), p.logsumexp(x, 1), p.norm(x, 2, 1), p.norm(x, "fro", [1, 2]), *p.topk(x, 2),
        *p.topk(x, 2, axis=1, largest=False), p.argsort(x, descending=True), p.sort(x, 1), x.std(1), x @ w,
        p.matmul(x, x, transpose_y=True), p.bmm(x, x.transpose([0, 2, 1])), p.einsum("bij,jk->bki", x, w),
        p.dot(w[0], w[1]), p.numel(x), p.tril(x), p.triu(x, 1),
    ]  # fmt: skip


model(reductions, floats(2, 3, 4), floats(4, 5))


def shapes(self, x):
    p, n = paddle, paddle.shape(x)[0]
    return [
        x.reshape([0, -1]), x.reshape([n, 2, -1]), x.flatten(), x.flatten(1), x.unsqueeze([0, -1]), x[:, :1].squeeze(1),
        x[:, :1].squeeze(), x.transpose([2, 0, 1]), *p.split(x, [1, -1, 2], 2), *p.chunk(x, 2, 1), *p.unbind(x, 1),
        *p.unstack(x, 1), p.concat([x, x], -1), p.stack([x, x], 1), p.tile(x, [2, 1, 2]), x[:1].expand([n, -1, -1]),
        p.expand_as(x[:, :1], x[:, :1].tile([1, 3, 1])), p.flip(x, [1]), p.roll(x, [1, -2], [1, 2]), p.roll(x, 3),
        p.zeros_like(x), p.full([n, 2], 1.5), p.ones([n], "int64"), p.arange(n), p.arange(0, 1, 0.25, "float32"),
        p.linspace(0, 1, 5), p.eye(3), p.to_tensor([[1, 2], [3, 4]]) + 0, p.to_tensor([1.5, 2.5]) * 1, p.shape(x),
        *p.meshgrid(x[0, 0], x[0, :, 0]), p.repeat_interleave(x, 2, 1), p.assign(x), p.full_like(x, float("-inf")),
    ]  # fmt: skip


model(shapes, floats(2, 4, 6))


def indexing(self, x, i):
    p, n = paddle, paddle.shape(x)[0]
    y, z = x * 1, x * 1
    y[:, 1:3] = 5.0
    z[:, 0] = x[:, 1]
    return [
        x[:, 1], x[:, 1:-1, 2:], x[..., ::2], x[:, ::-1], x[: n - 1], x[n - 1], x[:, None, -1], y, z, p.gather(x, i),
        p.gather(x, i, 2), p.gather_nd(x, p.stack([i, i], 1)), p.index_select(x, i, 1), F.one_hot(i, 4), x[i],
        p.take_along_axis(x, x.argmax(1, keepdim=True), 1), p.index_sample(x[:, 0], p.stack([i, i], 1)),
        p.masked_select(x, x > 0), p.nonzero(x > 1), p.scatter(x, i, x * 2), p.scatter_nd_add(x, i.unsqueeze(1), x),
        p.put_along_axis(x, x.argmax(1, keepdim=True), x[:, :1], 1), x[x[:, 0, 0] > x[:, 0, 0].min()], x[:, i], x[i, i],
    ]  # fmt: skip


model(indexing, floats(3, 4, 6), np.array([2, 0, 1]))


def convolutions(self, x):
    shared = self.same(x)
    return [
        shared, self.up_norm(shared) * 2 + 1, self.uneven(x) * 0.5 - 1, self.last_norm(self.last(x)),
        self.line(x[:, :, 0]), self.volume(x.unsqueeze(1)), self.up_norm(self.up(x)), self.up_each(x), self.group(x),
        self.instance(x), self.layer(x), self.prelu(x),
    ]  # fmt: skip


model(
    convolutions,
    floats(2, 4, 7, 8),
    same=lambda: nn.Conv2D(4, 2, 3, 2, "SAME"),
    uneven=lambda: nn.Conv2D(4, 4, (3, 2), padding=[1, 0, 2, 1], dilation=(2, 1), groups=2),
    last=lambda: nn.Conv2D(8, 2, 3, data_format="NHWC"),
    line=lambda: nn.Conv1D(4, 2, 3),
    volume=lambda: nn.Conv3D(1, 2, 2),
    up=lambda: nn.Conv2DTranspose(4, 2, 3, 2, 1, 1),
    up_each=lambda: nn.Conv2DTranspose(4, 4, 2, 2, groups=4),
    up_norm=lambda: nn.BatchNorm2D(2),
    last_norm=lambda: nn.BatchNorm2D(2, data_format="NHWC"),
    group=lambda: nn.GroupNorm(2, 4),
    instance=lambda: nn.InstanceNorm2D(4),
    layer=lambda: nn.LayerNorm([7, 8]),
    prelu=lambda: nn.PReLU(4),
)


def images(self, x):
    grid = paddle.tanh(x[:, :2].transpose([0, 2, 3, 1]))
    return [
        F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 2, ceil_mode=True), F.avg_pool2d(x, 3, 2, 1), F.max_pool1d(x[0], 2),
        F.avg_pool2d(x, 3, 1, 1, exclusive=False), F.avg_pool2d(x, 2, 1, "SAME"), F.adaptive_avg_pool2d(x, [2, 4]),
        F.adaptive_max_pool2d(x, 2), F.avg_pool3d(x.unsqueeze(1), 2), F.interpolate(x, scale_factor=2),
        F.interpolate(x, [3, 7], mode="bilinear"), F.interpolate(x, [3, 7], mode="bilinear", align_corners=True),
        F.interpolate(x, paddle.shape(x[:, :, 1:])[2:], mode="bilinear", align_mode=1),
        F.interpolate(x, [4, 4], mode="bicubic"), F.pad(x, [1, 0, 2, 1], "reflect"), F.pad(x, [0, 1, 1, 0], value=2.0),
        F.pad(x, [0, 0, 1, 0, 0, 0, 0, 2]), F.pixel_shuffle(x, 2), F.grid_sample(x, grid), F.unfold(x, 2),
        F.channel_shuffle(x, 2),
    ]  # fmt: skip


model(images, floats(2, 4, 5, 6))


def recurrent(self, x, lengths):
    y, (h, c) = self.lstm(x, sequence_length=lengths)
    return [*self.gru(x), *self.simple(x), y, h, c, self.cell(x[:, 0])[0]]


model(
    recurrent,
    floats(3, 5, 4),
    np.array([5, 2, 3]),
    gru=lambda: nn.GRU(4, 3, 2),
    simple=lambda: nn.SimpleRNN(4, 3, activation="relu", direction="bidirect"),
    lstm=lambda: nn.LSTM(4, 3, direction="bidirect"),
    cell=lambda: nn.GRUCell(4, 3),
)


def loops(self, x):
    states = []
    for _ in range(paddle.shape(x)[0]):
        x = paddle.tanh(self.step(x))
        if x.sum() > 0:
            x = x * 0.5
        states.append(x)
    grown = x
    while paddle.shape(grown)[0] < 8:
        grown = paddle.concat([grown, x])
    return [paddle.stack(states, 1), paddle.concat(states, 1), states[1], grown]


model(loops, floats(3, 4), step=lambda: nn.Linear(4, 4))


def boxes(*shape):
    corner = rng.random((*shape, 2)) * 8
    return np.concatenate([corner, corner + 2 + rng.random((*shape, 2)) * 6], -1).astype("float32")


def detection(self, x, size, rois):
    count = paddle.shape(rois)[:1].astype("int32")
    priors, variances = ops.prior_box(x, x.tile([1, 1, 4, 4]), [4.0], [8.0], [2.0], flip=True, clip=True)
    return [
        *ops.yolo_box(x, size, [4, 6, 8, 5], 2, 0.3, 8), priors, variances,
        ops.roi_align(x, rois, count, 2, 0.25), ops.roi_align(x, rois, count, 2, 0.25, 2, False),
        ops.box_coder(rois, [0.1, 0.1, 0.2, 0.2], rois.unsqueeze(0) * 0.1, "decode_center_size", False),
        ops.nms(rois, 0.1),
    ]  # fmt: skip


model(detection, floats(1, 14, 4, 4), np.array([[64, 48]], "int32"), boxes(5))


def multiclass_nms(found, scores, *settings):
    if not LEGACY:
        return paddle._C_ops.multiclass_nms3(found, scores, None, *settings)
    helper = paddle.base.layer_helper.LayerHelper("multiclass_nms3")
    out, index, count = map(helper.create_variable_for_type_inference, ("float32", "int32", "int32"))
    names = "score_threshold nms_top_k keep_top_k nms_threshold normalized nms_eta background_label"
    outputs = {"Out": out, "Index": index, "NmsRoisNum": count}
    helper.append_op(
        type="multiclass_nms3",
        inputs={"BBoxes": found, "Scores": scores},
        outputs=outputs,
        attrs=dict(zip(names.split(), settings)),
    )
    return out, index, count


def suppression(self, found, scores):
    return [
        *multiclass_nms(found, scores, 0.3, 8, 7, 0.3, True, 1.0, -1),
        *multiclass_nms(found, scores, 0.1, -1, -1, 0.6, False, 0.9, 0),
        *ops.matrix_nms(found, scores, 0.3, 0.2, 8, 7, return_index=True),
    ]


model(suppression, boxes(2, 12), rng.random((2, 3, 12)).astype("float32"))


def proposals(self, scores, deltas, size, anchors):
    anchors = anchors.reshape([3, 3, 2, 4])
    spread = paddle.ones_like(anchors)
    found = ops.generate_proposals(scores, deltas, size, anchors, spread, 14, 6, 0.4, 2.0, return_rois_num=True)
    levels, restore, counts = ops.distribute_fpn_proposals(found[0], 2, 4, 3, 4, rois_num=found[2])
    return [*found, *levels, restore, *counts]


model(proposals, floats(2, 2, 3, 3), floats(2, 8, 3, 3) / 3, np.array([[12, 14], [9, 9]], "float32"), boxes(18))


def decoding(self, x):
    count = paddle.shape(x)[0]
    tokens, rows = paddle.zeros([count, 1], "int64"), paddle.zeros([count, 4])
    for row in range(count):
        rows[row] = x[row] * 2
    for _ in range(paddle.to_tensor(6)):
        x = paddle.tanh(self.step(x) + self.embedding(tokens[:, -1]))
        tokens = paddle.concat([tokens, x.argmax(-1, keepdim=True)], 1)
        if paddle.shape(tokens)[1] > 4:
            break
    return [tokens, x + self.offset, rows]


model(
    decoding,
    floats(3, 4),
    step=lambda: nn.Linear(4, 4),
    embedding=lambda: nn.Embedding(4, 4),
    offset=lambda: paddle.to_tensor([1.0, 2.0, 3.0, 4.0]),
)


def assorted(self, x, i):
    p, rows, image = paddle, x * 1, x.reshape([-1, 4, 1, 1]).tile([2, 1, 2, 2])
    rows[i] = x * 2
    return [
        *p.unique(i // 2, True, True, True), p.masked_fill(x, x > 0, 1.0), p.cumprod(x, 1), p.amax(x, 1), rows,
        p.isclose(x, x.abs()), p.allclose(x, x), p.equal_all(x, x), p.logit(F.sigmoid(x)), *p.kthvalue(x, 2),
        p.cross(x[:, :3], x[:, 1:], 1), p.dist(x, x * 2), F.cross_entropy(x, i), p.diag(x[0]), p.trace(x), p.kron(x, x),
        p.crop(x, [2, 2], [0, 1]), p.index_add(x, i, 0, x), p.bincount(i), F.label_smooth(x), p.diag_embed(x),
        p.as_complex(x.reshape([-1, 2, 2])).abs(), F.temporal_shift(image, 2), F.pixel_unshuffle(image, 2),
        F.maxout(image, 2), F.affine_grid(image[:2, :3, 0].transpose([0, 2, 1]), [2, 1, 3, 3]),
        F.interpolate(image, [p.shape(x)[0], 5]), self.deform(image, image[:, :2]),
    ]  # fmt: skip


model(assorted, floats(3, 4), np.array([2, 0, 1]), deform=lambda: ops.DeformConv2D(4, 2, 1))


def losses(self, x):
    y, i = x.roll(1) * 1.5, x[:, :3].argmax(1)
    share, target, logs, weight = F.sigmoid(x), F.sigmoid(y), F.log_softmax(x), y[0].abs()
    steps, labels = paddle.stack([x, y, x * y, x - y]), paddle.stack([i, i * i % 3], 1).astype("int32") + 1
    lattice = F.log_softmax(paddle.stack([steps, steps * 2, -steps], 2).transpose([1, 0, 2, 3]))
    lengths, label_lengths = i // 2 + 3, i % 2 + 1
    return [
        F.binary_cross_entropy(share, target), F.smooth_l1_loss(x, y, "none", 0.7), F.kl_div(logs, target, "batchmean"),
        F.log_loss(share[:, :1], target[:, :1]), F.nll_loss(logs, i, weight, 1), F.nll_loss(logs, i, reduction="none"),
        F.binary_cross_entropy_with_logits(x, paddle.where(y > 1, paddle.full_like(y, -100), target), reduction="none"),
        F.sigmoid_focal_loss(x, target), F.hsigmoid_loss(x, i, 4, self.tree.weight, self.tree.bias),
        F.ctc_loss(steps, labels, lengths, label_lengths, reduction="none"),
        F.rnnt_loss(lattice, labels, lengths.astype("int32"), label_lengths.astype("int32"), reduction="none"),
    ]  # fmt: skip


model(losses, floats(5, 4), tree=lambda: nn.HSigmoidLoss(4, 4))


def matrices(self, x):
    """Factors are unique only up to their signs."""
    la, m = paddle.linalg, x[0]
    positive = m @ m.T + paddle.eye(3)
    factors = [*la.svd(x), *la.qr(x), la.qr(x, "r"), *la.eigh(positive), *la.eig(positive)]
    return [
        *[factor.abs() for factor in factors], la.eigvals(positive).abs(), la.eigvalsh(m, "U"), la.slogdet(x),
        *la.lu_unpack(*la.lu(x)), la.matrix_power(m, 3), la.triangular_solve(positive, m, False, True), la.inv(x),
        la.cholesky_solve(m, la.cholesky(positive)), la.lstsq(m[:, :2], m)[0], la.multi_dot([m, positive, m]),
        la.matrix_rank(x), la.matrix_rank(x, 1.0), la.matrix_rank(m, m[0, :1].abs()), la.pinv(m),
    ]  # fmt: skip


model(matrices, floats(2, 3, 3))


def statistics(self, x, i):
    p = paddle
    return [
        p.median(x, 1), *p.mode(x.floor().clip(-1, 0)), p.logspace(0, 2, 3, 2),
        p.histogram(x, 4, -1, 1), *p.unique_consecutive(i // 2, True, True), p.renorm(x, 2.0, 0, 1.5),
        p.multiplex([x, -x], (i % 2).astype("int32")[:, None]), p.shard_index(i.unsqueeze(1), 4, 2, 1),
        p.tril_indices(3, 4, 1), p.triu_indices(4, 3, -1), p.signal.overlap_add(p.signal.frame(x, 3, 2), 1),
        p.diagonal_scatter(x[0].diag(), x[1, 1:], 1), self.bilinear(x, x), p.sort(p.randperm(4)), p.poisson(x * 0),
        F.gumbel_softmax(x, hard=True).sum(1), (x * 1).exponential_() >= 0, self.spectral(x[0].diag()),
        F.gather_tree(p.stack([i, i + 3]).unsqueeze(1), p.stack([i, i]).unsqueeze(1)),
        F.max_unpool2d(*F.max_pool2d(x.reshape([-1, 1, 1, 5]).tile([1, 1, 2, 1]).cumsum(2), 2, return_mask=True), 2),
    ]  # fmt: skip


model(
    statistics,
    floats(3, 5),
    np.array([2, 0, 1]),
    bilinear=lambda: nn.Bilinear(5, 5, 2),
    spectral=lambda: nn.SpectralNorm([5, 5], 1, 2),
)


def since_paddle_3(self, x):
    p, la, m, volume = paddle, paddle.linalg, x[0, 0, :4], x[:, :, :4].unsqueeze(1)
    return [
        F.lp_pool2d(x.abs(), 3, 2, ceil_mode=True), F.lp_pool1d(x[0], 2, 3, 1, 1), F.swiglu(x), F.swiglu(x, x + 1),
        *F.fractional_max_pool2d(x, 3, random_u=0.3, return_mask=True), F.fractional_max_pool3d(volume, 1, 2, 0.6),
        F.max_unpool3d(*F.max_pool3d(volume, 2, return_mask=True), 2), *p.median(x, 2, mode="min"),
        p.nanmedian(x, [1, 3]), p.range(0, 1, 0.25), p.divide(x, x.abs() / 2.5, rounding_mode="trunc"),
        p.gammaincc(m.abs(), m * m), p.gammaln(m), p.reduce_as(x, m[0]), p.baddbmm(m[None], m[None], m[None], 0.5, 2.0),
        la.svdvals(m), la.lu_solve(m + 1, *la.lu(m)), la.matrix_rank(m, atol=0.1, rtol=0.4),
        F.kl_div(x, -x, log_target=True), p.median(x), p.nanmedian(x.sqrt(), 2, True), p.nanmedian(x.sqrt()),
        F.binary_cross_entropy_with_logits(x, F.sigmoid(-x), reduction="none", pos_weight=m[0].abs()),
        *p.compat.slogdet(m), p.standard_gamma(m.abs()) >= 0, p.binomial(p.full([2], 3.0), p.ones([2])),
        (m[0] * p.to_tensor([1 + 2j])).abs(),
    ]  # fmt: skip


if not LEGACY:
    model(since_paddle_3, floats(2, 2, 5, 4))


def save(name, folder):
    function, inputs, layers = MODELS[name]
    layer = type("Model", (nn.Layer,), {"forward": function})()
    for key, make in layers.items():
        setattr(layer, key, make())
    for key, tensor in layer.state_dict().items():
        values = 0.4 * floats(*tensor.shape)
        tensor.set_value(np.abs(values) + 0.5 if key.endswith("_variance") else values)
    layer.eval()
    specs = [paddle.static.InputSpec([None, *a.shape[1:]], str(a.dtype), f"in{n}") for n, a in enumerate(inputs)]
    paddle.jit.save(paddle.jit.to_static(layer, specs, full_graph=True), str(folder / name))
    program = folder / f"{name}.{'pdmodel' if LEGACY else 'json'}"
    if LEGACY:  # call stacks name the files of this machine
        description = paddle.base.proto.framework_pb2.ProgramDesc.FromString(program.read_bytes())
        for attribute in (a for block in description.blocks for op in block.ops for a in op.attrs):
            if attribute.name == "op_callstack":
                del attribute.strings[:]
        program.write_bytes(description.SerializeToString())
    paddle.enable_static()
    executor = paddle.static.Executor(paddle.CPUPlace())
    loaded, _, fetches = paddle.static.load_inference_model(str(folder / name), executor)
    feed = {f"in{n}": array for n, array in enumerate(inputs)}
    outputs = executor.run(loaded, feed, fetches, return_numpy=False)
    np.savez(folder / name, **feed, **{f"out{n}": np.array(array) for n, array in enumerate(outputs)})
    paddle.disable_static()


if __name__ == "__main__":
    target = Path(sys.argv[1], f"operators_{'legacy' if LEGACY else 'pir'}.zip")
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in MODELS:
            try:
                save(name, Path(scratch))
            except Exception as error:
                paddle.disable_static()
                print(name, "failed:", str(error)[:500], str(error)[-400:])
        for path in sorted(Path(scratch).iterdir()):
            archive.write(path, path.name)
