"""Records a model as it is at one moment, so that later states or other models can be compared with it."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache

from onnx import GraphProto, ModelProto, TensorProto

from workbench.check import flow
from workbench.check.allowances import allowances_for, model_tolerance
from workbench.check.comparer.pair import Pair, Runnable
from workbench.check.feeds.limits import size_limits
from workbench.graph.data.tensors import Tensor
from workbench.graph.metadata import declarations
from workbench.graph.model import Model
from workbench.graph.nodes import Value
from workbench.worker.execute import Program
from workbench.worker.programs import Programs, fed_name

_numbers = itertools.count(1)


def as_saved(program: Program, model: Model) -> Program:
    """Return a model's program with the types and shapes that the saved file would declare for its values."""
    main = model.main
    declared = (info for field in ("value_info", "output") for info in declarations.to_write(main, field))
    computed = {value.name: value for node in main.nodes.values() for value in node.results}
    graph = GraphProto(value_info=[info for info in declared if info.name in computed])
    # Parsing two serialised protos in a row merges them.
    return replace(program, model=program.model + ModelProto(graph=graph).SerializeToString())


def set_inputs(model: Model, names: Collection[str]) -> dict[str, Tensor]:
    """Return the data of those of these inputs that a step has made constants."""
    gone, found = set(names) - {value.name for value in model.main.inputs}, dict[str, Tensor]()
    for patch in reversed(model.patches if gone else ()):
        listed = gone.intersection(info.name for info in patch.header[0].graph.input) if patch.header else set()
        # A patch stores no constant whose only readers it removes, but it has the fact.
        tensors = {value: fact.tensor for value, fact in patch.facts.items()} if listed else {}
        tensors |= {item.value: item.tensor for item in patch.added_initializers}
        found |= {value.name: tensor for value, tensor in tensors.items() if tensor and value.name in listed}
    return found


class Snapshot:
    """A model at one moment. It reads the graph again only to learn which inputs have become constants."""

    def __init__(self, model: Model, programs: Programs, outputs: Sequence[Value] | None = None) -> None:
        outputs = model.main.outputs if outputs is None else outputs
        self.number, self.state, self.tolerance = next(_numbers), model.state, model_tolerance(model)
        self._model, self._programs, self._inputs = model, programs, set(model.main.inputs)
        self._program = programs.whole(model, outputs)
        self._as_saved = as_saved(self._program, model)
        self._allowances = allowances_for(list(model.nodes.values()), outputs)
        from_data = set(flow.downstream(model.main.inputs, lambda node, _: node.op not in flow.MEASURING))
        described = zip(self._allowances.outputs, outputs)
        self._outputs = tuple(replace(output, ignores_data=value not in from_data) for output, value in described)
        self.limits = size_limits(model)
        self._nudged = cache(lambda ops: self._allowances.nudged(self._program, ops))

    @property
    def program(self) -> Program:
        """The model without its declarations, which may be stale."""
        return self._fed(self._program)

    @property
    def saved_program(self) -> Program:
        return self._fed(self._as_saved)

    def _fed(self, program: Program) -> Program:
        """Give the program the value of each input that a later step has made a constant."""
        constants = dict(program.constants)
        for name, tensor in set_inputs(self._model, [value.name for value in self._inputs]).items():
            data = tensor.array.astype("float32") if tensor.element == TensorProto.BFLOAT16 else tensor.array
            constants[fed_name(name, tensor.element)] = data
        return self._programs.refreshed(replace(program, constants=constants))

    def pair(self, new: Runnable, relative: float, kept_ops: Collection[str] | None) -> Pair:
        """Return this model as the old side of a pair. `kept_ops` has the operators whose results may flip."""
        allowances = self._allowances
        flipping = frozenset(flip.op for flip in allowances.flips.values() if kept_ops is None or flip.op in kept_ops)
        nudged = self._nudged(flipping)
        return Pair(
            self.program,
            new,
            self._outputs,
            relative,
            nudged=nudged and self._fed(nudged),
            may_be_random=allowances.may_be_random,
            jumps=allowances.jumps,
        )
