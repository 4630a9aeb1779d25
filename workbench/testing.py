"""Assertions about a pass, for pytest and for notebook exercises."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from workbench.check.verdict import Verdict
from workbench.errors import RuleError, WorkbenchError
from workbench.graph.dtypes import Array
from workbench.graph.load import ModelSource, load
from workbench.graph.nodes import Graph, Node, Value
from workbench.rules.blockers import Kind
from workbench.rules.protocol import Pass
from workbench.rules.terms import formula
from workbench.session.session import Session

__all__ = ["assert_blocked", "assert_fires", "exercise"]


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
        if run.check.verdict is not Verdict.PASS:
            raise AssertionError(f"{name} fired, and the model's check against the original says {run.check!r}")
        result = load(session.model)
    if isinstance(gives, list):
        found = [node.proto.op_type for node in result.ordered() if node.op != "Constant"]
        if found != gives:
            raise AssertionError(f"{name} kept the results, but left the operators {found}, not {gives}.")
    elif gives is not None:
        wanted, got = _Listing(load(gives).main), _Listing(result.main)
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
    if kind is not None and kind not in list(Kind):
        raise WorkbenchError(f"There is no blocker kind {kind!r}. The kinds are {', '.join(Kind)}.")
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
        wanted = f" of kind {kind!r}" * (kind is not None) + f" at {node}" * (node is not None)
        raise AssertionError(f"{name} held back, but has no blocker{wanted}.\n{explanation!r}")


@contextmanager
def exercise() -> Iterator[None]:
    """Print whether the assertions in the `with` block hold, and let the notebook go on. It is not for test suites."""
    try:
        yield
    except (AssertionError, RuleError) as error:
        print(f"Not yet. {error}")
    else:
        print("Solved.")


class _Listing:
    """A graph as lines that depend on what it computes, and not on inner names or on how constants are stored."""

    def __init__(self, graph: Graph) -> None:
        self.lines: list[str] = []
        #: The lines without their constants, which are compared as numbers.
        self._outline: list[object] = []
        self._constants: list[Array] = []
        self._names: dict[Value, str] = {}
        self._seen: set[Node] = set()
        self._graph(graph)

    def agrees_with(self, other: _Listing) -> bool:
        return self._outline == other._outline and all(map(_close, self._constants, other._constants))

    def _graph(self, graph: Graph) -> None:
        for value in graph.inputs:
            self._names[value] = f"%{len(self._names)}" if graph.parent else value.name
        # From the outputs first, so that the order of the file does not matter. What is left after them is dead.
        todo = [node for node in reversed(graph.ordered()) if node.op != "Constant"]
        todo += filter(None, (value.producer for value in reversed(graph.outputs)))
        while todo:
            if (node := todo.pop()) in self._seen or node.graph is not graph or node.op == "Constant":
                continue
            sources = filter(None, (value.producer for value in reversed(node.reads)))
            if missing := [source for source in sources if source not in self._seen and source.op != "Constant"]:
                todo += [node, *missing]
            else:
                self._node(node)
        self._line("return ", [("", value) for value in graph.outputs], "")

    def _node(self, node: Node) -> None:
        self._seen.add(node)
        for value in node.results:
            self._names[value] = f"%{len(self._names)}"
        defaults = node.signature.defaults if node.signature else {}
        settings = {name: node.attribute(name) for name in sorted({*node.attributes, *defaults})}
        parts: list[tuple[str, Any]] = [("", value) for value in node.inputs]
        parts += [(f"{name}=", setting) for name, setting in settings.items() if setting is not None]
        self._line(f"{', '.join(self._names[value] for value in node.results)} = {node.op}(", parts, ")")
        for body in node.bodies:
            self._graph(body)

    def _line(self, head: str, parts: Sequence[tuple[str, Any]], tail: str) -> None:
        texts = []
        self._outline.append(head)
        for keyword, part in parts:
            if isinstance(part, Value):
                stored = part not in self._names and part.is_constant
                part = part.constant if stored else self._names.get(part, part.name)
            if isinstance(part, np.ndarray | float):
                self._constants.append(np.asarray(part))
                self._outline.append((keyword, np.asarray(part).dtype, np.shape(part)))
            else:
                self._outline.append((keyword, repr(part)))
            texts.append(keyword + (part if isinstance(part, str) else formula(part)))
        self.lines.append(head + ", ".join(texts) + tail)


def _close(a: Array, b: Array) -> bool:
    if a.dtype.kind != "f":
        return bool(np.array_equal(a, b))
    return bool(np.allclose(a, b, rtol=max(1e-5, float(np.finfo(a.dtype).eps)), atol=0, equal_nan=True))
