import numpy as np
from ops.harness import Call, OpCase, bools, floats, ints

import oarlock as paddle

SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, 1.0], "float32")
COMPARISONS = {"equal": np.equal, "not_equal": np.not_equal, "less_than": np.less, "less_equal": np.less_equal}
COMPARISONS |= {"greater_than": np.greater, "greater_equal": np.greater_equal}
NEAR = [
    Call(np.float32([1, 100, 0]), np.float32([1.05, 101, 1e-9]), 0.02),
    Call(SPECIAL[:, None], SPECIAL),
    Call(SPECIAL, SPECIAL, equal_nan=True),
    Call(floats(0), floats(0)),
]

CASES = [
    *[
        OpCase(
            getattr(paddle, name),
            expected,
            samples=[Call(SPECIAL[:, None], SPECIAL), Call(ints(3, 4, high=3), ints(4, high=3)), Call(ints(5), 4.5)],
            rejects=[(Call(floats(2), floats(3)), ValueError, "not broadcast")],
        )
        for name, expected in COMPARISONS.items()
    ],
    *[
        OpCase(getattr(paddle, name), getattr(np, name), [Call(bools(4, 3), bools(3)), Call(SPECIAL[:, None], SPECIAL)])
        for name in ("logical_and", "logical_or", "logical_xor")
    ],
    *[
        OpCase(
            getattr(paddle, name),
            getattr(np, name),
            samples=[Call(ints(4, 3, low=-9), ints(3)), Call(bools(4), bools(4))],
            rejects=[(Call(floats(2), floats(2)), TypeError, "float32 is not supported")],
        )
        for name in ("bitwise_and", "bitwise_or", "bitwise_xor")
    ],
    OpCase(paddle.logical_not, np.logical_not, [Call(SPECIAL), Call(bools(3))]),
    OpCase(paddle.bitwise_not, np.bitwise_not, [Call(ints(3, dtype="uint8")), Call(bools(3))]),
    OpCase(paddle.isclose, np.isclose, NEAR),
    OpCase(paddle.allclose, np.allclose, NEAR),
    OpCase(
        paddle.equal_all,
        expected=np.array_equal,
        samples=[
            Call(np.ones(2), np.ones(3)),
            Call(np.ones(2), np.ones(2)),
            Call(SPECIAL, SPECIAL),
            Call(ints(), ints(1)),
        ],
    ),
    OpCase(paddle.is_empty, lambda x: x.size == 0, [Call(floats(2, 0)), Call(floats())]),
]
