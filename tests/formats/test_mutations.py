"""Damaged files give a result or a FormatError: no other error, and no large allocation.

OARLOCK_MUTATIONS sets the number of files for each parser, such as 10000 for a long run, and
OARLOCK_MUTATION_SEED the first one's seed.
"""

import io
import json
import os
import pickle
import random
import tracemalloc

import numpy as np
import pytest
from support.paddle_files import FOLDER, program_path

import oarlock as paddle
from oarlock.compiler.passes.fold_weights import fold_weights
from oarlock.core.recording import trace
from oarlock.core.tensor import wrap
from oarlock.formats.errors import FormatError
from oarlock.formats.models import parse_program, parse_weights, read_model
from oarlock.interop.translation import Translator
from oarlock.ir import TensorType

COUNT = int(os.environ.get("OARLOCK_MUTATIONS", 200))
FIRST_SEED = int(os.environ.get("OARLOCK_MUTATION_SEED", 0))
MOST_BYTES = 64 * 2**20
EXTREMES = [b"\xff" * 8, b"\xff\xff\xff\x7f", bytes(4), b"\x80" * 9 + b"\x01", b"\xff\xff\xff\xff\x07"]
ODD_VALUES = [None, True, -1, 0, 1, 3, 2**31, 2**70, 1e308, "", "0.t_i64", "1.while", [], [-7], [[]], {}, {"#": "p"}]


def damaged_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        at, other, length = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1), rng.randint(1, 40)
        extreme = rng.choice(EXTREMES)
        stop, replacement = rng.choice(
            [
                *[(at + 1, rng.randbytes(1))] * 3,
                (at + 1, bytes([rng.randrange(16)])),
                (at + len(extreme), extreme),
                (at + length, b""),
                (at, data[other : other + length]),
                (len(data), b""),
            ]
        )
        data[at:stop] = replacement
    return bytes(data)


def damaged_json(rng, data):
    """Random bytes seldom leave valid JSON, so mostly one value is replaced or removed."""
    if rng.random() < 0.2:
        return damaged_bytes(rng, data)
    document, places = json.loads(data), []
    pending = [document]
    for holder in pending:
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            if isinstance(holder[key], dict | list):
                pending.append(holder[key])
    holder, key = rng.choice(places)
    if rng.random() < 0.2:
        del holder[key]
    else:
        holder[key] = rng.choice(ODD_VALUES) if rng.random() < 0.6 else rng.randint(-3, 40)
    return json.dumps(document).encode()


def survive(read, samples, damage=damaged_bytes):
    for sample in samples:
        read(sample)
    rejected = 0
    for seed in range(FIRST_SEED, FIRST_SEED + COUNT):
        data = damage(random.Random(seed), samples[seed % len(samples)])
        tracemalloc.start()
        try:
            read(data)
        except FormatError:
            rejected += 1
        except Exception as error:
            pytest.fail(f"seed {seed}: {error!r}")
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < MOST_BYTES, f"seed {seed}"
    assert COUNT // 10 < rejected < COUNT


def test_pickles():
    samples = [
        (FOLDER / "pir" / "checkpoint.pdopt").read_bytes(),
        (FOLDER / "legacy" / "checkpoint.pdparams").read_bytes(),
    ]
    mixed = {"a": [("w", np.ones((2, 3))), np.float32(1), {1}, 1j, np.array([None, "s"]), np.array(["text"])]}
    survive(lambda data: paddle.load(io.BytesIO(data)), samples + [pickle.dumps(mixed, n) for n in (0, 2, 5)])


def test_weights():
    path = program_path("pir", "cnn_bn")
    program = read_model(path).program
    survive(lambda data: parse_weights(program, io.BytesIO(data), "w"), [path.with_suffix(".pdiparams").read_bytes()])


@pytest.mark.parametrize(("kind", "damage"), [("pir", damaged_json), ("legacy", damaged_bytes)])
def test_programs_through_translation_and_folding(kind, damage):
    paths = [program_path(kind, name) for name in ("cnn_bn", "control_flow")]
    records = [path.with_suffix(".pdiparams").read_bytes() for path in paths]

    def read(data):
        program = parse_program(data, "model")
        stream = io.BytesIO(records[len(program.saved_weights()) < 8])
        arrays = parse_weights(program, stream, "weights")
        declared = [program.tensor_type(port.variable) for port in program.inputs]
        types = [TensorType(dtype, tuple(2 if size < 0 else size for size in shape)) for dtype, shape in declared]

        count = len(types)
        types += [wrap(array).ir_type for array in arrays.values()]

        def translate(*operands):
            return Translator(program)(operands[:count], dict(zip(arrays, operands[count:])))

        fold_weights(trace(translate, types, [False] * len(types)), range(count, len(types)))

    survive(read, [path.read_bytes() for path in paths], damage)
