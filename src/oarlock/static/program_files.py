"""A whole program in a file, without the data of its variables."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from oarlock.core.random import generator
from oarlock.core.tensor import Tensor, wrap
from oarlock.formats.atomic import write_files
from oarlock.formats.models import find_model, read_program
from oarlock.formats.pir_writer import to_json
from oarlock.formats.program import StoredProgram
from oarlock.framework.param_attr import ParamAttr
from oarlock.framework.parameter import create_parameter
from oarlock.interop.export import export_model
from oarlock.ir import Value
from oarlock.static import boundary
from oarlock.static.extraction import extract
from oarlock.static.io import load_inference_model, program_of
from oarlock.static.open_recording import OpenRecording, release_active_variables
from oarlock.static.program import Program, program_guard

__all__ = ["load_program", "save_program"]

_reports_its_effects = False  # it uses files


def _final_values(recording: OpenRecording) -> list[Value]:
    """The outputs of the program if it has named any, and otherwise the results that nothing depends on."""
    body = recording.body
    ops = [op for op in body.root.ops if op.definition is boundary.fetch]
    ops = ops or [op for op in body.root.ops if op.definition not in boundary.INPUTS]
    return [value for op in ops if not any(map(body.uses, op.results)) for value in op.results]


def save_program(program: Program, path: Path) -> None:
    """Write the program as PIR. Its outputs are the values that it does not use itself."""
    release_active_variables()
    recording = program.recording
    written = [recording.shared_cells.get(id(write.variable), write.variable) for write in recording.writes()]
    if updated := [cell.name for cell in written if cell is not generator.state]:
        raise NotImplementedError(
            f"a program that updates variables, such as {updated[0]}, cannot be saved; save its clone(for_test=True)"
        )
    found = extract(recording, list(recording.feeds), _final_values(recording), [])
    weights = [recording.shared_cells.get(id(cell), cell) for cell in found.variables]
    blanks = [wrap(np.broadcast_to(np.zeros((), cell.dtype.numpy), cell.shape)) for cell in weights]
    stored = export_model(found.block, found.feed_names, weights, blanks).program
    if {weight.name for weight in stored.weights} - {cell.name for cell in weights}:
        raise NotImplementedError(
            "the program has a constant that only a weights file can hold; save it with static.save_inference_model"
        )
    text = to_json(stored)
    write_files({path: lambda stream: stream.write(text)})


def _variables_in_scope(stored: StoredProgram) -> dict[str, Tensor]:
    """Their startup program is dropped, so each has the data that the scope holds under its name."""
    variables: dict[str, Tensor] = {}
    with program_guard(Program(), Program()):
        for weight in stored.saved_weights():
            dtype, shape = stored.tensor_type(weight.variable)
            attr = ParamAttr(name=weight.name, trainable=weight.trainable)
            variables[weight.name] = create_parameter(shape, dtype, attr=attr)
    return variables


def load_program(path: Path) -> Program:
    """The program in a file, with its own weights if they are beside it, and otherwise with the scope's."""
    if find_model(path).weights.is_file():
        program: Program = load_inference_model(path, None)[0]
        return program
    stored = read_program(path)
    return program_of(stored, _variables_in_scope(stored))[0]
