"""A whole program in a file, without the data of its variables."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from oarlock.core import primitives as P
from oarlock.core.state import unrecorded
from oarlock.core.tensor import Tensor, wrap
from oarlock.formats.atomic import write_files
from oarlock.formats.models import find_model, read_program
from oarlock.formats.pir_writer import to_json
from oarlock.formats.program import Port, StoredOp, StoredProgram, Weight, positional
from oarlock.framework.param_attr import ParamAttr
from oarlock.framework.parameter import create_parameter
from oarlock.interop.export import export_model
from oarlock.ir import Rewriter, RuleSet, Value
from oarlock.static import boundary
from oarlock.static.extraction import Extract, extract
from oarlock.static.groups import shown_results
from oarlock.static.io import load_inference_model, program_of
from oarlock.static.open_recording import OpenRecording, release_active_variables
from oarlock.static.program import Program, program_guard
from oarlock.static.scope import has_data

__all__ = ["load_program", "save_program"]

_reports_its_effects = False  # it uses files

_UPDATE = "builtin.set_parameter"


def _final_values(recording: OpenRecording) -> list[Value]:
    """The outputs of the program if it has named any, and otherwise the results that nothing depends on."""
    body = recording.body
    ops = [op for op in body.root.ops if op.definition is boundary.fetch]
    ops = ops or [op for op in body.root.ops if op.definition not in boundary.INPUTS]
    results = [shown_results(op) or op.results for op in ops if recording.is_shown(op)]
    return [value for values in results if not any(map(body.uses, values)) for value in values]


def _with_constants(found: Extract) -> Extract:
    """No scope will hold what an eager tensor such as a learning rate does, so its present value goes in the file."""
    rewriter, count = Rewriter(RuleSet()), len(found.feed_names)
    arguments, variables = [rewriter.block.add_argument(value.type) for value in found.block.arguments[:count]], []
    for value, cell in zip(found.block.arguments[count:], found.variables):
        if has_data(cell) and not cell.persistable and not any(cell is other for other in found.written):
            with unrecorded():
                arguments.append(rewriter.emit(P.constant, value=cell.numpy()))
        else:
            arguments.append(rewriter.block.add_argument(value.type))
            variables.append(cell)
    return found._replace(block=rewriter.block.closed(rewriter.inline(found.block, arguments)), variables=variables)


def save_program(program: Program, path: Path) -> None:
    """Write the program as PIR. Its outputs are the values that it does not use itself."""
    release_active_variables()
    recording = program.recording
    writes = [write for write in recording.writes() if id(write.variable) not in recording.shared_cells]
    found = _with_constants(extract(recording, list(recording.feeds), _final_values(recording), writes))
    weights = [recording.shared_cells.get(id(cell), cell) for cell in found.variables]
    blanks = [wrap(np.broadcast_to(np.zeros((), cell.dtype.numpy), cell.shape)) for cell in weights]
    stored = export_model(found.block, found.feed_names, weights, blanks).program
    if {weight.name for weight in stored.weights} - {cell.name for cell in weights}:
        raise NotImplementedError(
            "the program has a constant that only a weights file can hold; save it with static.save_inference_model"
        )
    count = len(stored.outputs) - len(writes)
    for write, port in zip(writes, stored.outputs[count:]):
        stored.body.ops.append(
            StoredOp(_UPDATE, positional(port.variable), {}, {"parameter_name": write.variable.name})
        )
    del stored.outputs[count:]
    text = to_json(stored)
    write_files({path: lambda stream: stream.write(text)})


def _variables_in_scope(stored: StoredProgram, updates: Sequence[Port]) -> dict[str, Tensor]:
    """Their startup program is dropped, so each has the data that the scope holds under its name."""
    variables: dict[str, Tensor] = {}
    with program_guard(Program(), Program()):
        written = {port.name: Weight(*port, trainable=False) for port in updates}
        for weight in (written | {weight.name: weight for weight in stored.saved_weights()}).values():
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
    updates = [Port(op.attrs["parameter_name"], op.inputs[0][0]) for op in stored.body.ops if op.name == _UPDATE]
    stored.body.ops = [op for op in stored.body.ops if op.name != _UPDATE]
    stored.outputs += updates
    variables = _variables_in_scope(stored, updates)
    return program_of(stored, variables, [variables[port.name] for port in updates])[0]
