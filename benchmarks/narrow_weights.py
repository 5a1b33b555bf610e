"""Decoding by the race's Llama under `to_static`, with its matrices stored in float32, bfloat16 and int8."""

import statistics
import sys
from pathlib import Path

import numpy as np
from measuring import in_new_process, parser_for, seconds_of

import oarlock as paddle
from oarlock.compat import alias
from oarlock.nn.quant import weight_only_linear, weight_quantize

PROMPT, TOKENS = 32, 40


class Int8Linear(paddle.nn.Layer):
    def __init__(self, weight):
        super().__init__()
        for name, tensor in zip(("codes", "scale"), weight_quantize(weight)):
            self.register_buffer(name, tensor)

    def forward(self, x):
        return weight_only_linear(x, self.codes, weight_scale=self.scale, weight_dtype="int8")


def tokens_a_second(storage):
    alias.install()
    sys.path.insert(0, str(Path(__file__).with_name("race")))
    import llama_paddle

    paddle.set_grad_enabled(False)
    model = llama_paddle.trained_model()
    if storage == "bfloat16":
        model.to(dtype=storage)
        model.cos, model.sin = model.cos.astype(storage), model.sin.astype(storage)
    if storage == "int8":
        for block in model.layers:
            for name, layer in list(block.named_children()):
                if isinstance(layer, paddle.nn.Linear):
                    setattr(block, name, Int8Linear(layer.weight))
        model.head = Int8Linear(model.table.weight.T)
    tokens = llama_paddle.reply(paddle.jit.to_static(model, full_graph=True), np.arange(PROMPT)[None])
    return 1 / statistics.median(seconds_of(lambda: next(tokens)) for _ in range(TOKENS))


def main():
    parser_for(__doc__).parse_args()
    rates = {storage: in_new_process(tokens_a_second, storage) for storage in ("float32", "bfloat16", "int8")}
    print("| Weights | Tokens a second | Over float32 |\n|---|--:|--:|")
    for storage, rate in rates.items():
        print(f"| {storage} | {rate:.1f} | {rate / rates['float32']:.2f}x |")


if __name__ == "__main__":
    main()
