"""Casts and activations that move past operators which only rearrange."""

from tests.passes.cases import table_tests

FIRES = {
    "move_cast: to float sinks below Reshape": (
        "move_cast",
        "(int32[N,4] x) => (y) { a = Cast<to=1>(x)  y = Reshape(a, [-1]) }",
        "Cast(Reshape(x, c))",
    ),
    "move_cast: to float sinks below a chain": (
        "move_cast",
        """(int32[N,1,4] x) => (y) {
            a = Cast<to=1>(x)  b = Squeeze(a, [1])  d = Slice(b, [0], [1])  y = Unsqueeze(d, [0])
        }""",
        "Cast(Unsqueeze(Slice(Squeeze(x, c), c, c), c))",
    ),
    "move_cast: a computed target": (
        "move_cast",
        "(int32[N,4] x) => (y) { a = Cast<to=1>(x)  s = Shape(x)  y = Reshape(a, s) }",
        "Cast(Reshape(x, Shape(x)))",
    ),
    "move_cast: to integer rises": (
        "move_cast",
        "(float[N,1,4] x) => (y) { a = Squeeze(x, [1])  y = Cast<to=6>(a) }",
        "Squeeze(Cast(x), c)",
    ),
    "move_cast: rises above a Slice to meet a Cast": (
        "move_cast",
        "(int32[N,4] x) => (y) { a = Cast<to=7>(x)  b = Slice(a, [0], [1])  y = Cast<to=6>(b) }",
        "Slice(Cast(Cast(x)), c, c)",
    ),
    "move_cast: Casts meet and cancel": (
        "merge_casts move_cast",
        "(float16[N,4] x) => (y) { a = Cast<to=1>(x)  b = Reshape(a, [-1])  y = Cast<to=10>(b) }",
        "Reshape(x, c)",
    ),
    "move_cast: never back and forth": (
        "merge_casts move_cast",
        "(float[N,4] x) => (y) { a = Cast<to=10>(x)  b = Reshape(a, [-1])  y = Cast<to=6>(b) }",
        "Cast(Cast(Reshape(x, c)))",
    ),
    "move_activation: sinks": (
        "move_activation",
        "(float[N,1,4] x) => (y) { a = Relu(x)  b = Squeeze(a, [1])  y = Slice(b, [0], [1]) }",
        "Relu(Slice(Squeeze(x, c), c, c))",
    ),
    "move_activation: with further inputs": (
        "move_activation",
        "(float[N,1,4] x) => (y) { a = Clip(x, 0.0, 1.0)  y = Reshape(a, [-1]) }",
        "Clip(Reshape(x, c), c, c)",
    ),
    "move_activation: one slope": (
        "move_activation",
        "(float[N,1,4] x) => (y) { a = PRelu(x, 0.1)  y = Reshape(a, [-1]) }",
        "PRelu(Reshape(x, c), c)",
    ),
    "squeeze_activation: axes as inputs": (
        "squeeze_activation",
        "(float[N,1,4] x) => (y) { a = Squeeze(x, [1])  b = Relu(a)  y = Unsqueeze(b, [1]) }",
        "Relu(x)",
    ),
    "squeeze_activation: axes as attributes, one negative": (
        "squeeze_activation",
        "(float[N,1,4] x) => (y) { a = Squeeze<axes=[1]>(x)  b = Tanh(a)  y = Unsqueeze<axes=[-2]>(b) }",
        "Tanh(x)",
        11,
    ),
    "squeeze_activation: a chain": (
        "squeeze_activation",
        """(float[N,1,4] x) => (y) {
            a = Squeeze(x, [1])  b = Elu(a)  d = Clip(b, 0.0)  e = Sigmoid(d)  y = Unsqueeze(e, [1])
        }""",
        "Sigmoid(Clip(Elu(x), c))",
    ),
    "squeeze_activation: no axes and a static shape": (
        "squeeze_activation",
        "(float[2,1,4] x) => (y) { a = Squeeze(x)  b = Relu(a)  y = Unsqueeze(b, [1]) }",
        "Relu(x)",
    ),
    "squeeze_activation: a slope behind the axis": (
        "squeeze_activation",
        "(float[N,1,4] x, float[4] A) => (y) { a = Squeeze(x, [1])  b = PRelu(a, A)  y = Unsqueeze(b, [1]) }",
        "PRelu(x, c)",
    ),
    "squeeze_activation: unknown rank": (
        "squeeze_activation",
        "(float[] x) => (y) { a = Squeeze(x, [1])  b = Relu(a)  y = Unsqueeze(b, [1]) }",
        "Relu(x)",
    ),
}

