"""A saved model: a program file and a weights file."""

from __future__ import annotations

import contextlib
import io
import itertools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeAlias

from oarlock.core.tensor import Array
from oarlock.formats import limits
from oarlock.formats.atomic import unchanging, write_files
from oarlock.formats.errors import Damage, FormatError, quoted, reading, reject_impostor
from oarlock.formats.legacy_reader import from_protobuf
from oarlock.formats.pickles import read_pickle
from oarlock.formats.pir_reader import from_json
from oarlock.formats.pir_writer import to_json
from oarlock.formats.program import Interface, StoredProgram, StoredTensor, are_scalar_and_single
from oarlock.formats.records import read_records, write_records
from oarlock.ir import dtypes

PathLike: TypeAlias = str | os.PathLike[str]
PIR_SUFFIX, LEGACY_SUFFIX, WEIGHTS_SUFFIX = ".json", ".pdmodel", ".pdiparams"
_PROGRAM_SUFFIXES = (PIR_SUFFIX, LEGACY_SUFFIX)
PROGRAM_IN_MEMORY, WEIGHTS_IN_MEMORY = "the program in memory", "the weights in memory"


class StoredModel(NamedTuple):
    program: StoredProgram
    weights: dict[str, Array]
    """By the weight's name."""


class ModelFiles(NamedTuple):
    program: Path
    weights: Path


class MissingModel(FileNotFoundError, ValueError):
    """No model is at a path. Paddle raises ValueError for this, and scripts catch either."""


def checked_prefix(path: PathLike) -> str:
    """A path to which a suffix can be added."""
    prefix = os.fspath(path)
    if not os.path.basename(prefix):
        raise ValueError(f"the path {prefix!r} has no file name; give a prefix such as 'folder/model'")
    return prefix


def find_model(path: PathLike) -> ModelFiles:
    """The files of the model that a prefix, either file's name or a folder stands for."""
    with model_files(path) as files:
        return files


@contextlib.contextmanager
def model_files(path: PathLike, weights_path: PathLike | None = None) -> Iterator[ModelFiles]:
    """As `find_model`, and they stay one model meanwhile. A process that is saving it is waited for."""
    with unchanging(Path(path) if os.path.isdir(path) else Path(path).parent):
        program, weights = _find_model(Path(path))
        yield ModelFiles(program, Path(weights_path or weights))


def _find_model(given: Path) -> ModelFiles:
    if given.is_file() and given.suffix != WEIGHTS_SUFFIX:
        return ModelFiles(given, _weights_beside(given))
    prefixes = [str(given)]
    if given.suffix in (*_PROGRAM_SUFFIXES, WEIGHTS_SUFFIX):
        prefixes.append(str(given.with_suffix("")))
    for prefix, suffix in itertools.product(prefixes, _PROGRAM_SUFFIXES):
        if os.path.isfile(prefix + suffix):
            return ModelFiles(Path(prefix + suffix), Path(prefix + WEIGHTS_SUFFIX))
    if not given.is_dir():
        raise MissingModel(
            f"no saved model at {given}: there is neither {prefixes[-1]}.json nor {prefixes[-1]}.pdmodel"
        )
    found = {file.stem: file for file in sorted(given.iterdir(), reverse=True) if _is_program(file)}
    if len(found) != 1:
        problem = f"holds several models; name one of {', '.join(sorted(found))}" if found else "holds no saved model"
        raise MissingModel(f"the folder {given} {problem}")
    return _find_model(*found.values())


def _weights_beside(program: Path) -> Path:
    return program.with_name("__params__") if program.name == "__model__" else program.with_suffix(WEIGHTS_SUFFIX)


def _is_program(file: Path) -> bool:
    if not file.is_file() or file.name.startswith("."):
        return False
    if file.suffix != ".json" or _weights_beside(file).exists():
        return file.suffix in _PROGRAM_SUFFIXES or file.name == "__model__"
    with file.open("rb") as stream:  # models are often kept beside other JSON files
        return b'"base_code"' in stream.read(256)


def parse_program(data: bytes, source: str) -> StoredProgram:
    """A program in either format, told apart by its contents."""
    with reading(source):
        reject_impostor(data)
        _check_program_size(len(data))
        start = data[:4096].lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")
        is_json = start.startswith(b"{") and (data[0] != 0x0A or start[1:].lstrip().startswith(b'"'))
        if data.startswith((b"\x80\x02", b"\x80\x03", b"\x80\x04")):
            raise Damage("the file is a checkpoint, not a program; read it with paddle.load")
        if data.startswith(bytes(16)):
            raise Damage("the file holds weights, not a program")
        program = from_json(data) if is_json or source.endswith(".json") else from_protobuf(data)
        for variable in [port.variable for port in program.inputs] + [w.variable for w in program.saved_weights()]:
            program.tensor_type(variable)
    program.source = source
    return program


