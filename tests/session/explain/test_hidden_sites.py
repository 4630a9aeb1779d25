"""Sites that a pass does not see in the graph as it is, causes that a remedy confirms, and what is no site."""

import pytest
from onnx import helper, version_converter

import workbench as wb
from tests import oracle
from tests.graphs import chain, gelu
from tests.passes.cases import graph


def session_of(text, opset=20, **options):
    return wb.Session(graph(text, opset)[0], **options)


def kinds(site):
    return [blocker.kind for blocker in site.blockers]


def fuses_after_its_remedy(session, site):
    assert site.remedy.verified
    session.apply_remedy(site)
    return any(step.applied and step.pass_name == site.pass_name for step in session.run().steps)


def test_attention_is_found_behind_the_passes_that_must_go_first():
    session = wb.Session(oracle.export("gpt2_dynamo")[0], check="off", opset=23)
    first, _ = session.explain("attention")
    assert first.equivalence == "same" and " first" in first.remedy.text
    assert fuses_after_its_remedy(session, first)


def test_attention_is_found_around_the_version_converters_softmax():
    old = """(float[N,2,S,4] q, float[N,2,4,S] k, float[N,2,S,4] v) => (y)
        { s = MatMul(q, k)  m = Div(s, 2.0)  p = Softmax<axis=3>(m)  y = MatMul(p, v) }"""
    model = graph(old, 11)[0]
    model.graph.output[0].type.tensor_type.ClearField("shape")
    flat = graph(old.replace("p = Softmax<axis=3>(m)", FLATTENED), 23)[0]
    for source in (version_converter.convert_version(model, 23), flat):
        session = wb.Session(source)
        (site,) = session.explain("attention")
        assert site.proposal or fuses_after_its_remedy(session, site)


FLATTENED = "h = Shape(m)  f = Flatten<axis=3>(m)  r = Softmax(f)  p = Reshape(r, h)"


@pytest.mark.parametrize("extra", ["Identity", "Cast<to=1>"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "squeeze_activation",
            "(float[N,1,8] x) => (y) {{ s = Squeeze(x, [1])  r = Relu(s)  i = {}(r)  y = Unsqueeze(i, [1]) }}",
        ),
        ("move_cast", "(float[N,4] x) => (y) {{ t = Reshape(x, [-1])  i = {}(t)  y = Cast<to=7>(i) }}"),
    ],
)
def test_a_node_inside_a_visitors_site_is_interposed(name, text, extra):
    session = session_of(text.format(extra), passes=[name])
    (site,) = [site for site in session.explain(name) if "interposed" in kinds(site)]
    assert site.blockers[0].at.output.name == "i"
    assert fuses_after_its_remedy(session, site)


def test_weights_that_are_also_inputs_are_named_with_the_option_that_frees_them():
    text = """(float[N,2,8] x, float[3,2,3] W, float[3] S, float[3] B, float[3] M, float[3] V) => (y)
        { c = Conv(x, W)  y = BatchNormalization(c, S, B, M, V) }"""
    model = graph(text)[0]
    model.graph.input.extend(helper.make_tensor_value_info(t.name, 1, t.dims) for t in model.graph.initializer)
    session = wb.Session(model)
    assert "conv_bn  1 site blocked by weights that are also inputs; it needs --freeze" in repr(session.run())
    (site,) = session.explain("conv_bn")
    assert site.remedy.changes_interface and fuses_after_its_remedy(session, site)


def test_a_run_says_that_the_opset_could_not_be_raised():
    text = "(float[N,8] x) => (y, r) { s = Sigmoid(x)  y = Mul(x, s)  r = RandomNormalLike(x) }"
    assert "The opset was not raised" in repr(wb.Session(graph(text, 15)[0], opset=24).run())


def test_a_run_says_what_the_opset_and_the_target_hold_back():
    session = wb.Session(oracle.export("bert_ts")[0], check="off")
    summary = repr(session.run())
    assert "5 sites blocked by the opset; they need --opset 17" in summary
    assert "blocked by the target; they need --target onnxruntime" in summary
    site = session.explain("skip_layer_norm")[0]
    assert "only the target" in site.advice and "different" not in site.advice


NORM = (
    "m = ReduceMean(x, [-1])  d = Sub(x, m)  {}  q = Mul(d, d)  v = ReduceMean(q, [-1])  e = Add(v, 1e-5)  r = Sqrt(e)"
)


