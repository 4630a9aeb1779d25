"""Puts given timings in the place of the clock."""

import onnx

from workbench.ort import timers
from workbench.worker.client import Runtime

SWISH = """<ir_version: 11, opset_import: ["": 24]> g (float[N,8] x) => (float[N,8] y) {
    [copy] same = Identity(x)  [gate] s = Sigmoid(same)  [product] p = Mul(same, s)  [last] y = Tanh(p) }"""
GELU = """<ir_version: 10, opset_import: ["": 20]> g (float[N,8] x) => (float[N,8] y)
    <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
    [d] d = Div(x, root)  [e] e = Erf(d)  [s] s = Add(e, one)  [m] m = Mul(x, s)  [h] h = Mul(m, half)
    [last] y = Neg(h) }"""


def inject(monkeypatch, seconds_by_op, error=lambda: 1.0):
    """Make a run take 1 second, and these seconds more for each such node in the file. `error` scales each load."""
    call = Runtime.call

    def answer(runtime, function, *arguments):
        if function is not timers.time_models:
            return call(runtime, function, *arguments)
        graphs = (onnx.load(path, load_external_data=False).graph for path in arguments[0])
        return [[(1 + sum(seconds_by_op.get(node.op_type, 0) for node in g.node)) * error()] * 4 for g in graphs]

    monkeypatch.setattr(Runtime, "call", answer)
