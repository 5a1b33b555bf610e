"""Random programs give the same values, gradients and effects in eager, in the interpreter and in native code.

OARLOCK_TEST_PROGRAMS and OARLOCK_TEST_FIRST_SEED choose the seeds. For a long run, which prints those that differ:

    PYTHONPATH=tests OARLOCK_TEST_PROGRAMS=20000 python tests/capture/test_random_programs.py

Use a recent Python for that: 3.11.2 itself miscompiles `u, u = a, b`, so its eager answer is the wrong one.
"""

import functools
import gc
import json
import linecache
import os
import sys
import time
import types
import warnings
from collections import Counter

import numpy as np
import pytest
from support.modes import as_hot_layer, backend
from support.random_programs import source_of

import oarlock as paddle
from oarlock.capture.restarts import DIFFERS
from oarlock.core.autodiff.walk import CHANGED_IN_PLACE
from oarlock.core.errors import CaptureError, GraphBreak

FIRST_SEED = int(os.environ.get("OARLOCK_TEST_FIRST_SEED", 0))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("OARLOCK_TEST_PROGRAMS", 25)))
FILE = "<random program>"
CALLS = 4
BACKENDS = ("reference", os.environ.get("OARLOCK_BACKEND", "cpu"), "reference")
CONVERTERS = {
    "default": paddle.jit.to_static,
    "full_graph": functools.partial(paddle.jit.to_static, full_graph=True),
    "compile": as_hot_layer,
}


@functools.lru_cache(maxsize=1)
def _compiled(source):
    linecache.cache[FILE] = len(source), None, source.splitlines(keepends=True), FILE
    return compile(source, FILE, "exec")


class Level(int):
    pass


class Slotted:
    __slots__ = ("gain",)


class Renaming:
    def __getattribute__(self, name):
        return super().__getattribute__("factor" if name == "gain" else name)