def test_a_cast_that_does_nothing_is_the_cause():
    body = NORM.format("").replace("d = Sub(x, m)", "s = Sub(x, m)  d = Cast<to=1>(s)")
    session = session_of(f"(float[N,8] x) => (y) {{ {body}  y = Div(d, r) }}")
    (site,) = session.explain("layer_norm")
    assert {(blocker.kind, blocker.at.op) for blocker in site.blockers} == {("interposed", "Cast")}
    assert fuses_after_its_remedy(session, site)


def test_two_norms_that_share_their_statistics_are_blamed_for_that():
    tail = "n = Div(d, r)  y = Mul(n, A)  o = Div(d, r)  z = Mul(o, B)"
    session = session_of(f"(float[N,8] x, float[8] A, float[8] B) => (y, z) {{ {NORM.format('')}  {tail} }}")
    sites = session.explain("layer_norm")
    assert len(sites) == 2 and {kind for site in sites for kind in kinds(site)} == {"escapes"}
    assert fuses_after_its_remedy(session, sites[0])


@pytest.mark.parametrize(
    ("other", "equivalence"), [("a = Neg(u)  w = Sin(a)  z = Neg(w)", "unknown"), ("z = Cos(u)", "different")]
)
def test_two_values_that_may_be_equal_are_compared_as_the_model_computes_them(other, equivalence):
    gate = "d = Div(x, 1.4142135)  e = Erf(d)  s = Add(e, 1.0)  m = Mul(z, s)  y = Mul(m, 0.5)"
    (site,) = session_of(f"(float[N,8] u) => (y) {{ x = Sin(u)  {other}  {gate} }}").explain("gelu_erf")
    assert (kinds(site), site.equivalence) == (["wiring"], equivalence)


def test_waiving_at_an_old_opset_blames_the_opset():
    session = wb.Session(gelu(cubic="0.05", opset=17))
    with pytest.raises(wb.WorkbenchError, match="Raise the opset to 20 first"):
        session.waive(session.explain("gelu_tanh")[0])


def test_the_copy_for_an_outside_reader_survives_a_run_and_says_what_it_costs():
    session = wb.Session(gelu(extra="z = Neg(t)", outputs=", float[N,8] z"))
    (site,) = session.explain("gelu_tanh")
    assert "Tanh twice" in site.remedy.text and fuses_after_its_remedy(session, site)


def test_a_reader_of_the_scores_shape_costs_no_second_product():
    text = """(float[N,2,S,4] q, float[N,2,4,S] k, float[N,2,S,4] v) => (y, z)
        { s = MatMul(q, k)  z = Shape(s)  m = Div(s, 2.0)  p = Softmax(m)  y = MatMul(p, v) }"""
    session = session_of(text, 23, passes=["attention"])
    assert fuses_after_its_remedy(session, session.explain("attention")[0])
    assert "MatMul" not in oracle.ops(session.model)


@pytest.mark.parametrize("operator", ["Gelu", "Relu", "MaxPool<kernel_shape=[1]>", "Softmax", "Sin"])
def test_asking_at_an_ordinary_node_gives_no_noise(operator):
    session = wb.Session(chain("Cos", operator, "Tan", kind="float[N,2,8]"))
    assert not session.explain(at="v1").blocked


def test_a_clean_up_across_a_real_cast_is_listed_only_for_its_pass():
    text = "(float[N,4] x) => (y) { a = Reshape(x, [-1, 2])  c = Cast<to=9>(a)  y = Reshape(c, [-1]) }"
    session = session_of(text)
    assert not session.explain().blocked and kinds(session.explain("merge_reshapes")[0]) == ["interposed"]


def test_a_shipped_clean_up_does_not_hide_a_users_near_miss():
    @wb.rule
    def same_axes(x, axes):
        return wb.Rewrite(wb.op.Unsqueeze(wb.op.Relu(wb.op.Squeeze(x, axes=axes)), axes=axes), wb.op.Relu(x))

    text = "(float[1,N,M] x) => (y) { s = Squeeze(x, [0])  r = Relu(s)  y = Unsqueeze(r, [1]) }"
    assert [kinds(site) for site in session_of(text, passes=[same_axes]).explain(same_axes)] == [["attribute"]]


def test_a_relu_is_no_swish_with_a_steep_gate():
    assert "already compute" not in repr(wb.Session(chain("Relu")).explain("swish"))
    assert not session_of("(float[N,8] x) => (y) { k = CastLike(6.0, x)  y = Clip(x, 0.0, k) }").explain().blocked


def test_a_pass_without_a_site_says_what_was_searched():
    session = wb.Session(chain("Gelu"))
    assert "1 single node already computes its pattern" in repr(session.explain("gelu_erf"))
    assert "by its structure or by its results" in repr(session.explain("mish"))
    assert "by its structure alone" in repr(session.explain("attention"))
