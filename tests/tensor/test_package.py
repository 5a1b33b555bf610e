import subprocess
import sys
from pathlib import Path

import pytest

import oarlock as paddle


def test_every_listed_name_exists():
    assert [name for name in dir(paddle) if not hasattr(paddle, name)] == []


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="concat"):
        _ = paddle.concatt


def test_functions_are_found_in_paddles_modules():
    from oarlock.tensor.creation import tril
    from oarlock.tensor.manipulation import reshape_
    from oarlock.tensor.math import cumsum

    assert (tril, reshape_, cumsum) == (paddle.tril, paddle.reshape_, paddle.cumsum)
    with pytest.raises(AttributeError, match=r"paddle\.tensor\.math\.summ"):
        _ = paddle.tensor.math.summ


def test_batch():
    assert list(paddle.batch(lambda: range(5), 2)()) == [[0, 1], [2, 3], [4]]
    assert list(paddle.batch(lambda: range(5), 2, drop_last=True)()) == [[0, 1], [2, 3]]


def test_softmax_chooses_its_axis_by_rank():
    assert paddle.softmax(paddle.ones([2, 4]))[0, 0].item() == 0.25
    assert paddle.softmax(paddle.ones([2, 4, 4]))[0, 0, 0].item() == 0.5


def test_subpackages_load_on_first_use():
    code = "import sys, oarlock; assert 'oarlock.nn' not in sys.modules; oarlock.nn.Layer"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_stub_of_tensors_methods_is_current():
    generator = Path(__file__).parents[2] / "tools" / "tensor_stub.py"
    checked = subprocess.run([sys.executable, generator, "--check"], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr
