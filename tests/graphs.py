"""Small graphs that many tests start from."""

from tests.oracle import parse


def gelu(cubic="0.044715", extra="", outputs="", inputs="", opset=20, tanh="t = Tanh(m)"):
    """A tanh GELU from x to y, whose nodes are named after their outputs."""
    return named(
        parse(
            f"""g (float[N,8] x {inputs}) => (float[N,8] y {outputs})
            <float three = {{3}}, float k = {{{cubic}}}, float c = {{0.7978845608}}, float one = {{1}},
             float half = {{0.5}}>
            {{ p = Pow(x, three) a = Mul(p, k) b = Add(x, a) m = Mul(b, c) {tanh}
               s = Add(t, one) h = Mul(x, half) y = Mul(h, s) {extra} }}""",
            opset,
        )
    )


def named(model):
    for node in model.graph.node:
        node.name = f"{node.op_type}_{node.output[0]}"
    return model


def chain(*operators, kind="float[N,8]", opset=20):
    """One-input operators in a row, from x to y."""
    names = ["x", *(f"v{index}" for index in range(len(operators) - 1)), "y"]
    body = " ".join(f"{new} = {op}({old})" for op, old, new in zip(operators, names, names[1:]))
    return named(parse(f"g ({kind} x) => ({kind} y) {{ {body} }}", opset))
