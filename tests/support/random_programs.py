"""Writes a random Python function from a seed.

Every variable keeps one kind of shape, so any statement may follow any other: `a`, `b` and `c` are [n, 3],
`u` and `v` are [3], `s` is a scalar, `k` is a Python int and `rows` is a list of [3] tensors.
Conditions compare with odd thresholds, so that rounding does not decide them.
"""

import random

HEAD = """\
def program(x, y, z, count, batch):
    a, b, c = x * 1.5, x - y, z
    u, v, s = y + 0.25, y * state.scale, y.sum()
    k, rows = count, [y * 0.5]
"""
HELPERS = """
def damped(t, limit):
    if t.sum() > limit:
        return t * 0.5
    return t + OFFSET


def remembered(t):
    if t not in state.memo:
        state.memo[t] = paddle.sin(t).detach()
    return state.memo[t]


def gain_of(batch):
    return batch["gain"]


class Sized:
    def __init__(self, t):
        self.rows = t.shape[0]
"""

# Each capital in braces stands for an expression or a variable of one kind; see `ProgramWriter.__getitem__`.
EXPRESSIONS = {
    "M": [
        "({M} + {M})",
        "({M} - {R})",
        "({M} * {R})",
        "({M} * {S})",
        "({M} * {N})",
        "paddle.tanh({M})",
        "(-{M})",
        "paddle.where({m} > 0.137, {M}, {M})",
        "({M} - {m}.mean(1, keepdim=True))",
        "paddle.flip({M}, [0])",
        "({M} / {m}.shape[0])",
        "damped({M}, 0.319)",
        "({M} if {C} else {M})",
        "({m}.detach() + {M})",
    ],
    "R": [
        "({R} + {R})",
        "({R} * {R})",
        "({R} - {N})",
        "{M}.sum(0)",
        "({m}[0] + {R})",
        "({m}[-1] * {N})",
        "paddle.sin({R})",
        "({R} * state.weight)",
        "({R} + state.buffer)",
        "(rows[-1] + {R})",
        "damped({R}, -0.213)",
        "paddle.stack(rows).mean(0)",
        "({R} + paddle.rand([3], 'float64'))",
        "({r}[::-1] + {R})",
        "state.padding({R}.reshape([1, 1, 3])).flatten()[:3]",
        "state.steps[1:][0]({R})",
        "paddle.nn.Tanh()({R} + state.holder.hidden)",
        "({R} + state.twin['latest'] * state.kept[0])",
    ],
    "S": ["{M}.mean()", "{R}.sum()", "({S} + {S})", "({r}[1] * {S})", "paddle.cos({S})", "({r}[k % 3] + {N})"],
}
NUMBERS = [
    *["0.5", "-1.25", "2", "state.scale", "OFFSET", "config['gain']", "k", "len(rows)"] * 3,
    *["sum(state.gains)", "state.readonly['gain']", "(state.level * 0.5)", "state.settings.gain", "state.slotted.gain"],
    *["(x.shape[0] >> 1)", "(~x.size(0) * 0.25)", "(x.shape.numel() % 4)", "divmod(5, x.shape[0])[1]", "Sized(x).rows"],
    *["batch['gain']", "batch.get('epoch', 0)", "gain_of(batch)", "gain_of({**batch})", "len(batch)"],
    *[
        "('gain' in batch)",
        "max(batch.values())",
        "[batch][0]['epoch']",
        "(batch if s > 0.0731 else {**batch, 'gain': 0.5})['gain']",
    ],
]
OPAQUE = ["{r} = {R} * state.raw[0]", "{r} = {R} * float(state.vectorized(2.0))"]
CONDITIONS = [
    *["{S} > 0.0731", "{S} < 0.4177", "{r}[0] > -0.1093"] * 3,
    "({m} > 0.7713).any()",
    "not ({C})",
    "({C}) and ({C})",
    "({C}) or ({C})",
    "state.flag",
    "k % 2 == 0",
    "k > 2",
    "{m}.shape[0] > 2",
    "len(rows) > 2",
]
ASSIGNMENTS = [
    *["{m} = {M}", "{r} = {R}", "s = {S}"] * 3,
    "{m} += {R}",
    "{r}, {r} = {R}, {R}",
    "s = (state.flag and {S}) + s * 0.5",
    "k += 1",
    "k = k * 2 % 5",
    "rows.append({R} * 1.0)",
    "rows.append({r})",
]
ALIASES = [
    "{m} = {m}",
    "{r} = {m}[0]",
    "{r} = {m}[-1]",
    "{m} = {m}.reshape([-1, 3])",
    "{m} = {m}.t().t()",
    "s = {r}[2]",
]
WRITES = [
    "{m}[0] = {R}",
    "{m}[:, 1] = {S}",
    "{m}[1:, :2] = {N}",
    "{r}[k % 3] = {S}",
    "{m}.add_({R})",
    "{r}.scale_(0.5)",
    "{m}[-1].subtract_({R})",
    "{m}.reshape([-1])[2] = {S}",
    "{m}.t()[0] = {S}",
    "{r}[1] += {S}",
    "state.buffer.add_({R}.detach() * 0.1)",
    "state.buffer[0] = {S}.detach()",
]
LIST_EDITS = [
    "rows.reverse()",
    "rows.insert(k % 3, {R} * 1.0)",
    "rows.append({R} * 1.0); {r} = rows.pop() * 1.0",
    "rows = rows[::-2]",
    "rows = rows[-2:]",
]
EFFECTS = [
    "state.calls += 1",
    "state.log.append(k)",
    "state.log.append(float({S}))",
    "state.last = {R}.detach() * 1.0",
    "state.sized.append(Sized({m}))",
]
REPEATED_EFFECTS = [
    "state.holder.hidden = {R}.detach() * 0.5",
    "state.holder.rows = {m}.shape[0]",
    "state.table['latest'] = {R}.detach() * 0.5",
    "state.kept[0] = {R}.detach() * 0.5",
    "state.holder.batch = batch; s = s * state.holder.batch['gain']",
    "batch['gain'] = 0.375",
    "state.kept.append({R}); {r} = state.kept.pop() * 1.0",
    "state.reported = {S}.item() * 2 + 1",
    "{r} = remembered({r}) + remembered(u); state.memo = {{}}",
    "{r} = {r} + remembered(v); state.memo.clear()",
    "{r} = {r} + state.holder.buffers()[0]",
]
VARIABLES = {"m": "abc", "r": "uv"}
RESULTS = ["return {m}, {r}, s", "return {M}, {R}, {S}", "return {m}, paddle.stack(rows).sum(0), s * k"]
TAGGED = "s = {S} * 1.0; s.level = k; return {m}, {r}, s"


