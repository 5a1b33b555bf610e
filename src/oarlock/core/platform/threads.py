"""Native threads, which run generated code and never Python."""

from __future__ import annotations

import ctypes
import sys

from oarlock.core.platform import libraries

_STACK_BYTES = 1 << 20
"""Kernels need a few pages. The rest is for signal handlers and other libraries' thread-local storage."""

if sys.platform == "win32":
    _STACK_SIZE_PARAM_IS_A_RESERVATION = 0x10000

    def prepare_for_sleep(mutex: int, condition: int) -> None:
        libraries.kernel32.InitializeSRWLock(ctypes.c_void_p(mutex))
        libraries.kernel32.InitializeConditionVariable(ctypes.c_void_p(condition))

    def start_thread(routine: int, argument: int) -> bool:
        """Whether the system allowed another thread."""
        stack, start = ctypes.c_size_t(_STACK_BYTES), (ctypes.c_void_p(routine), ctypes.c_void_p(argument))
        thread = libraries.new_handle("CreateThread", None, stack, *start, _STACK_SIZE_PARAM_IS_A_RESERVATION, None)
        if thread:
            libraries.kernel32.CloseHandle(thread)
        return bool(thread)

else:

    def prepare_for_sleep(mutex: int, condition: int) -> None:
        libraries.libc.pthread_mutex_init(ctypes.c_void_p(mutex), None)
        libraries.libc.pthread_cond_init(ctypes.c_void_p(condition), None)

    def start_thread(routine: int, argument: int) -> bool:
        """Whether the system allowed another thread."""
        libc, attributes, handle = libraries.libc, ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
        libc.pthread_attr_init(attributes)
        libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(_STACK_BYTES))
        error = libc.pthread_create(handle, attributes, ctypes.c_void_p(routine), ctypes.c_void_p(argument))
        libc.pthread_attr_destroy(attributes)
        return not error
