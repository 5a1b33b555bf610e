"""No op guesses about an unknown size: whatever it is fed, a recording gives eager's answer or an error."""

import pytest
from ops import harness, varying
from support.modes import backend

import oarlock as paddle
from oarlock.core.errors import CaptureError

NEED_A_KNOWN_SIZE = {
    "a size counts axes or results": """crop empty gather_nd histogramdd ones pad reshape roll scatter_nd scatter_nd_add
        slice tile unbind unstack zeros""",
    "a size says what the other arguments mean": "flashmask_attention pca_lowrank svd_lowrank",
    "Python loops over a size": "combinations householder_product ormqr",
    "an attribute is computed from a size": """fractional_max_pool2d fractional_max_pool3d lstsq psroi_pool
        temporal_shift yolo_loss""",
}
"""Why a row may be refused while it is recorded."""
SAMPLES = {varying.converted: 1, varying.static_program: 3, varying.saved_model: 1}


def samples_of(case, record):
    samples = [sample for sample in case.samples if varying.applies_to(sample)]
    return samples if harness.EXHAUSTIVE else samples[: SAMPLES[record]]


@pytest.mark.parametrize(
    ("case", "sample", "record"),
    [
        pytest.param(case, sample, record, id=f"{file}.{case}-{number}-{record.__name__}")
        for file, module in harness.case_modules().items()
        for case in module.CASES
        for record in varying.RECORDERS
        for number, sample in enumerate(samples_of(case, record))
        if record.__name__ not in case.skip_modes
    ],
)
def test_any_sizes_give_eagers_answer(case, sample, record):
    if case.op is paddle.reshape and not sample.arrays[0].size and record is not varying.converted:
        pytest.skip("whether a 0 in the shape is a size depends on whether the tensor is empty")
    try:
        with backend("reference"):
            varying.check(case, sample, record)
    except CaptureError:
        reasons = [reason for reason, names in NEED_A_KNOWN_SIZE.items() if str(case) in names.split()]
        if not reasons or record is varying.converted:
            raise
        pytest.skip(reasons[0])
