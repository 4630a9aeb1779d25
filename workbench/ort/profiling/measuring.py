"""Measures the costs of a session's nodes, and remembers them for its views until the model changes."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from workbench.check.allowances import model_tolerance
from workbench.check.feeds.variations import Feed
from workbench.compare.numerics.errors import survey_errors
from workbench.compare.numerics.subject import Subject
from workbench.compare.pairing import Pairing
from workbench.errors import ModelError, WorkbenchError
from workbench.graph.model import Model
from workbench.ort.experiments import Experiments
from workbench.ort.latency import common_feeds, timing_feed
from workbench.ort.optimizer import CPU
from workbench.ort.profiling.costs import Costs, Measure, byte_costs, error_costs
from workbench.ort.profiling.kernels import untagged
from workbench.ort.profiling.node_times import NodeTimes, time_nodes
from workbench.session.engine import Engine
from workbench.words import some
from workbench.worker.client import Runtime
from workbench.worker.execute import cause
from workbench.worker.process import RunError

_taken: weakref.WeakKeyDictionary[Engine, dict[Measure, Costs]] = weakref.WeakKeyDictionary()


def known_costs(engine: Engine) -> dict[Measure, Costs]:
    """Return the costs that have been measured on the model as it stands."""
    taken = _taken.get(engine, {})
    return {measure: taken[measure] for measure in Measure if measure in taken and taken[measure].is_current}


def _remembered(engine: Engine, costs: Costs) -> Costs:
    _taken.setdefault(engine, {})[costs.measure] = costs
    return costs


def costs_of(engine: Engine, measure: Measure) -> Costs:
    """Return one measure of the current model's nodes, and take it if it is not known."""
    with engine.lock:
        if costs := known_costs(engine).get(measure):
            return costs
        if measure is Measure.BYTES:
            return _remembered(engine, byte_costs(engine.model))
        if measure is Measure.ERROR:
            return _remembered(engine, _added_errors(engine))
        with timing(engine) as (experiments, feed):
            return measure_nodes(engine, experiments, feed)[1]


def _added_errors(engine: Engine) -> Costs:
    model, runtime, feeds = engine.model, engine.runtime, common_feeds(engine, "added error")
    loaded, python = Model(model.proto, model.folder), runtime.interpreter.path if runtime.interpreter else None
    open_runtime = partial(Runtime, runtime.programs.libraries, runtime.seconds, python)
    subject = Subject(loaded, model, Pairing(loaded, model).backward, feeds, bool(engine.given), "", open_runtime)
    # A step that was forced may show its fault only on the feed that failed its check.
    checks = (step.check.model for step in reversed(engine.history.steps) if step.forced and step.check.model)
    failed_on = next((check.counterexample for check in checks if check.counterexample), None)
    return error_costs(model, survey_errors(subject, failed_on, model_tolerance(model)), "the model as loaded")


@contextmanager
def timing(engine: Engine) -> Iterator[tuple[Experiments, Feed]]:
    """Give the `with` block onnxruntime with its optimizer on, and the feed to time models on."""
    feed, experiments = timing_feed(engine, "time"), Experiments(engine.runtime, "all", CPU)
    try:
        yield experiments, feed
    except (RunError, ModelError) as error:
        why = untagged(cause(error), engine.model)
        raise WorkbenchError(f"The time cannot be measured with onnxruntime's optimizer on: {why}") from None
    finally:
        experiments.files.close()


def feed_shapes(feed: Feed) -> dict[str, tuple[int, ...]]:
    return {name: data.shape for name, data in feed.items() if isinstance(data, np.ndarray)}


def measure_nodes(engine: Engine, experiments: Experiments, feed: Feed) -> tuple[NodeTimes, Costs]:
    times = time_nodes(experiments, engine.model, feed)
    inputs = some([f"{name} {list(shape)}" for name, shape in feed_shapes(feed).items()])
    basis = f"Measured in onnxruntime {experiments.version}, on one thread with its optimizer on"
    basis += f", on {'the first' if engine.given else 'a made-up'} feed: {inputs}." if inputs else "."
    return times, _remembered(engine, Costs(Measure.TIME, engine.model, times.current, basis))
