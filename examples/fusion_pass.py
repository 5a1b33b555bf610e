"""Write a pass that fuses two operations of a saved model, then save and run the result.

oarlock run examples/fusion_pass.py
"""

import tempfile
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn, pir, static


class Gated(nn.Layer):
    """Its activation is written out as `h * sigmoid(h)`, which is two operations."""

    def __init__(self):
        super().__init__()
        self.layers = nn.LayerList([nn.Linear(8, 16), nn.Linear(16, 4)])

    def forward(self, x):
        for layer in self.layers:
            h = layer(x)
            x = h * F.sigmoid(h)
        return x


def silu_rule():
    rule = pir.DrrPatternContext()
    source = rule.SourcePattern()
    source.Op("pd_op.sigmoid")([source.Tensor("h")], [source.Tensor("gate")])
    source.Op("pd_op.multiply")([source.Tensor("h"), source.Tensor("gate")], [source.Tensor("out")])
    result = source.ResultPattern()
    result.Op("pd_op.silu")([result.Tensor("h")], [result.Tensor("out")])
    return rule


def operations(program):
    return " ".join(op.name().removeprefix("pd_op.") for op in program.global_block().ops if op.num_operands())


def fuse(source, target):
    paddle.enable_static()
    executor = static.Executor()
    program, input_names, outputs = static.load_inference_model(source, executor)
    print("before:", operations(program))

    passes = pir.PassManager()
    passes.register_pass("silu", silu_rule())
    passes.run(program)
    print(f"fused {passes.statistics['silu']} pairs")
    print("after:", operations(program))

    inputs = [program.global_block().var(name) for name in input_names]
    static.save_inference_model(target, inputs, outputs, executor, program=program)
    paddle.disable_static()


def main():
    paddle.seed(0)
    model, x = Gated(), paddle.randn([5, 8])
    with tempfile.TemporaryDirectory() as folder:
        plain, fused = (str(Path(folder) / name) for name in ("plain", "fused"))
        paddle.jit.save(model, plain, [static.InputSpec([None, 8], name="x")])
        fuse(plain, fused)
        result = paddle.jit.load(fused)(x)
    print(f"largest difference from the model: {np.abs(result.numpy() - model(x).numpy()).max():.7f}")


if __name__ == "__main__":
    main()
