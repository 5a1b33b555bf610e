"""`oarlock view`: a saved model's passes, kernels and times, as one HTML page."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from oarlock.cli.arguments import add_model, output_file
from oarlock.cli.model_inputs import MODEL_ERRORS, add_shapes, made_up_inputs
from oarlock.compiler.viewer import page
from oarlock.core.tensor import wrap
from oarlock.formats.models import read_model
from oarlock.inference.model import InferenceModel
from oarlock.inference.model_program import ModelProgram


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "-o", "--output", type=output_file(".html"), metavar="FILE", help="the page (default: the model's name, here)"
    )
    add_shapes(parser, "an unknown batch size is otherwise 1")


def main(options: argparse.Namespace) -> int:
    try:
        program, weights = read_model(options.model)
        inputs, name = made_up_inputs(program, options.shape), Path(program.source).stem
        with page.compiled_calls() as subjects:
            InferenceModel(
                ModelProgram.of(program), {key: wrap(array) for key, array in weights.items()}, is_general=False
            )(inputs)
        note, output = "Timed on made-up inputs.", options.output or Path(f"{name}.html")
        page.write_page([subjects[-1]._replace(note=note)], name, output, has_source=False)
    except MODEL_ERRORS as error:
        print(f"oarlock view: {error}", file=sys.stderr)
        return 1
    print(f"Wrote {output}")
    return 0
