"""Says where the steps that a journal brought back differ from what the options of the call ask for."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from workbench.graph import operators
from workbench.graph.data.tensors import Tensor
from workbench.graph.model import Model
from workbench.rules.protocol import Target
from workbench.session.history import History


@dataclass(frozen=True)
class Options:
    """The options that become steps, with inputs by name."""

    opset: int | None = None
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    frozen: Collection[str] = ()
    values: Mapping[str, Tensor] = field(default_factory=dict)

    def differences(self, history: History) -> list[str]:
        """Return a clause for each thing that the steps have done to the model, and that these options would not."""
        return [*self._operators(history), *self._constants(history), *self._sizes(history.model)]

    def refixes_sizes(self, model: Model) -> bool:
        """Return True if `shapes` asks for another size than a step has fixed, on which later steps may rely."""
        dims = {info.name: info.type.tensor_type.shape.dim for info in model.header.graph.input}
        pairs = (pair for name, shape in self.shapes.items() for pair in zip(dims.get(name, ()), shape))
        return any(0 < dim.dim_value != size for dim, size in pairs)

    def _operators(self, history: History) -> Iterator[str]:
        model = history.model
        loaded = operators.opsets(model.proto).get("", 0)
        if model.opset > (wanted := max(loaded, self.opset or 0)):
            yield f"the opset is {model.opset}, not {wanted}"
        made = (node for node in model.nodes.values() if node.proto.domain == "com.microsoft")
        if history.target is Target.ONNX and any(not model.loaded_labels[node.op] for node in made):
            yield "the model has com.microsoft operators, although the target is 'onnx'"

    def _constants(self, history: History) -> Iterator[str]:
        left = {value.name for value in history.model.main.inputs}
        for step in history.steps:
            patch = step.proposal.patch
            if not step.applied or not patch.header or step.pass_name not in ("set_values", "freeze_initializer"):
                continue
            stored = {item.value.name: item.tensor for item in patch.added_initializers}
            before, after = ({info.name for info in header.graph.input} for header in patch.header)
            for name in sorted((before - after - left) & {info.name for info in history.model.proto.graph.input}):
                found, wanted = stored.get(name), self.values.get(name)
                if wanted and not (found and _holds(found, wanted)):
                    yield f"the input {name!r} is a constant with another value"
                elif not wanted and (found or name not in self.frozen):
                    yield f"the input {name!r} is a constant"

    def _sizes(self, model: Model) -> Iterator[str]:
        loaded = {info.name: info.type.tensor_type.shape.dim for info in model.proto.graph.input}
        named = {dim.dim_param: size for name, shape in self.shapes.items() for dim, size in zip(loaded[name], shape)}
        for info in model.header.graph.input:
            dims = info.type.tensor_type.shape.dim
            implied = [old.dim_value or named.get(old.dim_param, 0) for old in loaded.get(info.name, dims)]
            wanted = self.shapes.get(info.name) or implied or [0] * len(dims)
            if any(0 < dim.dim_value != size for dim, size in zip(dims, wanted)):
                yield f"the input {info.name!r} is fixed to {[dim.dim_param or dim.dim_value for dim in dims]}"


def _holds(found: Tensor, wanted: Tensor) -> bool:
    """Return True if a stored constant is what was asked for. One number fills a whole input."""
    filled = wanted if wanted.shape else Tensor(np.full(found.shape, wanted.array))
    return bool(found.identity == filled.identity)
