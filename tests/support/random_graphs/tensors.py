"""Statements on tensors in general. Each maker gives an expression, or statements that assign OUT."""

import math

from support.random_graphs.draft import SIDES, Unsuitable

UNARY = [
    "F.relu(#)", "F.gelu(#)", "F.silu(#)", "paddle.tanh(#)", "F.sigmoid(#)", "F.hardswish(#)",
    "F.leaky_relu(#,0.1)", "F.softplus(#)", "F.elu(#)", "paddle.sin(#)", "paddle.abs(#)", "(-#)", "(#*0.5+1)",
    "(#*#)", "paddle.exp(-#*#)", "paddle.log1p(#*#)", "paddle.rsqrt(#*#+1)", "(1/(#*#+1))",
    "paddle.clip(#,-0.7,0.9)", "paddle.erf(#)", "(#-#.detach()*0.5)", "F.mish(#)", "(#*(#>0.1).astype(#.dtype))",
    "#.astype('float64').astype(#.dtype)", "(#+(#*3).astype('int32').astype(#.dtype))",
    "paddle.where(#>0.2,#,#*0.25)", "paddle.asinh(#)", "paddle.atan(#)", "paddle.log2(#*#+1)", "((#*#+1)**0.3)",
    "paddle.acos(F.sigmoid(#)*0.8)", "paddle.sinh(paddle.sin(#))",
]  # fmt: skip
BINARY = [
    "A + B",
    "A + B",
    "A - B",
    "A * B",
    "A / (B * B + 1)",
    "paddle.maximum(A, B + 0.01)",
    "paddle.where(B > 0.1, A, B)",
]


def unary(draft, x, rank):
    return draft.pick(UNARY).replace("#", x)


def binary(draft, x, rank):
    a, b = draft.random.sample([x, draft.like(x)], 2)
    return draft.pick(BINARY).replace("A", a).replace("B", b)


def transposed(draft, x, rank):
    return f"{x}.transpose({draft.random.sample(range(rank), rank)})"


def reshaped(draft, x, rank):
    axis, factor = draft.random.randrange(rank), draft.pick([2, 3, 4])
    split = f"[*{x}.shape[:{axis}], {draft.pick([f'{factor}, -1', f'-1, {factor}'])}, *{x}.shape[{axis + 1}:]]"
    return draft.pick([
        f"{x}.flatten({axis}, {axis + 1})", f"{x}.reshape({split})", f"{x}.reshape({x}.shape[::-1])",
        f"{x}.unsqueeze({axis})", f"paddle.tile({x}, {[draft.pick([1, 1, 2]) for _ in range(rank)]})",
        f"{x}.unsqueeze(0).expand([{factor}, *{x}.shape])", f"F.pixel_shuffle({x}, 2)", f"F.channel_shuffle({x}, 2)",
        f"paddle.repeat_interleave({x}, 2, {axis})",
    ])  # fmt: skip


def sliced(draft, x, rank):
    axis = draft.random.randrange(rank)
    return draft.pick([f"{x}[{draft.key(rank)}]"] * 4 + [
        f"paddle.roll({x}, {draft.pick([-3, 1, 2])}, {axis})", f"paddle.flip({x}, [{axis}])", f"paddle.tril({x})",
        f"a, b = paddle.chunk({x}, 2, {axis})\nOUT = a * F.sigmoid(b)", f"paddle.diff({x}, axis={axis})",
        f"F.pad({x}, {[draft.random.randrange(3) for _ in range(2 * rank)]}, value=0.5)",
    ])  # fmt: skip


def written(draft, x, rank):
    key, other = draft.key(rank), draft.like(x, may_broadcast=False)
    return f"OUT = {x} * 1.5\n" + draft.pick([
        f"OUT[{key}] = {other}[{key}]", f"OUT[{key}] += {other}[{key}]", f"OUT[{key}] = 0.25",
        "OUT[1:] = OUT[:-1] * 0.5", "OUT[..., :-1] = OUT[..., 1:].clone()", f"OUT.add_({other})",
        f"OUT[{other} > 0.3] = -1.0", f"OUT[{key}] = paddle.flip(OUT[{key}], [0])",
    ])  # fmt: skip


