"""Statements that neural networks are made of. Each maker gives an expression, or statements that assign OUT."""

import math

from support.random_graphs.draft import CHANNELS, SIDES, Unsuitable


def normalized(draft, x, rank):
    axis, kind = draft.random.randrange(rank), draft.pick(["softmax", "layer", "batch", "group"])
    if kind == "softmax":
        return draft.pick(
            [f"F.softmax({x}, {axis}) * 4", f"F.log_softmax({x}, {axis})", f"F.normalize({x}, axis={axis})"]
        )
    count = draft.size(x, -1 if kind == "layer" else 1)
    affine = f"weight={draft.weight(count)}, bias={draft.weight(count)}, epsilon=0.01"
    if kind == "layer":
        return f"F.layer_norm({x}, [{count}], {affine})"
    if kind == "group":
        return f"F.group_norm({x}, {draft.pick([1, 2, count])}, {affine})"
    statistics = f"paddle.full([{count}], 0.1, {x}.dtype), paddle.full([{count}], 1.5, {x}.dtype)"
    return f"F.batch_norm({x}, {statistics}, {affine}, training={draft.mode != 'predictor' and draft.chance(0.7)})"


def product(draft, x, rank):
    width, kind = draft.pick(SIDES), draft.pick(["linear", "linear", "tied", "left", "gram", "two", "lanes"])
    if kind == "lanes":
        w = draft.weight(draft.size(x, 1), draft.pick(SIDES[:6]), *[draft.size(x, axis) for axis in range(2, rank)])
        return f"paddle.einsum('bi...,io...->bo...', {x}, {w}) * {draft.size(x, 1) ** -0.5:.2}"
    if kind == "gram":
        return f"paddle.matmul({x}, {draft.like(x, False)}, transpose_{draft.pick('xy')}=True) * 0.1"
    depth = draft.size(x, -2 if kind == "left" else -1)
    if kind == "left":
        return f"paddle.matmul({draft.weight(width, depth, fan_in=depth)}, {x})"
    w = draft.weight(depth, width, fan_in=depth)
    if kind == "tied":
        return f"paddle.matmul(paddle.tanh({x} @ {w}), {w}, transpose_y=True) + {x}"
    if kind == "two":
        return f"{x} @ {w} + {draft.like(x, False)} @ {draft.pick([w, draft.weight(depth, width, fan_in=depth)])}"
    return f"F.linear({x}, {w}, {draft.weight(width)})"


def attended(draft, x, rank):
    if rank != 4:
        raise Unsuitable
    key, value = draft.like(x, False), draft.like(x, False)
    return f"F.scaled_dot_product_attention({x}, {key}, {value}, is_causal={draft.chance(0.5)})"


def _with_scalars(draft, x):
    """A predictor folds these into the convolution that follows."""
    return draft.pick([x, x, f"F.hardswish({x})", f"(F.hardswish({x}) * 0.75 + 0.25)", f"(0.5 - {x} / 2)"])


