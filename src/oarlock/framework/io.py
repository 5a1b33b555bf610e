"""Checkpoints, and the weights of saved models, to files and back."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from oarlock.core.devices import placed
from oarlock.core.notices import effect
from oarlock.core.settings import settings
from oarlock.core.tensor import Array, Tensor, wrap
from oarlock.formats.atomic import write_files
from oarlock.formats.checkpoints import read_checkpoint, write_checkpoint
from oarlock.formats.models import MissingModel, find_model, read_model, structured_names
from oarlock.formats.pickles import TRUST_VARIABLE
from oarlock.formats.records import write_records
from oarlock.ir import dtypes

__all__ = ["load", "save"]

_reports_its_effects = False  # it uses files


def _checked_target(path: Any, action: str) -> Any:
    if isinstance(path, io.IOBase):
        return path
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"{action} takes a path or a binary stream, not {type(path).__name__}")
    return os.fspath(path)


def _check_options(action: str, options: dict[str, object], *known: str) -> None:
    if unknown := options.keys() - set(known):
        raise ValueError(f"{action} has no option {min(unknown)!r}; it takes {', '.join(known)}")


def checked_protocol(protocol: object) -> int:
    if type(protocol) is not int or not 2 <= protocol <= 4:
        raise ValueError(f"the pickle protocol must be 2, 3 or 4, not {protocol!r}")
    return protocol


def save(obj: Any, path: str | os.PathLike[str] | BinaryIO, protocol: int = 4, **configs: Any) -> None:
    """Write a state dict, a tensor or nested objects to a file, atomically, or to a binary stream."""
    _check_options("save", configs, "use_binary_format", "pickle_protocol")
    protocol, target = checked_protocol(configs.get("pickle_protocol") or protocol), _checked_target(path, "save")
    if isinstance(target, str) and not os.path.basename(target):
        raise ValueError(f"{target!r} has no file name; save to a path such as 'folder/model.pdparams'")
    if configs.get("use_binary_format") and not isinstance(obj, Tensor):
        raise NotImplementedError(f"use_binary_format saves one tensor, not a {type(obj).__name__}")
    effect("saves a file")

    def write(stream: BinaryIO) -> None:
        if configs.get("use_binary_format"):
            write_records(stream, [obj.host_array("saves a tensor")])
        else:
            write_checkpoint(stream, obj, protocol)

    if isinstance(target, str):
        write_files({Path(target): write})
    else:
        write(target)


def _tensor(array: Array, name: str | None) -> Tensor:
    if array.dtype == np.uint16:
        array = array.view(dtypes.bfloat16.numpy)
    tensor = wrap(placed(np.require(array, requirements=["C", "A"]), settings.device))
    if name is not None:
        tensor.name = name
    return tensor


def load(path: str | os.PathLike[str] | BinaryIO, **configs: Any) -> Any:
    """Read what `save` wrote, or a model's weights. No code from the file runs unless `trusted=True`."""
    _check_options("load", configs, "return_numpy", "keep_name_table", "model_filename", "params_filename", "trusted")
    source = _checked_target(path, "load")
    effect("loads a file")
    make = (lambda array, name: array) if configs.get("return_numpy") else _tensor
    options = {
        "trusted": configs.get("trusted", os.environ.get(TRUST_VARIABLE) == "1"),
        "keep_name_table": bool(configs.get("keep_name_table")),
    }
    if not isinstance(source, str):
        stream = source if source.seekable() else io.BytesIO(source.read())
        return read_checkpoint(stream, str(getattr(source, "name", "the stream")), make, **options)
    if os.path.isfile(source) and not source.endswith(".pdiparams"):
        with open(source, "rb") as file:
            return read_checkpoint(file, source, make, **options)
    program, weights = configs.get("model_filename"), configs.get("params_filename")
    try:
        files = find_model(os.path.join(source, program) if program else source)
    except MissingModel:
        if not os.path.exists(source):
            raise MissingModel(f"there is no file or saved model at {source}") from None
        if os.path.isdir(source):
            raise
        with open(source, "rb") as file:
            return read_checkpoint(file, source, make, **options)
    model, keys = read_model(files.program, weights and os.path.join(source, weights)), structured_names(files)
    return {keys.get(name, name): make(array, name) for name, array in model.weights.items()}
