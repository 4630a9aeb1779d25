"""Why-not names exactly the faults that were planted, and leaves the other sites ready."""

import os
import random

import onnx
import pytest

import workbench as wb
from tests.oracle import export, parse
from tests.session.explain.planting import Planter

TRIALS = int(os.environ.get("WORKBENCH_PLANTINGS", "12"))
CLEAN_UP = ["reshape_target", "fold_shapes", "fold_constants", "remove_identity", "remove_cast", "merge_casts"]

SMALL = {
    "gelu_tanh": """g (float[N,8] x) => (float[N,8] y) <float three = {3}, float k = {0.044715},
        float c = {0.7978845608}, float one = {1}, float half = {0.5}> { p = Pow(x, three) a = Mul(p, k) b = Add(x, a)
        m = Mul(b, c) t = Tanh(m) s = Add(t, one) h = Mul(x, half) y = Mul(h, s) }""",
    "gelu_erf": """g (float[N,8] x) => (float[N,8] y) <float r = {1.4142135}, float one = {1}, float half = {0.5}>
        { d = Div(x, r) e = Erf(d) s = Add(e, one) m = Mul(x, s) y = Mul(m, half) }""",
    "layer_norm": """g (float[N,2] x) => (float[N,2] y) <float two = {2}, float eps = {1e-5}, int64[1] ax = {-1}>
        { m = ReduceMean(x, ax) d = Sub(x, m) p = Pow(d, two) v = ReduceMean(p, ax) e = Add(v, eps) r = Sqrt(e)
        y = Div(d, r) }""",
    "rms_norm": """g (float[N,2] x) => (float[N,2] y) <float two = {2}, float eps = {1e-5}, int64[1] ax = {-1}>
        { p = Pow(x, two) v = ReduceMean(p, ax) e = Add(v, eps) r = Sqrt(e) i = Reciprocal(r) y = Mul(x, i) }""",
    "hard_swish": """g (float[N,8] x) => (float[N,8] y) <float three = {3}, float zero = {0}, float six = {6}>
        { a = Add(x, three) c = Clip(a, zero, six) m = Mul(x, c) y = Div(m, six) }""",
}
EXPORTED = [
    ("gelu_tanh", "gpt2_ts"),
    ("gelu_tanh", "gpt2_dynamo"),
    ("gelu_tanh", "neox_fp16_ts"),
    ("gelu_tanh", "tf_conv1d_gelu_raw"),
    ("gelu_erf", "bert_ts"),
    ("gelu_erf", "bert_dynamo"),
    ("layer_norm", "vit_ts"),
    ("layer_norm", "gpt2_ts"),
    ("rms_norm", "llama_dynamo"),
    ("rms_norm", "t5_encoder_ts"),
    ("attention", "bert_ts"),
    ("attention", "vit_ts"),
    ("conv_bn", "resnet_ts"),
]


def prepared(source):
    session = wb.Session(source, CLEAN_UP, opset=23, check="off")
    session.run()
    model = session.model
    for index, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{index}"
    return model


def essential(site):
    """The nodes without which nothing is left to fuse. A fault at a scale, bias or mask only leaves a smaller site."""
    bound = site.proposal.bindings
    optional = {bound.get(name) for name in ("scale", "bias", "mask") if site.pass_name.endswith("norm")} - {None}
    nodes = [node for node in site.finding.nodes if not optional & set(node.operands)]
    if site.pass_name == "attention":
        return nodes[next(index for index, node in enumerate(nodes) if node.op == "MatMul") :]
    return nodes


def trial(name, model, ready, seed):
    """Gives a complaint, or None where the explanation is exact."""
    draw = random.Random(seed)
    site = draw.choice(ready)
    core = [node.label for node in essential(site)]
    free = [value for value in site.proposal.bindings.values() if isinstance(value, float)]
    broken = onnx.ModelProto.FromString(model.SerializeToString())
    planted = Planter(broken, core, draw, free + [1 / value for value in free if value]).plant(
        draw.choice([1, 2]), core
    )
    explanation = wb.Session(broken, [name], check="off").explain(name)
    found = [{(b.kind, b.node) for b in blocked.blockers} for blocked in explanation.blocked]
    if found == [planted] * bool(planted) and len(explanation.ready) == len(ready) - bool(planted):
        return None
    return f"{name} seed {seed}: planted {planted}, found {explanation.blocked}, {len(explanation.ready)} ready"


@pytest.mark.parametrize("where", ["small", "exported"])
def test_explanations_name_exactly_the_planted_blockers(where):
    if where == "small":
        cases = [(name, prepared(parse(text))) for name, text in SMALL.items()] * 3
    else:
        cases = [(name, prepared(export(model)[0])) for name, model in EXPORTED]
    cases = [(name, model, wb.Session(model, [name], check="off").explain(name).ready) for name, model in cases]
    results = [trial(*case, number * 1000 + seed) for number, case in enumerate(cases) for seed in range(TRIALS)]
    complaints = [result for result in results if result]
    print(*complaints, f"{len(results) - len(complaints)} of {len(results)} exact", sep="\n")
    assert len(complaints) <= 0.05 * len(results)
