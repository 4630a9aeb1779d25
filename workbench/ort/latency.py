"""Measures how long a model takes in onnxruntime, before and after a session's steps."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, replace

from workbench.check.feeds.variations import Feed
from workbench.check.models.snapshot import set_inputs
from workbench.errors import WorkbenchError
from workbench.graph.model import Model
from workbench.ort import optimizer, timers
from workbench.ort.model_files import ModelFiles, obstacle_to_running
from workbench.session.activations import samples
from workbench.session.engine import Engine
from workbench.session.session import Session, engine_of
from workbench.worker.execute import cause
from workbench.worker.process import RunError

_SECONDS = 1.5


@dataclass(frozen=True, repr=False)
class Latency:
    """The median seconds for one inference, on one thread, with onnxruntime's optimizer on."""

    before: float
    after: float

    def __repr__(self) -> str:
        return f"{self.before * 1e3:.3g} ms → {self.after * 1e3:.3g} ms a run"


def latency(session: Session) -> Latency:
    """Time the original model and the current one, on the session's first feed."""
    return latency_with(engine_of(session), optimizer.Settings())


def common_feeds(engine: Engine, what: str) -> list[Feed]:
    """Return the feeds for the model as loaded and as it is, or raise with the reason why `what` cannot be measured."""
    engine.require_open()
    graph = engine.model.proto.graph
    required = {info.name for info in graph.input} - {tensor.name for tensor in graph.initializer}
    constants = {name: tensor.array for name, tensor in set_inputs(engine.model, required).items()}
    return [{**feed, **constants} for feed in samples(engine, f"The {what} cannot be measured")]


def timing_feed(engine: Engine, what: str) -> Feed:
    if obstacle := obstacle_to_running(engine.model):
        raise WorkbenchError(f"The {what} cannot be measured: {obstacle}.")
    return common_feeds(engine, what)[0]


def latency_with(engine: Engine, settings: optimizer.Settings) -> Latency:
    engine.require_open()
    runtime, model = engine.runtime, engine.model
    files = ModelFiles(runtime)
    settings = replace(settings, libraries=runtime.programs.libraries)
    try:
        with engine.lock:
            feed = timing_feed(engine, "latency")
            # The loaded proto is never changed, so it gives the original without moving the history.
            paths = [str(files.put(each)) for each in (Model(model.proto, model.folder), model)]
        times = runtime.call(timers.time_models, paths, settings, feed, _SECONDS)
        return Latency(*map(statistics.median, times))
    except RunError as error:
        raise WorkbenchError(f"The latency cannot be measured: {cause(error)}") from None
    finally:
        files.close()