def convolved(draft, x, rank):
    if not 3 <= rank <= 5:
        raise Unsuitable
    sides, is_last = "DHW"[5 - rank :] if rank > 3 else "L", draft.chance(0.2)
    channels = draft.size(x, -1 if is_last else 1)
    is_plain = draft.chance(0.8 if channels >= 48 else 0.3)  # wide plain ones are those that Winograd's method takes
    groups = 1 if is_plain else draft.pick([n for n in (1, 2, 3, 4, channels) if channels % n == 0])
    filters = groups * draft.pick(
        [1, 1, 2, 5] if groups > 1 else CHANNELS[-3:] if is_plain and channels >= 48 else CHANNELS
    )
    window, stride, dilation, padding = (
        [draft.pick(plain if is_plain else other) for _ in sides]
        for plain, other in [
            ([3, 3, 3, 1], [1, 2, 3, 4, 5]),
            ([1], [1, 2, 3]),
            ([1], [1, 1, 2]),
            ([1, 1, 0, 2], [0, 1, 2, 3]),
        ]
    )
    fan_in, is_transposed = channels // groups * math.prod(window), draft.chance(0.25)
    shape = (channels, filters // groups) if is_transposed else (filters, channels // groups)
    return (
        f"F.conv{rank - 2}d{'_transpose' * is_transposed}({_with_scalars(draft, x)}, "
        f"{draft.weight(*shape, *window, fan_in=fan_in)}, "
        f"{draft.weight(filters) if draft.chance(0.6) else None}, stride={stride}, padding={padding}, "
        f"dilation={dilation}, groups={groups}, data_format={f'N{sides}C' if is_last else f'NC{sides}'!r})"
    )


def depthwise(draft, x, rank):
    """Channels come last, so that windows slide. An input of few rows is lower than its window."""
    if rank != 4:
        raise Unsuitable
    channels, height, width = draft.size(x, 1), draft.pick([3, 5]), draft.pick([3, 5, 5])
    rows, stride = draft.pick([":", ":", ":1", ":2", ":3"]), [draft.pick([1, 1, 2]) for _ in "hw"]
    w = draft.weight(channels, 1, height, width, fan_in=height * width)
    geometry = f"stride={stride}, padding={[height // 2, draft.pick([0, width // 2])]}, groups={channels}"
    return f"F.conv2d({_with_scalars(draft, f'{x}[:, :, {rows}]')}, {w}, {geometry})"


def rescaled(draft, x, rank):
    """Windows that do not overlap, perhaps followed by an upsampling, which then has the convolution's layout."""
    if rank != 4:
        raise Unsuitable
    channels, filters, window = draft.size(x, 1), draft.pick(CHANNELS[:7]), [draft.pick([1, 2, 3]) for _ in "hw"]
    if draft.chance(0.5):
        w = draft.weight(channels, filters, *window, fan_in=channels)
        return f"F.conv2d_transpose({x}, {w}, stride={window}, padding={draft.pick([0, 0, 1])})"
    w = draft.weight(filters, channels, *window, fan_in=channels * math.prod(window))
    return f"F.interpolate(F.conv2d({x}, {w}, stride={window}), scale_factor={draft.pick([2, 3])})"


def narrow_product(draft, x, rank):
    """The weight holds whole numbers, and is joined from two so that it is stored in its narrow type."""
    depth, dtype = draft.size(x, -1), draft.pick(["int8", "float16", "bfloat16"])
    parts = [draft.leaf("x", [[depth, draft.pick(SIDES)]] * 3, limits=[15] * 3) for _ in "ab"]
    narrow = ", ".join(f"({part} - 7).astype('{dtype}')" for part in parts)
    rows = draft.pick([x, x, f"{x}.reshape([-1, {depth}])[:1]"])
    return f"{rows} @ paddle.concat([{narrow}], 1).astype({x}.dtype) * {0.25 * depth**-0.5:.2}"


def pooled(draft, x, rank):
    if not 3 <= rank <= 5:
        raise Unsuitable
    if draft.chance(0.3):
        return f"F.adaptive_{draft.pick(['avg', 'max'])}_pool{rank - 2}d({x}, {draft.pick([1, 2, 3, 7])})"
    geometry = f"{draft.pick([2, 3])}, {draft.pick([1, 2, 3])}, {draft.pick([0, 1])}, ceil_mode={draft.chance(0.3)}"
    return f"F.{draft.pick(['avg', 'max'])}_pool{rank - 2}d({x}, {geometry})"


def resized(draft, x, rank):
    if rank != 4:
        raise Unsuitable
    target = draft.pick(["scale_factor=2", "scale_factor=0.5", "scale_factor=1.5", "size=[9, 14]"])
    return draft.pick([
        f"F.interpolate({x}, {target}, mode={draft.pick(['nearest', 'bilinear', 'bicubic'])!r})",
        f"F.pad({x}, [1, 2, 2, 0], mode={draft.pick(['reflect', 'replicate', 'circular'])!r})",
        f"F.unfold({x}, [2, 3], strides=2, paddings=1)",
    ])  # fmt: skip
