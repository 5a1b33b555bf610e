"""The program of a model that is run for inference. Of one that it has met before, a process reads only an outline."""

from __future__ import annotations

import dataclasses
import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Self

from oarlock.compiler.cache import plain_data, store
from oarlock.core.locks import cached_property
from oarlock.core.state import unrecorded
from oarlock.core.tensor import Array
from oarlock.formats.models import PathLike, model_files, parse_program, program_bytes, read_weights
from oarlock.formats.program import Interface, StoredProgram

if TYPE_CHECKING:
    from oarlock.interop.translation import Translator


class _Outline(NamedTuple):
    interface: Interface
    digest: bytes
    is_quantized: bool


class ModelProgram:
    """A program that cannot be translated is refused at once: only one that can has an outline."""

    def __init__(self, identity: bytes, source: str, read: Callable[[], StoredProgram]) -> None:
        self._read = read
        with unrecorded():  # deployment scripts often call `enable_static` first
            outline = plain_data.cached(plain_data.key_of("outline", identity), self._outlined)
        self.interface = dataclasses.replace(outline.interface, source=source)
        self.digest, self.is_quantized = outline.digest, outline.is_quantized

    @classmethod
    def of(cls, program: StoredProgram) -> Self:
        return cls(_digest_of(program), program.source, lambda: program)

    @classmethod
    def in_file(cls, data: bytes, source: str) -> Self:
        return cls(store.digest(data), source, lambda: parse_program(data, source))

    @cached_property
    def translator(self) -> Translator:
        program = self._read()
        from oarlock.interop.translation import Translator  # its rules import most of the API

        return Translator(program)

    def _outlined(self) -> _Outline:
        program = self.translator.program
        is_quantized = any("quantize" in op.name for op in program.body.walk())
        return _Outline(program.interface(), _digest_of(program), is_quantized)


def read_for_inference(path: PathLike, weights_path: PathLike | None = None) -> tuple[ModelProgram, dict[str, Array]]:
    """As `read_model`, with no need to parse a program that is known."""
    with model_files(path, weights_path) as files:
        program = ModelProgram.in_file(program_bytes(files.program), str(files.program))
        return program, read_weights(program.interface, files.weights)


def _digest_of(program: StoredProgram) -> bytes:
    """Of all but the file's name."""
    return store.digest(pickle.dumps(dataclasses.replace(program, source="")))
