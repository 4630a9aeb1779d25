"""What is saved loads in onnxruntime, at every optimisation level, and gives the original's results."""

import numpy as np
import onnx
import onnxruntime
import pytest

import workbench as wb
from tests import oracle
from workbench.graph.io import save
from workbench.passes.failing_branches import WithoutFailingBranches
from workbench.passes.input_shapes import pin_shapes


def assert_runs(path, feed, expected):
    for level in onnxruntime.GraphOptimizationLevel.__members__.values():
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level, options.log_severity_level = level, 4
        for got, want in zip(onnxruntime.InferenceSession(path, options).run(None, feed), expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5, strict=True)


def saved(session, tmp_path, model):
    """The path of the saved model, once every step has stood and a trace has given the same model."""
    assert session.history
    assert all(step.applied for step in session.history)
    session.save_trace(tmp_path / "trace.json")
    assert wb.replay(model, tmp_path / "trace.json", check="off").model == session.model
    session.save(tmp_path / "out.onnx")
    return tmp_path / "out.onnx"


PARTS = ", ".join(f"p{index}" for index in range(69))
READ_BY_INFERENCE = {
    "Split": (f"{PARTS}, y = Split(m, k)", np.ones(70, np.int64)),
    "SplitToSequence": ("s = SplitToSequence(m, k)  y = ConcatFromSequence<axis=0>(s)", np.ones(70, np.int32)),
    "Reshape": ("y = Reshape(m, k)", np.array([35, 4])),
    "Resize": ("y = Resize(m, , k)", np.array([1, 2], "f")),
    "Range": ("r = Range(k, k, k)  y = Cast<to=1>(r)", np.array(1, "f")),
    "a body": (
        f"y = If<then_branch = a () => (t) {{ {PARTS}, t = Split(m, k) }},"
        " else_branch = b () => (u) { u = Neg(m) }>(c)",
        np.ones(70, np.int64),
    ),
    "a function": ("y = local.F(m, k)", np.array([1, 2], "f")),
}


@pytest.mark.parametrize("origin", ["a data file", "a data file past 2 GB", "a model past 2 GB"])
@pytest.mark.parametrize("reader", READ_BY_INFERENCE)
def test_operands_that_inference_reads_stay_inline(reader, origin, tmp_path, monkeypatch):
    nodes, operand = READ_BY_INFERENCE[reader]
    model = oracle.parse(f"""<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[70,2] x, bool c) => (y) {{ m = Mul(x, w)  {nodes} }}
        <domain: "local", opset_import: ["": 18]> F (a, b) => (o) {{ o = Resize(a, , b) }}""")
    arrays = {"w": np.full((70, 2), 3, "f"), "k": operand}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in arrays.items())
    feed = {"x": np.ones((70, 2), "f"), "c": np.array(True)}
    expected = oracle.run(model, feed)
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data="data file" in origin, size_threshold=0)
    if "2 GB" in origin:
        monkeypatch.setattr(save, "MAX_INLINE_BYTES", 0)
    session = wb.Session(tmp_path / "in.onnx", check="off")
    session.save(tmp_path / "out.onnx")
    assert [t.data_location for t in onnx.load(tmp_path / "out.onnx", load_external_data=False).graph.initializer] == [
        1,
        0,
    ]
    assert session.model.graph.initializer[1].data_location == 0
    assert_runs(tmp_path / "out.onnx", feed, expected)


X = np.arange(8, dtype="f").reshape(2, 4)
BRANCHES = "y = If<then_branch = a () => {}, else_branch = b () => (u) {{ u = Neg(x) }}>(c)"
#: Each graph computes -x.
STALE = {
    "an element type": "<float16[N,4] t> { t = Neg(x)  y = Max(t, t) }",
    "a rank": "<float[4] t> { t = Neg(x)  y = Max(t, t) }",
    "a size": "<float[N,5] t> { t = Neg(x)  y = Max(t, t) }",
    "a batch size that the caller chooses": "<float[1,4] t> { t = Neg(x)  s = Shape(t)  y = Reshape(t, s) }",
    "a sequence": "<seq(int64[N,4]) t> { n = Neg(x)  t = SequenceConstruct(n)  y = ConcatFromSequence<axis=0>(t) }",
    "a value in a body": "{ " + BRANCHES.format("(o) <int64[N,4] t> { t = Neg(x)  o = Max(t, t) }") + " }",
    "the type of a body's output": "{ " + BRANCHES.format("(float16[N,4] t) { t = Neg(x) }") + " }",
    "the shape of a body's output": "{ " + BRANCHES.format("(float[3] t) { t = Neg(x) }") + " }",
    "a body's input": """<int64 one = {1}> {
        y = Loop<body = b (int64 i, bool go, double[N,4] t) => (on, o) { on = Not(go)  o = Neg(t) }>(one, c, x) }""",
}


@pytest.mark.parametrize("kind", STALE)
def test_a_stale_declaration_is_corrected_by_a_step_of_its_own(kind, tmp_path):
    model = oracle.parse(f"g (float[N,4] x, bool c) => (float[N,4] y) {STALE[kind]}")
    with wb.Session(model, ["stale_declarations"]) as session:
        assert session.model == model
        session.run(progress=False)
        assert [step.proposal.summary for step in session.history] == ["correct the stale declaration of 't'"]
        onnx.checker.check_model(session.model, full_check=True)
        assert_runs(saved(session, tmp_path, model), {"x": X, "c": np.array(True)}, [-X])
        session.undo()
        assert session.model == model


