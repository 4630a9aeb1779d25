"""Builds the programs that the worker runs: a whole model, or a few nodes of one."""

from __future__ import annotations

import secrets
import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, defs, helper, parser

from workbench.errors import WorkbenchError
from workbench.graph import operators
from workbench.graph.data import external
from workbench.graph.data.dtypes import NATIVE, numpy_type
from workbench.graph.data.facts import Fact, to_type
from workbench.graph.data.tensors import SMALL, Tensor
from workbench.graph.from_proto import body_protos
from workbench.graph.inline_data import must_stay_inline
from workbench.graph.model import Model
from workbench.graph.nodes import Node, Value
from workbench.graph.to_proto import write_node
from workbench.worker.execute import Mapped, Program

#: A constant with more elements than this goes to the worker through a file.
_SENT = 1024
#: The bytes of weights that cannot be fed, and so have to be serialised for each run.
_MAX_EMBEDDED = 2**30
#: The oldest opset that a runtime is asked about.
_OLDEST_OPSET = 13


class Versions(NamedTuple):
    opset: int
    ir: int


#: What the oldest onnxruntime that the workbench can be installed with loads.
SETTLED = Versions(23, 11)


@contextmanager
def temporary_space() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WorkbenchError(
            f"Cannot write to the temporary folder {tempfile.tempdir or ''}: {error.strerror}. "
            "Free some space there, or name another in TMPDIR."
        ) from None


