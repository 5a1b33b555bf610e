"""Made-up inputs, for the commands that run a saved model."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Callable, Sequence

from oarlock.compiler.viewer.page import made_up
from oarlock.core.tensor import Tensor, wrap
from oarlock.formats.errors import FormatError, quoted
from oarlock.formats.program import Interface
from oarlock.ir import TensorType

MODEL_ERRORS = (FormatError, OSError, MemoryError, NotImplementedError, LookupError, TypeError, ValueError)
"""What a model's files, or inputs that do not fit it, can make a run raise."""


def _shape(text: str) -> tuple[int, ...]:
    parts = [part.strip() for part in text.split(",") if text]
    if not all(part.isdecimal() for part in parts):
        raise argparse.ArgumentTypeError(f"expected sizes such as 1,3,224,224, not {text!r}")
    return tuple(map(int, parts))


def add_shapes(parser: argparse.ArgumentParser, otherwise: str) -> None:
    text = f"an input's shape, once for each in order; {otherwise}"
    parser.add_argument("--shape", type=_shape, action="append", default=[], metavar="N,N,...", help=text)


def made_up_inputs(
    program: Interface, shapes: Sequence[tuple[int, ...]], guess: Callable[[int], int] | None = None
) -> list[Tensor]:
    """`shapes` are those of the first inputs. For the others, `guess` takes a rank to a size other than the batch."""
    if len(shapes) > len(program.inputs):
        raise ValueError(f"the model has {len(program.inputs)} inputs, but {len(shapes)} shapes are given")
    declared = [program.tensor_type(port.variable) for port in program.inputs]
    completed = list(shapes)
    for port, type_ in list(zip(program.inputs, declared))[len(shapes) :]:
        if guess is None and -1 in type_.shape[1:]:
            raise ValueError(f"the input {quoted(port.name)} is a {type_}; give its sizes with --shape")
        defaults = itertools.chain([1], itertools.repeat(guess(len(type_.shape)) if guess else 1))
        completed.append(tuple(default if size == -1 else size for size, default in zip(type_.shape, defaults)))
    return [wrap(made_up(TensorType(type_.dtype, shape))) for type_, shape in zip(declared, completed)]
