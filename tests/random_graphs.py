"""Random valid models, made of motifs that are a pass's pattern or very nearly so.

A motif is drawn blindly and kept only if onnxruntime runs it on every feed. The feeds differ in their dynamic sizes,
so whatever holds for one size alone is a near miss too.
"""

import contextlib
import itertools
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tests import oracle
from tests.motifs import FOR_EMPTY, MOTIFS

OPSETS = (7, 9, 10, 11, 12, 13, 14, 17, 18, 20, 23, 24)


@dataclass
class Known:
    """A value, with what it is on each feed."""

    name: str
    arrays: list
    #: Whether a sound rewrite may change its last bits, so that no Cast or comparison may read it.
    rounded: bool = False

    @property
    def shape(self):
        return self.arrays[0].shape

    @property
    def dtype(self):
        return self.arrays[0].dtype


def _element(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declared(name, arrays):
    ranks = {array.ndim for array in arrays}
    shape = [None] * ranks.pop() if len(ranks) == 1 else None
    return helper.make_tensor_value_info(name, _element(arrays[0].dtype), shape)


def _results(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return [session.run(None, feed) for feed in feeds]


class Draft:
    """A graph in the making, and the words that motifs are written in."""

    def __init__(self, random):
        self.random, self.numbers = random, np.random.default_rng(random.randrange(2**16))
        self.opset = random.choice(OPSETS)
        self.dtype = np.dtype(random.choice(["float32"] * 6 + ["float64", "float16"]))
        self.names = (f"v{number}" for number in itertools.count())
        self.inputs, self.initializers, self.nodes, self.functions, self.values = [], [], [], [], []
        self.feeds = [{}, {}, {}]
        self.stored = {}
        self.local = False
        #: Set by a motif whose results a rewrite may round differently.
        self.rounds = False
        #: The name of a boolean input, for If nodes to read.
        self.flag = None

    def pick(self, *choices):
        return self.random.choice(choices)

    def rarely(self, odds=6):
        return self.random.randrange(odds) == odds - 1

    def near(self, right, *wrong):
        return self.pick(*wrong) if self.rarely(8) else right

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def axis(self, rank):
        return self.random.randrange(rank) - rank * (self.opset >= 11 and self.rarely(3))

    def input(self, shape, dtype=None):
        """A new input. A name in its shape is a dynamic axis."""
        name, dtype = next(self.names), np.dtype(dtype or self.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, _element(dtype), shape))
        for feed, sizes in zip(self.feeds, ({"N": 2, "M": 3}, {"N": 3, "M": 3}, {"N": 1, "M": 4})):
            data = self.numbers.normal(size=[sizes.get(size, size) for size in shape])
            feed[name] = np.asarray(data > 0 if dtype.kind == "b" else data * (1 + 2 * (dtype.kind == "i")), dtype)
        return Known(name, [feed[name] for feed in self.feeds])

    def constant(self, data, dtype=np.int64):
        """An initializer, a Constant node, or now and then a default that one feed overrides."""
        name, array = next(self.names), np.asarray(data, dtype)
        tensor = numpy_helper.from_array(array, name)
        if self.local or (self.rarely(4) and (self.opset >= 9 or array.dtype.kind == "f")):
            self.nodes.append(helper.make_node("Constant", [], [name], value=tensor))
            return name
        self.initializers.append(tensor)
        self.stored[name] = [array] * 3
        if array.dtype.kind == "f" and self.rarely(25):
            self.inputs.append(helper.make_tensor_value_info(name, _element(dtype), array.shape))
            self.feeds[1][name] = np.asarray(array + 0.5, dtype)
            self.stored[name] = [array, self.feeds[1][name], array]
        return name

    def weights(self, shape, dtype, low=-1.0):
        return self.constant(self.numbers.uniform(low, 1, shape), dtype)

    def number(self, value, dtype):
        return self.constant(np.full(self.near((), (1,), (1, 1), (1,) * 5), value), dtype)

    def node(self, op, *inputs, outputs=1, **settings):
        """A node. Each keyword becomes an attribute or a constant input, as the opset has it."""
        inputs, schema = [getattr(value, "name", value) for value in inputs], onnx.defs.get_schema(op, self.opset)
        places = [item.name for item in schema.inputs]
        for key in [key for key, setting in settings.items() if setting is None or key in places]:
            if (setting := settings.pop(key)) is not None:
                inputs += [""] * (places.index(key) + 1 - len(inputs))
                inputs[places.index(key)] = self.constant(setting, getattr(setting, "dtype", np.int64))
        plain = {
            key: setting.item() if isinstance(setting, np.generic) else setting for key, setting in settings.items()
        }
        names = [next(self.names) for _ in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, **plain))
        return names[0] if outputs == 1 else names

    def swapped(self, op, a, b):
        """A node with its operands in either order."""
        return self.node(op, *self.shuffled([a, b]))

    def model(self, nodes, inputs, outputs, initializers=()):
        imports = [helper.make_opsetid("", self.opset)] + [helper.make_opsetid("local", 1)] * bool(self.functions)
        graph = helper.make_graph(nodes, "random", inputs, outputs, initializers)
        return helper.make_model(graph, opset_imports=imports, ir_version=10, functions=self.functions)

    def _run(self, nodes):
        """The outputs of these nodes on each feed, by name."""
        made = [name for node in nodes if node.op_type != "Constant" for name in node.output]
        graph = helper.make_graph(nodes, "part", [], [])
        read = {name for node in oracle.all_nodes(graph) for name in node.input}
        given = {value.name: value.arrays for value in self.values} | self.stored
        given = {name: arrays for name, arrays in given.items() if name in read}
        inputs = [_declared(name, arrays) for name, arrays in given.items()]
        part = self.model(nodes, inputs, map(helper.make_empty_tensor_value_info, made))
        feeds = [{name: arrays[index] for name, arrays in given.items()} for index in range(len(self.feeds))]
        results = dict(zip(made, zip(*_results(part, feeds))))
        for node in nodes:
            for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
                body.output[-1].type.tensor_type.elem_type = _element(results[node.output[0]][0].dtype)
        for index, feed in enumerate(feeds):
            self._require_valid(nodes, feed, {name: arrays[index] for name, arrays in results.items()})
        return results

    def _require_valid(self, nodes, feed, results):
        """onnxruntime lets pass what the specification does not, such as a PRelu whose slope enlarges the data."""

        def exact(arrays):
            tensors = {name: array for name, array in arrays.items() if isinstance(array, np.ndarray)}
            return [helper.make_tensor_value_info(name, _element(a.dtype), a.shape) for name, a in tensors.items()]

        stored = [tensor for tensor in self.initializers if tensor.name in feed]
        model = self.model(nodes, exact(feed), exact(results), stored)
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)

    def _nested(self, motif, x):
        """The motif inside an If, a Loop, a Scan or a local function."""
        kind, outer, names = self.pick("If", "If", "Loop", "Scan", "function"), self.nodes, self.names
        stem = self.pick("inner", next(names))

        def body(argument, inputs=(), first=()):
            self.nodes, self.names = list(first), (f"{stem}_{number}" for number in itertools.count())
            motif(self, argument)
            last = self.nodes[-1].output[-1]
            result = self.node("Identity", last) if self.rarely(3) else last
            outputs = [*(node.output[0] for node in first), result]
            return helper.make_graph(self.nodes, "body", inputs, map(helper.make_empty_tensor_value_info, outputs))

        self.local = True
        try:
            if kind == "If":
                settings = {"then_branch": body(x), "else_branch": body(x)}
            elif kind == "Loop":
                counters = [_declared("turn", [np.array(0)]), _declared("go", [np.array(True)])]
                settings = {"body": body(x, counters, [helper.make_node("Identity", ["go"], ["on"])])}
            elif kind == "Scan":
                row = Known("row", [array[0] for array in x.arrays])
                settings = {"body": body(row, [_declared("row", row.arrays)]), "num_scan_inputs": 1}
            else:
                graph = body(x)
        finally:
            self.nodes, self.names, self.local = outer, names, False
        if kind == "function":
            name, reads = next(names), sorted({v.name for v in self.values} & {i for n in graph.node for i in n.input})
            imports = [helper.make_opsetid("", self.opset)]
            self.functions.append(
                helper.make_function("local", name, reads, [graph.output[0].name], graph.node, imports)
            )
            outer.append(helper.make_node(name, reads, [name], domain="local"))
        elif kind == "If":
            self.node("If", self.pick(self.flag, self.constant(self.pick(True, False), bool)), **settings)
        else:
            self.node(kind, *([x] if kind == "Scan" else [self.constant(2), self.constant(True, bool)]), **settings)

    def grow(self):
        """Try one more motif, mostly on the latest value."""
        usable = [value for value in self.values if value.name != self.flag]
        x = self.pick(*usable) if self.rarely(3) else usable[-1]
        motif = self.pick(*(MOTIFS if all(array.size for array in x.arrays) else FOR_EMPTY))
        kept = [self.nodes, self.initializers, self.inputs, self.functions, self.values]
        lengths, self.rounds = [len(items) for items in kept], False
        try:
            if self.opset >= 11 and self.rarely(8):
                self._nested(motif, x)
            else:
                motif(self, x)
            nodes = self.nodes[lengths[0] :]
            results = {name: arrays for name, arrays in self._run(nodes).items() if isinstance(arrays[0], np.ndarray)}
            last = results[nodes[-1].output[-1]]
            if not all(array.size <= 2000 and array.ndim <= 6 and (abs(array * 1.0) < 50).all() for array in last):
                raise ValueError("too large to compare")
        except (NameError, AttributeError):
            raise
        except Exception:
            for items, length in zip(kept, lengths):
                del items[length:]
            return
        read = {name for node in oracle.all_nodes(helper.make_graph(nodes, "part", [], [])) for name in node.input}
        rounded = self.rounds or any(value.rounded and value.name in read for value in self.values)
        tame = {name: arrays for name, arrays in results.items() if all((abs(a * 1.0) < 50).all() for a in arrays)}
        self.values += [Known(name, list(arrays), rounded) for name, arrays in tame.items()]


