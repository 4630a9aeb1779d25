import pytest

import workbench as wb
from tests.graphs import chain, gelu, named
from tests.oracle import TARGETS, TRAPS, census, export, ops, parse, trap
from workbench import Rewrite, op, rule


def blockers(model, name="gelu_tanh", **options):
    (site,) = wb.Session(model, **options).explain(name)
    return [(blocker.kind, blocker.node) for blocker in site.blockers]


def overridable_gelu():
    return gelu(inputs=", float k")


def test_a_site_lists_all_its_blockers():
    model = gelu(cubic="0.05", extra="z = Neg(t)", outputs=", float[N,8] z", opset=17)
    (site,) = wb.Session(model).explain("gelu_tanh")
    constant, escapes, opset = site.blockers
    assert (constant.kind, constant.node, constant.expected, constant.found) == (
        "constant",
        "Mul_a",
        "0.044715",
        "0.05",
    )
    assert (escapes.kind, escapes.node) == ("escapes", "Tanh_t")
    assert "Neg_z" in escapes.message
    assert (opset.kind, opset.found) == ("opset", "opset 17")
    assert site.equivalence == "different" and "different computation" in site.advice
    assert not site.remedy.verified and site.remedy.text.startswith("raise the opset to 20")


def test_a_wrong_root_or_rarest_operator_hides_nothing():
    assert blockers(gelu(tanh="t = Sigmoid(m)")) == [("operator", "Sigmoid_t")]
    model = gelu()
    model.graph.node[-1].op_type = "Add"
    assert blockers(model) == [("operator", "Mul_y")]


def test_another_value_is_a_wiring_blocker():
    model = gelu(inputs=", float[N,8] w")
    model.graph.node[-2].input[0] = "w"
    assert blockers(model) == [("wiring", "Mul_h")]


def test_a_site_goes_to_its_closest_rule():
    session = wb.Session(gelu(cubic="0.05"), ["gelu_erf"])
    assert [site.equivalence for site in session.explain("gelu_erf")] == ["different"]
    assert [site.pass_name for site in wb.Session(gelu(cubic="0.05")).explain()] == ["gelu_tanh"]


@pytest.mark.parametrize("name", TARGETS)
def test_exports_show_their_fusion_sites_and_no_noise(name):
    session, sites = wb.Session(export(name)[0], check="off"), TARGETS[name]["sites"]
    session.run()
    wanted = {"gelu_tanh": sites["gelu_tanh"], "gelu_erf": sites["gelu"] - sites["gelu_tanh"]}
    for kind, count in (wanted | {kind: sites[kind] for kind in ("rms_norm", "attention")}).items():
        listed = [site for site in session.explain(kind) if site.finding.near and site.equivalence != "different"]
        assert len(listed) == count, kind
    assert "different" not in [site.equivalence for site in session.explain()]


def test_alike_sites_make_one_entry():
    explanation = wb.Session(export("bert_ts")[0]).explain("layer_norm")
    assert [len(group) for group in explanation.groups("layer_norm")] == [5]
    lines = repr(explanation).splitlines()
    assert lines[0] == "layer_norm: 0 ready, 5 blocked"
    assert "raise the opset to 17" in lines[-1]
    assert len(lines) == 5


def test_a_users_rule_explains_itself():
    @rule
    def softsign(x):
        return Rewrite(find=x / (1 + op.Abs(x)), replace=op.Softsign(x))

    text = "g (float[4] x) => (float[4] y) <float two = {2}> { a = Abs(x) s = Add(a, two) y = Div(x, s) }"
    assert blockers(named(parse(text)), "softsign", passes=[softsign]) == [("constant", "Add_s")]


def test_passes_without_a_pattern_explain_too():
    text = "g (float[2,2] x) => (float[2,2] y) { a = Elu<alpha=1.0>(x) b = Elu<alpha=2.0>(x) y = Add(a, b) }"
    session = wb.Session(named(parse(text)))
    ((blocker,),) = [site.blockers for site in session.explain("merge_duplicates")]
    assert (blocker.kind, blocker.node, blocker.found) == ("attribute", "Elu_b", "alpha=2")
    assert not session.explain("fold_constants").sites
    ((blocker,),) = [site.blockers for site in session.explain("fold_constants", at="a")]
    assert (blocker.kind, blocker.found) == ("not_constant", "the input 'x'")


