"""The ways to run a function of tensors. Each mode turns a function into one that must behave the same."""

import contextlib
import functools
from unittest import mock

from oarlock import nn
from oarlock.capture import hot_layers
from oarlock.core import composite, primitive, pytree
from oarlock.core.graph import Graph
from oarlock.core.primitives import contractions
from oarlock.core.recording import trace
from oarlock.core.settings import settings
from oarlock.core.state import thread_setting
from oarlock.core.tensor import Tensor
from oarlock.ir.sizes import fresh_symbol
from support.strided import read_in_place


@contextlib.contextmanager
def backend(name):
    before = settings.backend
    settings.change(backend=name)
    try:
        yield
    finally:
        settings.change(backend=before)


def _traced(function, symbolic):
    def call(*args, **kwargs):
        tensors = [leaf for leaf in pytree.leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        symbols = {size: fresh_symbol() for tensor in tensors for size in tensor.shape[:1] if symbolic and size > 1}
        types = [t.ir_type.with_shape([symbols.get(n, n) for n in t.shape[:1]] + t.shape[1:]) for t in tensors]
        outline = []

        def flat(*inputs):
            rest = iter(inputs)
            a, k = pytree.map_leaves(lambda leaf: next(rest) if isinstance(leaf, Tensor) else leaf, (args, kwargs))
            outline.append(function(*a, **k))
            return [leaf for leaf in pytree.leaves(outline[0]) if isinstance(leaf, Tensor)]

        hints = {symbol.text: size for size, symbol in symbols.items()}
        block = trace(flat, types, [t.grad_edge is not None for t in tensors], hints=hints)
        results = iter(Graph(block, "test")(tensors))
        return pytree.map_leaves(lambda leaf: next(results) if isinstance(leaf, Tensor) else leaf, outline[0])

    return call


class Mode:
    """Use as `with mode as convert: convert(function)(...)`, keeping backward inside the `with`."""

    def __init__(self, name, backend_name, convert):
        self.name, self.backend_name, self.convert = name, backend_name, convert

    def __enter__(self):
        self.context = backend(self.backend_name)
        self.context.__enter__()
        return self.convert

    def __exit__(self, *error):
        return self.context.__exit__(*error)

    def __str__(self):
        return self.name


class LargeOperands(Mode):
    """Eager code that takes every operand for a large one, and so runs it through compiled kernels."""

    def __init__(self, name, backend_name):
        super().__init__(name, backend_name, lambda function: function)

    def __enter__(self):
        self.context = contextlib.ExitStack()
        for module, threshold in _THRESHOLDS:
            self.context.enter_context(mock.patch.object(module, threshold, 1))
        reaches = primitive._largest_reaches
        self.context.enter_context(
            mock.patch.object(primitive, "_largest_reaches", lambda shapes, _: reaches(shapes, 1))
        )
        self.context.enter_context(read_in_place())
        self.context.enter_context(backend(self.backend_name))
        self.context.callback(_retire_plans)
        _retire_plans()
        return self.convert


def _retire_plans():
    settings.version += 1


_THRESHOLDS = [(composite, "FUSE_FROM"), (contractions, "_NATIVE_MATMUL_FROM")]

eager = Mode("eager", "cpu", lambda function: function)
interpreted = Mode("interpreted", "reference", lambda function: _traced(function, symbolic=False))
native = Mode("native", "cpu", lambda function: _traced(function, symbolic=False))
symbolic = Mode("symbolic", "cpu", lambda function: _traced(function, symbolic=True))
MODES = [eager, interpreted, native, symbolic]


def compiling():
    """As under `oarlock run --compile`."""
    return thread_setting("forward_runner", hot_layers.run_forward)


def as_hot_layer(target, **options):
    """Stands for `to_static`, and leaves it to `--compile` to convert a layer or a function, from its first call."""

    class Wrapper(nn.Layer):
        def forward(self, /, *args, **kwargs):
            return function(*args, **kwargs)

    def call(*args, **kwargs):
        with compiling():
            return wrapper(*args, **kwargs)

    wrapper, function = Wrapper(), lambda: None
    call()
    if not isinstance(target, nn.Layer):
        function = target
        return functools.wraps(target)(call)
    function, vars(target)["forward"] = target.forward, call
    return target
