"""Writes the archives of small quantized models. The tests do not run this.

Run it with real Paddle 3.3.1 on the CPU: plainly for `quantized_pir.zip`, and with FLAGS_enable_pir_api=0 for
`quantized_legacy.zip`. Each model comes with an input, and with what Paddle computed from it: eagerly for PIR,
as Paddle's executor fails on those models.
"""

import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import paddle
from paddle import nn, quantization, static
from paddle.quantization.observers import AbsmaxObserver
from paddle.static.quantization import QuantizationFreezePass, QuantizationTransformPass

LEGACY = not paddle.framework.use_pir_api()
X = np.random.default_rng(0).standard_normal((2, 2, 5, 5)).astype("float32")
SPECS = [static.InputSpec(X.shape, "float32", "in0")]


def network():
    paddle.seed(0)
    convolutions = nn.Conv2D(2, 4, 3, padding=1), nn.ReLU(), nn.Conv2D(4, 4, 3, groups=4)
    return nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(36, 3))


def calibrated(prefix):
    scheme = quantization.PTQ(quantization.QuantConfig(AbsmaxObserver(), AbsmaxObserver()))
    model = scheme.quantize(network().eval())
    model(paddle.to_tensor(X * 0.8))
    converted = scheme.convert(model)
    outputs = [converted(paddle.to_tensor(X)).numpy()]
    paddle.jit.save(converted, prefix, SPECS)
    return outputs


def trained(prefix, **options):
    scheme, model = quantization.ImperativeQuantAware(weight_quantize_type="channel_wise_abs_max", **options), network()
    scheme.quantize(model)
    model(paddle.to_tensor(X))
    quantization.imperative.utils.fp_numpy_to_naive = lambda scale: scale.squeeze().tolist()  # for NumPy 2.4
    scheme.save_quantized_model(model.eval(), prefix, SPECS)


def frozen(prefix, weights, activations):
    """The oldest form: products of levels, which are scaled back afterwards."""
    paddle.enable_static()
    main, startup, place, scope = static.Program(), static.Program(), paddle.CPUPlace(), static.global_scope()
    with static.program_guard(main, startup):
        x = static.data("in0", X.shape)
        y = static.nn.fc(static.nn.conv2d(x, 4, 3, act="relu"), 3)
    executor = static.Executor(place)
    executor.run(startup)
    graph = paddle.base.framework.IrGraph(paddle.base.core.Graph(main.desc), for_test=True)
    options = {"scope": scope, "place": place, "weight_quantize_type": weights}
    QuantizationTransformPass(activation_quantize_type=activations, **options).apply(graph)
    for node in graph.all_persistable_nodes():
        source, _, role = node.name().rpartition("@")
        if role == "scale":  # as training would have left it
            scale = np.array([2.0], "float32")
            if ".w_" in source:
                weight = abs(np.array(scope.find_var(source).get_tensor()))
                others = (1, 2, 3) if weight.ndim == 4 else 0
                scale = weight.max(None if weights == "abs_max" else others).reshape(-1)
            scope.find_var(node.name()).get_tensor().set(scale, place)
    QuantizationFreezePass(**options).apply(graph)
    program = graph.to_program()
    static.save_inference_model(prefix, [x], [program.global_block().var(y.name)], executor, program=program)


def faked(prefix):
    def operations(x):
        ops, scale = paddle._C_ops, paddle.full([1], 1.5)
        saved = x, scale, paddle.ones([1]), paddle.ones([1]), 0.9, 8, True, 1
        levels, scales = ops.fake_channel_wise_quantize_abs_max(x, 4, 0, 1, False)
        return [
            levels, ops.fake_channel_wise_dequantize_max_abs(levels, [scales], [4], 1, 1),
            *ops.fake_quantize_abs_max(x, 8, 1), ops.fake_dequantize_max_abs(x, scale, 127.0),
            ops.fake_quantize_dequantize_abs_max(x, 6, 0)[0], ops.fake_quantize_moving_average_abs_max(*saved)[0],
            ops.fake_channel_wise_quantize_dequantize_abs_max(x, 8, 1, 0)[0],
            ops.fake_quantize_dequantize_moving_average_abs_max(*saved)[0],
        ]  # fmt: skip

    outputs = [output.numpy() for output in operations(paddle.to_tensor(X))]
    paddle.jit.save(paddle.jit.to_static(operations, SPECS, full_graph=True), prefix)
    return outputs


MODELS = {"calibrated": calibrated, "faked": faked}
if LEGACY:
    MODELS = {
        "trained": trained,
        "trained_linear": lambda prefix: trained(prefix, onnx_format=True),
        "frozen": lambda prefix: frozen(prefix, "abs_max", "range_abs_max"),
        "frozen_by_channel": lambda prefix: frozen(prefix, "channel_wise_abs_max", "moving_average_abs_max"),
    }


def drop_call_stacks(program):
    """They name the files of this machine."""
    description = paddle.base.proto.framework_pb2.ProgramDesc.FromString(program.read_bytes())
    for attribute in (a for block in description.blocks for op in block.ops for a in op.attrs):
        if attribute.name == "op_callstack":
            del attribute.strings[:]
    program.write_bytes(description.SerializeToString())


def executed(prefix):
    paddle.enable_static()
    executor = static.Executor(paddle.CPUPlace())
    program, _, fetches = static.load_inference_model(prefix, executor)
    outputs = executor.run(program, {"in0": X}, fetches)
    paddle.disable_static()
    return outputs


if __name__ == "__main__":
    target = Path(sys.argv[1], f"quantized_{'legacy' if LEGACY else 'pir'}.zip")
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, save in MODELS.items():
            prefix = f"{scratch}/{name}"
            outputs = save(prefix) or executed(prefix)
            np.savez(prefix, in0=X, **{f"out{n}": array for n, array in enumerate(outputs)})
            if LEGACY:
                drop_call_stacks(Path(f"{prefix}.pdmodel"))
        for path in sorted(Path(scratch).iterdir()):
            archive.write(path, path.name)
