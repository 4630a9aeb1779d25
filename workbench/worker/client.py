"""Gives one session access to onnxruntime in the worker, with its time limit and the questions that passes ask."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from onnx import TensorProto

from workbench.errors import WorkbenchError
from workbench.graph import operators
from workbench.graph.data import sizes
from workbench.graph.data.dtypes import Array, numpy_type
from workbench.graph.data.facts import Fact
from workbench.graph.io.load import load
from workbench.graph.nodes import Node, Value
from workbench.worker import execute, serve
from workbench.worker.interpreter import Interpreter, find_interpreter
from workbench.worker.process import TIME_LIMIT, RunError, Worker
from workbench.worker.programs import SETTLED, Programs, Versions, version_probes

T = TypeVar("T")

_kernels: dict[Hashable, bool | None] = {}


@cache
def _newest_versions(interpreter: Interpreter | None) -> Versions:
    """Return the newest opset that the interpreter's onnxruntime loads, with the IR version that it needs."""
    worker, refusal = Worker.shared(interpreter), None
    for versions, probe in version_probes():
        if (refusal := worker.call(execute.refusal, probe)) is None:
            return versions
    raise WorkbenchError(f"This onnxruntime does not load even a model of one node: {refusal}")


def _newest_opset() -> int:
    return _newest_versions(None).opset


_WHOLLY_MASKED = """<ir_version: 11, opset_import: ["": 23]> masked () => (float[1,1,1,1] y)
<float[1,1,1,1] one = {1}, float[1,1] mask = {-inf}> { y = Attention(one, one, one, mask) }"""
_WITHOUT_CAUSAL_MASK = """<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]> probe () => (float[1,1,8] y)
<float[1,1,8] x = {1, 1, 1, 1, 1, 1, 1, 1}, int32[1] last = {0}, int32[1] total = {1}> {
    y, k, v = com.microsoft.GroupQueryAttention <num_heads = 1, kv_num_heads = 1, causal = 0> (x, x, x, , , last, total)
}"""


