"""Plants one fault into a model, and tells with onnxruntime alone whether it changes an output."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import workbench as wb
from tests import oracle

KINDS = ("constant", "attribute", "operand", "row")


@dataclass
class Fault:
    """What changes at the node that gives `output`: one operand, to an array or another value, or one attribute."""

    kind: str
    output: str
    key: int | str
    new: object

    def __str__(self):
        return f"{self.kind} {self.key} at {self.output}"

    def mutant(self, model):
        result = onnx.ModelProto.FromString(model.SerializeToString())
        node = next(node for node in oracle.all_nodes(result.graph) if self.output in node.output)
        if self.kind == "attribute":
            next(a for a in node.attribute if a.name == self.key).CopyFrom(helper.make_attribute(self.key, self.new))
        elif self.kind == "operand":
            node.input[self.key] = self.new
        else:
            result.graph.initializer.append(numpy_helper.from_array(self.new, "planted"))
            node.input[self.key] = "planted"
            if result.ir_version < 4:
                result.ir_version = 4
        return result

    def as_function(self):
        return wb.from_function(self.mutant, "planted")

    def as_visitor(self):
        @wb.visit()
        def planted(node):
            if node.output.name != self.output:
                return None
            if self.kind == "attribute":
                return wb.like(node, **{self.key: self.new})
            operands = list(node.inputs)
            operands[self.key] = node.graph.find(self.new) if self.kind == "operand" else self.new
            return wb.like(node, *operands)

        return planted


def _graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def faults(model, kind, random):
    """Yield faults of one kind without end. Many of them break the model, or change nothing."""
    graphs = list(_graphs(model.graph))
    stored = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
    constants = (n for graph in graphs for n in graph.node if n.op_type == "Constant" and n.attribute[0].HasField("t"))
    stored |= {node.output[0]: node.attribute[0].t for node in constants}
    places = [(g, i) for g in graphs for i, n in enumerate(g.node) if n.op_type != "Constant" and len(n.output) == 1]
    tables = [(g, i) for g, i in places if g.node[i].op_type in ("Gather", "Slice") and g.node[i].input[0] in stored]
    while True:
        pool = tables if kind == "row" and tables and random.random() < 0.1 else places
        graph, index = pool[random.integers(len(pool))]
        node = graph.node[index]
        if kind == "attribute":
            change = _other_attribute(node, random)
        else:
            key = int(random.integers(len(node.input)))
            data = numpy_helper.to_array(stored[node.input[key]]).copy() if node.input[key] in stored else None
            earlier = [n.output[0] for n in graph.node[max(index - 8, 0) : index] if n.output[0] not in stored]
            change = key, _other_operand(kind, data, [n for n in earlier if n != node.input[key]], random)
        yield Fault(kind, node.output[0], *change) if change and change[1] is not None else None


def _other_attribute(node, random):
    if not node.attribute:
        return None
    attribute = node.attribute[random.integers(len(node.attribute))]
    value = helper.get_attribute_value(attribute)
    if isinstance(value, float):
        return attribute.name, (value or 0.1) * float(random.choice([1.05, 2, 100]))
    if isinstance(value, int) and attribute.name != "to":
        return attribute.name, value + int(random.choice([-1, 1]))
    if isinstance(value, list) and value and isinstance(value[0], int | float):
        return attribute.name, random.permutation(value).tolist()
    return None


def _other_operand(kind, data, earlier, random):
    if kind == "operand":
        return str(random.choice(earlier)) if data is None and earlier else None
    if data is None or not data.size or (data.ndim > 1 and data.size > 8) != (kind == "row"):
        return None
    # A row is taken along the first axis that has several.
    axis = next((axis for axis, size in enumerate(data.shape) if size > 1), None)
    where = ... if axis is None else (*[0] * axis, random.integers(data.shape[axis]))
    if data.dtype.kind == "f":
        data[where] = data[where] * random.choice([1.01, 1.2, -1]) + (0 if data[where].any() else 0.1)
    else:
        data[where] = ~data[where] if data.dtype == bool else data[where] ^ 1
    return data


class Oracle:
    """Runs a model on its own feed, on that feed scaled, and on feeds that read every row of its tables."""

    def __init__(self, model, feed):
        random = np.random.default_rng(1)
        floats = [name for name, data in feed.items() if data.dtype.kind == "f"]
        feeds = [{**feed, **{name: np.asarray(feed[name] * k) for name in floats}} for k in (1, -1, 0.05, 10)]
        feeds = feeds if floats else feeds[:1]
        if "input_ids" in feed:
            shape = feed["input_ids"].shape
            ids = np.resize(random.permutation(128), (-(-128 // np.prod(shape)), *shape))
            feeds += [{**feed, "input_ids": some} for some in ids]
            wide = (name for name, data in feed.items() if data.shape == shape)
            feeds.append({**feed, **{name: np.resize(feed[name][0], (shape[0], 64)) for name in wide}})
        self.relative = 1e-2 if any(tensor.data_type == 10 for tensor in model.graph.initializer) else 5e-5
        # A float that moves within its tolerance may flip a quantised value, so one step of the output is no fault.
        last = next(node for node in model.graph.node if model.graph.output[0].name in node.output)
        scales = (t for t in model.graph.initializer if last.op_type == "DequantizeLinear" and t.name == last.input[1])
        self.step = sum(float(numpy_helper.to_array(tensor)) for tensor in scales)
        session = self._session(model)
        self.known = [(feed, results) for feed in feeds if (results := self._run(session, feed)) is not None]

    @staticmethod
    def _session(model):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        return onnxruntime.InferenceSession(model.SerializeToString(), options)

    @staticmethod
    def _run(session, feed):
        try:
            return session.run(None, feed)
        except Exception:
            return None

    def is_changed(self, mutant):
        """Return True if the mutant runs on each feed, and is off by twice the tolerance on one."""
        try:
            session = self._session(mutant)
        except Exception:
            return False
        results = [(want, self._run(session, feed)) for feed, want in self.known]
        if any(got is None for _, got in results):
            return False
        return any(self._differ(a, b) for want, got in results for a, b in zip(want, got))

    def _differ(self, want, got):
        if want.shape != got.shape:
            return True
        want, got = want.astype(float), got.astype(float)
        allowed = 2 * self.relative * (abs(want) + np.sqrt(np.mean(want**2) if want.size else 0)) + self.step
        return bool(np.isfinite(want).all() and not (abs(want - got) <= allowed).all())


def effective_faults(name, count, seed):
    """Return a model, and up to `count` faults of each kind that change one of its outputs."""
    path, feed = oracle.export(name)
    model, random = onnx.load(path), np.random.default_rng([seed, *name.encode()])
    judge, found = Oracle(model, feed), []
    for kind in KINDS:
        tried = (fault for fault, _ in zip(faults(model, kind, random), range(3000)) if fault)
        effective = (fault for fault, _ in zip(tried, range(40 * count)) if judge.is_changed(fault.mutant(model)))
        found += [fault for _, fault in zip(range(count), effective)]
    return model, found
