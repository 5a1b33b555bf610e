"""Saving and loading the variables of static programs, and loading saved models as programs."""

from __future__ import annotations

import functools
import io
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from oarlock.core.state import unrecorded
from oarlock.core.tensor import Array, Tensor, wrap
from oarlock.formats.atomic import write_files
from oarlock.formats.checkpoints import write_checkpoint
from oarlock.formats.errors import FormatError, reading
from oarlock.formats.models import (
    PROGRAM_IN_MEMORY,
    MissingModel,
    PathLike,
    StoredModel,
    checked_prefix,
    parse_model,
    parse_program,
    parse_weights,
    read_model,
)
from oarlock.formats.program import StoredProgram
from oarlock.formats.records import read_records, write_records
from oarlock.framework import io as checkpoints
from oarlock.framework.parameter import Parameter
from oarlock.ir import TensorType
from oarlock.ir.sizes import fresh_symbol
from oarlock.static.program import Program, checked_program, default_main_program, program_guard

__all__ = [
    "deserialize_persistables",
    "deserialize_program",
    "load",
    "load_from_file",
    "load_inference_model",
    "load_program_state",
    "load_vars",
    "save",
    "save_to_file",
    "save_vars",
    "set_program_state",
]

_reports_its_effects = False  # it uses files

_origins: weakref.WeakKeyDictionary[Program, StoredProgram] = weakref.WeakKeyDictionary()


def _prefix(model_path: PathLike) -> str:
    path = checked_prefix(model_path)
    stem, suffix = os.path.splitext(path)
    return stem if suffix in (".pdparams", ".pdopt", ".pdmodel", ".json") else path


def _with_constant_rates(program: Program) -> dict[str, Any]:
    """The optimizers that no scheduler governs, by the name of their rate."""
    return {name: found for name, found in program.recording.optimizers.items() if type(found._learning_rate) is float}


def save(program: Program, model_path: PathLike, protocol: int = 4, **configs: Any) -> None:
    """Write the parameters to `model_path.pdparams`, and the other persistable variables to `model_path.pdopt`."""
    checked_program(program)
    protocol = checkpoints.checked_protocol(configs.pop("pickle_protocol", protocol))
    if configs:
        raise ValueError(f"static.save has no option {min(configs)!r}")
    writers, constant = {}, _with_constant_rates(program)
    for suffix, mode in ((".pdparams", "param"), (".pdopt", "opt")):
        state = program.state_dict(mode)
        for name, optimizer in program.recording.optimizers.items():
            if (name in constant) == (mode == "opt"):  # Paddle counts a scheduler's rate as a parameter
                with unrecorded():
                    state[name] = wrap(np.array(optimizer.get_lr(), np.float32))
        writers[Path(_prefix(model_path) + suffix)] = functools.partial(
            write_checkpoint, item=state, protocol=protocol, with_names=False
        )
    with unrecorded():
        write_files(writers)


def load_program_state(model_path: PathLike, var_list: Sequence[Tensor] | None = None) -> dict[str, Array]:
    """The arrays that `save` wrote, or a saved model's weights, by name. `var_list` picks some of them."""
    prefix = _prefix(model_path)
    files = [path for path in (f"{prefix}.pdparams", f"{prefix}.pdopt") if os.path.isfile(path)]
    state: dict[str, Array] = {}
    for path in files:
        found = checkpoints.load(path, return_numpy=True)
        if not isinstance(found, dict):
            raise FormatError(path, "the file does not hold variables by name")
        state |= found
    if not files:
        try:
            state = read_model(model_path).weights
        except MissingModel:
            raise MissingModel(f"there is neither {prefix}.pdparams nor a saved model at {prefix}") from None
    if var_list is None:
        return state
    _check_complete(state, var_list, model_path)
    return {variable.name: state[variable.name] for variable in var_list}


def _check_complete(state: Mapping[str, Any], variables: Sequence[Tensor], source: PathLike) -> None:
    if missing := [variable.name for variable in variables if variable.name not in state]:
        raise FormatError(source, f"the checkpoint lacks the variables {', '.join(missing)}")


def set_program_state(program: Program, state_dict: Mapping[str, Any]) -> None:
    """Give the program's variables and constant learning rates the arrays of the same names."""
    checked_program(program)
    state = {name: item for name, item in state_dict.items() if not isinstance(item, dict)}
    optimizers = _with_constant_rates(program)
    with unrecorded():
        rates = {name: np.asarray(state.pop(name)).item() for name in optimizers if name in state}
        program.set_state_dict(state)
        for name, rate in rates.items():
            if np.float32(rate) != np.float32(optimizers[name].get_lr()):  # else keep the digits that the file lacks
                optimizers[name].set_lr(rate)


def load(
    program: Program, model_path: PathLike, executor: Any = None, var_list: Sequence[Tensor] | None = None
) -> None:
    """Give the program's persistable variables, or those in `var_list`, the data that `save` wrote."""
    checked_program(program)
    state = load_program_state(model_path, var_list)
    if var_list is None:
        has_optimizer_state = os.path.isfile(f"{_prefix(model_path)}.pdopt")
        _check_complete(state, program.persistables() if has_optimizer_state else program.all_parameters(), model_path)
    set_program_state(program, state)


def _by_file(
    dirname: PathLike,
    program: Program,
    variables: Sequence[Tensor] | None,
    predicate: Callable[[Tensor], bool] | None,
    filename: str | None,
) -> dict[Path, list[str]]:
    """The files of `save_vars`, each with the names of the variables in it."""
    known = checked_program(program).persistables()
    if variables is None:
        variables = [cell for cell in known if predicate is None or predicate(cell)]
    names = sorted({cell.name for cell in variables})
    if unknown := set(names) - {cell.name for cell in known}:
        raise ValueError(f"{min(unknown)} is not a persistable variable of the program; pass its main_program")
    return {Path(dirname, filename): names} if filename else {Path(dirname, name): [name] for name in names}


