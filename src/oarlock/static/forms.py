"""Which of Paddle's operations a call is, for functions that cannot be `declared`.

Those draw numbers, update state, give views, have no operands or record nothing. A program holds each such call as a
group. A form only says what the group shows: it never changes what is computed.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import NamedTuple, TypeAlias

from oarlock import tensor as T
from oarlock.core import indexing, operators
from oarlock.core.builder import unwrap_size
from oarlock.core.settings import settings
from oarlock.core.signatures import REQUIRED, Signature, has_signature, signature_of
from oarlock.core.tensor import Tensor
from oarlock.framework.initializers import Constant, Normal, Uniform
from oarlock.ir import DType, DTypeLike, Size, TensorType, as_dtype
from oarlock.nn import functional as F
from oarlock.static.callbacks import Print
from oarlock.static.groups import Facade


class Form(NamedTuple):
    name: str
    operands: Mapping[str, object]
    """Each is a tensor, a list of them, or None."""
    attributes: Mapping[str, object] = {}
    gives: tuple[str, ...] = ()
    """Which of the operation's results the function returns, if not the first ones."""

    @property
    def full_name(self) -> str:
        return self.name if "." in self.name else f"pd_op.{self.name}"

    def tensors(self) -> list[tuple[str, Tensor]]:
        return [(name, item) for name, item in self._given() if isinstance(item, Tensor)]

    def _given(self) -> Iterator[tuple[str, object]]:
        for name, given in self.operands.items():
            items = given if isinstance(given, list | tuple) else [given]
            yield from ((name, item) for item in items if item is not None)

    def is_expressible(self) -> bool:
        """Not if an operand is no dense tensor, or an attribute is only known when the program runs."""
        are_dense = all(
            isinstance(x, Tensor) and not x.is_sparse() and type(x.ir_type) is TensorType for _, x in self._given()
        )
        return are_dense and all(_is_plain(_frozen(item)) for item in self.attributes.values())

    def facade(self, result_count: int) -> Facade:
        names, attributes, bare = self.gives or ("out",), dict(self.attributes), self.name.removeprefix("pd_op.")
        if has_signature(bare):
            signature = signature_of(bare)
            names = self.gives or tuple(result.name for result in signature.results)
            attributes = signature.defaults | attributes
        return Facade(
            self.full_name,
            tuple(name for name, _ in self.tensors()),
            tuple((name, _frozen(item)) for name, item in attributes.items() if item is not REQUIRED),
            tuple(names[min(number, len(names) - 1)] for number in range(result_count)),
        )


def _frozen(item: object) -> object:
    return tuple(map(_frozen, item)) if isinstance(item, list | tuple) else unwrap_size(item)


def _is_plain(item: object) -> bool:
    if isinstance(item, tuple):
        return all(map(_is_plain, item))
    return item is None or type(item) in (bool, int, float, str, Size) or isinstance(item, DType)


Describer: TypeAlias = Callable[[SimpleNamespace], Form | None]
"""Takes a call's arguments, by the function's names for them."""
_DESCRIBERS: dict[object, tuple[inspect.Signature, Describer]] = {}


def describes(*functions: Callable[..., object]) -> Callable[[Describer], Describer]:
    def register(describer: Describer) -> Describer:
        _DESCRIBERS.update({inspect.unwrap(each): (inspect.signature(each), describer) for each in functions})
        return describer

    return register


def form_of_call(function: object, args: Sequence[object], kwargs: Mapping[str, object]) -> Form | None:
    """None also for arguments that are wrong, about which the function itself says more."""
    if isinstance(function, Signature):  # a call of an operation by its name
        tensors, attributes = (
            {each.name: kwargs[each.name] for each in group} for group in (function.tensors, function.attributes)
        )
        named = Form(function.name, tensors, {name: item for name, item in attributes.items() if item is not None})
        return named if named.is_expressible() else None
    if function not in _DESCRIBERS:
        return None
    signature, describer = _DESCRIBERS[function]
    try:
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        form = describer(SimpleNamespace(**call.arguments))
    except (AttributeError, TypeError, ValueError):
        return None
    return form if form is not None and form.is_expressible() else None


def _plain(function: Callable[..., object], name: str, operands: str, attributes: str = "") -> None:
    """For a function whose parameters are the operation's. `axis=dim` gives Paddle's name, then the function's."""

    def pick(call: SimpleNamespace, names: str) -> dict[str, object]:
        return {word.partition("=")[0]: getattr(call, word.rpartition("=")[2]) for word in names.split()}

    taken = {"name", *[word.rpartition("=")[2] for word in f"{operands} {attributes}".split()]}
    others = [each for each in inspect.signature(function).parameters.values() if each.name not in taken]

    def describe(call: SimpleNamespace) -> Form | None:
        if any(getattr(call, each.name) is not each.default for each in others):
            return None
        return Form(name, pick(call, operands), pick(call, attributes))

    describes(function)(describe)


