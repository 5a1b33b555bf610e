"""The devices' random generators. They are all one, so that a program draws the same numbers wherever it runs."""

from __future__ import annotations

from oarlock.core import random
from oarlock.core.tensor import Tensor
from oarlock.device.places import DeviceLike, as_place


class Generator:
    """Gives a device's generator, from which every draw comes. As in Paddle, it does not make a new one."""

    def __new__(cls, device: DeviceLike = None) -> random.Generator:  # type: ignore[misc]
        as_place(device)
        return random.generator


def default_cpu_generator() -> random.Generator:
    """The generator from which the CPU draws."""
    return Generator("cpu")


def default_cuda_generator(device_id: int) -> random.Generator:
    """The generator from which a GPU draws."""
    return Generator(device_id)


def get_rng_state(device: DeviceLike = None) -> Tensor:
    """The state of a device's generator, for `set_rng_state`."""
    return Generator(device).get_state()


def set_rng_state(new_state: Tensor, device: DeviceLike = None) -> None:
    """Go back to a state that `get_rng_state` gave."""
    Generator(device).set_state(new_state)


def manual_seed(seed: int) -> None:
    """Restart the random numbers from a seed."""
    random.generator.manual_seed(int(seed))


manual_seed_all = manual_seed
