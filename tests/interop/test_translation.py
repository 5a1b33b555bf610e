import itertools

import numpy as np
import pytest
from support.modes import backend
from support.paddle_files import SUFFIXES, assert_agree, example, operator_model

import oarlock as paddle
from oarlock import inference, static
from oarlock.core.recording import trace
from oarlock.formats.errors import FormatError
from oarlock.formats.program import Port, StoredBlock, StoredOp, StoredProgram, StoredTensor, positional
from oarlock.interop.translation import Translator

AREAS = "activations arithmetic reductions shapes indexing convolutions images recurrent loops detection suppression"
NAMES = [*AREAS.split(), "proposals", "decoding", "assorted", "losses", "matrices", "statistics"]
each_model = pytest.mark.parametrize(("kind", "name"), [*itertools.product(SUFFIXES, NAMES), ("pir", "since_paddle_3")])


@pytest.fixture(autouse=True)
def interpreter():
    """These tests are of the translation. The predictor's tests run native code."""
    with backend("reference"):
        yield


@each_model
def test_frozen_model_agrees_with_paddle(kind, name, tmp_path):
    path = operator_model(kind, name, tmp_path)
    inputs, expected = example(path)
    assert_agree(inference.create_predictor(inference.Config(path)).run(inputs), expected)


@each_model
def test_program_with_unknown_sizes_agrees_with_paddle(kind, name, tmp_path):
    path, executor = operator_model(kind, name, tmp_path), static.Executor()
    inputs, expected = example(path)
    program, names, outputs = static.load_inference_model(path, executor)
    assert_agree(executor.run(program, dict(zip(names, inputs)), outputs), expected)


def legacy(name, inputs, result="Out", **attrs):
    """Run one operation as old versions of Paddle stored it."""
    program = StoredProgram(is_legacy=True, outputs=[Port("y", "y")], inputs=[Port(key, key) for key in inputs])
    program.body = StoredBlock([StoredOp(name, {key: [key] for key in inputs}, {result: ["y"]}, attrs)])
    return Translator(program)([paddle.to_tensor(array) for array in inputs.values()], {})[0].numpy()


X = np.arange(24, dtype="float32").reshape(1, 2, 3, 4) - 10
W = np.arange(12, dtype="float32").reshape(4, 3)
CHANNELS = np.array([2, 3], "float32")
OLD_OPERATIONS = [
    ("elementwise_mul", {"X": X, "Y": CHANNELS}, {"axis": 1}, X * CHANNELS[:, None, None]),
    ("elementwise_div", {"X": np.array([7, -7]), "Y": np.array([2, 2])}, {}, [3, -3]),
    ("matmul", {"X": X, "Y": W.T}, {"transpose_Y": True, "alpha": 0.5}, X @ W / 2),
    ("mul", {"X": X, "Y": W}, {"x_num_col_dims": 3}, X @ W),
    ("flatten2", {"X": X}, {"axis": 2}, X.reshape(2, 12)),
    ("expand", {"X": W}, {"expand_times": [2, 1]}, np.tile(W, (2, 1))),
    ("relu6", {"X": X}, {"threshold": 4.0}, X.clip(0, 4)),
    ("round", {"X": np.array([0.5, -2.5, 1.2], "float32")}, {}, [1, -3, 1]),
    ("lookup_table", {"Ids": np.array([[3], [0]]), "W": W}, {"padding_idx": 0}, [W[3], [0, 0, 0]]),
    ("cumsum", {"X": W[1]}, {"axis": 0, "exclusive": True, "reverse": True}, [9, 5, 0]),
    (
        "pad2d",
        {"X": X},
        {"paddings": [1, 0, 0, 2], "mode": "edge"},
        np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 2)], "edge"),
    ),
    ("nearest_interp", {"X": X}, {"scale": 2.0, "align_corners": True}, X[:, :, [0, 0, 1, 1, 2, 2]].repeat(2, 3)),
    ("affine_channel", {"X": X, "Scale": CHANNELS, "Bias": CHANNELS}, {}, (X + 1) * CHANNELS[:, None, None]),
    ("fill_constant", {}, {"shape": [1], "dtype": 3, "value": 1.0, "str_value": str(2**60 + 1)}, [2**60 + 1]),
]


@pytest.mark.parametrize(
    ("name", "inputs", "attrs", "expected"), OLD_OPERATIONS, ids=[row[0] for row in OLD_OPERATIONS]
)
def test_operations_of_older_versions(name, inputs, attrs, expected):
    np.testing.assert_array_equal(legacy(name, inputs, **attrs), expected)


def outputs_of(ops, outputs, **inputs):
    """Run PIR operations, each given as its name, its operands, its result and its attributes."""
    body = [StoredOp(name, positional(*names.split()), positional(result), attrs) for name, names, result, attrs in ops]
    program = StoredProgram(
        body=StoredBlock(body), inputs=[Port(n, n) for n in inputs], outputs=[Port(n, n) for n in outputs.split()]
    )
    return [tensor.tolist() for tensor in Translator(program)(list(map(paddle.to_tensor, inputs.values())), {})]


def test_synchronized_batch_norm_leaves_its_input_alone():
    ops = [("sync_batch_norm_", "x one one one one", "y", {"epsilon": 3.0})]
    assert outputs_of(ops, "x y", x=[[5.0]], one=[1.0]) == [[[5]], [[3]]]


def test_the_result_of_assigning_is_the_target_and_not_the_source():
    ops = [("assign_out_", "a target", "result", {}), ("assign_out_", "b result", "again", {})]
    assert outputs_of(ops, "a target again", a=[1], b=[2], target=[0]) == [[1], [2], [2]]


def test_errors_name_the_operation():
    with pytest.raises(FormatError, match="cannot run: 'warp_drive'"):
        legacy("warp_drive", {"X": X})
    with pytest.raises(FormatError, match="operation 'transpose2'"):
        legacy("transpose2", {"X": X}, axis=[0, 0, 1, 2])


def test_a_huge_computed_tensor_is_refused_before_it_exists():
    fill = StoredOp("full", {}, {0: ["y"]}, {"shape": [2**20, 2**19], "value": 1.0, "dtype": paddle.float32})
    program = StoredProgram(
        body=StoredBlock([fill]), types={"y": StoredTensor(paddle.float32, (-1, -1))}, outputs=[Port("y", "y")]
    )
    with pytest.raises(FormatError, match="larger than the limit"):
        trace(lambda: Translator(program)([], {}), [])
