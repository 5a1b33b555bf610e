"""Finds XLA's devices. Importing this module does not import JAX."""

from __future__ import annotations

import functools
import importlib.util
import os
from typing import TYPE_CHECKING

from oarlock.core.locks import in_forked_child

if TYPE_CHECKING:
    import jax

XLA_CPU = "xla:cpu"

_has_started = False
_is_forked = False
"""XLA's threads were started in a process of which this one is a fork, and so are missing here."""


@in_forked_child
def _note_fork() -> None:
    global _is_forked
    _is_forked = _has_started


def is_installed() -> bool:
    return importlib.util.find_spec("jax") is not None


def check_not_forked() -> None:
    if _is_forked:
        raise RuntimeError(
            "XLA cannot run in a forked process, such as a DataLoader's worker;"
            " keep the dataset in NumPy arrays or in tensors on the CPU"
        )


def _devices(platform: str) -> list[jax.Device]:
    global _has_started
    check_not_forked()
    # A GPU's memory is taken as it is needed, so that several ranks or programs can share it.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    _has_started = True
    devices: list[jax.Device] = jax.local_devices(backend=platform)
    return devices


@functools.cache
def gpus() -> list[jax.Device]:
    """JAX's GPUs. It is only started to ask if one of its plug-ins is installed."""
    if not is_installed() or importlib.util.find_spec("jax_plugins") is None:
        return []
    try:
        return _devices("gpu")
    except RuntimeError:
        return []


@functools.cache
def jax_device(name: str) -> jax.Device:
    """The device that "xla:cpu" or "gpu:N" stands for."""
    return _devices("cpu")[0] if name == XLA_CPU else gpus()[int(name.removeprefix("gpu:"))]


def wait_for_device(device: jax.Device) -> None:
    """Return when everything that was started on a device has been computed."""
    for array in device.client.live_arrays():
        array.block_until_ready()
