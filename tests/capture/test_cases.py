"""Each `case_*` function in cases/ gives the figures measured from Paddle 3.3.1's eager mode, converted or not."""

import functools
import importlib
import json
from pathlib import Path

import pytest
from support.capture_kit import assert_same
from support.modes import as_hot_layer

import oarlock as paddle
from oarlock.core.errors import CaptureError

EXPECTED = json.loads((Path(__file__).parent / "cases" / "expected.json").read_text())
CONVERTERS = {
    "eager": lambda target, **options: target,
    "default": functools.partial(paddle.jit.to_static, full_graph=False),
    "full_graph": functools.partial(paddle.jit.to_static, full_graph=True),
    "compile": as_hot_layer,
}


@pytest.mark.parametrize("mode", CONVERTERS)
@pytest.mark.parametrize("case", EXPECTED)
def test_case(case, mode):
    module_name, name = case.split(".")
    module = importlib.import_module(f"capture.cases.{module_name}")
    try:
        found = getattr(module, name)(CONVERTERS[mode])
    except CaptureError as refusal:
        assert mode == "full_graph" and name in getattr(module, "NEEDS_GRAPH_BREAK", ())
        assert f"{module_name}.py" in str(refusal)
    else:
        assert_same(json.loads(json.dumps(found)), EXPECTED[case])
