"""Every row of the op table, saved with its first sizes unknown, gives its expected results when it is read back."""

import collections
import io
import os

import pytest
from ops import harness

import oarlock as paddle
from oarlock.core import pytree
from oarlock.core.errors import CaptureError
from oarlock.core.recording import trace
from oarlock.formats.models import parse_program, parse_weights
from oarlock.formats.pir_writer import to_json
from oarlock.formats.records import write_records
from oarlock.interop.export import Exporter, ExportError, export_model
from oarlock.interop.translation import Translator
from oarlock.ir.sizes import fresh_symbol

SAMPLES = None if os.environ.get("OARLOCK_TEST_EXHAUSTIVE") else 2
ROWS = [
    pytest.param(case, id=f"{file}.{case}")
    for file, module in harness.case_modules().items()
    for case in module.CASES
    if "interpreted" not in case.skip_modes
]
UNWRITABLE = """bin_of common_divisor incomplete_gamma_function log_determinant matrix_exponential mode_position
    pivoted_rows pseudo_inverse reinterpret split_exponent"""
UNWRITABLE_IN_ONNX = f"""{UNWRITABLE} cholesky complex cummax cummin cumprod digamma erfinv fft_c2r i0 i0e i1 i1e imag
    lgamma logcumsumexp nextafter polygamma real solve largest_in_bins pool_regions eig eigh gammaincc lu qr svd"""


def recorded(case, sample, *, symbolic):
    symbols = collections.defaultdict(fresh_symbol)
    types = [paddle.to_tensor(array).ir_type for array in sample.arrays]
    if symbolic:
        types = [t.with_shape([symbols[n] if n > 1 else n for n in t.shape[:1]] + list(t.shape[1:])) for t in types]

    def flat(*tensors):
        results = [leaf for leaf in pytree.leaves(sample.apply(case.op, tensors)) if leaf is not None]
        if not all(isinstance(result, paddle.Tensor) for result in results):
            pytest.skip("it does not return tensors")
        return results

    return trace(flat, types, [False] * len(types), outlives_python=True)


def exported(case, sample, exporter):
    try:
        block = recorded(case, sample, symbolic=sample is case.samples[0] and str(case) not in ("squeeze", "cross"))
    except CaptureError:  # such as unbinding an axis of unknown size
        block = recorded(case, sample, symbolic=False)
    return export_model(block, [f"x{number}" for number in range(len(sample.arrays))], [], exporter=exporter)


def is_refusal_of(error, names):
    return str(error).partition("cannot write ")[2].split()[0] in names.split() or "of a complex" in str(error)


@pytest.mark.parametrize("case", ROWS)
def test_saved_row_loads_back(case):
    for sample in case.samples[:SAMPLES]:
        try:
            program, weights = exported(case, sample, Exporter())
        except ExportError as error:
            assert is_refusal_of(error, UNWRITABLE)
            continue
        stream = io.BytesIO()
        write_records(stream, [weights[weight.name] for weight in program.saved_weights()])
        program = parse_program(to_json(program), "model.json")
        weights = parse_weights(program, io.BytesIO(stream.getvalue()), "model.pdiparams")
        tensors = [paddle.to_tensor(array) for array in sample.arrays]
        results = Translator(program)(tensors, {name: paddle.to_tensor(array) for name, array in weights.items()})
        harness.assert_matches(case, sample, results)


@pytest.mark.parametrize("case", ROWS)
def test_row_runs_in_onnx_runtime(case):
    from support.onnx_models import run_onnx

    from oarlock.interop.onnx import OnnxExporter, to_onnx

    sample, exporter = case.samples[0], OnnxExporter()
    if any(array.dtype.name in ("float64", "bfloat16") for array in sample.arrays):
        pytest.skip("ONNX Runtime has few kernels for this dtype")
    try:
        model = to_onnx(exported(case, sample, exporter), exporter.origins, 18)
    except ExportError as error:
        assert is_refusal_of(error, UNWRITABLE_IN_ONNX)
        return
    results = run_onnx(model.SerializeToString(), *sample.arrays)
    harness.assert_matches(case, sample, [paddle.to_tensor(result) for result in results])