_plain(T.clone, "assign", "x")
_plain(T.shape, "shape64", "input")
_plain(T.numel, "numel", "x")
_plain(T.sort, "argsort", "x", "axis descending stable")
_plain(T.unbind, "unbind", "input", "axis")
_plain(T.unstack, "unstack", "x", "axis")
_plain(T.take_along_axis, "take_along_axis", "arr indices", "axis broadcast")
_plain(T.scatter, "scatter", "x index updates", "overwrite")
_plain(T.unique, "unique", "x", "return_index return_inverse return_counts")
_plain(T.einsum, "einsum", "x=operands", "equation")
_plain(T.meshgrid, "meshgrid", "inputs=args")
_plain(T.bernoulli, "bernoulli", "x")
_plain(T.multinomial, "multinomial", "x", "num_samples replacement")

_plain(F.gumbel_softmax, "gumbel_softmax", "x", "temperature hard axis")


def _dtype(given: DTypeLike | None, default: DTypeLike | None = None) -> DType:
    return as_dtype((default or settings.default_dtype) if given is None else given)


@describes(Print)
def _print(call: SimpleNamespace) -> Form:
    options = {name: item for name, item in vars(call).items() if name != "input"}
    return Form("print", {"in_": call.input}, options | {"message": call.message or ""})


@describes(T.assign)
def _assign(call: SimpleNamespace) -> Form | None:
    return Form("assign", {"x": call.x}) if call.output is None and isinstance(call.x, Tensor) else None


# Arithmetic with a number


def _scale_of(x: object, number: object, coefficients: Callable[[float], tuple[float, float]]) -> Form | None:
    if not (isinstance(x, Tensor) and x.dtype.is_floating_point and isinstance(number, int | float)):
        return None
    if not _is_plain(number):  # an unknown size
        return None
    return Form("scale", {"x": x}, dict(zip(("scale", "bias"), coefficients(float(number)))))


@describes(operators.add)
def _add(call: SimpleNamespace) -> Form | None:
    return _scale_of(call.x, call.y, lambda n: (1.0, n)) or _scale_of(call.y, call.x, lambda n: (1.0, n))


@describes(operators.subtract)
def _subtract(call: SimpleNamespace) -> Form | None:
    return _scale_of(call.x, call.y, lambda n: (1.0, -n)) or _scale_of(call.y, call.x, lambda n: (-1.0, n))


@describes(operators.multiply)
def _multiply(call: SimpleNamespace) -> Form | None:
    return _scale_of(call.x, call.y, lambda n: (n, 0.0)) or _scale_of(call.y, call.x, lambda n: (n, 0.0))


@describes(operators.divide)
def _divide(call: SimpleNamespace) -> Form | None:
    is_divisor = type(call.y) in (int, float) and call.y != 0
    return _scale_of(call.x, call.y, lambda n: (1 / n, 0.0)) if is_divisor else None


def _compared(name: str) -> Describer:
    return lambda call: None if isinstance(call.y, Tensor) else Form(name, {"x": call.x}, {"y": call.y})


describes(operators.greater)(_compared("greater_than"))
describes(operators.greater_equal)(_compared("greater_equal"))
describes(operators.not_equal)(_compared("not_equal"))


@describes(indexing.get_item)
def _get_item(call: SimpleNamespace) -> Form | None:
    """Integers, and slices without a step."""
    items = call.index if isinstance(call.index, tuple) else (call.index,)
    if not all(type(item) is int or (type(item) is slice and item.step is None) for item in items):
        return None
    spans = [slice(item, item + 1 or None) if type(item) is int else item for item in items]
    axes = [axis for axis, span in enumerate(spans) if span.start is not None or span.stop is not None]
    attributes = {
        "axes": axes,
        "starts": [0 if spans[axis].start is None else spans[axis].start for axis in axes],
        "ends": [2**31 - 1 if spans[axis].stop is None else spans[axis].stop for axis in axes],
        "infer_flags": [1] * len(axes),
        "decrease_axis": [axis for axis in axes if type(items[axis]) is int],
    }
    return Form("slice", {"input": call.x}, attributes) if axes else None


# Creation


def _filled(number: float) -> Describer:
    return lambda call: Form("full", {}, {"shape": call.shape, "value": number, "dtype": _dtype(call.dtype)})


def _filled_like(number: float | None) -> Describer:
    def describe(call: SimpleNamespace) -> Form:
        value = call.fill_value if number is None else number
        return Form("full_like", {"x": call.x}, {"value": value, "dtype": _dtype(call.dtype, call.x.dtype)})

    return describe


