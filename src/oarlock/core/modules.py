"""Reading a module's names."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

namespace_of: Callable[[ModuleType], dict[str, Any]] = vars(ModuleType)["__dict__"].__get__
"""`vars`, for only reading. Capture takes `vars` of an API module for a possible write, and compares its contents."""
