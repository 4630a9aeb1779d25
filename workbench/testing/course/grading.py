"""Grades an answer to an exercise: no search may refute it, and it must fire on a whole family of graphs."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto

from workbench.check.feeds.variations import kind_of
from workbench.errors import RuleError, WorkbenchError
from workbench.rules.protocol import Pass
from workbench.session.session import Session
from workbench.testing.assertions import RefutedError, exercise
from workbench.testing.course.exercises import EXERCISES, Exercise
from workbench.testing.course.text import graph
from workbench.testing.search.refutation import Outcome, graph_text
from workbench.testing.search.refute import search
from workbench.testing.search.trial import Trial
from workbench.words import did_you_mean

#: A number of graphs and not a time, so that an answer gets the same grade on any machine.
_GRAPHS = 100


def grade(name: str, answer: Pass) -> None:
    """Print "Solved." or "Not yet.", and then why. A counterexample is drawn."""
    if name not in EXERCISES:
        raise WorkbenchError(f"There is no exercise {name!r}.{did_you_mean(name, EXERCISES)}")
    task = EXERCISES[name]
    with exercise():
        if not isinstance(answer, Pass) or answer.is_shipped:
            raise RuleError("The answer has to be a pass of your own. Decorate a function with @rule or @visit.")
        found = search(answer, map(graph, [*task.family, *task.traps]), math.inf, 0, _GRAPHS, _is_about_range)
        if found.verdict is Outcome.REFUTED or found.raised or found.inexact:
            raise RefutedError(found)
        for text in task.family:
            _require_firing(answer, text, task)


def _is_about_range(trial: Trial) -> bool:
    """The exercises are about the mathematics, so numbers that overflow their type are not held against an answer."""
    elements = {item.type.tensor_type.elem_type for item in trial.model.graph.input}
    elements.update(item.data_type for item in trial.model.graph.initializer)
    elements.update(item.i for node in trial.model.graph.node for item in node.attribute if item.name == "to")
    results = trial.played.before if trial.played else ()
    overflows = any(np.isinf(data).any() for data in results if kind_of(data) == "f")
    return overflows or not elements.isdisjoint((TensorProto.FLOAT16, TensorProto.INT8, TensorProto.UINT8))


def _require_firing(answer: Pass, text: str, task: Exercise) -> None:
    model = graph(text)
    shown = "\n".join(f"    {line}" for line in graph_text(model).splitlines()[1:])
    with Session(model, [answer]) as session:
        run = session.run(stop_on_failure=True, progress=False)
        if not run.steps:
            raise AssertionError(f"{answer.name} should also fire on this graph:\n{shown}\n{session.explain(answer)!r}")
        for check in (*(step.check for step in run.steps), run.check):
            if check.verdict != "pass":
                raise AssertionError(f"On this graph the check of {answer.name} says {check!r}\n{shown}")
        left = [node.op_type for node in session.model.graph.node if node.op_type != "Constant"]
    if not task.is_reached(left):
        raise AssertionError(f"{answer.name} should leave {task.goal} of this graph, but left {left}:\n{shown}")
