import numpy as np
from ops.harness import Call, OpCase, floats, ints

import oarlock as paddle

CASES = [
    OpCase(
        paddle.flip,
        expected=np.flip,
        samples=[Call(floats(3, 4), 1), Call(floats(0, 2), axis=0), Call(ints(2, 3), [0, -1])],
        rejects=[(Call(floats(3), 2), ValueError, "axis 2 is out of range")],
    ),
    OpCase(paddle.split, expected=np.split, samples=[Call(floats(3, 4), 2, 1)]),
    OpCase(paddle.exp, expected=np.exp, samples=[Call(floats(3, 4))]),
]
