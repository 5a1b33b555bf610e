"""Finds XLA's devices. Importing this module does not import JAX."""

from __future__ import annotations

import functools
import importlib.util
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jax

XLA_CPU = "xla:cpu"

_started_in: list[int] = []
"""The process that started XLA's threads, which a fork leaves behind."""


def is_installed() -> bool:
    return importlib.util.find_spec("jax") is not None


def check_not_forked() -> None:
    if _started_in and _started_in[0] != os.getpid():
        raise RuntimeError(
            "XLA cannot run in a forked process, such as a DataLoader's worker;"
            " keep the dataset in NumPy arrays or in tensors on the CPU"
        )


def _devices(platform: str) -> list[jax.Device]:
    check_not_forked()
    # A GPU's memory is taken as it is needed, so that several ranks or programs can share it.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    _started_in.append(os.getpid())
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
