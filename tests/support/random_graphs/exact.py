"""Statements on integers and 16-bit floats.

They start from whole numbers, and use only operations that round once, so every mode must give the very same result.
"""

INTEGERS = ["uint8", "int8", "int16", "int32", "int64"]
HALVES = ["float16", "bfloat16"]
ON_ANY = [
    "a + b", "a - b", "a * b", "paddle.maximum(a, b)", "paddle.where(a > b, a, b + b)", "paddle.abs(a)",
    "paddle.flip(a, [AXIS])", "paddle.cumsum(a, AXIS).astype(b.dtype)", "a - paddle.amax(a, AXIS, keepdim=True)",
    "b + paddle.sum(a, AXIS, keepdim=True).astype(b.dtype)", "paddle.sort(a, AXIS)", "a * (a != b).astype(b.dtype)",
    "paddle.index_add(b, paddle.arange(a.shape[AXIS]) // 3, AXIS, a)", "paddle.roll(a, 1, AXIS) + b",
]  # fmt: skip
ON_INTEGERS = [
    "a // (b | 1)", "a % (b | 1)", "a // 3", "a % 5", "a & b", "a ^ ~b", "a << (b & 3)", "a >> (b & 3)", "a * a * a",
    "a.astype('OTHER').astype(b.dtype)", "paddle.sign(a)", "b + paddle.any(a > b, AXIS, keepdim=True).astype(b.dtype)",
]  # fmt: skip
ON_HALVES = ["paddle.floor(a / (paddle.abs(b) + 1))", "paddle.round(a * 0.25)", "paddle.ceil(paddle.sqrt(a.abs()))"]
LIMIT = 40


def _mixed_in(draft, x, rank, dtype, choices, step):
    a, b = (draft.leaf("x", draft.shapes(x), limits=[LIMIT] * 3) for _ in "ab")
    lines = [f"a, b = ({a} - {LIMIT // 2}).astype('{dtype}'), ({b} - {LIMIT // 2}).astype('{dtype}')"]
    for _ in range(draft.random.randint(1, 4)):
        expression = draft.pick(choices).replace("AXIS", str(draft.random.randrange(rank)))
        lines.append(step.format(expression.replace("OTHER", draft.pick(INTEGERS))))
    return "\n".join([*lines, f"OUT = {x} + (a.astype('int64') % 11).astype({x}.dtype) * 0.125"])


def integers(draft, x, rank):
    return _mixed_in(draft, x, rank, draft.pick(INTEGERS), ON_ANY + ON_INTEGERS, "a = {}")


def halves(draft, x, rank):
    """Clipping keeps the numbers finite, and their sums exact in float32."""
    return _mixed_in(draft, x, rank, draft.pick(HALVES), ON_ANY + ON_HALVES, "a = paddle.clip({}, -4096, 4096)")
