"""Models and rules for the widget's tests. The kernel of the browser tests runs this file too."""

import time

import onnx

import workbench as wb
from workbench import Rewrite, op, rule

HOSTILE = '"><script>window.hacked=1</script><img src=x onerror="window.hacked=1">\\N{x}]]>'


def model(text, opset=20):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {text}')


def chain(length):
    """Two-input Sums, each a site of sum_to_add."""
    nodes = " ".join(f"v{n + 1} = Sum(v{n}, v0)" for n in range(length))
    return model(f"g (float[N,4] v0) => (float[N,4] v{length}) {{ {nodes} }}")


def relu():
    return model("g (float[N,4] x) => (float[N,4] y) { a = Relu(x)\n y = Neg(a) }")


def near_gelu():
    return model(
        """g (float[N,8] x) => (float[N,8] y) <float half = {0.5}, float one = {1}, float three = {3},
        float k = {0.05}, float c = {0.7978846}> {
        p = Pow(x, three)\n [wrong] m = Mul(p, k)\n a = Add(x, m)\n s = Mul(a, c)\n t = Tanh(s)
        u = Add(t, one)\n h = Mul(x, half)\n y = Mul(h, u) }"""
    )


def respelled_gelu():
    """The tanh GELU with a sigmoid for its gate: 0.5 * (1 + tanh(z)) is sigmoid(2 * z)."""
    return model(
        """g (float[N,8] x) => (float[N,8] y) <float k = {0.044715}, float c = {1.5957691}, float three = {3}> {
        p = Pow(x, three)\n m = Mul(p, k)\n a = Add(x, m)\n s = Mul(a, c)\n t = Sigmoid(s)\n [last] y = Mul(x, t) }"""
    )


def branching():
    return model(
        """g (bool c, float[2] x) => (float[2] y) { [choice] y = If(c) <
        then_branch = t () => (float[2] a) { [inner] a = Sum(x, x) },
        else_branch = e () => (float[2] b) { b = Neg(x) }> }"""
    )


def hostile():
    proto = chain(3)
    proto.graph.name = HOSTILE
    for number, node in enumerate(proto.graph.node):
        node.name = f"{HOSTILE}{number}\x1b"
    proto.graph.node[0].output[0] = proto.graph.node[1].input[0] = HOSTILE
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "<b>&"
    return proto


@rule
def drop_relu(x):
    """Wrong for negative numbers."""
    return Rewrite(find=op.Relu(x), replace=x)


@wb.visit("Relu")
def broken(node):
    raise ValueError("no <b>luck</b>")


def amplified():
    """`nudge` stays within the tolerance of its own region, and the nodes after it make that plain."""
    return model(
        """g (float[N,64] x) => (float[N,64] y) <float big = {100000}> {
        a = Abs(x)\n b = Max(x, x)\n c = Neg(b)\n d = Max(b, c)\n e = Sub(a, d)\n y = Mul(e, big) }"""
    )


@rule
def nudge(x):
    return Rewrite(find=op.Abs(x), replace=op.Sqrt(x * x) * 1.000002)


def slow_sums(seconds, session):
    """Like sum_to_add, and slow once `session()` has a step."""

    @wb.visit("Sum")
    def slow(node):
        time.sleep(seconds * bool(session().history))
        return op.Add(*node.operands)

    return slow
