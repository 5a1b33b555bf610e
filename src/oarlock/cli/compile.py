"""`oarlock compile`: fills the cache with a saved model's machine code, so that a predictor starts at once."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from oarlock.cli.arguments import add_model
from oarlock.cli.model_inputs import MODEL_ERRORS, add_shapes, made_up_inputs
from oarlock.compiler.backends.cpu.codegen.target import host_target
from oarlock.compiler.cache.store import cache_folder
from oarlock.core.platform.cores import thread_count
from oarlock.core.tensor import wrap
from oarlock.inference.model import InferenceModel
from oarlock.inference.model_program import read_for_inference

_IMAGE_SIDE, _LENGTH = 256, 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_shapes(parser, f"unknown sizes are otherwise 1 for a batch, {_IMAGE_SIDE} in an image and {_LENGTH} elsewhere")


def _compile(path: str, shapes: Sequence[tuple[int, ...]]) -> None:
    program, weights = read_for_inference(path)
    inputs = made_up_inputs(program.interface, shapes, lambda rank: _IMAGE_SIDE if rank >= 4 else _LENGTH)
    cells = {name: wrap(array) for name, array in weights.items()}
    InferenceModel(program, cells).compile(inputs)
    if shapes:  # a service that gets only these will want exact code too
        InferenceModel(program, cells, is_general=False).compile(inputs)


def main(options: argparse.Namespace) -> int:
    folder = cache_folder()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError(f"cannot write to {folder}; set OARLOCK_CACHE_DIR to another folder")
        _compile(options.model, options.shape)
    except MODEL_ERRORS as error:
        print(f"oarlock compile: {error}", file=sys.stderr)
        return 1
    print(f"Compiled {options.model} for the CPU {host_target().cpu} and {thread_count()} thread(s), into {folder}")
    return 0