def joined(draft, x, rank):
    parts = ", ".join(draft.random.sample([x, draft.like(x, False), unary(draft, x, rank)], draft.pick([2, 3])))
    return f"paddle.{draft.pick(['concat', 'concat', 'stack'])}([{parts}], {draft.random.randrange(rank)})"


def reduced(draft, x, rank):
    axes = sorted(draft.random.sample(range(rank), draft.random.randint(1, rank)))
    function = draft.pick(["mean", "mean", "sum", "amax", "amin", "logsumexp", "var"])
    if draft.chance(0.6):
        return f"{x} {draft.pick('-*+')} paddle.{function}({x}, {axes}, keepdim=True)"
    return f"paddle.{function}({x}, {axes}, keepdim={draft.chance(0.5)})"


def indexed(draft, x, rank):
    axis = draft.random.randrange(rank)
    limits = [shape[axis] for shape in draft.shapes(x)]
    if draft.chance(0.3):
        return f"paddle.take_along_axis({x}, {draft.leaf('x', draft.shapes(x), limits=limits)}, {axis})"
    if draft.chance(0.3):
        rows = draft.pick([5, 2000])
        ids = draft.leaf("x", [shape[:-1] for shape in draft.shapes(x)], limits=[rows] * 3)
        return f"{x} + F.embedding({ids}, {draft.weight(rows, draft.size(x, -1))})"
    is_many = axis == 0 and rank > 1 and draft.chance(0.5)  # enough rows for threads to share the scatter
    counts = [(1 << 16) * shape[0] // math.prod(shape) + 1 for shape in draft.shapes(x)]
    index = draft.leaf("x", [[n] for n in counts] if is_many else [[draft.pick(SIDES[:9])]] * 3, limits=limits)
    chosen = f"paddle.index_select({x}, {index}, {axis})"
    return draft.pick([chosen, f"paddle.index_add({x}, {index}, {axis}, paddle.sin({chosen}))"])


def scanned(draft, x, rank):
    axis = draft.random.randrange(rank)
    return draft.pick([
        f"paddle.cumsum({x}, {axis}) * 0.2", f"paddle.sort({x}, {axis}, stable=True)",
        f"paddle.take_along_axis({x}, paddle.argmax({x}, {axis}, keepdim=True), {axis})",
        f"{x} + paddle.masked_select({x}, {x} > 0.1).sum() * 0.001",
        f"paddle.topk({x}, 2, {axis}, largest={draft.chance(0.5)})[0]",
    ])  # fmt: skip


def recurred(draft, x, rank):
    if rank < 2:
        raise Unsuitable
    depth = draft.size(x, -1)
    w = draft.weight(depth, depth, fan_in=4 * depth)
    new = draft.pick([f"c[0] @ {w} + s[0]", f"c[0] @ {w}.T * c[1] + s[0]", f"c[1] * s[0] + {w}[0]"])
    step = f"lambda c, s: ([paddle.tanh({new}), c[0]], [{draft.pick(['c[0]', 'c[1] * s[0]'])}])"
    return f"finals, rows = scan({step}, [{x}[0], {x}[-1]], [{x}], {draft.chance(0.5)})\nOUT = rows[0] + finals[0]"


def filtered(draft, x, rank):
    axis, norm = draft.random.randrange(rank), "norm='ortho'"
    spectrum = draft.pick([
        f"paddle.fft.rfft({x}, axis={axis}, {norm})", f"paddle.fft.rfft2({x}, {norm})",
        f"paddle.fft.ifft(paddle.complex({x}, {draft.like(x, False)}), axis={axis}, {norm})",
    ]) + draft.pick(["", f"[{draft.key(rank)}]", "[..., :3]"])  # fmt: skip
    mixed = draft.pick(["z", "z * z.conj() * 0.1 + z", "z / (z.abs() + 1j + 1)", "paddle.exp(z.real() * 1j)"])
    back = draft.pick(
        ["#.imag()", f"paddle.fft.irfft(#, {draft.pick(SIDES)}, {norm})", f"paddle.fft.fft(#, {norm}).real()"]
    )
    return f"z = {spectrum}\nOUT = {back.replace('#', f'({mixed})')}"


def controlled(draft, x, rank):
    other, iterations = draft.like(x, False), draft.leaf("x", [[]] * 3, limits=[4] * 3)
    if draft.chance(0.4):
        return f"if {iterations} > 1:\n    OUT = {unary(draft, x, rank)}\nelse:\n    OUT = {x} * {other}"
    depth = draft.size(x, -1)
    new = draft.pick([f"OUT @ {draft.weight(depth, depth, fan_in=depth)} + last", "paddle.flip(OUT, [0]) * last"])
    return (
        f"OUT, last = {x} * 0.5, {other} * 0.5\nfor _ in range({iterations}):\n    OUT, last = paddle.tanh({new}), OUT"
    )


def resized_by_its_sizes(draft, x, rank):
    """Sizes take part in arithmetic, slices and shapes, which makes them symbolic if they vary."""
    axis, other = draft.random.randrange(rank), draft.random.randrange(rank)
    n, m, at = f"{x}.shape[{axis}]", f"{x}.shape[{other}]", ":, " * axis
    along = [-1 if number == axis else 1 for number in range(rank)]
    return draft.pick([
        f"{x}[{at}: ({n} + 1) // 2]", f"{x}[{at}{n} // 3 :]", f"{x}[{at}{n} - 1]", f"{x}[{at}{m} % {n} :]",
        f"{x}[{at}:{m}]", f"{x}[{at}-{m} :: 2]", f"{x} / {n} * ({m} % 3 + 1)", f"paddle.roll({x}, {m}, {axis})",
        f"{x} + paddle.arange({n}).astype({x}.dtype).reshape({along}) / {n}", f"{x}.reshape([{n}, -1])",
        f"paddle.split({x}, [{n} // 2, -1], {axis})[1]", f"paddle.moveaxis({x}, {axis}, {other})",
        f"paddle.concat([{x}, {x}[{at}: {n} // 2]], {axis})", f"{x}.flatten().reshape(paddle.shape({x}))",
        f"{x}.mean({axis}, keepdim=True).expand_as({x})", f"{x}[{at}:1].squeeze({axis})",
        f"paddle.topk({x}, ({n} + 1) // 2, {axis})[0]", f"paddle.diagonal({x}, {draft.pick([-1, 0, 1])})",
        f"{x}[{at}: {n} // 2 * 2].unflatten({axis}, [-1, 2]).sum({axis + 1})",
        f"{x} + {x}[{at}: {n} // 8].sum({axis}, keepdim=True)",  # often a sum of nothing
        f"paddle.gather({x}, paddle.arange({n} - 1, -1, -2), {axis})",
    ])  # fmt: skip


def _view_of(draft, base, rank):
    order = draft.random.sample(range(rank), rank)
    return base + draft.pick([
        f"[{draft.key(rank)}]", f"[{draft.key(rank)}]", f"[{draft.key(rank)}][{draft.key(1)}]", ".reshape([-1])[1::2]",
        f".transpose({order})", f".transpose({order})[{draft.key(rank)}]", f".unsqueeze(0)[:, {draft.key(rank)}]",
    ])  # fmt: skip


def aliased(draft, x, rank):
    """Writes through a base and two views of it, each of which must then be seen through the others."""
    lines = [f"base = {x} * 1.5", *(f"{name} = {_view_of(draft, 'base', rank)}" for name in ("first", "second"))]
    for _ in range(draft.random.randint(1, 3)):
        target, source = draft.random.sample(["base", "first", "second"], 2)
        lines.append(draft.pick([
            f"{target}.scale_(0.5, 0.25)", f"{target}[{draft.key(1)}] = 0.75", f"{target}[...] = {target}.flip([0])",
            f"{target}.add_({source}.mean())", f"{target}[{draft.key(1)}] *= -0.5", f"{target}.clip_(-1.0, 1.2)",
        ]))  # fmt: skip
    return "\n".join([*lines, "OUT = " + draft.pick(["base * 1.0", "first + second.mean()", "base - first.mean()"])])
