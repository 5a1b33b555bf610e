"""Draws a program, one statement at a time."""

import contextlib
import re

import oarlock as paddle
from oarlock.core.settings import settings
from support.random_graphs import exact, networks, tensors
from support.random_graphs.draft import MOST_ELEMENTS, Draft, Unsuitable

MODES = ["eager", "graph", "graph", "full graph", "step", "step", "static", "predictor"]
OPTIMIZERS = [
    lambda weights: paddle.optimizer.SGD(0.05, parameters=weights, weight_decay=0.01),
    lambda weights: paddle.optimizer.Momentum(0.05, parameters=weights, use_nesterov=True),
    lambda weights: paddle.optimizer.AdamW(0.01, epsilon=1e-2, parameters=weights),
    lambda weights: paddle.optimizer.Momentum(0.05, parameters=weights, grad_clip=paddle.nn.ClipGradByGlobalNorm(0.1)),
]
FREQUENCIES = {
    tensors.unary: 4, tensors.binary: 4, tensors.reshaped: 3, tensors.reduced: 3, tensors.sliced: 2, tensors.written: 2,
    tensors.transposed: 2, tensors.joined: 1, tensors.indexed: 1, tensors.scanned: 1, tensors.controlled: 1,
    tensors.resized_by_its_sizes: 4, tensors.aliased: 3, exact.integers: 2, exact.halves: 2, networks.convolved: 3,
    networks.product: 3, networks.normalized: 2, networks.pooled: 1, networks.resized: 1, networks.attended: 1,
    tensors.recurred: 2, tensors.filtered: 2, networks.narrow_product: 2, networks.depthwise: 1, networks.rescaled: 1,
}  # fmt: skip
FOR_IMAGES = FREQUENCIES | {networks.convolved: 13, networks.depthwise: 5, networks.rescaled: 3}


@contextlib.contextmanager
def reference_backend():
    settings.change(backend="reference")
    try:
        yield
    finally:
        settings.change(backend="cpu")


class Program(Draft):
    """Statements are tried on all three sizes as they are drawn, and kept if they work on each."""

    def __init__(self, seed):
        super().__init__(seed, MODES)
        self.dtype, self.optimizer = self.pick(["float32", "float32", "float64"]), self.pick(OPTIMIZERS)
        self.statements = {}
        count = self.pick([3, 5, 8, 12, 18])
        with reference_backend(), paddle.no_grad():
            while len(self.statements) < count:
                with contextlib.suppress(Unsuitable, ValueError, IndexError):
                    self.add_statement()
        read = {name for own, text in self.statements.items() for name in names_in(text) - {own}}
        self.outputs = sorted({*(self.statements.keys() - read), self.pick(list(self.statements))})

    def add_statement(self):
        x, name = self.pool[-1] if self.chance(0.65) else self.pick(self.pool), f"v{len(self.statements)}"
        frequencies = FOR_IMAGES if len(self.shapes(self.pool[0])[0]) == 4 else FREQUENCIES
        (maker,) = self.random.choices(list(frequencies), frequencies.values())
        text = maker(self, x, len(self.shapes(x)[0]))
        text = (text if "OUT" in text else f"OUT = {text}").replace("OUT", name)
        for scope in self.scopes:
            exec(text, scope)
            value = scope[name].numpy()
            if not (0 < value.size <= MOST_ELEMENTS and 0 < value.ndim <= 5 and 1e-3 < abs(value).max() < 300):
                raise Unsuitable
        if len({len(shape) for shape in self.shapes(name)}) == 1:
            self.statements[name] = text
            self.pool.append(name)

    def source(self):
        """The function's text, without what its outputs do not need, and its parameters."""
        needed = set(self.outputs)
        for name in reversed(self.statements):
            needed |= names_in(self.statements[name]) if name in needed else set()
        lines = [line for name, text in self.statements.items() if name in needed for line in text.splitlines()]
        leaves = [name for name in self.leaves if name in needed]
        body = "".join(f"    {line}\n" for line in [*lines, f"return [{', '.join(self.outputs)}]"])
        return f"def function({', '.join(leaves)}):\n{body}", leaves


def names_in(text):
    return set(re.findall(r"\b[vwx]\d+\b", text))
