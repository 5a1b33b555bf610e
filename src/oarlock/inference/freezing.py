"""Prepares a model whose weights will never change.

Whatever scales or shifts a convolution's channels by constants (its bias, batch norm, scalar factors) is folded
into its weight and bias, and the weight is stored in the order in which the kernels read it.
"""

from __future__ import annotations

import collections
import dataclasses
from typing import Any

import numpy as np

from oarlock.core.devices import on_host
from oarlock.core.state import unrecorded
from oarlock.core.tensor import Array, Tensor, wrap
from oarlock.formats.errors import FormatError
from oarlock.formats.models import StoredModel
from oarlock.formats.program import StoredBlock, StoredOp, Weight, positional
from oarlock.interop.translation import Translator
from oarlock.interop.translation.arguments import is_channels_last
from oarlock.interop.translation.networks import CONVOLUTIONS, TRANSPOSED_CONVOLUTIONS

_CONSTANT_MAKERS = {
    "full",
    "full_int_array",
    "fill_constant",
    "reshape",
    "reshape2",
    "unsqueeze",
    "unsqueeze2",
    "assign",
}
_ARITHMETIC = {"add", "subtract", "multiply", "elementwise_add", "elementwise_sub", "elementwise_mul"}
_BATCH_NORMS = {"batch_norm", "batch_norm_", "sync_batch_norm", "sync_batch_norm_"}
_LONGEST_CONSTANT_CHAIN = 8


def frozen(model: StoredModel) -> StoredModel:
    """A model that computes the same in inference."""
    with unrecorded(), np.errstate(all="ignore"):
        return _Freezer(model).run()


def _operands(op: StoredOp) -> list[str]:
    return [name for names in op.inputs.values() for name in names]


