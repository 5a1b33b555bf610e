"""Memory that is kept for reuse goes back after a peak, and stays for a steady step."""

import numpy as np
import pytest
from support.blocks import compiled
from support.paddle_files import program_path

import oarlock
from oarlock import inference
from oarlock.compiler.backends.cpu.shrinking import LONGEST_PERIOD, SHORTEST_PERIOD, Shrinker, shrinker

MB = 1 << 20
SOON = 3 * SHORTEST_PERIOD


class Model:
    """A shrinker with one reserve, which grows to whatever a call needs."""

    def __init__(self):
        self.held = self.used = self.growths = 0
        self.shrinker = Shrinker()
        self.shrinker.reserves.append(self)

    def run(self, megabytes):
        for need in megabytes:
            self.growths += need * MB > self.held
            self.held, self.used = max(self.held, need * MB), max(self.used, need * MB)
            self.shrinker.countdown -= 1
            if not self.shrinker.countdown:
                self.shrinker.review()
        return self.held // MB

    def held_bytes(self):
        return self.held

    def unused_bytes(self):
        return self.held - self.used

    def release_unused(self):
        self.held = self.used

    def start_period(self):
        self.used = 0


@pytest.mark.parametrize(("calls", "mistakes"), [(3, 0), (100, 2), (4000, 4)])
@pytest.mark.parametrize("before", [[], [5000] + [1] * SOON], ids=["at first", "after a peak"])
def test_a_steady_step_stops_paying(calls, mistakes, before):
    model = Model()
    model.run(before)
    model.growths = 0
    model.run(([500] + [1] * (calls - 1)) * (12 * LONGEST_PERIOD // calls))
    assert model.growths == 1 + mistakes


def test_a_peak_goes_soon_even_on_top_of_a_habit():
    model = Model()
    assert model.run([1000] + [1] * SOON) == 1
    model.run(([100] + [1] * 2000) * 6)
    assert model.run([1000] + [1] * SOON) == 1


def test_a_habit_ends():
    model = Model()
    assert model.run(([100] + [1] * 2000) * 6) == 100
    assert model.run([1] * 4 * LONGEST_PERIOD) == 1
    assert model.run([100] + [1] * SOON) == 1


def held_megabytes():
    return sum(reserve.held_bytes() for reserve in shrinker.reserves) / MB


def temporary(length):
    return compiled(f"""
        def main(x: int32[{length}]):
            sums: int32[{length}] = cumulative_sum(x, axis=0)
            most: int32[1] = reduce_max(sums, axes=(0,))
            return most
    """)


def in_the_arena():
    programs = {count: temporary(count) for count in (8, 10 * MB)}
    return lambda count: programs[count]([np.ones(count, "int32")])[0].item()


def in_a_slot():
    run = temporary("n")
    return lambda count: run([np.ones(count, "int32")])[0].item()


def in_the_pool():
    run = compiled("def main(x: int32[n]): y: int32[n] = add(x, x); return y")
    return lambda count: run([np.ones(count, "int32")])[0].sum() // 2


def in_a_sequence():
    @oarlock.jit.to_static(full_graph=True)
    def total(x, iterations):
        parts = []
        for _ in range(iterations):
            parts.append(x)
        return parts[-1].sum() * iterations

    ones = oarlock.ones([8], "int32"), oarlock.ones([MB // 8], "int32")
    return lambda count: int(total(x := ones[count > 8], oarlock.to_tensor(count // len(x))))


@pytest.fixture
def no_history(monkeypatch):
    """Earlier tests have taught it habits, and their live tensors count as held."""
    shrinker.release_all()
    for name, value in vars(Shrinker()).items():
        if name != "reserves":
            monkeypatch.setattr(shrinker, name, value)
    monkeypatch.setattr("oarlock.compiler.backends.cpu.shrinking._SLACK", 0)


def shrink_a_predictor():
    assert inference.create_predictor(inference.Config(program_path("pir", "cnn_bn"))).try_shrink_memory() > 39 * MB


@pytest.mark.parametrize("place", [in_the_arena, in_a_slot, in_the_pool, in_a_sequence])
def test_memory_comes_back(place, no_history):
    count_to, before = place(), held_megabytes()

    def go_on():
        assert [count_to(8) for _ in range(SOON)] == [8] * SOON

    for shrink in (oarlock.device.empty_cache, oarlock.cuda.empty_cache, shrink_a_predictor, go_on):
        assert count_to(10 * MB) == 10 * MB
        assert held_megabytes() > before + 39
        shrink()
        assert held_megabytes() < before + 2
