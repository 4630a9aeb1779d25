"""Times whole models in turns, and single nodes with onnxruntime's profiler.

This code runs in the worker, so it imports neither onnx nor the graph.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from workbench.ort.optimizer import CPU, Optimized, Settings, open_session, options_for
from workbench.worker.execute import runner

Clock = Callable[[], float]

#: On the CPU a run stays on this thread, whose own time leaves out what other programs take. Windows counts that
#: time only in ticks of 16 ms.
_CPU_CLOCK: Clock = time.perf_counter if os.name == "nt" else time.thread_time
#: The first run allocates, and the second lays out memory by what the first needed.
_WARM_UPS = 2
_FEWEST_TURNS, _MOST_TURNS = 4, 1000
_FEWEST_RUNS, _MOST_RUNS = 3, 24
#: The profiler writes about 700 bytes each time that a node runs.
_MOST_EVENTS = 10_000


def _time(run: Callable[[], object], clock: Clock) -> float:
    """Time a run. It is repeated until the clock has moved, since in a virtual machine that can stand still."""
    start, elapsed, count = clock(), 0.0, 0
    while elapsed <= 0:
        run()
        elapsed, count = clock() - start, count + 1
    return elapsed / count


def take_turns(runs: Sequence[Callable[[], object]], seconds: float, clock: Clock) -> list[list[float]]:
    """Return the time of each run in each turn. Every other turn goes backwards, so that none is always first."""
    times: list[list[float]] = [[] for _ in runs]
    turns, end = 0, clock() + seconds
    while turns < _FEWEST_TURNS or turns % 2 or (clock() < end and turns < _MOST_TURNS):
        for run, taken in list(zip(runs, times))[:: -1 if turns % 2 else 1]:
            taken.append(_time(run, clock))
        turns += 1
    return times


def time_models(paths: Sequence[str], settings: Settings, feed: Mapping[str, Any], seconds: float) -> list[list[float]]:
    """Load each model afresh, and return its seconds for one inference in each turn."""
    clock = _CPU_CLOCK if settings.provider == CPU else time.perf_counter
    start = clock()
    runs = [partial(Optimized(path, settings).compiled(), feed) for path in paths]
    for run in runs * _WARM_UPS:
        run()
    # A model that is slow to load is timed for at least half as long as that took.
    return take_turns(runs, max(seconds, (clock() - start) / 2), clock)


@dataclass(frozen=True)
class Event:
    """The profiler's record of one node of the optimised model."""

    #: It is "" for a node without a name.
    name: str
    op: str
    #: onnxruntime's number for the node, within its graph.
    index: int
    #: Without the time of its bodies, and without what the profiler is estimated to take for recording those.
    microseconds: int
    #: The nodes that ran in its bodies, once for each time that they did.
    inner: tuple[Event, ...] = ()


class _Span(NamedTuple):
    """A node, or one run of a graph, in the profiler's microseconds."""

    start: int
    duration: int
    events: list[Event]


def _take_since(spans: list[_Span], start: int) -> list[_Span]:
    """Remove and return the last spans, which began at `start` or later."""
    taken = []
    while spans and spans[-1].start >= start:
        taken.append(spans.pop())
    return taken[::-1]


def read_events(records: Sequence[Mapping[str, Any]]) -> list[list[Event]]:
    """Return the events of the main graph for each whole run in the profiler's file."""
    runs: list[list[Event]] = []
    # A record is written when its node ends, so those of a body come before that of their If or Loop.
    ended: list[_Span] = []
    for record in records:
        start, duration = record.get("ts", 0), record.get("dur", 0)
        if record["cat"] == "Session" and record["name"] == "model_run":
            runs.append([event for span in ended for event in span.events])
            ended = []
        elif record["cat"] == "Session" and record["name"] == "SequentialExecutor::Execute":
            # This is one run of a graph. Writing its record is taken to last as long as writing its last node's did.
            inner = _take_since(ended, start)
            writing = max(start + duration - inner[-1].start - inner[-1].duration, 0) if inner else 0
            ended.append(_Span(start, duration + writing, [event for span in inner for event in span.events]))
        elif record["cat"] == "Node" and record["name"].endswith("_kernel_time"):
            op, index = record["args"]["op_name"], int(record["args"]["node_index"])
            name, inner = record["name"].removesuffix("_kernel_time"), _take_since(ended, start + 1)
            own = max(duration - sum(span.duration for span in inner), 0)
            events = tuple(event for span in inner for event in span.events)
            ended.append(_Span(start, duration, [Event(name * (name != f"{op}_{index}"), op, index, own, events)]))
    return runs


def profile_nodes(
    path: str, settings: Settings, feed: Mapping[str, Any], result: str, seconds: float, nodes: int
) -> list[list[Event]]:
    """Write the optimised model to `result`, and return the events of some runs of it. `nodes` is the model's size."""
    options = options_for(settings)
    options.optimized_model_filepath, options.enable_profiling, options.profile_file_prefix = result, True, result
    session = open_session(path, settings, options)
    run, count, end = runner(session), 0, time.monotonic() + seconds
    most = min(_MOST_RUNS, _MOST_EVENTS // max(nodes, 1))
    while count < _WARM_UPS + _FEWEST_RUNS or (count < most and time.monotonic() < end):
        run(feed)
        count += 1
    runs = read_events(json.loads(Path(session.end_profiling()).read_text("utf-8", "replace")))
    if not runs[_WARM_UPS:]:
        raise RuntimeError("one run has more nodes than onnxruntime's profiler can record")
    return runs[_WARM_UPS:]
