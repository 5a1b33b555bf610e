"""Einstein summation, as a series of batched matrix products."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.core import operators
from oarlock.core import primitives as P
from oarlock.core.shapes import expect_equal
from oarlock.core.tensor import Tensor
from oarlock.ir import Dim, sizes
from oarlock.tensor import folds
from oarlock.tensor.arguments import is_literal, tensor_list
from oarlock.tensor.lines import grouped, length, without_axes
from oarlock.tensor.matrices import diagonal_of

__all__ = ["einsum"]

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
_ELLIPSIS_LABELS = "0123456789"
"""For the axes that `...` stands for, the last axis last."""


class _Term(NamedTuple):
    tensor: Tensor
    labels: str

    def axes(self, labels: Sequence[str]) -> list[int]:
        return [self.labels.index(label) for label in labels]

    def sizes(self, labels: Sequence[str]) -> list[Dim]:
        return [length(self.tensor, axis) for axis in self.axes(labels)]

    def summed_to(self, needed: Collection[str]) -> _Term:
        axes = self.axes([label for label in self.labels if label not in needed])
        tensor = folds.fold(P.reduce_sum, self.tensor, axes, keepdim=False) if axes else self.tensor
        return _Term(tensor, "".join(label for label in self.labels if label in needed))


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The labels of each operand's axes and of the result's."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if not all(map(_TERM.fullmatch, [*terms, output])):
        raise ValueError(f"einsum: {equation!r} is not an equation of letters, commas, '...' and one '->'")
    if len(terms) != len(ranks):
        raise ValueError(f"einsum: {equation!r} names {len(terms)} operands, but there are {len(ranks)}")
    inputs, widest = [], ""
    for term, rank in zip(terms, ranks):
        count = max(rank - len(term.replace("...", "")), 0)
        hidden = _ELLIPSIS_LABELS[len(_ELLIPSIS_LABELS) - count :]
        inputs.append(term.replace("...", hidden))
        if len(inputs[-1]) != rank:
            raise ValueError(f"einsum: {term!r} does not label an operand of {rank} dimensions")
        widest = max(widest, hidden, key=len)
    if not arrow:
        once = [label for label in left if label.isalpha() and left.count(label) == 1]
        output = "..." + "".join(sorted(once, key=str.swapcase))  # unlike NumPy, Paddle puts small letters first
    output = output.replace("...", widest)
    if len(set(output)) != len(output) or not set(output) <= set("".join(inputs)):
        raise ValueError(f"einsum: each label of the result of {equation!r} must occur there once, and in an operand")
    return inputs, output


def _aligned(tensors: Sequence[Tensor], inputs: Sequence[str]) -> list[Tensor]:
    """The operands, changed so that an axis broadcasts only if its size is a literal 1."""
    joint: dict[str, Dim] = {}
    for tensor, labels in zip(tensors, inputs):
        for label, size in zip(labels, tensor.ir_type.shape):
            joint[label] = P.joint_size(joint.get(label, 1), size)
    fitted = []
    for tensor, labels in zip(tensors, inputs):
        for axis, label in enumerate(labels):
            tensor = P.fit_axis(tensor, axis, joint[label])
        fitted.append(tensor)
    return fitted


def _simplified(tensor: Tensor, labels: str) -> _Term:
    """Without axes of length one, which broadcast, and with diagonals taken for repeated labels."""
    ones = [axis for axis in range(tensor.ndim) if is_literal(length(tensor, axis), 1)]
    tensor = without_axes(tensor, ones)
    labels = "".join(label for axis, label in enumerate(labels) if axis not in ones)
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        pair = labels.index(repeated), labels.rindex(repeated)
        others = [axis for axis in range(len(labels)) if axis not in pair]
        tensor = diagonal_of(P.transpose(tensor, perm=(*others, *pair)))
        labels = "".join(labels[axis] for axis in others) + repeated
    return _Term(tensor, labels)


def _product(x: _Term, y: _Term, needed: set[str]) -> _Term:
    x, y = x.summed_to(needed | set(y.labels)), y.summed_to(needed | set(x.labels))
    batch = [label for label in x.labels if label in y.labels and label in needed]
    summed = [label for label in x.labels if label not in needed]
    rows, columns = ([label for label in a.labels if label not in b.labels] for a, b in ((x, y), (y, x)))
    left = grouped(x.tensor, *map(x.axes, [*batch, rows, summed]))
    right = grouped(y.tensor, *map(y.axes, [*batch, summed, columns]))
    product = operators.matmul(left, right) if summed else left * right
    return _Term(P.reshape(product, shape=(*x.sizes(batch + rows), *y.sizes(columns))), "".join(batch + rows + columns))


def _order(terms: Sequence[_Term], output: str, size_of: dict[str, Dim]) -> list[tuple[int, ...]]:
    """Which terms to multiply next. Their product then joins the end of the list."""
    if len(terms) < 3 or not all(type(size) is int for size in size_of.values()):
        return [tuple(range(len(terms)))]
    numbers = {label: number for number, label in enumerate(size_of)}
    arguments: list[Any] = []
    for term in terms:
        arguments += np.broadcast_to(0, term.tensor.shape), [numbers[label] for label in term.labels]
    present = [numbers[label] for label in output if any(label in term.labels for term in terms)]
    return np.einsum_path(*arguments, present, optimize=("greedy", 2**62))[0][1:]


def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Multiply the operands and sum over the labels that the result lacks, as in `"ij,jk->ik"`."""
    is_one_list = len(operands) == 1 and isinstance(operands[0], list | tuple)
    tensors = tensor_list(operands[0] if is_one_list else operands, "einsum")
    inputs, output = _parse(equation, [tensor.ndim for tensor in tensors])
    if any(sizes.symbols_of(tensor.ir_type) for tensor in tensors):
        tensors = _aligned(tensors, inputs)
    size_of: dict[str, Dim] = {}
    for tensor, labels in zip(tensors, inputs):
        for label, size in zip(labels, tensor.ir_type.shape):
            if not is_literal(size, 1):
                known, shown = size_of.setdefault(label, size), label if label.isalpha() else "..."
                expect_equal(known, size, f"einsum: {shown!r} in {equation!r} stands for sizes {known} and {size}")
    terms = list(map(_simplified, tensors, inputs))
    for chosen in _order(terms, output, size_of):
        result, *factors = [terms[place] for place in chosen]
        terms = [term for place, term in enumerate(terms) if place not in chosen]
        while factors:
            factor, *factors = factors
            result = _product(result, factor, set(output).union(*[term.labels for term in terms + factors]))
        terms.append(result)
    result = terms[0].summed_to(output)
    ordered = P.transpose(result.tensor, perm=tuple(result.axes([label for label in output if label in size_of])))
    return P.reshape(ordered, shape=tuple(size_of.get(label, 1) for label in output))
