"""Streams and events.

A device does its work in the order in which it was given, whichever stream is current. So whatever a stream is asked
to wait for has already been put before its later work.
"""

from __future__ import annotations

import threading
import time

from oarlock.compiler.backends.xla import discovery
from oarlock.core.notices import effect
from oarlock.device.places import DeviceLike, as_place
from oarlock.device.selection import device_guard

_reports_its_effects = False  # it uses the clock


def synchronize(device: DeviceLike = None) -> None:
    """Wait for a device's work. The CPU's is done when a call returns."""
    place = as_place(device)
    if not place.is_cpu_place():
        discovery.wait_for_device(discovery.jax_device(place.name))


class Event:
    """A point in a device's work. With `enable_timing`, recording it waits for that work, and notes the time."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        if interprocess:
            raise NotImplementedError("an event cannot be shared between processes")
        self.enable_timing = enable_timing
        self._stream: Stream | None = None
        self._seconds: float | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Mark the end of the work given so far."""
        effect("records an event")
        self._stream = stream or current_stream()
        if self.enable_timing:
            self._stream.synchronize()
            self._seconds = time.perf_counter()

    def query(self) -> bool:
        """Whether the marked work is done. It waits for that work, so the answer is True."""
        self.synchronize()
        return True

    def synchronize(self) -> None:
        """Wait for the marked work."""
        if self._stream is not None and self._seconds is None:
            self._stream.synchronize()

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to another."""
        effect("reads an event's time")
        if self._seconds is None or end_event._seconds is None:
            raise RuntimeError("elapsed_time needs two events that were made with enable_timing=True and recorded")
        return 1000 * (end_event._seconds - self._seconds)


class Stream:
    """A queue of a device's work. `priority` is 1 (high) or 2, and changes nothing where all work runs in order."""

    def __init__(self, device: DeviceLike = None, priority: int = 2, stream_base: object = None) -> None:
        if priority not in (1, 2):
            raise ValueError(f"a stream's priority is 1 (high) or 2 (normal), not {priority!r}")
        if stream_base is not None:
            raise NotImplementedError("stream_base: a stream cannot wrap another library's")
        self.device = as_place(device)

    def wait_event(self, event: Event) -> None:
        """Put this stream's later work after the event."""
        if event._stream is not None:
            self.wait_stream(event._stream)

    def wait_stream(self, stream: Stream) -> None:
        """Put this stream's later work after all that another stream has been given."""
        if stream.device != self.device:
            stream.synchronize()

    def record_event(self, event: Event | None = None) -> Event:
        """Record an event, by default a new one, on this stream."""
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        """Whether the stream's work is done. It waits for that work, so the answer is True."""
        self.synchronize()
        return True

    def synchronize(self) -> None:
        """Wait for the stream's work."""
        synchronize(self.device)

    def __repr__(self) -> str:
        return f"Stream({self.device.name})"


class _Current(threading.local):
    def __init__(self) -> None:
        self.by_device: dict[str, Stream] = {}


_current = _Current()


def current_stream(device: DeviceLike = None) -> Stream:
    """The stream to which this thread gives a device's work."""
    place = as_place(device)
    return _current.by_device.setdefault(place.name, Stream(place))


def set_stream(stream: Stream) -> Stream:
    """Make a stream its device's current one, and return the one that was."""
    if not isinstance(stream, Stream):
        raise TypeError(f"expected a Stream, not {type(stream).__name__}")
    effect("changes the current stream")
    previous = current_stream(stream.device)
    _current.by_device[stream.device.name] = stream
    return previous


class stream_guard:
    """Within it, a stream and its device are the current ones. None changes nothing."""

    def __init__(self, stream: Stream | None = None) -> None:
        self.stream = stream
        self._outer: list[tuple[Stream, device_guard]] = []

    def __enter__(self) -> None:
        stream = self.stream or current_stream()
        previous, guard = set_stream(stream), device_guard(stream.device)
        guard.__enter__()
        self._outer.append((previous, guard))

    def __exit__(self, *error: object) -> None:
        previous, guard = self._outer.pop()
        guard.__exit__(*error)
        set_stream(previous)


def is_current_stream_capturing() -> bool:
    """False: no stream is ever captured into a CUDA graph."""
    return False