def test_asking_at_a_node_or_value():
    session = wb.Session(gelu(cubic="0.05"))
    for name in ("Pow_p", "p"):
        assert "gelu_tanh" in [site.pass_name for site in session.explain(at=name)]
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'Pow_p'"):
        session.explain(at="Pow_q")


_DYNAMIC_NORM = """g (float[N,D] x) => (float[N,D] y) <float eps = {1e-5}, int64[1] ax = {-1}>
    { m = ReduceMean(x, ax) d = Sub(x, m) p = Mul(d, d) v = ReduceMean(p, ax) e = Add(v, eps) r = Sqrt(e)
      y = Div(d, r) }"""


@pytest.mark.parametrize(
    ("model", "name", "words", "changes_interface"),
    [
        (gelu(opset=13), "gelu_tanh", ["raise the opset to 20"], False),
        (gelu(tanh="i = Identity(m) t = Tanh(i)"), "gelu_tanh", ["run remove_identity first"], False),
        (gelu(extra="dead = Neg(t)"), "gelu_tanh", ["run dead_code first"], False),
        (gelu(extra="z = Neg(t)", outputs=", float[N,8] z"), "gelu_tanh", ["its own copy of 't'"], False),
        (gelu(outputs=", float[N,8] b"), "gelu_tanh", ["its own copy of 'b'"], False),
        (overridable_gelu(), "gelu_tanh", ["freeze the initializer 'k'", "interface"], True),
        (parse(_DYNAMIC_NORM), "layer_norm", ["--shape x=1,8", "interface"], True),
        (gelu(opset=17, extra="r = RandomUniformLike(x)", outputs=", float[N,8] r"), "gelu_tanh", ["opset"], False),
        (
            gelu(opset=13, tanh="i = Cast<to=1>(m) t = Tanh(i)", inputs=", float k", outputs=", float[N,8] p"),
            "gelu_tanh",
            ["raise the opset", "remove_cast", "freeze", "own copy"],
            True,
        ),
    ],
)
def test_a_remedy_is_tried_taken_back_and_makes_the_site_fire(model, name, words, changes_interface):
    session = wb.Session(model)
    (site,) = session.explain(name)
    assert session.model == model
    assert session.history == ()
    assert site.remedy.verified
    assert site.remedy.changes_interface is changes_interface
    assert all(word in site.remedy.text for word in words), site.remedy.text
    assert all(step.applied and step.check.verdict != "fail" for step in session.apply_remedy(site))
    (ready,) = session.explain(name).ready
    assert session.accept(ready.proposal).applied
    assert {"Gelu", "LayerNormalization"} & set(ops(session.model))


def test_the_target_is_switched_where_the_opset_cannot_be_raised():
    model = gelu(opset=11, extra="d, mask = Dropout(x)", outputs=", bool[N,8] mask")
    session = wb.Session(model)
    (site,) = session.explain("gelu_tanh")
    assert "--target onnxruntime" in site.remedy.text
    session.apply_remedy(site)
    session.run("gelu_tanh")
    assert "FastGelu" in ops(session.model)
    session.goto(0)
    assert not session.explain("gelu_tanh").ready


def test_a_rejection_is_a_blocker_that_can_be_taken_back():
    session = wb.Session(gelu())
    session.reject()
    (site,) = session.explain("gelu_tanh")
    assert [(b.kind, b.found) for b in site.blockers] == [("rejected", "a rejection at step 1")]
    session.apply_remedy(site)
    assert session.propose().pass_name == "gelu_tanh"
    session.undo()
    assert session.propose() is None


def sources():
    yield from (pytest.param(trap(name)[0], id=name) for name in TRAPS)
    yield from (pytest.param(export(name)[0], id=name) for name in ("control_flow_ts", "tf_conv1d_gelu", "bert_dynamo"))


