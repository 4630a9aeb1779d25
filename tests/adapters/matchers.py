"""Graphs that hand-written matchers fuse, those matchers as functions of a model, and faults to plant in the graphs."""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.transformers.fusion_attention import AttentionMask, FusionAttention
from onnxruntime.transformers.fusion_gelu import FusionGelu
from onnxruntime.transformers.fusion_layernorm import FusionLayerNormalization
from onnxruntime.transformers.fusion_options import AttentionMaskFormat, FusionOptions
from onnxruntime.transformers.onnx_model import OnnxModel
from onnxruntime.transformers.optimizer import optimize_by_fusion

from tests import oracle


def optimize_bert(model):
    options = FusionOptions("bert")
    # By default the mask is reduced to a length, which is right only for padding at the end.
    options.use_raw_attention_mask(True)
    return optimize_by_fusion(model, "bert", optimization_options=options).model


def _attention(wrapped):
    mask = AttentionMask(wrapped)
    mask.set_mask_format(AttentionMaskFormat.AttentionMask)
    return FusionAttention(wrapped, 8, 2, mask)


def applying(fusion):
    def fuse(model):
        fusion(OnnxModel(model)).apply()
        model.opset_import.add(domain="com.microsoft", version=1)

    return fuse


def _parsed(text, opset):
    """Parse a graph, name each node after its output, and make up the weights that its inputs in capitals are."""
    model, random = oracle.parse(text, opset), np.random.default_rng(0)
    for node in model.graph.node:
        node.name = f"at_{node.output[0]}"
    for info in [info for info in model.graph.input if info.name[0].isupper()]:
        shape = [dim.dim_value for dim in info.type.tensor_type.shape.dim]
        model.graph.initializer.append(numpy_helper.from_array(random.standard_normal(shape, "f"), info.name))
        model.graph.input.remove(info)
    return model


GELU = _parsed(
    """g (float[2,8] u) => (float[2,8] y) <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
        x = Neg(u) d = Div(x, root) e = Erf(d) s = Add(e, one) p = Mul(x, s) y = Mul(p, half) }""",
    17,
)
LAYER_NORM = _parsed(
    """g (float[2,3,8] x, float[8] G, float[8] B) => (float[2,3,8] y) <float two = {2}, float eps = {1e-5}> {
        m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) p = Pow(d, two) v = ReduceMean<axes=[-1]>(p) e = Add(v, eps)
        r = Sqrt(e) n = Div(d, r) s = Mul(n, G) y = Add(s, B) }""",
    17,
)
ATTENTION = _parsed(
    """g (float[2,3,8] x, int64[2,3] mask, float[8] G, float[8] B, float[8,8] WQ, float[8,8] WK, float[8,8] WV,
        float[8,8] WO, float[8] BQ, float[8] BK, float[8] BV, float[8] BO) => (float[2,3,8] y)
    <int64[4] heads = {0, 0, 2, 4}, int64[3] joined = {0, 0, 8}, float two = {2}, float one = {1},
     float low = {-10000}, int64[1] first = {1}, int64[1] second = {2}> {
        h = LayerNormalization(x, G, B)
        q0 = MatMul(h, WQ) q1 = Add(q0, BQ) q2 = Reshape(q1, heads) q = Transpose<perm=[0,2,1,3]>(q2)
        k0 = MatMul(h, WK) k1 = Add(k0, BK) k2 = Reshape(k1, heads) k = Transpose<perm=[0,2,3,1]>(k2)
        v0 = MatMul(h, WV) v1 = Add(v0, BV) v2 = Reshape(v1, heads) v = Transpose<perm=[0,2,1,3]>(v2)
        m0 = Unsqueeze(mask, first) m1 = Unsqueeze(m0, second) m2 = Cast<to=1>(m1) m3 = Sub(one, m2) m = Mul(m3, low)
        s0 = MatMul(q, k) s1 = Div(s0, two) s = Add(s1, m) p = Softmax<axis=3>(s)
        o0 = MatMul(p, v) o1 = Transpose<perm=[0,2,1,3]>(o0) o2 = Reshape(o1, joined) o3 = MatMul(o2, WO)
        o = Add(o3, BO) r = Add(o, h) y = LayerNormalization(r, G, B) }""",
    17,
)
TANH_GELU = _parsed(
    """g (float[2,8] x) => (float[2,8] y) <float three = {3}, float k = {0.044715}, float c = {0.7978846},
        float one = {1}, float half = {0.5}> {
        cube = Pow(x, three) small = Mul(cube, k) total = Add(x, small) inner = Mul(total, c) t = Tanh(inner)
        gate = Add(t, one) halved = Mul(x, half) y = Mul(halved, gate) }""",
    20,
)