describes(T.zeros)(_filled(0.0))
describes(T.ones)(_filled(1.0))
describes(T.zeros_like)(_filled_like(0.0))
describes(T.ones_like)(_filled_like(1.0))
describes(T.full_like)(_filled_like(None))


@describes(T.full)
def _full(call: SimpleNamespace) -> Form | None:
    return _full_of(call.shape, call.fill_value, call.dtype)


@describes(T.fill_constant)
def _fill_constant(call: SimpleNamespace) -> Form | None:
    return _full_of(call.shape, call.value, call.dtype) if call.out is None else None


def _full_of(shape: object, value: object, dtype: DTypeLike | None) -> Form:
    default = {bool: "bool", int: "int64"}.get(type(value))
    return Form("full", {}, {"shape": shape, "value": value, "dtype": _dtype(dtype, default)})


@describes(T.arange)
def _arange(call: SimpleNamespace) -> Form:
    start, end = (0, call.start) if call.end is None else (call.start, call.end)
    are_integers = not any(isinstance(bound, float) for bound in (start, end, call.step))
    dtype = _dtype(call.dtype, "int64" if are_integers else None)
    return Form("arange", {}, {"start": start, "end": end, "step": call.step, "dtype": dtype})


@describes(T.eye)
def _eye(call: SimpleNamespace) -> Form:
    columns = call.num_rows if call.num_columns is None else call.num_columns
    return Form("eye", {}, {"num_rows": call.num_rows, "num_columns": columns, "dtype": _dtype(call.dtype)})


# Random numbers


def _drawn(name: str, call: SimpleNamespace, **attributes: object) -> Form:
    return Form(name, {}, {"shape": call.shape, "dtype": _dtype(call.dtype), "seed": 0} | attributes)


describes(T.rand)(lambda call: _drawn("uniform", call, min=0.0, max=1.0))
describes(T.uniform)(lambda call: _drawn("uniform", call, min=call.min, max=call.max, seed=call.seed))
describes(T.randn, T.standard_normal)(lambda call: _drawn("gaussian", call, mean=0.0, std=1.0))
describes(T.randperm)(lambda call: Form("randperm", {}, {"n": call.n, "dtype": _dtype(call.dtype)}))


@describes(T.randint)
def _randint(call: SimpleNamespace) -> Form:
    low, high = (0, call.low) if call.high is None else (call.low, call.high)
    attributes = {"low": low, "high": high, "shape": call.shape, "dtype": _dtype(call.dtype, "int64")}
    return Form("randint", {}, attributes)


# Initializers


@describes(Constant.sample)
def _constant(call: SimpleNamespace) -> Form:
    return _full_of(call.shape, call.self._value, call.dtype)


describes(Uniform.sample)(lambda call: _drawn("uniform", call, min=call.self._low, max=call.self._high))
describes(Normal.sample)(lambda call: _drawn("gaussian", call, mean=call.self._mean, std=call.self._std_dev))


# Layers


@describes(F.dropout)
def _dropout(call: SimpleNamespace) -> Form | None:
    attributes = {"p": call.p, "is_test": not call.training, "mode": call.mode.replace("downscale", "downgrade")}
    return Form("dropout", {"x": call.x}, attributes) if call.axis is None and not call.inplace else None


@describes(F.rrelu)
def _rrelu(call: SimpleNamespace) -> Form:
    attributes = {"lower": call.lower, "upper": call.upper, "is_test": not call.training}
    return Form("rrelu", {"x": call.x}, attributes)


@describes(F.batch_norm)
def _batch_norm(call: SimpleNamespace) -> Form:
    operands = {"x": call.x, "mean": call.running_mean, "variance": call.running_var}
    is_fixed = not call.training if call.use_global_stats is None else call.use_global_stats
    attributes = {
        "is_test": not call.training,
        "momentum": call.momentum,
        "epsilon": call.epsilon,
        "data_format": "NCHW" if call.data_format.startswith("NC") else "NHWC",
        "use_global_stats": is_fixed,
        "trainable_statistics": call.use_global_stats is False,
    }
    return Form("batch_norm", operands | {"scale": call.weight, "bias": call.bias}, attributes)


@describes(F.softmax_with_cross_entropy)
def _cross_entropy(call: SimpleNamespace) -> Form:
    attributes = {name: getattr(call, name) for name in ("soft_label", "ignore_index", "numeric_stable_mode", "axis")}
    operands = {"input": call.logits, "label": call.label}
    return Form("cross_entropy_with_softmax", operands, attributes, gives=("loss", "softmax"))
