"""Writes a graph as PyTorch's exporter does: names that follow the modules, and a Constant node for each literal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

#: The name of a value, or a literal: floats become float32 and integers int64.
Input = str | float | list[int]


class Exporter:
    def __init__(self, name: str, opset: int) -> None:
        self._name, self._opset = name, opset
        self._random = np.random.default_rng(0)
        self._scopes: list[str] = []
        self._counts: Counter[str] = Counter()
        self._nodes: list[NodeProto] = []
        self._weights: list[TensorProto] = []

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        self._scopes.append(name)
        yield
        self._scopes.pop()

    def weight(self, name: str, *shape: int, mean: float = 0.0, spread: float = 0.1) -> str:
        name = ".".join([*self._scopes, name])
        data = self._random.normal(mean, spread, shape).astype(np.float32)
        self._weights.append(numpy_helper.from_array(data, name))
        return name

    def __call__(self, op: str, *inputs: Input, output: str | None = None, **attributes: Any) -> str:
        """Add a node, and give the name of its output."""
        reads = [given if isinstance(given, str) else self._literal(given) for given in inputs]
        stem = "/".join(["", *self._scopes, op])
        name = f"{stem}_{self._counts[stem]}" if self._counts[stem] else stem
        self._counts[stem] += 1
        output = output or f"{name}_output_0"
        self._nodes.append(helper.make_node(op, reads, [output], name, **attributes))
        return output

    def _literal(self, value: float | list[int]) -> str:
        data = np.array(value, np.float32 if isinstance(value, float) else np.int64)
        return self("Constant", value=numpy_helper.from_array(data))

    def model(self, inputs: Sequence[ValueInfoProto], outputs: Sequence[ValueInfoProto]) -> ModelProto:
        graph = helper.make_graph(self._nodes, self._name, inputs, outputs, self._weights)
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", self._opset)])
