"""Assertions that test a pass on a small model or by a search, and `exercise`, which reports on them in a notebook."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from workbench.check.feeds.given import FeedSource
from workbench.check.verdict import Verdict
from workbench.errors import RuleError
from workbench.graph.io.load import ModelSource, load
from workbench.rules.blockers import kind_named
from workbench.rules.protocol import Pass, Target
from workbench.session.session import Session, engine_of
from workbench.testing.listing import Listing
from workbench.testing.search.refutation import Refutation
from workbench.testing.search.refute import TIME_LIMIT, refute
from workbench.testing.search.trial import Bench, Status


def assert_fires(
    rule: Pass | str, model: ModelSource, gives: ModelSource | list[str] | None = None, **options: Any
) -> None:
    """Assert that a pass fires on a model, and that every step and the result pass the check.

    gives: the model that must come out, whatever its inner names and the order of its nodes; or the list of its
        operators in order, without Constant.
    options: those of `Session`, such as `opset`, `target` and `feeds`.
    """
    __tracebackhide__ = True
    with Session(model, [rule], **options) as session:
        name = session.passes[0].name
        run = session.run(name, stop_on_failure=True, progress=False)
        if not run.steps:
            raise AssertionError(f"{name} did not fire.\n{session.explain(name)!r}")
        for step in run.steps:
            place = f" at {step.proposal.anchor.label}" if step.proposal.anchor else ""
            if step.check.verdict is not Verdict.PASS:
                outcome = "changed the results" if step.check.verdict is Verdict.FAIL else "could not be checked"
                raise AssertionError(
                    f"{name} fired{place} ({step.proposal.summary}) and {outcome}: {step.check.reason}"
                )
            if step.proposal.exact and (error := step.check.error):
                raise AssertionError(f"{name} says that it is exact, but{place} it moved a result by {error:.2g}.")
        if run.check.verdict is not Verdict.PASS:
            raise AssertionError(f"{name} fired, and the model's check against the original says {run.check!r}")
        result = load(session.model)
    if isinstance(gives, list):
        found = [node.proto.op_type for node in result.ordered() if node.op != "Constant"]
        if found != gives:
            raise AssertionError(f"{name} kept the results, but left the operators {found}, not {gives}.")
    elif gives is not None:
        wanted, got = Listing(load(gives).main), Listing(result.main)
        if not wanted.agrees_with(got):
            lines = (line for line in difflib.ndiff(wanted.lines, got.lines) if line[0] != "?")
            same = "\nThey differ in the elements of a large constant." if wanted.lines == got.lines else ""
            raise AssertionError(
                f"{name} kept the results, but gave another graph (- expected, + found):\n" + "\n".join(lines) + same
            )


def assert_blocked(
    rule: Pass | str, model: ModelSource, kind: str | None = None, *, node: str | None = None, **options: Any
) -> None:
    """Assert that a pass proposes nothing for a model.

    kind, node: one of its blockers must be of this kind, and at the node with this name or output.
    options: those of `Session`.
    """
    __tracebackhide__ = True
    if kind is not None:
        kind_named(kind)
    with Session(model, [rule], **options) as session:
        name = session.passes[0].name
        if proposal := next((p for p in session.proposals() if p.pass_name == name), None):
            place = f" at {proposal.anchor.label}" if proposal.anchor else ""
            check = session.accept(proposal).check
            raise AssertionError(
                f"{name} should hold back, but fired{place} ({proposal.summary}). The check says {check!r}"
            )
        if kind is None and node is None:
            return
        explanation = session.explain(name, at=node)
        for blocker in (blocker for site in explanation for blocker in site.blockers):
            names = [blocker.node, *(value.name for value in (blocker.at.results if blocker.at else ()))]
            if kind in (None, blocker.kind) and node in (None, *names):
                return
        wanted = (f" of kind {kind!r}" if kind is not None else "") + (f" at {node}" if node is not None else "")
        raise AssertionError(f"{name} held back, but has no blocker{wanted}.\n{explanation!r}")


def assert_keeps_results(
    rule: Pass | str, model: ModelSource, *, feeds: FeedSource | None = None, target: str = "onnx"
) -> None:
    """Assert that a pass either holds back on a model, or keeps its results with its first step, as `refute` asks."""
    __tracebackhide__ = True
    with Session(model, [rule], feeds=feeds, target=target, check="off", time_limit=TIME_LIMIT) as session:
        engine, owner = engine_of(session), session.passes[0]
        trial = Bench(owner, engine.runtime).run(session.model, Target(target), feeds=engine.given)
    if trial.status is Status.FAILED and trial.proposal and trial.played:
        step, reason = trial.proposal.summary, trial.played.check.reason
        raise AssertionError(f"{owner.name} fired ({step}) and changed the results: {reason}")
    if trial.status not in (Status.PASSED, Status.HELD_BACK, Status.HELD_BY_SHAPE):
        cause = trial.error or (trial.played and trial.played.check.reason) or "onnxruntime cannot run the model"
        raise AssertionError(f"{owner.name} could not be checked: {cause}")


class RefutedError(AssertionError):
    """A failed assertion that has a search's answer, which a notebook can draw."""

    def __init__(self, found: Refutation) -> None:
        super().__init__(repr(found))
        self.found = found


def assert_not_refuted(
    rule: Pass | str, examples: ModelSource | Iterable[ModelSource] = (), *, graphs: int = 200, seed: int = 0
) -> None:
    """Assert that `refute` makes a pass fire, and finds no wrong result, no exception and no false claim to be exact.

    It tries a number of graphs and not for a time, so a slow machine gives the same answer.
    """
    __tracebackhide__ = True
    if not (found := refute(rule, examples, seconds=math.inf, seed=seed, graphs=graphs)).survived:
        raise RefutedError(found)


@contextmanager
def exercise() -> Iterator[None]:
    """Print whether the assertions in the `with` block hold, and let the notebook go on. It is not for test suites."""
    try:
        yield
    except RefutedError as error:
        from IPython.display import display

        print("Not yet.")
        display(error.found)
    except (AssertionError, RuleError) as error:
        print(f"Not yet. {error}")
    else:
        print("Solved.")