class ProgramWriter:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.depth = self.loops = 0
        # Each program leaves some features out, so that the others meet more often and it can be one graph.
        chances = [(ALIASES, 0.5), (WRITES, 0.6), (EFFECTS, 0.25), (LIST_EDITS, 0.25), (OPAQUE, 0.08)]
        chances.append((REPEATED_EFFECTS, 0.4))
        self.simple = [ASSIGNMENTS, *[group for group, chance in chances if self.random.random() < chance]]
        self.branching = self.random.choice([0.0, 0.25, 0.35, 0.45])

    def __getitem__(self, kind):
        if kind in VARIABLES:
            return self.random.choice(VARIABLES[kind])
        if kind == "N":
            return self.random.choice(NUMBERS)
        if kind == "C":
            return self.filled(CONDITIONS)
        if self.random.random() < 0.2 + 0.35 * (self.depth - 1):
            return "s" if kind == "S" else self[kind.lower()]
        return self.filled([text for text in EXPRESSIONS[kind] if self.branching or not _branches(text)])

    def filled(self, templates):
        self.depth += 1
        text = self.random.choice(templates).format_map(self)
        self.depth -= 1
        return text

    def block(self, most, nesting, in_loop):
        return [line for _ in range(self.random.randint(1, most)) for line in self.statement(nesting, in_loop)]

    def statement(self, nesting, in_loop):
        if nesting == 2 or self.random.random() >= self.branching:
            return [self.filled(self.random.choice(self.simple))]
        return self.branch(nesting, in_loop) if self.random.random() < 0.5 + 0.3 * in_loop else self.loop(nesting)

    def branch(self, nesting, in_loop):
        body = self.block(2, nesting + 1, in_loop)
        if self.random.random() < 0.3 + 0.4 * in_loop:
            body.append(self.filled(["break", "continue"] * 3 * in_loop + RESULTS))
        lines = [f"if {self['C']}:", *_indented(body)]
        if self.random.random() < 0.5:
            lines += [self.filled(["else:", "else:", "elif {C}:"]), *_indented(self.block(2, nesting + 1, in_loop))]
        return lines

    def loop(self, nesting):
        self.loops += 1
        i = f"i{self.loops}"
        header = self.random.choice(
            [
                [f"for {i} in range(2):"],
                [f"for {i} in range(count):"],
                [f"for {i} in range((y > 0).sum()):"],
                [f"for {i} in x:", f"    u = u + {i}"],
                [f"{i} = 0", f"while {i} < 3 and ({self['C']}):", f"    {i} += 1"],
                [f"{i} = y[0].abs()", f"while {i} < 1.3117:", f"    {i} = {i} + 0.5"],
            ]
        )
        return [*header, *_indented(self.block(3, nesting + 1, True))]


def _branches(template):
    return "damped" in template or " if " in template


def _indented(lines):
    return [f"    {line}" for line in lines]


def source_of(seed):
    writer = ProgramWriter(seed)
    body = [*writer.block(3, 0, False), *writer.block(2, 0, False), writer.filled([*RESULTS * 2, TAGGED])]
    return HEAD + "\n".join(_indented(body)) + "\n" + HELPERS