@pytest.mark.parametrize("source", list(sources()))
def test_no_blockers_exactly_when_a_proposal_exists_and_every_remedy_works(source):
    session = wb.Session(source, check="off")
    explanation = session.explain()
    assert [(s.pass_name, s.anchor) for s in explanation.ready] == [
        (p.pass_name, p.anchor) for p in session.proposals()
    ]
    assert all((site.proposal is None) == bool(site.blockers) for site in explanation)
    for site in explanation.blocked:
        if site.remedy and site.remedy.verified:
            session.apply_remedy(site)
            origins = {origin for node in site.finding.nodes for origin in node.origins}
            fired = [step.proposal for step in session.run().steps if step.pass_name == site.pass_name]
            assert any(not origins.isdisjoint(node.origins) for each in fired for node in each.nodes), site
            session.goto(0)


def test_the_step_that_broke_a_match_is_named():
    model = gelu(extra="q = Pow(x, three) z = Neg(q)", outputs=", float[N,8] z")
    session = wb.Session(model, ["merge_duplicates", "gelu_tanh"])
    session.run()
    (site,) = session.explain("gelu_tanh")
    assert [event.text for event in site.events] == ["step 1 (`merge_duplicates`) broke this match"]


def test_the_step_that_enabled_a_match_is_named():
    model = gelu(extra="root = Sqrt(one)")
    model.graph.node[5].input[1] = "root"
    session = wb.Session(model, ["gelu_tanh", "fold_constants"])
    session.accept()
    assert "step 1 (`fold_constants`) enabled this site" in repr(session.explain("gelu_tanh"))


def test_the_pass_that_got_there_first_is_named():
    @rule
    def double_sigmoid(x):
        return Rewrite(find=1 + op.Tanh(x), replace=2 * op.Sigmoid(2 * x))

    session = wb.Session(gelu(), [double_sigmoid, "gelu_tanh"])
    session.run()
    assert "`double_sigmoid` removed these nodes at step 1" in repr(session.explain("gelu_tanh"))
    assert "`double_sigmoid` removed Tanh_t at step 1" in repr(session.explain(at="Tanh_t"))
    assert census(session.model)["Sigmoid"] == 1


def test_waiving_lets_the_check_show_the_damage():
    session = wb.Session(gelu(cubic="0.0447"))
    step = session.waive(session.explain("gelu_tanh")[0], force=True)
    assert step.waived
    assert 2e-6 < step.check.region.error < 5e-5
    assert ops(session.model) == ["Gelu"]
    session = wb.Session(gelu(cubic="0.06"))
    step = session.waive(session.explain("gelu_tanh")[0])
    assert (step.applied, step.check.verdict) == (False, "fail")


def test_waiving_an_escape_keeps_what_the_outside_reads():
    session = wb.Session(gelu(outputs=", float[N,8] p"))
    assert session.waive(session.explain("gelu_tanh")[0]).check.verdict == "pass"
    assert ops(session.model) == ["Pow", "Gelu"]


def test_what_cannot_be_waived_is_refused():
    session = wb.Session(gelu(cubic="0.05", opset=17))
    (site,) = session.explain("gelu_tanh")
    with pytest.raises(wb.WorkbenchError, match="further blocker"):
        session.waive(site, site.blockers[0])
    with pytest.raises(wb.WorkbenchError, match="cannot build a replacement"):
        session.waive(site)
    with pytest.raises(wb.StaleError):
        wb.Session(chain("Relu")).waive(site)


def test_a_remedy_that_freed_several_sites_need_not_be_applied_again():
    session = wb.Session(wb.examples.tiny_gpt(), check="off")
    assert [len(session.apply_remedy(site)) for site in session.explain("gelu_tanh").blocked] == [1, 0]
    assert len(session.explain("gelu_tanh").ready) == 2


def test_no_step_is_blamed_for_a_rejection():
    session = wb.Session(chain("Identity", "Relu", "Relu"), ["remove_identity", "merge_clips"], check="off")
    session.accept()
    node = session.reject().proposal.anchor
    for place in (node, node.output, node.label):
        (site,) = session.explain("merge_clips", at=place)
        assert ([blocker.kind for blocker in site.blockers], site.events) == (["rejected"], ())
