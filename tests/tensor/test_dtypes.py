import copy

import pytest
from support.modes import MODES

import oarlock as paddle


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize(
    ("dtype", "expected"),
    [(paddle.float8_e4m3fn, [1.125, -448, 448, 0.0]), (paddle.float8_e5m2, [1.0, -1024, 57344, 2.0**-14])],
)
def test_float8_rounds_and_saturates(mode, dtype, expected):
    x = paddle.to_tensor([[1.1, -1000.0], [float("inf"), 2.0**-14]])
    with mode as convert:
        assert convert(lambda x: x.astype(dtype).T.flatten().astype("float32")[[0, 2, 1, 3]])(x).tolist() == expected


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize(("dtype", "bits"), [(paddle.uint16, 16), (paddle.uint32, 32), (paddle.uint64, 64)])
def test_unsigned_integers_wrap_and_order(mode, dtype, bits):
    def compute(x):
        wrapped = x.astype(dtype) - 2
        return wrapped, wrapped // 2, wrapped > 9, wrapped.max().astype("float64")

    with mode as convert:
        results = convert(compute)(paddle.to_tensor([1.0, 7.0]))
    top = 2**bits - 1
    assert [result.tolist() for result in results] == [[top, 5], [top // 2, 2], [True, False], float(top)]


def test_the_name_uint16_still_stands_for_bfloat16():
    assert paddle.ones([1]).astype("uint16").dtype is paddle.bfloat16
    assert copy.deepcopy(paddle.uint16) is paddle.uint16
    assert paddle.ones([1]).astype(paddle.float8_e4m3fn).numpy().tolist() == [56]