class Programs:
    """Makes programs whose weights are inputs, mapped from a file. Alike layers then share one program.

    The runtime is known to load the `settled` versions. `newest_opset` asks it, and is called only beyond those.
    """

    def __init__(self, libraries: Sequence[str], settled: Versions, newest_opset: Callable[[], int]) -> None:
        self.libraries, self.settled, self.newest_opset = tuple(libraries), settled, newest_opset
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        #: The file that weights are written to, and the bytes that it should have.
        self._file, self._written = Path(), 0
        self._spilled: weakref.WeakKeyDictionary[Tensor, Mapped] = weakref.WeakKeyDictionary()
        #: The tensor behind each array that was handed out as a part of a file.
        self._tensors: weakref.WeakValueDictionary[Mapped, Tensor] = weakref.WeakValueDictionary()
        self.closed = False
        self._spilling = threading.Lock()
        self._parts: dict[Hashable, Program] = {}

    @property
    def folder(self) -> str:
        """The session's temporary folder. A new one is made if a cleaner has removed it."""
        self.require_open()
        if self._folder is None or not Path(self._folder.name).is_dir():
            with temporary_space():
                self._folder = tempfile.TemporaryDirectory(prefix="workbench-", ignore_cleanup_errors=True)
            weakref.finalize(self, self._folder.cleanup)
        return self._folder.name

    def require_open(self) -> None:
        if self.closed:
            raise WorkbenchError("This session is closed.")

    def close(self) -> None:
        self.closed = True
        if self._folder is not None:
            self._folder.cleanup()
        self._folder = None
        self._spilled.clear()

    def data(self, tensor: Tensor) -> Any:
        """Return what to feed for a constant of a type that numpy has."""
        if tensor.size <= _SENT:
            return tensor.array
        dtype = numpy_type(tensor.element).str
        if tensor.extent and tensor.extent.file.unchanged:
            mapped = Mapped(str(tensor.extent.file.path), tensor.extent.offset, dtype, tensor.shape)
            self._tensors[mapped] = tensor
            return mapped
        with self._spilling:
            if not self._file.is_file() or self._file.stat().st_size < self._written:
                # Under a new name, so that a program from earlier cannot read other data at its offsets.
                self._file, self._written = Path(self.folder, f"weights-{secrets.token_hex(4)}"), 0
                self._spilled.clear()
            if tensor not in self._spilled:
                with temporary_space(), self._file.open("ab") as file:
                    offset, self._written = external.append(file, tensor.checked_data()), file.tell()
                self._spilled[tensor] = Mapped(str(self._file), offset, dtype, tensor.shape)
                self._tensors[self._spilled[tensor]] = tensor
            return self._spilled[tensor]

    def refreshed(self, program: Program) -> Program:
        """Return an earlier program with its weights where they are now. Their file may be gone."""
        stored = {name: self._tensors.get(data) for name, data in program.constants.items() if isinstance(data, Mapped)}
        fresh = {name: self.data(tensor) for name, tensor in stored.items() if tensor}
        return replace(program, constants={**program.constants, **fresh})

    def too_new(self, opset: int) -> str:
        """Return why onnxruntime does not load a model of this opset, or "" if it does."""
        if opset > self.settled.opset and opset > (newest := self.newest_opset()):
            return f"this onnxruntime knows opsets up to {newest}, and not {opset}"
        return ""

    def whole(self, model: Model, outputs: Iterable[Value] | None = None) -> Program:
        """Return a program of the model as it stands, with its own outputs or with these."""
        if obstacle := self.too_new(model.opset):
            return Program(b"", obstacle=obstacle)
        stored = ((graph, item.tensor) for graph in model.graphs.values() for item in graph.initializers.values())
        if sum(t.nbytes for graph, t in stored if t and (graph.parent or t.element not in NATIVE)) > _MAX_EMBEDDED:
            return Program(b"", obstacle="it has over 1 GiB of weights inside bodies, or of types that numpy lacks")
        proto = _shell(model.header)
        graph, constants = proto.graph, {}
        for value in model.main.inputs:
            if value.initializer is None:
                _declare(graph, value.name, value.raw_fact)

        def store(value: Value, tensor: Tensor) -> None:
            name, overridable = value.name, value.is_input
            if tensor.element in NATIVE and (overridable or (tensor.size > SMALL and not must_stay_inline(value))):
                fact = Fact(tensor.element, None if overridable else tensor.shape)
                graph.input.add(name=name, type=to_type(fact))
                constants[name] = self.data(tensor)
            else:
                _embed(graph, name, tensor)

        for item in model.main.initializers.values():
            if item.tensor:
                store(item.value, item.tensor)
        graph.sparse_initializer.extend(
            t for t in model.proto.graph.sparse_initializer if t.values.name in model.main.initializers
        )
        for node in model.main.ordered():
            if node.op == "Constant" and (tensor := node.output.raw_fact.tensor) and tensor.size > SMALL:
                store(node.output, tensor)
            else:
                # onnxruntime's errors name the node, and so need a name for each.
                write_node(node, graph.node.add()).name = node.label
        name_apart(graph)
        for value in model.main.outputs if outputs is None else outputs:
            _expose(graph, value.name, value.raw_fact)
        return Program(proto.SerializeToString(), constants, self.libraries)

    def part(
        self,
        header: ModelProto,
        nodes: Sequence[Node],
        names: Mapping[Value, str],
        inputs: Mapping[Value, Fact],
        outputs: Sequence[tuple[Value, Fact]],
        own_names: bool = False,
    ) -> Program:
        """Return a program of these nodes alone. `names` names the inputs, of which those with a tensor are constants.

        With `own_names`, or if a node has bodies, which read outer values by name, they must be the values' own.
        """
        plain = not own_names and not any(node.bodies for node in nodes)
        local = dict(names)
        for node in nodes:
            local |= {
                value: f"t{len(local) + index}" if plain else value.name for index, value in enumerate(node.results)
            }
        fed = {v: fact for v, fact in inputs.items() if fact.tensor is None or fact.element in NATIVE}
        key = (
            header.ir_version,
            tuple((entry.domain, entry.version) for entry in header.opset_import),
            tuple((node.bare, *(v and local[v] for v in (*node.inputs, None, *node.outputs))) for node in nodes)
            if plain
            else None,
            tuple((local[value], fact.element, fact.container) for value, fact in fed.items()),
            tuple((local[value], fact.element) for value, fact in outputs),
        )
        program = self._parts.get(key)
        if program is None:
            proto = _shell(header)
            if not header.functions:
                self._lower_versions(proto, nodes)
            for value, fact in inputs.items():
                if value in fed:
                    _declare(proto.graph, local[value], Fact(fact.element, container=fact.container))
                elif fact.tensor:
                    _embed(proto.graph, local[value], fact.tensor)
            for node in nodes:
                if plain:
                    proto.graph.node.append(_renamed(node, local))
                else:
                    write_node(node, proto.graph.node.add()).ClearField("name")
            name_apart(proto.graph)
            for value, fact in outputs:
                _expose(proto.graph, local[value], fact)
            obstacle = self.too_new(operators.opsets(proto).get("", 0))
            program = Program(proto.SerializeToString(), libraries=self.libraries, obstacle=obstacle)
            if plain and len(fed) == len(inputs) and not header.functions and len(program.model) < 2**14:
                self._parts[key] = program
        constants = {local[value]: self.data(fact.tensor) for value, fact in fed.items() if fact.tensor}
        return replace(program, constants=constants)

    def _lower_versions(self, proto: ModelProto, nodes: Sequence[Node]) -> None:
        """A model may be too new for onnxruntime while these operators are not. Then name an opset that it knows."""
        for entry in proto.opset_import:
            if not operators.standard(entry.domain) and entry.version > self.settled.opset:
                inside = (inner for node in nodes for inner in node.walk() if "." not in inner.op)
                versions = [
                    spec.since for inner in inside if (spec := operators.signature("", inner.op, entry.version))
                ]
                entry.version = max([min(entry.version, self.newest_opset()), *versions])
        proto.ir_version = min(proto.ir_version, self.settled.ir)

    def probe(self, node: Node, given: Sequence[Fact], opsets: Mapping[str, int]) -> Program:
        """Return a program of one node on inputs of these types, to ask whether it has a kernel."""
        proto = ModelProto(ir_version=10, opset_import=[helper.make_opsetid(*entry) for entry in opsets.items()])
        self._lower_versions(proto, [node])
        names = {value: f"v{index}" for index, value in enumerate((*node.operands, *node.results))}
        proto.graph.node.append(_renamed(node, names))
        for value, fact in dict(zip(node.inputs, given)).items():
            if value:
                proto.graph.input.add(name=names[value], type=to_type(fact, with_shape=False))
        proto.graph.output.add(name=next(name for name in proto.graph.node[0].output if name))
        return Program(proto.SerializeToString(), libraries=self.libraries)