class Graph:
    def __init__(self, model):
        self.nodes = list(model.graph.node)
        self.numbers = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}

    def parent(self, node, index, op):
        for other in self.nodes:
            if node.input[index] in other.output and other.op_type == op:
                return other
        return None

    def only_reader(self, node):
        readers = [other for other in self.nodes if node.output[0] in other.input]
        return readers[0] if len(readers) == 1 else None

    def has(self, node, number):
        return math.isclose(self.numbers.get(node.input[1], math.nan), number, rel_tol=1e-4)


# fmt: off
def match_tanh_gelu(graph, tanh):
    """A matcher in several styles at once. Each condition's comment names the faults that it refuses."""
    inner = graph.parent(tanh, 0, "Mul")
    if not inner:  # refuses: after inner
        return False
    if not graph.has(inner, math.sqrt(2 / math.pi)):  # refuses: other c
        return False
    total = graph.parent(inner, 0, "Add")
    if total is None: return False  # refuses: after total  # noqa: E701
    if (k := graph.parent(total, 1, "Mul")) is None or not graph.has(k, 0.044715):  # refuses: after small, other k
        return False
    try:
        cube = {n.output[0]: n for n in graph.nodes if n.op_type == "Pow"}[k.input[0]]  # refuses: after cube
    except KeyError:
        return False
    if (  # refuses: other three
        cube.input[0] != total.input[0]  # The same x.
        or graph.numbers[cube.input[1]] != 3
    ):
        return False
    gate = graph.only_reader(tanh)
    if gate is not None and gate.op_type == "Add" and graph.has(gate, 1):  # refuses: after t, reader of t, other one
        for last in [graph.only_reader(gate)]:
            if last is None or last.op_type != "Mul":  # refuses: after gate, reader of gate
                continue
            halved = graph.parent(last, 0, "Mul")
            if halved and graph.has(halved, 0.5):  # refuses: after halved, other half
                return [cube, k, total, inner, tanh, gate, halved, last]
    return False
# fmt: on


def fuse_tanh_gelu(model):
    graph = Graph(model)
    for tanh in [node for node in graph.nodes if node.op_type == "Tanh"]:
        if nodes := match_tanh_gelu(graph, tanh):
            nodes[-1].CopyFrom(helper.make_node("Gelu", nodes[0].input[:1], nodes[-1].output, approximate="tanh"))
            for node in nodes[:-1]:
                model.graph.node.remove(node)


def planted(model, fault, random):
    """Return a copy with a node after a value, another reader of one, another number, or swapped operands."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    graph, (kind, _, name) = model.graph, fault.rpartition(" ")
    op = random.choice(["Identity", "Neg", "Abs"])
    if kind == "other":
        tensor = next(tensor for tensor in graph.initializer if tensor.name == name)
        factor = {"eps": random.uniform(20, 200), "low": -1}.get(name, random.uniform(1.05, 1.3))
        tensor.float_data[0] *= factor
        return model
    index, node = next((index, node) for index, node in enumerate(graph.node) if name in node.output)
    if kind == "swap":
        node.input[:] = list(node.input)[::-1]
    elif kind == "after":
        node.output[0] += "_before"
        graph.node.insert(index + 1, helper.make_node(op, node.output, [name], "planted"))
    else:
        graph.node.append(helper.make_node(op, [name], ["extra"], "planted"))
        graph.output.add(name="extra")
    return model


MATCHERS = {
    "gelu": (GELU, applying(FusionGelu), FusionGelu.fuse),
    "layer norm": (LAYER_NORM, applying(FusionLayerNormalization), FusionLayerNormalization.fuse),
    "attention": (ATTENTION, applying(_attention), FusionAttention.fuse),
    "own": (TANH_GELU, fuse_tanh_gelu, match_tanh_gelu),
}
