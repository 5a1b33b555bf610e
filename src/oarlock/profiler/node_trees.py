"""Traces in Paddle's protobuf format, which VisualDL shows: for each thread, a tree of timed events."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from oarlock.profiler.collection import EventCategory, TimedEvent

_FIELDS = {
    "Event": "name:string type:int32 start_ns:uint64 end_ns:uint64 process_id:uint64 thread_id:uint64",
    "Node": "id:int64 parent_id:int64 event:Event",
    "Thread": "thread_id:uint64 nodes:Node*",
    "Trace": "version:string span_index:uint32 threads:Thread*",
}
"""Each message's fields in the order of their numbers, with * if one repeats."""
_USER_DEFINED = 7
_TYPES = {
    EventCategory.EAGER: 0,
    EventCategory.STEP: 2,
    EventCategory.CALL: _USER_DEFINED,
    EventCategory.KERNEL: 8,
    EventCategory.RANGE: 14,
}
"""Paddle's numbers for an operator, a step, a library's range, an operator's part and a user's range."""


@functools.cache
def _trace_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="trace.proto")
    for name, fields in _FIELDS.items():
        message = file.message_type.add(name=name)
        for number, spelling in enumerate(fields.split(), 1):
            label, kind = spelling.rstrip("*").split(":")
            field = message.field.add(name=label, number=number)
            field.label = field.LABEL_REPEATED if spelling.endswith("*") else field.LABEL_REQUIRED
            if kind in _FIELDS:
                field.type, field.type_name = field.TYPE_MESSAGE, kind
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Trace"))


def _nodes(events: Sequence[TimedEvent], thread: int) -> Iterator[dict[str, object]]:
    """A root, and then each event below the innermost one during which it began."""
    origin = {"process_id": os.getpid(), "thread_id": thread}
    root = {"name": "root node", "type": _USER_DEFINED, "start_ns": 0, "end_ns": 2**64 - 1}
    yield {"id": 0, "parent_id": -1, "event": root | origin}
    enclosing = [(0, 2**64)]
    for number, event in enumerate(sorted(events, key=lambda event: (event.start, -event.nanoseconds)), 1):
        while enclosing[-1][1] <= event.start:
            enclosing.pop()
        end = event.start + event.nanoseconds
        fields = {"name": event.name, "type": _TYPES[event.category], "start_ns": event.start, "end_ns": end}
        yield {"id": number, "parent_id": enclosing[-1][0], "event": fields | origin}
        enclosing.append((number, end))


def encoded(events: Sequence[tuple[int, TimedEvent]]) -> bytes:
    """A trace of events, each given with its thread."""
    trace = _trace_class()(version="1.0.2", span_index=0)
    for thread in dict.fromkeys(thread for thread, _ in events):
        own = [event for owner, event in events if owner == thread]
        trace.threads.add(thread_id=thread, nodes=list(_nodes(own, thread)))
    return bytes(trace.SerializeToString())


def decoded(data: bytes) -> list[tuple[int, TimedEvent]]:
    """The reverse of `encoded`. Paddle's further kinds of event count as ranges."""
    try:
        trace = _trace_class().FromString(data)
    except DecodeError:
        trace = None
    if trace is None or not trace.IsInitialized():
        raise ValueError("the data is no trace")
    categories = {number: category for category, number in _TYPES.items()}
    events = [node.event for thread in trace.threads for node in thread.nodes if node.parent_id >= 0]
    return [
        (
            e.thread_id,
            TimedEvent(categories.get(e.type, EventCategory.RANGE), e.name, e.start_ns, e.end_ns - e.start_ns),
        )
        for e in events
    ]