def version_probes() -> Iterator[tuple[Versions, Program]]:
    """Yield a model of one node at each opset, with the IR version that the opset needs, the newest first."""
    text = '<ir_version: {}, opset_import: ["": {}]> probe (float[1] x) => (float[1] y) {{ y = Neg(x) }}'
    for opset in range(defs.onnx_opset_version(), _OLDEST_OPSET - 1, -1):
        ir = helper.find_min_ir_version_for([helper.make_opsetid("", opset)], ignore_unknown=True)
        yield Versions(opset, ir), Program(parser.parse_model(text.format(ir, opset)).SerializeToString())


def name_apart(graph: GraphProto) -> None:
    """Rename nodes that share a name, which onnxruntime refuses."""
    names: set[str] = set()
    for index, node in enumerate(graph.node):
        if node.name and node.name in names:
            node.name += f"#{index}"
        names.add(node.name)
        for body in body_protos(node):
            name_apart(body)


def _renamed(node: Node, names: Mapping[Value, str]) -> NodeProto:
    proto = NodeProto.FromString(node.bare)
    proto.input.extend(names[value] if value else "" for value in node.inputs)
    proto.output.extend(names[value] if value else "" for value in node.outputs)
    return proto


def _shell(header: ModelProto) -> ModelProto:
    proto = ModelProto(
        ir_version=max(header.ir_version, 4), opset_import=header.opset_import, functions=header.functions
    )
    proto.graph.name = "checked"
    return proto


def _embed(graph: GraphProto, name: str, tensor: Tensor) -> None:
    graph.initializer.append(tensor.inline())
    graph.initializer[-1].name = name


def fed_name(name: str, element: int) -> str:
    """numpy has no bfloat16 that onnxruntime takes, so such a value goes in and out as float32, under this name."""
    return f"{name} as float32" if element == TensorProto.BFLOAT16 else name


def _declare(graph: GraphProto, name: str, fact: Fact) -> None:
    outer = fed_name(name, fact.element)
    if outer != name:
        graph.node.append(helper.make_node("Cast", [outer], [name], to=fact.element))
        fact = fact._replace(element=TensorProto.FLOAT)
    graph.input.add(name=outer, type=to_type(fact))


def _expose(graph: GraphProto, name: str, fact: Fact) -> None:
    outer = f"output {len(graph.output)}"
    if fact.element == TensorProto.BFLOAT16:
        graph.node.append(helper.make_node("Cast", [name], [outer], to=TensorProto.FLOAT))
    graph.output.add(name=outer if fact.element == TensorProto.BFLOAT16 else name)