class _Freezer:
    def __init__(self, model: StoredModel) -> None:
        self.program, self.translator = model.program, Translator(model.program)
        self.arrays, self.weights = dict(model.weights), list(model.program.weights)
        self.readers: dict[str, list[StoredOp | None]] = collections.defaultdict(list)
        self.writers: dict[str, list[StoredOp]] = collections.defaultdict(list)
        for op in self.program.body.walk():
            for name in _operands(op):
                self.readers[name].append(op)
            for slot, names in op.outputs.items():
                for name in names if slot not in ("MeanOut", "VarianceOut") else ():
                    self.writers[self.translator.home(name)].append(op)
        for port in self.program.inputs:
            self.writers[port.variable].append(StoredOp("feed", {}, positional(port.variable)))
        for port in self.program.outputs:
            self.readers[port.variable].append(None)
        self.outermost = set(map(id, self.program.body.ops))
        self.constants: dict[str, Any] = {
            weight.variable: wrap(self.arrays[weight.name])
            for weight in self.weights
            if weight.name in self.arrays and not self.writers[weight.variable]
        }

    def run(self) -> StoredModel:
        ops, absorbed = [], set[int]()
        for op in self.program.body.ops:
            if op.name in CONVOLUTIONS.split() + TRANSPOSED_CONVOLUTIONS.split():
                ops += self.convolution(op, absorbed)
            elif id(op) not in absorbed:
                ops.append(op)
        used = {port.variable for port in self.program.outputs}
        body = StoredBlock()
        for op in reversed(ops):
            results = [name for names in op.outputs.values() for name in names]
            is_spent = op.name in _CONSTANT_MAKERS and any(self.constants.get(name) is not None for name in results)
            if not is_spent or used.intersection(results):
                body.ops.append(op)
                used.update(name for inner in StoredBlock([op]).walk() for name in _operands(inner))
        body.ops.reverse()
        weights = [weight for weight in self.weights if weight.variable in used]
        arrays = {weight.name: self.arrays[weight.name] for weight in weights if weight.name in self.arrays}
        return StoredModel(dataclasses.replace(self.program, body=body, weights=weights), arrays)

    def constant(self, name: str | None, depth: int = 0) -> Any:
        """The variable's tensor, if it follows from weights and attributes alone."""
        if name is not None and name not in self.constants and len(self.writers[name]) == 1:
            (op,) = self.writers[name]
            is_simple = op.name in _CONSTANT_MAKERS and id(op) in self.outermost and depth < _LONGEST_CONSTANT_CHAIN
            if is_simple and all(self.constant(operand, depth + 1) is not None for operand in _operands(op)):
                self.translator.apply(op, self.constants)
            self.constants.setdefault(name, None)
        found = self.constants.get(name or "")
        return found if isinstance(found, Tensor) else None

    def add_weight(self, array: Array) -> str:
        name = f"folded weight {len(self.weights)}"
        self.weights.append(Weight(name, name))
        self.arrays[name] = np.ascontiguousarray(array)
        return name

    def convolution(self, op: StoredOp, absorbed: set[int]) -> list[StoredOp]:
        rule = self.translator.rule_of(op)
        given, result = self.constant(rule.operand_variable(op, 1)), rule.result_variable(op)
        if given is None or result is None or given.ndim < 3 or not given.size or op.inputs.get("Bias"):
            return [op]
        weight, groups = on_host(given.raw_value), op.attrs.get("groups", 1)
        if not isinstance(groups, int) or groups < 1 or len(weight) % groups:
            return [op]
        is_transposed = op.name.endswith("_transpose")
        channels = weight.shape[1] * groups if is_transposed else len(weight)
        axis = weight.ndim - 1 if is_channels_last(op.attrs.get("data_format", "NCHW")) else 1
        shape = tuple(channels if position == axis else 1 for position in range(weight.ndim))
        factor, shift = np.ones(channels), np.zeros(channels)
        while weight.dtype in (np.float32, np.float64) and (step := self.next_affine(result, shape, weight.dtype)):
            follower, result, own_factor, own_shift = step
            factor, shift = factor * own_factor, shift * own_factor + own_shift
            absorbed.add(id(follower))
        grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
        spread = factor.reshape((groups, 1, -1, 1) if is_transposed else (groups, -1, 1, 1))
        weight = (grouped * spread).astype(weight.dtype).reshape(weight.shape)
        order = (*range(2, weight.ndim), 1, 0)
        packed = self.add_weight(weight.transpose(order))
        unpack = StoredOp(
            "transpose", positional(packed), positional(f"{packed}.T"), {"perm": np.argsort(order).tolist()}
        )
        inputs = {slot: names for slot, names in op.inputs.items() if slot != "Filter"} | {1: [f"{packed}.T"]}
        if shift.any():
            inputs["Bias"] = [self.add_weight(shift.astype(weight.dtype))]
        return [unpack, StoredOp(op.name, inputs, positional(result), op.attrs)]

    def next_affine(self, name: str, shape: tuple[int, ...], dtype: Any) -> tuple[StoredOp, str, Array, Array] | None:
        """The only reader of a variable, if it is `x * factor + shift` by channel; its result, and those two."""
        op = self.readers[name][0] if len(self.readers[name]) == len(self.writers[name]) == 1 else None
        if op is None or id(op) not in self.outermost or op.name not in {*_ARITHMETIC, *_BATCH_NORMS, "scale"}:
            return None
        rule = self.translator.rule_of(op)
        result, others = rule.result_variable(op), {n: self.constant(n) for n in _operands(op) if n != name}
        if result is None or len(self.writers[result]) != 1 or any(tensor is None for tensor in others.values()):
            return None
        if op.name not in _ARITHMETIC and rule.operand_variable(op, 0) != name:
            return None
        if op.attrs.get("trainable_statistics"):
            return None
        if op.name in _ARITHMETIC and any(t.size > max(shape) or t.dtype.numpy != dtype for t in others.values()):
            return None
        try:
            if op.name in _BATCH_NORMS:
                factor, shift = self.batch_norm(op, shape)
            else:
                factor, shift = self.probed(op, name, others, shape)
        except (ArithmeticError, FormatError, TypeError, ValueError):
            return None  # running the operation will say what is wrong with it
        return (op, result, factor, shift) if np.isfinite([factor, shift]).all() else None

    def probed(self, op: StoredOp, name: str, others: dict[str, Any], shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Run an operation that is known to be affine on zeros and on ones, in double precision."""
        result, found = self.translator.rule_of(op).result_variable(op), []
        for probe in (np.zeros(shape), np.ones(shape)):
            variables = {key: wrap(on_host(t.raw_value).astype(np.float64)) for key, t in others.items()}
            variables[name] = wrap(probe)
            self.translator.apply(op, variables)
            found.append(variables[result or ""].host_array())
        if found[0].shape != shape:
            raise ValueError("it varies along another axis than the channels")
        return (found[1] - found[0]).reshape(-1), found[0].reshape(-1)

    def batch_norm(self, op: StoredOp, shape: tuple[int, ...]) -> tuple[Array, Array]:
        rule, channels = self.translator.rule_of(op), max(shape)
        layout = op.attrs.get("data_format") or op.attrs.get("data_layout", "NCHW")
        if shape[-1 if is_channels_last(layout) else 1] != channels:
            raise ValueError("it normalizes another axis than the channels")

        def vector(position: int, default: float) -> Array:
            tensor = self.constant(rule.operand_variable(op, position))
            if tensor is None:
                return np.full(channels, default)
            return on_host(tensor.raw_value).reshape(channels).astype(np.float64)

        mean, variance, weight, bias = vector(1, np.nan), vector(2, np.nan), vector(3, 1.0), vector(4, 0.0)
        factor = weight / np.sqrt(variance + op.attrs.get("epsilon", 1e-5))
        return factor, bias - mean * factor
