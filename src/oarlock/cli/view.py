"""`oarlock view`: a saved model's passes, kernels and times, as one HTML page."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from oarlock.cli.arguments import add_model, output_file
from oarlock.compiler.viewer import page
from oarlock.core.tensor import Tensor, wrap
from oarlock.formats.errors import FormatError, quoted
from oarlock.formats.models import read_model
from oarlock.formats.program import StoredProgram
from oarlock.inference.model import InferenceModel
from oarlock.ir import TensorType


def _shape(text: str) -> tuple[int, ...]:
    parts = [part.strip() for part in text.split(",") if text]
    if not all(part.isdecimal() for part in parts):
        raise argparse.ArgumentTypeError(f"expected sizes such as 1,3,224,224, not {text!r}")
    return tuple(map(int, parts))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "-o", "--output", type=output_file(".html"), metavar="FILE", help="the page (default: the model's name, here)"
    )
    parser.add_argument(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="N,N,...",
        help="an input's shape, once for each in order; an unknown batch size is otherwise 1",
    )


def _inputs(program: StoredProgram, shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    if len(shapes) > len(program.inputs):
        raise ValueError(f"the model has {len(program.inputs)} inputs, but {len(shapes)} shapes are given")
    tensors = []
    for number, port in enumerate(program.inputs):
        declared = program.tensor_type(port.variable)
        if number >= len(shapes) and -1 in declared.shape[1:]:
            raise ValueError(f"the input {quoted(port.name)} is a {declared}; give its sizes with --shape")
        shape = shapes[number] if number < len(shapes) else tuple(1 if n == -1 else n for n in declared.shape)
        tensors.append(wrap(page.made_up(TensorType(declared.dtype, shape))))
    return tensors


def main(options: argparse.Namespace) -> int:
    try:
        program, weights = read_model(options.model)
        inputs, name = _inputs(program, options.shape), Path(program.source).stem
        with page.compiled_calls() as subjects:
            InferenceModel(program, {key: wrap(array) for key, array in weights.items()}, is_general=False)(inputs)
        note, output = "Timed on made-up inputs.", options.output or Path(f"{name}.html")
        page.write_page([subjects[-1]._replace(note=note)], name, output, has_source=False)
    except (FormatError, OSError, MemoryError, NotImplementedError, LookupError, TypeError, ValueError) as error:
        print(f"oarlock view: {error}", file=sys.stderr)
        return 1
    print(f"Wrote {output}")
    return 0