def test_true_and_unverifiable_declarations_stay():
    model = oracle.parse("""<ir_version: 10, opset_import: ["": 18, "custom": 1]>
        g (float[N,4] x) => (float[1] y) <float[B,4] t, int64[2,3] n, float[7] u> {
            i = Identity(x)  t = Neg(i)  n = NonZero(t)  u = custom.Op(n)  y = Neg(u) }""")
    session = wb.Session(model, check="off")
    assert [step.pass_name for step in session.run(progress=False).steps] == ["remove_identity"]
    assert (session.model.graph.value_info, session.model.graph.output) == (model.graph.value_info, model.graph.output)


def test_declarations_that_a_step_makes_stale_are_not_saved(tmp_path):
    model = oracle.parse("""g (float[N,4] x) => (float[2,4] y) <float[2,4] t> {
        t = Concat<axis=0>(x, x)  s = Shape(t)  y = Reshape(t, s) }""")
    session = wb.Session(model, [], shapes={"x": [2, 4]}, check="off")
    onnx.checker.check_model(session.model, full_check=True)
    assert_runs(saved(session, tmp_path, model), {"x": X}, [np.concatenate([X, X])])


def test_a_stale_declaration_from_another_tool_is_not_saved(tmp_path):
    def careless(model):
        model.graph.value_info.append(onnx.helper.make_tensor_value_info("t", onnx.TensorProto.INT8, [2, 4]))

    model = oracle.parse("g (float[2,4] x) => (float[2,4] y) { t = Neg(x)  y = Max(t, t) }")
    session = wb.Session(model, [wb.from_function(careless)])
    session.run(progress=False)
    assert_runs(saved(session, tmp_path, model), {"x": X}, [-X])


#: Branches that cannot run once x has the shape [2,4].
FAILING = {
    "a product": "t = MatMul(x, w)",
    "a broadcast": "t = Add(x, w)",
    "a Squeeze": "t = Squeeze(x, first)",
    "a size that is out of range": "s = Shape(x)  i = Gather(row, s)  t = Add(x, i)",
    "a window": "r = Unsqueeze(x, first)  p = MaxPool<kernel_shape=[6]>(r)  t = MatMul(p, w)",
    "a rank behind a known condition": """s = Shape<end=1>(x)  k = Equal(s, one)  v = Unsqueeze(x, first)
        h = If<then_branch = c () => (p) { p = Squeeze(v, one) }, else_branch = d () => (q) { q = Identity(v) }>(k)
        t = Gemm(h, w)""",
    "both inner branches": """t = If<then_branch = c () => (p) { p = MatMul(x, w) },
        else_branch = d () => (q) { q = Add(x, w) }>(c)""",
    "a function": "t = local.Product(x, w)",
    "a loop": "t = Loop<body = l (int64 i, bool go, v) => (on, o) { on = Not(go)  o = MatMul(x, w) }>(one, , x)",
}


def branching(nodes):
    return oracle.parse(f"""<ir_version: 10, opset_import: ["": 18, "local": 1]> g (float[N,M] x, bool c) => (y)
        <float[3,3] w = {{1, 2, 3, 4, 5, 6, 7, 8, 9}}, float[3] row = {{1, 2, 3}}, int64[1] first = {{0}},
         int64[1] one = {{1}}> {{
        e = If<then_branch = a () => (t) {{ {nodes} }}, else_branch = b () => (u) {{ u = Neg(x) }}>(c)
        y = Abs(e) }}
        <domain: "local", opset_import: ["": 18]> Product (a, b) => (p) {{ p = MatMul(a, b) }}""")


@pytest.mark.parametrize("kind", FAILING)
def test_a_branch_that_fixed_shapes_make_fail_is_removed(kind, tmp_path):
    model, feed = branching(FAILING[kind]), {"x": X, "c": np.array(False)}
    with wb.Session(model, shapes={"x": [2, 4]}, check="off") as session:
        session.run(progress=False)
        assert oracle.ops(session.model) == ["Neg", "Abs"]
        assert_runs(saved(session, tmp_path, model), feed, [X])


@pytest.mark.parametrize("kind", FAILING)
def test_one_checked_step_can_fix_shapes_and_remove_the_failing_branch(kind, tmp_path):
    model, feed = branching(FAILING[kind]), {"x": X, "c": np.array(False)}
    with wb.Session(model, [WithoutFailingBranches(pin_shapes({"x": (2, 4)}))], feeds=feed) as session:
        assert session.accept().check.verdict == "pass"
        assert_runs(saved(session, tmp_path, model), feed, [X])
        session.undo()
        assert session.model == model


@pytest.mark.parametrize(
    "nodes",
    [
        "t = Relu(x)",
        # onnx refuses these two, and onnxruntime's kernels run them.
        "t = Gemm(row, w)",
        "e0 = Slice(w, first, first)  t = Concat<axis=0>(x, e0)",
        # The loop may make no iteration.
        "t = Loop<body = l (int64 i, bool go, v) => (on, o) { on = Not(go)  o = MatMul(x, w) }>(one, c, x)",
    ],
)
def test_a_branch_that_may_run_stays(nodes):
    session = wb.Session(branching(nodes), ["failing_branch"], shapes={"x": [2, 4]}, check="off")
    assert (session.propose(), "If" in oracle.ops(session.model)) == (None, True)
