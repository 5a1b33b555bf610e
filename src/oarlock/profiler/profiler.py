"""The profiler that a training loop starts, steps and stops."""

from __future__ import annotations

import contextlib
import enum
import json
import os
import platform
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from oarlock.core.errors import warn
from oarlock.profiler import node_trees
from oarlock.profiler.collection import Collection, EventCategory, TimedEvent
from oarlock.profiler.scheduling import ProfilerState, Scheduler, as_scheduler
from oarlock.profiler.tables import SortedKeys, SummaryView, summarize

_DEFAULT_FOLDER = "profiler_log"


class ProfilerTarget(enum.Enum):
    """The kinds of device. Only time on the CPU is measured."""

    CPU = 0
    GPU = 1
    XPU = 2
    CUSTOM_DEVICE = 3


class Profiler:
    """Records the steps that `scheduler` picks, and calls `on_trace_ready` with itself after each run of them.

    By default that writes a Chrome trace into `./profiler_log`.
    `timer_only` records nothing but what `step_info` reports. GFLOP/s are always given, whatever `with_flops` says.
    """

    def __init__(
        self,
        *,
        targets: Iterable[ProfilerTarget] | None = None,
        scheduler: Scheduler | tuple[int, int] | None = None,
        on_trace_ready: Callable[[Profiler], None] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        timer_only: bool = False,
        emit_nvtx: bool = False,
        custom_device_types: Sequence[str] = (),
        with_flops: bool = False,
    ) -> None:
        if profile_memory or emit_nvtx or custom_device_types:
            raise NotImplementedError("profile_memory, emit_nvtx and custom_device_types are not supported")
        if others := [str(target) for target in targets or () if target is not ProfilerTarget.CPU]:
            warn(f"only the CPU is profiled, not {', '.join(others)}")
        self.scheduler, self.on_trace_ready = as_scheduler(scheduler), on_trace_ready
        self.record_shapes, self.timer_only = record_shapes, timer_only
        self.step_num, self.current_state = 0, ProfilerState.CLOSED
        self._open: Collection | None = None
        self._last: Collection | None = None
        self._step_start: int | None = None
        self._steps = self._nanoseconds = self._samples = 0

    def __enter__(self) -> Profiler:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def start(self) -> None:
        """Begin the first step."""
        if self._step_start is not None:
            raise RuntimeError("the profiler is already started")
        self._begin_step()

    def step(self, num_samples: int | None = None) -> None:
        """End one step and begin the next. `num_samples` lets `step_info` give samples a second."""
        if self._step_start is None:
            raise RuntimeError("start the profiler before its first step")
        length = time.perf_counter_ns() - self._step_start
        self._steps, self._nanoseconds = self._steps + 1, self._nanoseconds + length
        self._samples += num_samples or 0
        if self._open is not None:
            self._open.add(TimedEvent(EventCategory.STEP, "ProfileStep", self._step_start, length))
        self.step_num += 1
        if self.current_state is ProfilerState.RECORD_AND_RETURN:
            self._hand_over()
        self._begin_step()

    def stop(self) -> None:
        """Finish, and hand over what is still being recorded."""
        self._step_start, self.current_state = None, ProfilerState.CLOSED
        self._hand_over()

    def _begin_step(self) -> None:
        self.current_state = ProfilerState.CLOSED if self.timer_only else self.scheduler(self.step_num)
        if not self.current_state.records:
            self._hand_over()
        elif self._open is None:
            self._open = Collection(record_shapes=self.record_shapes)
            self._open.open()
        self._step_start = time.perf_counter_ns()

    def _hand_over(self) -> None:
        if self._open is not None:
            self._open.close()
            self._open, self._last = None, self._open
            on_trace_ready = self.on_trace_ready or export_chrome_tracing(_DEFAULT_FOLDER)
            on_trace_ready(self)

    def step_info(self, unit: str | None = None) -> str:
        """The mean time and the rate of the steps since this was last asked."""
        if not self._steps:
            return ""
        seconds = max(self._nanoseconds, 1) / 1e9
        count, unit = (self._samples, unit or "samples") if self._samples else (self._steps, "steps")
        text = f" batch_cost: {seconds / self._steps:.5f} s ips: {count / seconds:.3f} {unit}/s"
        self._steps = self._nanoseconds = self._samples = 0
        return text

    def export(self, path: str | os.PathLike[str] = "", format: str = "json") -> None:
        """Write the last recorded steps as a Chrome trace ("json") or in Paddle's own format ("pb")."""
        if format not in ("json", "pb"):
            raise ValueError(f"a trace is written as 'json' or 'pb', not as {format!r}")
        if not path:
            raise ValueError("export needs the path of the file to write")
        if format == "json":
            self._recorded().write_chrome_trace(path)
        else:
            Path(path).write_bytes(node_trees.encoded(self._recorded().events))

    def summary(
        self,
        sorted_by: SortedKeys = SortedKeys.CPUTotal,
        op_detail: bool = True,
        thread_sep: bool = False,
        time_unit: str = "ms",
        views: SummaryView | Sequence[SummaryView] | None = None,
    ) -> None:
        """Print tables of the last recorded steps. `op_detail` gives each source line its own rows."""
        chosen = [views] if isinstance(views, SummaryView) else views
        print(
            summarize(
                self._recorded(), sorted_by, by_line=op_detail, by_thread=thread_sep, unit=time_unit, views=chosen
            )
        )

    def _recorded(self) -> Collection:
        return self._last or self._open or Collection()


def export_chrome_tracing(
    dir_name: str | os.PathLike[str], worker_name: str | None = None
) -> Callable[[Profiler], None]:
    """An `on_trace_ready` that writes each trace to a new file in a folder, for Chrome's viewer."""
    return _exporting(dir_name, worker_name, "json")


def export_protobuf(dir_name: str | os.PathLike[str], worker_name: str | None = None) -> Callable[[Profiler], None]:
    """An `on_trace_ready` that writes each trace to a new file in a folder, in Paddle's own format."""
    return _exporting(dir_name, worker_name, "pb")


def _exporting(dir_name: str | os.PathLike[str], worker_name: str | None, format: str) -> Callable[[Profiler], None]:
    Path(dir_name).mkdir(parents=True, exist_ok=True)

    def export(profiler: Profiler) -> None:
        worker = worker_name or f"host_{platform.node()}_pid_{os.getpid()}"
        moment = f"{time.strftime('%Y_%m_%d_%H_%M_%S')}_step_{profiler.step_num}"
        profiler.export(Path(dir_name, f"{worker}_time_{moment}.paddle_trace.{format}"), format)

    return export


def load_profiler_result(filename: str | os.PathLike[str]) -> dict[str, Any]:
    """What `Profiler.export` wrote in either format, as the contents of a Chrome trace."""
    data, collection = Path(filename).read_bytes(), Collection()
    with contextlib.suppress(ValueError):
        loaded: dict[str, Any] = json.loads(data)
        return loaded
    try:
        collection.events = node_trees.decoded(data)
    except ValueError:
        raise ValueError(f"{filename} is not a trace, in JSON or in Paddle's own format") from None
    return collection.chrome_trace()
