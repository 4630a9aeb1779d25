"""Measures the cost of a step, a model check, an explanation and the history, each beside a baseline.

python benchmarks/steps.py MODEL.onnx...
"""

import statistics
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime
from processes import MB, feeds_for

import workbench as wb
from workbench.session.session import engine_of
from workbench.worker.execute import options

#: The number of steps to time. It is small, so that they are the same steps in models of any depth.
_STEPS = 80


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def step_time(session: wb.Session) -> float:
    """Return the median time to propose, accept with the region check, and undo, as the widget does."""

    def cycle() -> None:
        engine_of(session).accept_quickly(session.propose())
        session.undo()

    times = []
    while len(times) < _STEPS and session.propose():
        times.append(seconds(cycle))
        session.redo()
    return statistics.median(times)


def model_check_ratio(session: wb.Session, model: Path) -> tuple[float, float]:
    """Time a model check, and a bare onnxruntime create-and-run on one of its feeds with memory-mapped weights."""
    assert engine_of(session).checker is not None
    feed, settings = engine_of(session).checker.feeds[0], options()
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "model.onnx"))
        onnx.save(onnx.load(model), path, save_as_external_data=True, location="weights")
        pairs = [
            (seconds(session.check), seconds(lambda: onnxruntime.InferenceSession(path, settings).run(None, feed)))
            for _ in range(9)
        ]
    ours, bare = map(statistics.median, zip(*pairs))
    return ours, bare


def history_bytes(model: Path) -> float:
    """Return the Python memory per step that stays allocated after a run."""
    with wb.Session(model, check="off") as session:
        session.propose()
        tracemalloc.start()
        steps = len(session.run().steps)
        grown = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    return grown / steps


def report(model: Path) -> None:
    def opened() -> wb.Session:
        return wb.Session(model, feeds=feeds_for(model))

    with opened() as session:
        session.accept()
        ours, bare = model_check_ratio(session, model)
        print(f"{model.stem}: model check {ours * 1e3:.0f} ms, bare run {bare * 1e3:.0f} ms, ratio {ours / bare:.1f}")
        print(f"{model.stem}: propose, accept and undo {step_time(session) * 1e3:.1f} ms")
        if session.nodes_before < 5000:
            size = model.stat().st_size / MB
            explaining, optimising = seconds(lambda: opened().explain()), seconds(lambda: opened().run())
            print(
                f"{model.stem}: explain {explaining:.2f} s, run {optimising:.2f} s, ratio {explaining / optimising:.1f}"
            )
            print(f"{model.stem}: history {history_bytes(model) / 1e3:.0f} kB a step, model {size:.0f} MB")


if __name__ == "__main__":
    for name in sys.argv[1:] or sys.exit(__doc__):
        report(Path(name))