def _check_program_size(size: int) -> None:
    if size > limits.MOST_PROGRAM_BYTES:
        raise Damage(f"the program takes {size} bytes, and the limit is {limits.MOST_PROGRAM_BYTES}")


def program_bytes(path: Path) -> bytes:
    with reading(path):
        _check_program_size(path.stat().st_size)
    return path.read_bytes()


def read_program(path: Path) -> StoredProgram:
    return parse_program(program_bytes(path), str(path))


def parse_weights(program: Interface, stream: BinaryIO, source: str) -> dict[str, Array]:
    """The program's weights by name, each checked against its declared type."""
    weights, expected = {}, program.saved_weights()
    if not expected:
        return {}
    mismatch = f"these are not the weights of {program.source}"
    with reading(source):
        records = read_records(stream)
        for weight, array in zip(expected, records):
            declared = program.tensor_type(weight.variable)
            if program.is_legacy and array.dtype == "int8" and declared.dtype is dtypes.float32:
                array = array.astype("float32")  # quantization narrows a weight, and leaves its declaration
            found = StoredTensor(dtypes.BY_NUMPY[array.dtype], array.shape)
            if not _fits(found, declared):
                raise Damage(f"{mismatch}: {quoted(weight.name)} should be {declared}, but is {found}")
            weights[weight.name] = array
        count = len(weights) + sum(1 for _ in records)
        if count != len(expected):
            raise Damage(f"the file is truncated, or {mismatch}: it holds {count} tensors instead of {len(expected)}")
    return weights


def parse_model(program_data: bytes, weights_data: bytes) -> StoredModel:
    """The model in the contents of its two files."""
    program = parse_program(program_data, PROGRAM_IN_MEMORY)
    return StoredModel(program, parse_weights(program, io.BytesIO(weights_data), WEIGHTS_IN_MEMORY))


def _fits(found: StoredTensor, declared: StoredTensor) -> bool:
    if found.dtype is not declared.dtype or len(found.shape) != len(declared.shape):
        return found.dtype is declared.dtype and are_scalar_and_single(found.shape, declared.shape)
    return all(wanted in (size, -1) for size, wanted in zip(found.shape, declared.shape))


def read_model(path: PathLike, weights_path: PathLike | None = None) -> StoredModel:
    with model_files(path, weights_path) as files:
        program = read_program(files.program)
        return StoredModel(program, read_weights(program, files.weights))


def read_weights(program: Interface, path: Path) -> dict[str, Array]:
    if not program.saved_weights():
        return {}
    if not path.is_file():
        raise MissingModel(f"{program.source} needs {len(program.saved_weights())} weights, but {path} is missing")
    with path.open("rb") as stream:
        return parse_weights(program, stream, str(path))


def structured_names(files: ModelFiles) -> dict[str, str]:
    """The state-dict key of each weight, where a legacy model kept them."""
    path = Path(f"{files.weights}.info")
    if not path.is_file():
        return {}
    with path.open("rb") as stream:
        table = read_pickle(stream, str(path))
    if not isinstance(table, dict) or not all(isinstance(entry, dict) for entry in table.values()):
        raise FormatError(path, "the file is not a table of weights")
    return {name: key for name, entry in table.items() if isinstance(key := entry.get("structured_name"), str)}


def write_model(prefix: PathLike, program: StoredProgram, weights: Mapping[str, Array]) -> None:
    """Replace the model at `prefix` atomically. `weights` has an array for the name of each persistable weight."""
    text, arrays = to_json(program), [weights[weight.name] for weight in program.saved_weights()]
    prefix = os.fspath(prefix)
    write_files(
        {
            Path(f"{prefix}.json"): lambda stream: stream.write(text),
            Path(f"{prefix}.pdmodel"): None,  # an older program would no longer match the weights
            Path(f"{prefix}{WEIGHTS_SUFFIX}"): (lambda stream: write_records(stream, arrays)) if arrays else None,
            Path(f"{prefix}{WEIGHTS_SUFFIX}.info"): None,
        }
    )