def save_vars(
    executor: object,
    dirname: PathLike,
    main_program: Program | None = None,
    vars: Sequence[Tensor] | None = None,
    predicate: Callable[[Tensor], bool] | None = None,
    filename: str | None = None,
) -> None:
    """Write `vars`, or the persistable variables that meet `predicate`, to a file each or all to `filename`."""
    program = default_main_program() if main_program is None else main_program
    files, state = _by_file(dirname, program, vars, predicate, filename), program.state_dict()
    with unrecorded():
        contents = {path: [state[name].host_array() for name in names] for path, names in files.items()}
        write_files({path: functools.partial(write_records, arrays=arrays) for path, arrays in contents.items()})


def load_vars(
    executor: object,
    dirname: PathLike,
    main_program: Program | None = None,
    vars: Sequence[Tensor] | None = None,
    predicate: Callable[[Tensor], bool] | None = None,
    filename: str | None = None,
) -> None:
    """Read what `save_vars` wrote with the same arguments."""
    program = default_main_program() if main_program is None else main_program
    state: dict[str, Array] = {}
    for path, names in _by_file(dirname, program, vars, predicate, filename).items():
        with open(path, "rb") as stream:
            state |= _named_records(stream, names, path)
    set_program_state(program, state)


def _named_records(stream: BinaryIO, names: Sequence[str], source: PathLike) -> dict[str, Array]:
    with reading(source):
        arrays = list(read_records(stream))
    if len(names) != len(arrays):
        raise FormatError(source, f"there are {len(arrays)} tensors for {len(names)} variables")
    return dict(zip(names, arrays))


def program_of(
    stored: StoredProgram, weights: Mapping[str, Tensor], updated: Sequence[Tensor] = ()
) -> tuple[Program, list[Tensor]]:
    """A stored program as a static one, with its outputs. The last of those are the new values of `updated`."""
    from oarlock.interop.translation import Translator

    program, translate, count = Program(), Translator(stored), len(stored.outputs) - len(updated)
    with program_guard(program, Program()):
        inputs = []
        for name, variable in stored.inputs:
            dtype, shape = stored.tensor_type(variable)
            type_ = TensorType(dtype, tuple(fresh_symbol() if size < 0 else size for size in shape))
            inputs.append(program.recording.add_feed(name, type_))
        outputs: list[Any] = translate(inputs, weights)
        for cell, value in zip(updated, outputs[count:]):
            program.recording.add_write(cell, value.current_value())
        return program, [program.recording.add_fetch(port.name, x) for port, x in zip(stored.outputs, outputs[:count])]


def load_inference_model(path_prefix: PathLike | None, executor: Any, **kwargs: Any) -> list[Any]:
    """A saved model's program, the names of its inputs, and its outputs.

    With no prefix, `model_filename` and `params_filename` are the contents of the two files.
    """
    if unknown := kwargs.keys() - {"model_filename", "params_filename"}:
        raise ValueError(f"load_inference_model has no option {min(unknown)!r}")
    source, weights_source = kwargs.get("model_filename"), kwargs.get("params_filename")
    if path_prefix is not None:
        folder = path_prefix if os.path.isdir(path_prefix) else os.path.dirname(path_prefix)
        paths = [name and os.path.join(folder, name) for name in (source, weights_source)]
        model = read_model(paths[0] or path_prefix, paths[1])
    elif isinstance(source, bytes):
        model = parse_model(source, weights_source or b"")
    else:
        raise ValueError("without a path, model_filename must be the bytes of a program")
    program, outputs = program_of(model.program, _parameters(model))
    return [program, [port.name for port in model.program.inputs], outputs]


def _parameters(model: StoredModel) -> dict[str, Tensor]:
    with unrecorded():
        return {
            weight.name: Parameter.from_tensor(wrap(model.weights[weight.name]), weight.name, weight.trainable)
            for weight in model.program.saved_weights()
        }


def deserialize_program(data: bytes) -> Program:
    """The program in the contents of a program file. Its weights are zeros until `deserialize_persistables`."""
    stored = parse_program(data, PROGRAM_IN_MEMORY)
    types = {weight.name: stored.tensor_type(weight.variable) for weight in stored.saved_weights()}
    zeros = {name: np.broadcast_to(np.zeros((), dtype.numpy), shape) for name, (dtype, shape) in types.items()}
    program = program_of(stored, _parameters(StoredModel(stored, zeros)))[0]
    _origins[program] = stored
    return program


def deserialize_persistables(program: Program, data: bytes, executor: Any) -> Program:
    """Give a program the weights in the contents of a weights file."""
    checked_program(program)
    stream, source = io.BytesIO(data), "the weights in memory"
    if program in _origins:
        state = parse_weights(_origins[program], stream, source)
    else:
        state = _named_records(stream, sorted(cell.name for cell in program.persistables()), source)
    set_program_state(program, state)
    return program


def save_to_file(path: PathLike, content: bytes) -> None:
    """Write bytes to a file, atomically."""
    if not isinstance(content, bytes):
        raise ValueError(f"the content must be bytes, not {type(content).__name__}")
    write_files({Path(path): lambda stream: stream.write(content)})


def load_from_file(path: PathLike) -> bytes:
    """A file's bytes."""
    return Path(path).read_bytes()