class World:
    """A program with outside state of its own. Worlds of one seed go through the same changes."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.state = types.SimpleNamespace(scale=0.75, flag=True, calls=0, log=[], last=None)
        self.state.weight, self.state.buffer = self.tensor(3, stop_gradient=False), self.tensor(3)
        self.globals = {"paddle": paddle, "state": self.state, "config": {"gain": 1.5}, "OFFSET": 0.125}
        self.add_objects(self.state, self.globals["config"])
        exec(_compiled(source_of(seed)), self.globals)
        self.rows, self.count, self.wants_gradients = 2, 2, self.random.random() < 0.7
        self.batch, self.earlier_results = {"gain": 0.625, "epoch": 0}, []
        self.has_odd_inputs = self.random.random() < 0.5
        paddle.seed(seed)

    def add_objects(self, state, config):
        """Each holds a number in a way that a guard could overlook."""
        state.gains, state.readonly = config.values(), types.MappingProxyType(config)
        state.level, state.raw, state.sized = Level(1), bytearray([1]), []
        state.vectorized = np.vectorize(lambda number: number * config["gain"])
        state.settings, state.slotted = Renaming(), Slotted()
        state.settings.factor = state.slotted.gain = 0.25
        state.padding = paddle.nn.Pad1D([1, 0], value=0.5)
        state.steps = paddle.nn.LayerList([paddle.nn.ReLU(), paddle.nn.Tanh()])
        state.memo, state.table, state.kept = {}, {"latest": self.tensor(3)}, [self.tensor(3)]
        state.twin, state.holder = {"latest": self.tensor(3)}, paddle.nn.Layer()
        state.holder.hidden, state.holder.rows, state.reported = self.tensor(3), 0, 0.0

    def tensor(self, *shape, stop_gradient=True):
        return paddle.to_tensor(self.random.uniform(-1, 1, shape), stop_gradient=stop_gradient)

    def argument(self, *shape, stop_gradient=True):
        """A tensor, and the leaf that it is, or is a view or a function of."""
        form = self.random.integers(8) if self.has_odd_inputs else -1
        if form < 3:
            leaf = self.tensor(*shape, stop_gradient=stop_gradient)
            return leaf * 2 if form == 2 else leaf, leaf
        if form == 3:
            leaf = self.tensor(*shape[::-1], stop_gradient=stop_gradient)
            return leaf.t(), leaf
        leaf = self.tensor(3, *shape, stop_gradient=stop_gradient)
        part = leaf[int(self.random.integers(3))]
        return part.detach() if form == 4 and stop_gradient else part, leaf

    def change_something(self):
        changes = [
            lambda: setattr(self.state, "scale", -self.state.scale),
            lambda: setattr(self.state, "flag", not self.state.flag),
            lambda: setattr(self.state, "buffer", self.argument(3)[0]),
            lambda: self.state.weight.set_value(self.tensor(3)),
            lambda: self.globals["config"].update(gain=0.5),
            lambda: self.globals.update(OFFSET=-0.375),
            lambda: setattr(self, "count", self.count + 1),
            lambda: setattr(self, "rows", 3),
            lambda: setattr(self, "rows", 1),
        ]
        object_changes = [
            lambda: setattr(self.state, "level", Level(self.state.level + 1)),
            lambda: self.state.raw.__setitem__(0, 2),
            lambda: setattr(self.state.settings, "factor", 0.75),
            lambda: setattr(self.state.slotted, "gain", 0.75),
            lambda: self.state.padding.padding.reverse(),
            lambda: self.state.steps.__setitem__(1, paddle.nn.Sigmoid()),
            lambda: setattr(self.state, "twin", self.state.table),
            lambda: setattr(self.state.holder, "hidden", self.argument(3)[0]),
            lambda: None,
        ]
        batch_changes = [
            lambda: self.batch.update(epoch=self.batch["epoch"] + 1),
            lambda: self.batch.update(gain=-self.batch["gain"]),
            lambda: None,
        ]
        for group in (changes, object_changes, batch_changes):
            group[self.random.integers(len(group))]()

    def observe_call(self, function):
        x, x_leaf = self.argument(self.rows, 3, stop_gradient=not self.wants_gradients)
        y, y_leaf = self.argument(3, stop_gradient=not self.wants_gradients)
        (z, z_leaf), state, batch = self.argument(self.rows, 3), self.state, dict(self.batch)
        oddity = int(self.random.integers(8)) if self.has_odd_inputs else None
        x, y = (z if oddity == 0 else x), {1: x[0], 2: z[-1], 3: state.buffer}.get(oddity, y)
        with paddle.set_grad_enabled(oddity != 4):
            results = function(x, y, z, self.count, batch)
        seen = {f"result {number}": result.numpy() for number, result in enumerate(results)}
        seen["earlier results"], self.earlier_results = _in_a_row(self.earlier_results), results
        seen["gradients"] = _gradients(results, [x_leaf, y_leaf, state.weight])
        for result in results[:2]:
            result.detach().add_(paddle.ones([3], "float64"))
        seen |= {f"result {number} after a write": result.numpy() for number, result in enumerate(results)}
        seen["inputs"] = _in_a_row([x, y, x_leaf, y_leaf, z_leaf])
        seen |= {"z": z.numpy(), "buffer": state.buffer.numpy(), "next draw": paddle.rand([1]).numpy()}
        seen |= {"calls": state.calls, "log": list(state.log), "last": [] if state.last is None else state.last.numpy()}
        seen["sizes"] = json.loads(json.dumps([getattr(results[2], "level", -1), *[s.rows for s in state.sized]]))
        stored = [state.table["latest"], state.twin["latest"], *state.kept, state.holder.hidden, *state.memo.values()]
        seen["stored"] = [tensor.numpy() for tensor in stored]
        seen["reported"] = json.loads(json.dumps([state.reported, state.holder.rows, *batch.values()]))
        return seen


def _in_a_row(tensors):
    return np.concatenate([[], *[tensor.numpy().ravel() for tensor in tensors]])


def _gradients(results, leaves):
    """All in a row, with NaN for one that is None. None if a value that backward needs was overwritten."""
    try:
        sum((result * result).sum() for result in results).backward()
        return np.concatenate([[np.nan] if leaf.grad is None else leaf.grad.numpy().ravel() for leaf in leaves])
    except RuntimeError as error:
        if CHANGED_IN_PLACE not in str(error):
            raise
        return None
    finally:
        for leaf in leaves:
            leaf.clear_gradient(False)


def observe(seed, convert):
    world = World(seed)
    function = convert(world.globals["program"])
    for call in range(CALLS):
        yield world.observe_call(function)
        if call:
            world.change_something()


def check(seed):
    """Raises AssertionError on a difference. Returns how each converted run went."""
    expected, outcomes = list(observe(seed, lambda function: function)), []
    modes = ["default", "full_graph"][:: 1 if seed % 2 else -1]
    for name, mode in zip(BACKENDS, [*modes, "compile"]):
        with backend(name), warnings.catch_warnings():
            warnings.filterwarnings("error", DIFFERS)
            try:
                for call, (found, wanted) in enumerate(zip(observe(seed, CONVERTERS[mode]), expected)):
                    _compare(found, wanted, f"call {call} on {name} in {mode} mode")
                outcomes.append("agreed")
            except RuntimeWarning:
                outcomes.append("warned")
            except CaptureError as refusal:
                if mode != "full_graph" or FILE not in str(refusal):
                    raise
                outcomes.append("refused by full_graph")
    return outcomes


def _compare(found, wanted, where):
    for name, value in wanted.items():
        if value is None:
            assert found[name] is None, f"{name} not refused in {where}"
            continue
        assert found[name] is not None, f"{name} refused in {where}"
        assert np.shape(found[name]) == np.shape(value), f"the shape of {name} differs in {where}"
        if not np.array_equal(found[name], value):  # most are, and this is far quicker
            np.testing.assert_allclose(found[name], value, rtol=1e-7, atol=1e-9, err_msg=f"{name} in {where}")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_acts_as_in_eager(seed):
    print(source_of(seed))
    assert "agreed" in check(seed)


def main():
    gc.freeze()
    gc.set_threshold(100_000)  # collections would take a tenth of the time
    tally, started = Counter(), time.process_time()
    for done, seed in enumerate(SEEDS, 1):
        try:
            tally.update(check(seed))
        except (Exception, GraphBreak) as error:
            tally["differed"] += 1
            print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:200]}", flush=True)
        if done % 250 == 0 or done == len(SEEDS):
            print(f"{done} programs in {time.process_time() - started:.0f} s of CPU time: {dict(tally)}", flush=True)
    return tally["differed"] > 0


if __name__ == "__main__":
    sys.exit(main())
