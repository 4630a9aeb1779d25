"""Asks onnxruntime whether it has any pattern for attention at an opset, by showing it a textbook block."""

from __future__ import annotations

import numpy as np
from onnx import ModelProto, numpy_helper, parser

from workbench.ort.experiments import Experiments

#: The last opset at which Unsqueeze has its axes as an attribute, which is where onnxruntime's patterns read them.
_CLASSIC_OPSET = 12
_BLOCK = """
<ir_version: 7, opset_import: ["": {opset}]> block (float[B,S,8] x, int64[B,S] mask) => (float[B,S,8] y)
<int64[4] heads = {{0, 0, 2, 4}}, int64[3] joined = {{0, 0, 8}}, int64[1] first = {{1}}, int64[1] second = {{2}},
 float one = {{1}}, float root = {{2}}, float low = {{-10000}}> {{
    h = LayerNormalization(x, gain, shift)
    q0 = MatMul(h, wq)  q1 = Add(q0, bq)  q2 = Reshape(q1, heads)  q = Transpose<perm = [0, 2, 1, 3]>(q2)
    k0 = MatMul(h, wk)  k1 = Add(k0, bk)  k2 = Reshape(k1, heads)  k = Transpose<perm = [0, 2, 3, 1]>(k2)
    v0 = MatMul(h, wv)  v1 = Add(v0, bv)  v2 = Reshape(v1, heads)  v = Transpose<perm = [0, 2, 1, 3]>(v2)
    {unsqueezes}  m2 = Cast<to = 1>(m1)  m3 = Sub(one, m2)  m = Mul(m3, low)
    s0 = MatMul(q, k)  s1 = Div(s0, root)  s = Add(s1, m)  p = Softmax<axis = 3>(s)
    o0 = MatMul(p, v)  o1 = Transpose<perm = [0, 2, 1, 3]>(o0)  o2 = Reshape(o1, joined)
    o3 = MatMul(o2, wo)  o = Add(o3, bo)  r = Add(o, h)  y = LayerNormalization(r, gain, shift)
}}"""


def _block(opset: int) -> ModelProto:
    unsqueezes = "m0 = Unsqueeze(mask, first)  m1 = Unsqueeze(m0, second)"
    if opset <= _CLASSIC_OPSET:
        unsqueezes = "m0 = Unsqueeze<axes = [1]>(mask)  m1 = Unsqueeze<axes = [2]>(m0)"
    model, random = parser.parse_model(_BLOCK.format(opset=opset, unsqueezes=unsqueezes)), np.random.default_rng(0)
    for name in ("wq", "wk", "wv", "wo", "bq", "bk", "bv", "bo", "gain", "shift"):
        data = random.standard_normal((8, 8) if name.startswith("w") else 8, np.float32)
        model.graph.initializer.append(numpy_helper.from_array(data, name))
    return model


def _fuses_attention(experiments: Experiments, opset: int) -> bool | None:
    """Return None if the block does not load."""
    path = experiments.files.fresh_path()
    path.write_bytes(_block(opset).SerializeToString())
    optimised = experiments.optimize(path).model
    return None if optimised is None else not optimised.by_op["Softmax"]


def no_attention_pattern(experiments: Experiments, opset: int) -> str:
    """Say that this onnxruntime leaves even the textbook block unfused at this opset, or return ""."""
    if _fuses_attention(experiments, opset) is not False:
        return ""
    earlier = opset > _CLASSIC_OPSET and _fuses_attention(experiments, _CLASSIC_OPSET)
    where = f"at opset {opset}" if earlier else f"at level {experiments.settings.level} and opset {opset}"
    though = f", though it does at opset {_CLASSIC_OPSET}" if earlier else ""
    evidence = "it does not fuse even a textbook BERT block there"
    return f"this onnxruntime appears to have no pattern for it {where}: {evidence}{though}"
