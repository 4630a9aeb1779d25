"""A file never swells unasked."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import workbench as wb
from tests.oracle import census, parse
from workbench import op
from workbench.graph.data.external import Extent


def model(text, **shapes):
    """Parse a graph, and give it random weights of these shapes. A name that starts with `half` is float16."""
    result, random = parse(text), np.random.default_rng(0)
    for name, shape in shapes.items():
        data = random.uniform(0.5, 1, shape).astype("f2" if name.startswith("half") else "f4")
        result.graph.initializer.append(numpy_helper.from_array(data, name))
    return result


def tied(rows=96):
    body = "h = MatMul(x, w)  r = Relu(h)  t = Transpose(w)  y = MatMul(r, t)"
    return model(f"g (float[B,S,{rows}] x) => (float[B,S,{rows}] y) {{ {body} }}", w=(rows, 24))


def two_convs(second):
    return model(
        f"""g (float[1,16,4,4] x, float[1,16,4,4] u) => (float[1,16,2,2] y, float[1,16,2,2] z) {{
            a = Conv(x, w)  y = BatchNormalization(a, g, b, m, v)  c = Conv(u, w)  z = {second} }}""",
        w=(16, 16, 3, 3),
        **dict.fromkeys("gbmv", 16),
    )


def fills(count, elements):
    """A chain of Pows, each of which reads a fill of its own."""
    fill = "c{0} = ConstantOfShape<value = float[1] {{1.{0:03}1}}>(s)  x{1} = Pow(c{0}, x{0})"
    body = " ".join(fill.format(index, index + 1) for index in range(count))
    kind = f"float[{elements}]"
    return model(f"g ({kind} x0) => ({kind} x{count}) <int64[1] s = {{{elements}}}> {{ {body} }}")


def costs(explanation):
    return [blocker.bytes_change for site in explanation for blocker in site.blockers if blocker.kind == "size"]


BRANCH = "g () => (float[32,64] {0}) {{ t{0} = Transpose(w)  {0} = Pow(x, t{0}) }}"
#: Each model, and what its blocked sites would cost.
SWELLING = {
    "tied weights": (tied(), [96 * 24 * 4]),
    "a fill": (fills(1, 1024), [4096 - 8]),
    "a Range": (
        model(
            "g (float[999] x) => (y) <float a = {0}, float b = {999}, float c = {1}> { r = Range(a,b,c) y = Pow(x,r) }"
        ),
        [999 * 4 - 12],
    ),
    "a Tile": (
        model("g (float[800] x) => (y) <int64[1] n = {8}> { t = Tile(w, n)  y = Pow(x, t) }", w=100),
        [700 * 4 - 8],
    ),
    "a wider type": (model("g (float[900] x) => (y) { w = Cast<to = 1>(half)  y = Pow(x, w) }", half=900), [1800]),
    "a result whose size is not known before": (
        model("g (float[2,1] x) => (y) { n = NonZero(w)  f = Cast<to = 7>(x)  y = Add(f, n) }", w=(20, 20)),
        [400 * 16 - 1600],
    ),
    "a shared weight with two norms": (two_convs("BatchNormalization(c, b, g, m, v)"), [16 * 16 * 36 + 64] * 2),
    "a shared weight with one norm": (two_convs("Relu(c)"), [16 * 16 * 36 + 64 - 256]),
    "a weight that both branches read": (
        model(
            f"""g (float[32,64] x, bool c) => (float[32,64] y) {{
                y = If<then_branch = {BRANCH.format("a")}, else_branch = {BRANCH.format("b")}>(c) }}""",
            w=(64, 32),
        ),
        [8192, 8192],
    ),
}

#: Models in which a step seems to add a copy, and the operator that must go all the same.
NOT_SWELLING = {
    "one reader": (model("g (float[N,32] x) => (y) { t = Transpose(w)  y = MatMul(x, t) }", w=(64, 32)), "Transpose"),
    "two equal readers": (
        model(
            "g (float[32,64] x) => (y) { a = Transpose(w) b = Transpose(w) p = Pow(x, a) y = Div(p, b) }", w=(64, 32)
        ),
        "Transpose",
    ),
    "a weight in parts": (
        model(
            """g (float[32,64] x) => (y) <int64[1] i = {0}, int64[1] j = {32}, int64[1] k = {64}> {
                a = Slice(w, i, j)  b = Slice(w, j, k)  p = Pow(x, a)  y = Div(p, b) }""",
            w=(64, 64),
        ),
        "Slice",
    ),
    "a last reader that goes later": (
        model(
            """g (float[32,64] x, float[64,32] u) => (y, z) {
                t = Transpose(w)  y = Pow(x, t)  a = Add(u, w)  s = Shape(a)  z = Cast<to = 1>(s) }""",
            w=(64, 32),
        ),
        "Transpose",
    ),
    "the same layers twice": (two_convs("BatchNormalization(c, g, b, m, v)"), "BatchNormalization"),
    "a small fill": (fills(1, 200), "ConstantOfShape"),
}


@pytest.mark.parametrize("case", SWELLING)
def test_a_step_that_swells_the_file_is_held_back_with_its_true_cost(case):
    source, expected = SWELLING[case]
    with wb.Session(source, check="off") as session:
        run = session.run(progress=False)
        assert costs(run.held_back) == expected and run.bytes_after == run.bytes_before
        before = session.model.ByteSize()
        step = session.waive(next(site for site in run.held_back if costs([site])))
        assert step.waived and step.proposal.bytes_change == expected[0] == session.byte_count - run.bytes_after
        assert session.model.ByteSize() - before == pytest.approx(expected[0], abs=150)


@pytest.mark.parametrize("case", NOT_SWELLING)
def test_growth_that_does_not_last_goes_through(case):
    source, gone = NOT_SWELLING[case]
    with wb.Session(source) as session:
        run = session.run(progress=False)
        assert run.check.verdict == "pass" and not census(session.model)[gone]
        assert session.model.ByteSize() < source.ByteSize() + 1024


def test_a_function_with_a_large_constant_stores_it_once_for_all_calls():
    data = ", ".join(map(str, range(1000)))
    source = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 18, "own": 1]>
        g (float[1000] x) => (float[1000] y) {{ a = own.f(x)  b = own.f(a)  y = own.f(b) }}
        <domain: "own", opset_import: ["": 18]>
        f (x) => (y) {{ k = Constant<value = float[1000] {{{data}}}>()  s = Sin(x)  y = Mul(s, k) }}"""
    )
    with wb.Session(source, check="off") as session:
        run = session.run(progress=False)
        assert not session.model.functions and run.bytes_before == run.bytes_after == 4000
        assert [step.proposal.bytes_change for step in run.steps] == [4000, 0, -4000]