def random_model(random):
    """A model, its feeds, and the tolerance for its results."""
    while True:
        with np.errstate(all="ignore"):
            model, feeds, tolerance = _candidate(random)
        # Parts that run can make a whole that does not, where onnx infers a wrong shape from static sizes.
        with contextlib.suppress(Exception):
            _results(model, feeds)
            return model, feeds, tolerance


def _candidate(random):
    draft = Draft(random)
    flag = draft.input([], bool)
    draft.flag, draft.feeds[0][flag.name], draft.feeds[1][flag.name] = flag.name, np.array(True), np.array(False)
    draft.values.append(Known(flag.name, [feed[flag.name] for feed in draft.feeds]))
    shape = [draft.pick(1, 2, 2, 3, 4, 4, "N", "M") for _ in range(draft.pick(1, 2, 3, 3, 4, 4, 4))]
    if draft.rarely(30):
        shape[draft.random.randrange(len(shape))] = 0
    dtype = draft.pick(np.int64, np.int32) if draft.rarely(10) else draft.dtype
    draft.values += [draft.input(shape, dtype) for _ in range(2)]
    if draft.rarely(12):
        draft.inputs[-1].type.tensor_type.ClearField("shape")
    for _ in range(draft.pick(2, 4, 6, 10) if draft.dtype != np.float16 else 3):
        draft.grow()
    computed = draft.values[3:] or [Known(draft.node("Identity", draft.values[-1]), draft.values[-1].arrays)]
    read = {name for node in oracle.all_nodes(helper.make_graph(draft.nodes, "all", [], [])) for name in node.input}
    shown = [v for v in computed[:-1] if (draft.rarely(15) if v.name in read else not draft.rarely())] + computed[-1:]
    model = draft.model(draft.nodes, draft.inputs, [_declared(v.name, v.arrays) for v in shown], draft.initializers)
    names = {info.name for info in draft.inputs}
    feeds = [{name: array for name, array in feed.items() if name in names} for feed in draft.feeds]
    half = any(value.dtype == np.float16 for value in draft.values)
    return model, feeds, 5e-2 if half else 5e-4
