"""Private questions about devices."""

from oarlock.device import cuda
from oarlock.device.places import as_place

_convert_to_place = as_place


def _get_arch_info() -> int:
    """The GPU's compute capability, such as 90."""
    major, minor = cuda.get_device_capability()
    return 10 * major + minor