def test_many_small_steps_share_one_allowance():
    with wb.Session(fills(40, 100), check="off") as session:
        run = session.run(progress=False)
        assert (len(run.steps), costs(run.held_back)) == (3, [400] * 37)
        session.undo()
        assert len(session.proposals()) == 38


def test_a_step_that_saves_bytes_pays_back_but_does_not_pay_ahead():
    source = fills(10, 100)
    source.graph.initializer.append(numpy_helper.from_array(np.zeros(1000, "f4"), "unused"))
    for passes, folded in (
        (["fold_constants", "unused_initializers"], 6),
        (["unused_initializers", "fold_constants"], 3),
    ):
        with wb.Session(source, passes, check="off") as session:
            run = session.run(progress=False)
            assert run.nodes_before - run.nodes_after == folded and run.bytes_after < run.bytes_before


def test_a_waiver_is_checked_and_can_be_followed(tmp_path):
    with wb.Session(tied()) as session, wb.Session(tied(200)) as other:
        (site,) = session.run(progress=False).held_back
        assert session.waive(site).check.verdict == "pass"
        session.save_trace(tmp_path / "trace.json")
        assert not other.follow(tmp_path / "trace.json", progress=False)
        assert other.byte_count == 2 * other.bytes_before


def test_own_passes_and_options_are_not_held_back():
    @wb.visit("Transpose")
    def store_transposed(node):
        return op.Identity(node.input.constant.T)

    with wb.Session(tied(), [store_transposed], check="off") as session:
        assert session.accept().proposal.bytes_change == session.bytes_before
    with wb.Session(fills(1, 1024), [], values={"x0": 1.0}, check="off") as session:
        assert session.byte_count - session.bytes_before == 4096


def test_weights_in_a_data_file_are_not_read_to_be_held_back(tmp_path, monkeypatch):
    onnx.save(tied(4096), tmp_path / "in.onnx", save_as_external_data=True, location="in.data")
    with wb.Session(tmp_path / "in.onnx", check="off") as session:
        with monkeypatch.context() as patch:
            patch.setattr(Extent, "read", lambda _: pytest.fail("a weight was read"))
            (site,) = session.run(progress=False).held_back
        session.save(tmp_path / "held.onnx")
        assert (tmp_path / "held.onnx.data").stat().st_size == session.byte_count == 4096 * 24 * 4
        session.waive(site)
        session.save(tmp_path / "waived.onnx")
        assert (tmp_path / "waived.onnx.data").stat().st_size == session.byte_count == 2 * 4096 * 24 * 4