class Runtime:
    """Runs one session's jobs in the worker.

    `python` names another interpreter, whose onnxruntime then takes the place of the installed one.
    """

    def __init__(
        self,
        libraries: Sequence[str | os.PathLike[str]] = (),
        seconds: float = TIME_LIMIT,
        python: str | os.PathLike[str] | None = None,
    ) -> None:
        paths = [
            Path(path).resolve() for path in ([libraries] if isinstance(libraries, str | os.PathLike) else libraries)
        ]
        for path in paths:
            if not path.is_file():
                raise WorkbenchError(f"The custom operator library {path} does not exist.")
        if not seconds > 0:
            raise WorkbenchError(f"The time limit is a number of seconds above 0, not {seconds!r}.")
        self.seconds, self.interpreter = seconds, None if python is None else find_interpreter(python)
        self._worker: Worker | None = Worker.shared(self.interpreter)
        if self.interpreter is None:
            self.programs = Programs([str(path) for path in paths], SETTLED, _newest_opset)
        else:
            newest = _newest_versions(self.interpreter)
            self.programs = Programs([str(path) for path in paths], newest, lambda: newest.opset)
        self._adopted: object = None
        self._failures: dict[Hashable, str] = {}
        if paths:
            try:
                self.call(execute.register, self.programs.libraries)
            except RunError as error:
                raise WorkbenchError(
                    f"onnxruntime cannot load a custom operator library: {execute.cause(error)}"
                ) from None

    @property
    def worker(self) -> Worker:
        self.programs.require_open()
        assert self._worker is not None
        return self._worker

    def signed(self, reason: str) -> str:
        """End a verdict's reason with the version of onnxruntime, if that is not the installed one."""
        if self.interpreter is None:
            return reason
        # One reason may quote another.
        signature = f" (onnxruntime {self.interpreter.onnxruntime})"
        return reason.replace(signature, "") + signature

    def life(self) -> object:
        """Start the worker if need be, and return a token that changes whenever it is restarted."""
        life, folder = self.worker.start(), self.programs.folder
        if self._adopted != (life, folder):
            self._adopted = life, folder
            self.worker.submit(serve.adopt, folder)
        return life

    def close(self) -> None:
        self.programs.close()
        self._worker = self._adopted = None

    @contextmanager
    def hurried(self, seconds: float) -> Iterator[None]:
        """Shorten the time limit inside a `with` block."""
        usual, self.seconds = self.seconds, min(self.seconds, seconds)
        try:
            yield
        finally:
            self.seconds = usual

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        self.life()
        return self.worker.submit(function, *arguments, seconds=self.seconds)

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        self.life()
        return self.worker.call(function, *arguments, seconds=self.seconds)

    def knows(self, opset: int) -> bool:
        return not self.programs.too_new(opset)

    def has_kernel(self, node: Node, given: Sequence[Fact], opset: int | None = None) -> bool | None:
        """Whether onnxruntime can run the node on such inputs; None where it cannot tell."""
        if node.bodies or any(
            value and not (fact.element or fact.container) for value, fact in zip(node.inputs, given)
        ):
            return None
        domain = operators.standard(node.proto.domain)
        opsets = {domain: 1, **node.graph.model.opsets, **({"": opset} if opset else {})}
        typing = tuple(node.attributes.get(name) for name in ("to", "dtype"))
        types = tuple((fact.element, fact.container) for fact in given)
        key = (self.interpreter, node.op, opsets[domain], typing, len(node.results), types)
        if key not in _kernels:
            try:
                refusal = self.call(execute.refusal, self.programs.probe(node, given, opsets))
            except RunError:
                return None
            lacking = refusal is not None and ("NOT_IMPLEMENTED" in refusal or "Type Error" in refusal)
            _kernels[key] = True if refusal is None else False if lacking else None
        return _kernels[key]

    @cached_property
    def masked_row_gives_nan(self) -> bool:
        """Whether its Attention gives NaN, and not zeros, for a row that is -inf throughout.

        onnxruntime does so before 1.28. It is asked, since a version says nothing about a patched build.
        """
        (node,) = load(_WHOLLY_MASKED).ordered()
        try:
            return bool(np.isnan(self.evaluate([node], [node.output])[0]).any())
        except WorkbenchError:
            return False

    @cached_property
    def groups_take_any_mask(self) -> bool:
        """Whether its GroupQueryAttention can leave the causal mask to its caller, which older ones cannot."""
        (node,) = load(_WITHOUT_CAUSAL_MASK).ordered()
        try:
            self.evaluate([node], [node.output])
        except WorkbenchError:
            return False
        return True

    def evaluate(self, nodes: Sequence[Node], wanted: Sequence[Value]) -> list[Array]:
        """Compute a constant expression. What it reads must be constant, or have known elements."""
        made = {value for node in nodes for value in node.results}
        inputs = {value: value.fact for node in nodes for value in node.reads if value not in made}
        names = {v: v.name if any(node.bodies for node in nodes) else f"i{index}" for index, v in enumerate(inputs)}
        feed = {
            names[value]: np.array(fact.content, numpy_type(fact.element)).reshape(sizes.static(fact.shape) or ())
            for value, fact in inputs.items()
            if not fact.tensor
        }
        key = (*nodes, *inputs.values())
        if key in self._failures:
            raise RunError(self._failures[key])
        program = self.programs.part(nodes[0].graph.model.header, nodes, names, inputs, [(v, v.fact) for v in wanted])
        try:
            results = self.call(execute.run, program, feed)
        except RunError as error:
            self._failures[key] = execute.cause(error)
            raise RunError(self._failures[key]) from None
        if not all(isinstance(result, np.ndarray) for result in results):
            raise RunError("a result that is no tensor")
        return [
            r.astype(numpy_type(v.element)) if v.element == TensorProto.BFLOAT16 else r for v, r in zip(wanted, results)
        ]
