"""The system's shared libraries."""

from __future__ import annotations

import ctypes
import sys

if sys.platform == "win32":
    libc = ctypes.CDLL("ucrtbase")
    kernel32 = ctypes.WinDLL("kernel32")

    def new_handle(function: str, *arguments: object) -> ctypes.c_void_p:
        """Call one of kernel32's functions that return a handle, which is false if they fail."""
        create = kernel32[function]
        create.restype = ctypes.c_void_p
        return ctypes.c_void_p(create(*arguments))

else:
    libc = ctypes.CDLL(None)