NEAR_MISSES = {
    "move_cast: rising above a Slice adds work": (
        "move_cast",
        "(float[N,1,4] x) => (y) { a = Slice(x, [0], [1])  y = Cast<to=6>(a) }",
        "guard",
    ),
    "move_cast: a second reader": (
        "move_cast",
        "(int32[N,4] x) => (y, z) { a = Cast<to=1>(x)  y = Reshape(a, [-1])  z = Neg(a) }",
        "escapes",
    ),
    "move_cast: a cast of the target stays": (
        "move_cast",
        """(float[N,4] x, int32[1] n) => (y) {
            m = Mul(n, n)  z = Sub(m, m)  t = Cast<to=7>(z)  s = Concat<axis=0>(t, [4])  y = Reshape(x, s)
        }""",
        None,
    ),
    "move_activation: Softmax": (
        "move_activation",
        "(float[N,1,4] x) => (y) { a = Softmax(x)  y = Reshape(a, [-1]) }",
        "operator",
    ),
    "move_activation: a slope for each channel": (
        "move_activation",
        "(float[N,1,4] x, float[4] A) => (y) { a = PRelu(x, A)  y = Reshape(a, [-1]) }",
        "shape",
    ),
    "move_activation: the activation is an output": (
        "move_activation",
        "(float[N,4] x) => (y, a) { a = Relu(x)  y = Reshape(a, [-1]) }",
        "escapes",
    ),
    "move_activation: after a Conv": (
        "move_activation",
        "(float[N,1,4] x, float[2,1,1] W) => (y) { v = Conv(x, W)  a = Relu(v)  y = Reshape(a, [-1]) }",
        "guard",
    ),
    "move_activation: after a Gemm": (
        "move_activation",
        "(float[N,4] x, float[4,2] W) => (y) { v = Gemm(x, W)  a = Relu(v)  y = Reshape(a, [-1]) }",
        "guard",
    ),
    "squeeze_activation: other axes": (
        "squeeze_activation",
        "(float[N,1,4] x) => (y) { a = Squeeze(x, [1])  b = Relu(a)  y = Unsqueeze(b, [0]) }",
        "attribute",
    ),
    "squeeze_activation: no axes and a dynamic shape": (
        "squeeze_activation",
        "(float[N,1,4] x) => (y) { a = Squeeze(x)  b = Relu(a)  y = Unsqueeze(b, [1]) }",
        "shape",
    ),
    "squeeze_activation: Softmax": (
        "squeeze_activation",
        "(float[N,1,4] x) => (y) { a = Squeeze(x, [1])  b = Softmax<axis=1>(a)  y = Unsqueeze(b, [1]) }",
        "operator",
    ),
    "squeeze_activation: a slope that would realign": (
        "squeeze_activation",
        "(float[N,4,1] x, float[4] A) => (y) { a = Squeeze(x, [2])  b = PRelu(a, A)  y = Unsqueeze(b, [2]) }",
        "shape",
    ),
    "squeeze_activation: a second reader": (
        "squeeze_activation",
        "(float[N,1,4] x) => (y, b) { a = Squeeze(x, [1])  b = Relu(a)  y = Unsqueeze(b, [1]) }",
        "escapes",
    ),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)
